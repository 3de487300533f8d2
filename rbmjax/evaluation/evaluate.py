"""`evaluate`: the likelihood of any model, by the best method that it can afford."""

import math
from collections.abc import Iterator
from typing import Any

from jax import Array
from jax.sharding import Mesh

from rbmjax._core.checks import check_count, check_steps
from rbmjax._core.mesh import shard, takes_mesh
from rbmjax._core.printing import warn_all
from rbmjax._core.random import split_keys
from rbmjax.data.arrays import ArrayInput, check_finite_model, check_untraced
from rbmjax.data.batch import Batch, checked_weights
from rbmjax.data.context import checked_context
from rbmjax.data.source import has_missing, row_chunks
from rbmjax.data.support import checked_table
from rbmjax.evaluation.baseline import independent_mean
from rbmjax.evaluation.conditional import ConditionalScore, settled_score
from rbmjax.evaluation.importance import importance_weighted_mean
from rbmjax.evaluation.missing import annealed_mean, exact_mean
from rbmjax.evaluation.partition import log_partition, problems, two_sided_log_partition
from rbmjax.evaluation.report import Method, Report
from rbmjax.evaluation.scores import Budget, RowMean, mean_bound, mean_over_rows
from rbmjax.likelihood.exact import partition_cost
from rbmjax.rbm.family import Model, as_model, visible_of

_EXACT_TERMS = 2**32  # a few seconds on a laptop
_DRAWS_PER_ROW = 16
_ROWS_FOR_AIS = 4096


@takes_mesh
def evaluate(
    key: Array,
    model: Any,
    data: ArrayInput,
    *,
    train: ArrayInput = None,
    context: ArrayInput = None,
    sample_weight: ArrayInput = None,
    num_chains: int = 128,
    num_steps: int = 10_000,
    two_sided: bool = False,
    tolerance: float = 0.5,
    max_steps: int = 100_000,
    force_ais: bool = False,
    num_samples: int = 1000,
    mesh: Mesh | None = None,
) -> Report:
    """The mean log-likelihood of `data`, with its method and its error.

    It is exact where the sum has at most 2^32 terms. Past that, log Z comes from AIS, and a deep
    model is scored by its lower bound, beside which it has a tighter `importance_weighted`
    figure. A label is summed out. Rows go through in chunks, so memory does not grow with them.
    More chains look for modes that AIS missed, and a warning tells of rows in an unreached one.

    Args:
        key: A random key.
        model: An RBM, a DBN, a DBM or a CRBM.
        data: `(rows, visible)` states, in any form that `fit` takes. NaN marks a missing cell, and
            its row is scored on the others: by a sum if that is as short, or else by AIS with those
            clamped, or by a deep model's bound.
        train: The training rows, whose moments are the best start for AIS. Without them it starts
            from the model's own chains, and the report's independent columns are fitted to `data`.
        context: `(rows, context_size)`, for a CRBM. Each row then has its own log Z. If that takes
            AIS, a row gets a sixteenth of `num_chains`, and many rows a thirtieth of `num_steps`.
        sample_weight: `(rows,)`, for a weighted mean.
        num_chains: AIS's chains.
        num_steps: AIS's steps.
        two_sided: Run reverse AIS too, for `report.cautious` beside `report.optimistic`. The anneal
            grows threefold at a time until they agree and the effective sample size is sound.
        tolerance: The gap, in nats, that counts as agreement.
        max_steps: The longest that the anneal may grow. Problems that are left become warnings.
        force_ais: Anneal even where an exact sum is cheap, to see how annealing does.
        num_samples: Draws from q behind `importance_weighted`, for each of up to 512 rows. A DBM
            takes as many sweeps instead, shared among ten chains that anneal from mean field.
        mesh: Devices to split AIS's chains over, as in `fit`.

    Returns:
        A `Report`, which prints as a few lines.

    Examples:
        >>> rbm = rj.RBM(rj.Bernoulli.init(3), rj.Bernoulli.init(2), jnp.zeros((3, 2)))
        >>> report = rj.evaluate(key, rbm, np.eye(3))
        >>> report.method, round(report.log_likelihood, 3)
        ('exact', -2.079)
    """
    check_untraced(
        "evaluate", "rj.ais and rj.log_prob", key, model, data, train, context, sample_weight
    )
    model = as_model(model)
    model = model.with_parameters(shard(model.parameters))
    check_finite_model(model.parameters)
    check_count("num_chains", num_chains, least=2)
    check_steps("num_steps", num_steps)
    check_count("max_steps", max_steps)
    check_count("num_samples", num_samples, least=2)
    if not tolerance > 0:
        raise ValueError(f"tolerance is {tolerance}, but must be a number of nats above 0.")
    visible = visible_of(model)
    table = checked_table("data", data, visible, missing=True)
    context = checked_context("context", context, model, table)
    data = Batch(table, checked_weights(sample_weight, len(table)), context=context)
    train_key, partition_key, row_key, importance_key = split_keys(key, 4)
    fitted_to = data
    if train is not None:
        fitted_to = Batch(checked_table("train", train, visible, means=True, missing=True))
        train = fitted_to.sample(train_key, _ROWS_FOR_AIS).values

    budget = Budget(0 if force_ais else _EXACT_TERMS, num_chains, num_steps, _DRAWS_PER_ROW)
    facts: dict[str, Any] = {
        "num_rows": data.num_rows if data.has_counts else len(table),
        "independent": independent_mean(visible, fitted_to, data),
    }
    if model.context_size:
        train = data.sample(train_key, _ROWS_FOR_AIS).values if train is None else train
        most_steps = max_steps if two_sided else None
        score, found = settled_score(row_key, model, data, train, budget, tolerance, most_steps)
        return _conditional_report(score, found, has_missing(table), facts)
    if two_sided:
        log_z = two_sided_log_partition(
            partition_key, model, train, data, budget, tolerance, max_steps
        )
    else:
        log_z = log_partition(partition_key, model, train, budget, data)
    rows, kind, bias = _score_rows(row_key, model, data, log_z.value, budget)
    method: Any = kind if log_z.ess is None else "ais" if kind == "exact" else f"{kind}+ais"
    reverse = reverse_stderr = None
    if log_z.reverse:
        reverse = rows.value - log_z.reverse.value
        reverse_stderr = math.hypot(log_z.reverse.stderr, rows.stderr)
    weighted = None
    if kind == "elbo":
        weighted = importance_weighted_mean(importance_key, model, data, rows, budget, num_samples)
    return Report(
        log_likelihood=rows.value - log_z.value,
        stderr=math.hypot(log_z.stderr, rows.stderr),
        method=method,
        log_z=log_z.value,
        warnings=warn_all(
            [*problems(log_z, tolerance), *_problems_of_bias(bias, tolerance, num_steps)]
        ),
        row_std=rows.std,
        ess=log_z.ess,
        num_steps=log_z.num_steps,
        reverse=reverse,
        reverse_stderr=reverse_stderr,
        importance_weighted=weighted.value - log_z.value if weighted else None,
        importance_stderr=math.hypot(log_z.stderr, weighted.stderr) if weighted else None,
        importance_ess=weighted.ess if weighted else None,
        **facts,
    )


