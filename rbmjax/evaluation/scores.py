"""Means over rows, in bounded memory."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from rbmjax._families import Deep, bound_estimates
from rbmjax._hosts import to_host
from rbmjax._source import Source, row_chunks


class Effort(NamedTuple):
    """What a score may cost."""

    exact_terms: float  # the longest exact sum
    num_chains: int
    num_steps: int
    num_draws: int  # from q, for each row; even


class RowMean(NamedTuple):
    value: float
    stderr: float  # from drawing, not from the choice of rows
    std: float


def mean_bound(
    key: Array, model: Deep, data: Any, weight: np.ndarray | None, effort: Effort
) -> RowMean:
    """The mean ELBO plus log Z. With one layer the ELBO is the likelihood, and nothing is drawn."""

    def estimate(rows: slice) -> list[Array]:
        places = np.arange(*rows.indices(len(data)))
        cells = data.on_devices(places) if isinstance(data, Source) else data[rows]
        return bound_estimates(jax.random.fold_in(key, rows.start), model, cells, effort.num_draws)

    return mean_over_rows(estimate, data, weight)


def mean_over_rows(
    estimate: Callable[[slice], list[Any]], data: Any, weight: np.ndarray | None
) -> RowMean:
    """Average in chunks. `estimate` gives their exact values, or two independent estimates."""
    sums = np.zeros(4)
    for rows in row_chunks(data):
        estimates = np.array([to_host(x) for x in estimate(rows)], np.float64)
        values, errors = estimates.mean(axis=0), (estimates[0] - estimates[-1]) / 2
        w = np.ones(len(values)) if weight is None else weight[rows].astype(np.float64)
        sums += np.sum([w, w * values, w * values**2, (w * errors) ** 2], axis=1)
    total, first, second, squared_error = sums.tolist()
    mean = first / total
    std = math.sqrt(max(second / total - mean**2, 0))
    return RowMean(mean, math.sqrt(squared_error) / total, std)
