"""Means over rows, in bounded memory."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from rbmjax._core.hosts import to_host
from rbmjax.data.batch import Batch
from rbmjax.data.source import Source, row_chunks
from rbmjax.kernels.keys import fold_in
from rbmjax.rbm.family import Model, unconditional


class RowMean(NamedTuple):
    value: float
    stderr: float  # from drawing, not from the choice of rows
    std: float


def mean_bound(key: Array, model: Model, data: Batch, num_draws: int) -> RowMean:
    """The mean ELBO plus log Z. With one layer the ELBO is the likelihood, and nothing is drawn."""
    table = data.values

    def estimate(rows: slice) -> list[Array]:
        places = np.arange(*rows.indices(len(table)))
        cells = table.on_devices(places) if isinstance(table, Source) else table[rows]
        return unconditional(model).variational_bound(fold_in(key, rows.start), cells, num_draws)

    return mean_over_rows(estimate, data)


def mean_over_rows(estimate: Callable[[slice], list[Any]], data: Batch) -> RowMean:
    """Average in chunks. `estimate` gives their exact values, or two independent estimates."""
    sums = np.zeros(4)
    for rows in row_chunks(data.values):
        estimates = np.array([to_host(x) for x in estimate(rows)], np.float64)
        values, errors = estimates.mean(axis=0), (estimates[0] - estimates[-1]) / 2
        w = np.ones(len(values)) if data.weight is None else data.weight[rows].astype(np.float64)
        sums += np.sum([w, w * values, w * values**2, (w * errors) ** 2], axis=1)
    total, first, second, squared_error = sums.tolist()
    mean = first / total
    std = math.sqrt(max(second / total - mean**2, 0))
    return RowMean(mean, math.sqrt(squared_error) / total, std)
