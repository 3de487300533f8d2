"""A deep model's likelihood by importance sampling, which is tighter than its bound."""

import math
from typing import NamedTuple

import numpy as np
from jax import Array

from rbmjax._core.hosts import to_host
from rbmjax._core.random import split_keys
from rbmjax.data.batch import Batch
from rbmjax.data.source import has_missing
from rbmjax.evaluation.scores import Budget, RowMean
from rbmjax.rbm.family import Model

_MOST_ROWS = 512


class WeightedMean(NamedTuple):
    value: float
    stderr: float
    ess: float  # of the median row


def importance_weighted_mean(
    key: Array, model: Model, data: Batch, bound: RowMean, budget: Budget, num_samples: int
) -> WeightedMean:
    """The mean estimate plus log Z.

    Of many whole rows, a sample shows how far it lies above the `bound` of all: a control variate.
    """
    row_key, draw_key, bound_key = split_keys(key, 3)
    rows = data.sample(row_key, _MOST_ROWS).values
    estimate = model.importance_estimate(draw_key, rows, num_samples)
    values, errors = (to_host(x).astype(np.float64) for x in (estimate.value, estimate.stderr))
    ess = float(np.median(to_host(estimate.ess)))
    if len(rows) == data.num_rows and data.weight is None:
        return WeightedMean(float(values.mean()), math.sqrt(np.sum(errors**2)) / len(rows), ess)
    if has_missing(data.values):  # a row's bound then depends on whether its chunk has a hole
        return WeightedMean(float(values.mean()), float(values.std()) / math.sqrt(len(rows)), ess)
    bounds = model.variational_bound(bound_key, rows, budget.num_draws)
    gains = values - np.mean([to_host(x) for x in bounds], axis=0)
    stderr = math.hypot(bound.stderr, gains.std() / math.sqrt(len(rows)))
    return WeightedMean(bound.value + float(gains.mean()), stderr, ess)
