"""The two halves of a score, log Z and a mean over rows, each in bounded memory."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from rbmjax._data import row_chunks
from rbmjax.dbn.bounds import unnormalised_elbo
from rbmjax.dbn.model import DBN
from rbmjax.dbn.stacking import lift_through
from rbmjax.likelihood.ais import ais
from rbmjax.likelihood.exact import exact_log_partition, partition_cost


class Effort(NamedTuple):
    """What a score may cost."""

    exact_terms: float  # the longest exact sum
    num_chains: int
    num_steps: int
    num_draws: int  # from q, for each row; even


class LogPartition(NamedTuple):
    value: float
    stderr: float
    ess: float | None  # None if exact


class RowMean(NamedTuple):
    value: float
    stderr: float  # from drawing, not from the choice of rows
    std: float


def log_partition(key: Array, dbn: DBN, train: Any, effort: Effort) -> LogPartition:
    """The top RBM's log Z. AIS, if needed, starts from what q makes of the `train` rows."""
    *lower, top = dbn.layers
    if partition_cost(top) <= effort.exact_terms:
        return LogPartition(float(exact_log_partition(top)), 0.0, None)
    lift_key, ais_key = jax.random.split(key)
    lift = lift_through(lower)
    if train is not None and lift is not None:
        train = lift(lift_key, train)
    found = ais(ais_key, top, num_chains=effort.num_chains, num_steps=effort.num_steps, data=train)
    return LogPartition(float(found.value), float(found.stderr), float(found.ess))


def mean_bound(
    key: Array, dbn: DBN, data: Any, weight: np.ndarray | None, effort: Effort
) -> RowMean:
    """The mean ELBO plus log Z. With one layer the ELBO is the likelihood, and nothing is drawn."""
    num_halves = 1 if len(dbn.layers) == 1 else 2

    def halves(rows: slice) -> list[Array]:
        keys = jax.random.split(jax.random.fold_in(key, rows.start), num_halves)
        return [unnormalised_elbo(key, dbn, data[rows], effort.num_draws // 2) for key in keys]

    return mean_over_rows(halves, data, weight)


def mean_over_rows(
    estimate: Callable[[slice], list[Array]], data: Any, weight: np.ndarray | None
) -> RowMean:
    """Average in chunks. `estimate` gives their exact values, or two independent estimates."""
    sums = np.zeros(4)
    for rows in row_chunks(data):
        estimates = np.array(estimate(rows), np.float64)
        values, errors = estimates.mean(axis=0), (estimates[0] - estimates[-1]) / 2
        w = np.ones(len(values)) if weight is None else weight[rows]
        sums += np.sum([w, w * values, w * values**2, (w * errors) ** 2], axis=1)
    total, first, second, squared_error = sums.tolist()
    mean = first / total
    std = math.sqrt(max(second / total - mean**2, 0))
    return RowMean(mean, math.sqrt(squared_error) / total, std)


def some_rows(key: Array, data: Any, weight: np.ndarray | None, limit: int) -> Any:
    """The data if they are short and unweighted; otherwise `limit` rows drawn by weight."""
    if weight is None and len(data) <= limit:
        return data
    rng = np.random.default_rng(np.asarray(jax.random.bits(key, (4,), np.uint32)))
    return data[rng.choice(len(data), limit, p=None if weight is None else weight / weight.sum())]