def _conditional_report(
    score: ConditionalScore, problems: list[str], has_holes: bool, facts: dict[str, Any]
) -> Report:
    return Report(
        log_likelihood=score.rows.value,
        stderr=score.rows.stderr,
        method="exact" if score.ess is None else "clamped+ais" if has_holes else "ais",
        log_z=score.log_z,
        warnings=warn_all(problems),
        row_std=score.rows.std,
        ess=score.ess,
        num_steps=score.num_steps,
        reverse=score.reverse.value if score.reverse else None,
        reverse_stderr=score.reverse.stderr if score.reverse else None,
        **facts,
    )


def _score_rows(
    key: Array, model: Model, data: Batch, log_z: float, budget: Budget
) -> tuple[RowMean, Method, float]:
    """The mean score plus log Z, its method, and any bias that was taken from it."""
    is_deep, table = len(model.rbms) > 1, data.values
    if has_missing(table):
        # A deep model's sums hold its exact log Z.
        may_sum = not is_deep or partition_cost(model.undirected) <= budget.exact_terms
        if may_sum and (rows := exact_mean(model, data, log_z, _EXACT_TERMS)):
            return rows, "exact", 0
        if not is_deep:
            rows, bias = annealed_mean(key, model, data, budget)
            return rows, "clamped", bias
    elif is_deep:
        lengths = (len(range(len(table))[rows]) for rows in row_chunks(table))
        if sum(map(model.enumeration_cost, lengths)) <= budget.exact_terms:
            rows = mean_over_rows(lambda chunk: [model.exact_log_prob(table[chunk])], data)
            return rows._replace(value=rows.value + log_z), "exact", 0
    return mean_bound(key, model, data, budget), "elbo" if is_deep else "exact", 0


def _problems_of_bias(bias: float, tolerance: float, num_steps: int) -> Iterator[str]:
    if not bias <= tolerance / 5:
        yield (
            f"The chains that sum out the missing cells disagree, by {bias:.2f} nats a row, so the "
            "likelihood may be too low by more than its error bar. Raise num_steps above "
            f"{num_steps}."
        )
