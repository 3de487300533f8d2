"""`evaluate`: the likelihood of any model, by the best method that it can afford."""

import math
import warnings

import jax
from jax import Array

from rbmjax._checks import check_count
from rbmjax._data import ArrayInput, check_finite_model, checked_weights, row_chunks
from rbmjax.dbn.exact import enumeration_cost, exact_log_prob
from rbmjax.dbn.model import DBN, as_dbn
from rbmjax.evaluation.report import Method, Report
from rbmjax.evaluation.scores import Effort, log_partition, mean_bound, mean_over_rows, some_rows
from rbmjax.rbm import RBM
from rbmjax.units.support import checked_table

_EXACT_TERMS = 2**32  # a few seconds on a laptop
_DRAWS_PER_ROW = 16
_ROWS_FOR_AIS = 4096
_FEWEST_EFFECTIVE_CHAINS = 10


def evaluate(
    key: Array,
    model: RBM | DBN,
    data: ArrayInput,
    *,
    train: ArrayInput = None,
    sample_weight: ArrayInput = None,
    num_chains: int = 128,
    num_steps: int = 10_000,
) -> Report:
    """The mean log-likelihood of `data`, with its method and its error.

    It is exact where the sum has at most 2^32 terms. Past that, log Z comes from AIS, and a DBN
    is scored by its lower bound. Rows go through in chunks, so memory does not grow with them.

    Args:
        data: `(rows, visible)` states, as an array, list or DataFrame.
        train: The training rows, whose moments are the best start for AIS. Without them it starts
            from the model's own chains.
        sample_weight: `(rows,)`, for a weighted mean.
        num_chains: AIS's chains.
        num_steps: AIS's steps.
    """
    dbn = as_dbn(model)
    check_finite_model(dbn)
    check_count("num_chains", num_chains, least=2)
    check_count("num_steps", num_steps)
    visible = dbn.layers[0].visible
    data = checked_table("data", data, visible)
    weight = checked_weights(sample_weight, len(data))
    train_key, partition_key, row_key = jax.random.split(key, 3)
    if train is not None:
        train = checked_table("train", train, visible, means=True)
        train = some_rows(train_key, train, None, _ROWS_FOR_AIS)

    effort = Effort(_EXACT_TERMS, num_chains, num_steps, _DRAWS_PER_ROW)
    log_z = log_partition(partition_key, dbn, train, effort)
    is_deep = len(dbn.layers) > 1
    method: Method
    if is_deep and _enumeration_is_cheap(dbn, data):
        rows = mean_over_rows(lambda chunk: [exact_log_prob(dbn, data[chunk])], data, weight)
        method, log_likelihood = "exact", rows.value
    else:
        rows = mean_bound(row_key, dbn, data, weight, effort)
        log_likelihood = rows.value - log_z.value
        if log_z.ess is None:
            method = "elbo" if is_deep else "exact"
        else:
            method = "elbo+ais" if is_deep else "ais"

    doubts = _doubts(log_z.ess, effort)
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=2)
    return Report(
        log_likelihood=log_likelihood,
        stderr=math.hypot(log_z.stderr, rows.stderr),
        method=method,
        log_z=log_z.value,
        warnings=doubts,
        row_std=rows.std,
        num_rows=len(data),
        ess=log_z.ess,
    )


def _enumeration_is_cheap(dbn: DBN, data: ArrayInput) -> bool:
    return sum(enumeration_cost(dbn, len(data[rows])) for rows in row_chunks(data)) <= _EXACT_TERMS


def _doubts(ess: float | None, effort: Effort) -> tuple[str, ...]:
    if ess is None or ess >= _FEWEST_EFFECTIVE_CHAINS:
        return ()
    return (
        f"AIS rests on an effective sample size of {ess:.1f} out of {effort.num_chains} chains, so "
        "the likelihood may be too high by more than its error bar. Raise num_steps from "
        f"{effort.num_steps}, or num_chains.",
    )
