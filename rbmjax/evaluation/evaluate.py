"""`evaluate`: the likelihood of any model, by the best method that it can afford."""

import math
from typing import Any

import numpy as np
from jax import Array
from jax.sharding import Mesh

from rbmjax._core.checks import check_count, check_steps
from rbmjax._core.cures import option
from rbmjax._core.memory import check_chains_fit
from rbmjax._core.mesh import shard, takes_mesh
from rbmjax._core.printing import warn_all
from rbmjax.data.arrays import ArrayInput, check_finite_model, check_untraced
from rbmjax.data.batch import Batch, checked_weights
from rbmjax.data.context import checked_context
from rbmjax.data.entries import Unstored
from rbmjax.data.source import Transformed
from rbmjax.data.support import checked_table
from rbmjax.evaluation.baseline import independent_mean
from rbmjax.evaluation.likelihoods import log_partition, mean_log_f, mean_log_z
from rbmjax.evaluation.report import Method, Report
from rbmjax.inference import sums
from rbmjax.inference.arguments import unstored_as_for
from rbmjax.kernels.keys import split_keys
from rbmjax.rbm.family import as_model, visible_of
from rbmjax.rbm.rowwise import RowwiseRBM

# By whether the rows were annealed, and then log Z.
_METHODS: list[list[Method]] = [["exact", "ais"], ["clamped", "clamped+ais"]]


@takes_mesh
def evaluate(
    key: Array,
    model: Any,
    data: ArrayInput,
    *,
    train: ArrayInput = None,
    unstored: Unstored = None,
    context: ArrayInput = None,
    sample_weight: ArrayInput = None,
    num_chains: int = sums.NUM_CHAINS,
    num_steps: int = sums.NUM_STEPS,
    two_sided: bool = True,
    tolerance: float = sums.TOLERANCE,
    max_steps: int = sums.MAX_STEPS,
    force_ais: bool = False,
    num_samples: int = sums.SWEEPS_A_DEEP_ROW,
    mesh: Mesh | None = None,
) -> Report:
    """The mean log-likelihood of `data`, with its method and its error.

    Each sum is exact where that is cheap. Otherwise chains anneal from inside each mode, and
    reverse AIS checks log Z from the other side. A label is summed out. Rows go through in chunks.

    Args:
        key: A random key.
        model: An RBM, a DBN, a DBM or a CRBM.
        data: `(rows, visible)` states, in any form that `fit` takes. NaN marks a missing cell, and
            its row is scored on the others.
        train: The training rows, from which more modes are sought. Without them, the report's
            independent columns are fitted to `data`.
        unstored: `"missing"`, for a sparse matrix whose unstored cells are holes, as in `fit`.
        context: `(rows, context_size)`, for a CRBM. Each row then has its own log Z.
        sample_weight: `(rows,)`, for a weighted mean.
        num_chains: The chains behind log Z. They are rounded up to whole groups, and to 8.
        num_steps: The longest that they anneal, unless log Z is in doubt. Rows with holes, or with
            a context, share as many sweeps again, and each may spend at least half this number.
        two_sided: Whether to run reverse AIS, for `report.cautious` beside `report.optimistic`.
        tolerance: The gap between the two sides, in nats, that counts as agreement.
        max_steps: The longest that the anneal may grow while they disagree, or its effective chains
            are few. Doubts that are left become warnings.
        force_ais: Anneal log Z and deep layers even where a sum is cheap, to see how that does.
        num_samples: The sweeps that a deep model may spend on the hidden layers of a whole row. Of
            many rows, 512 show how far the likelihood lies above the bound of all.
        mesh: Devices to split the chains over, as in `fit`.

    Returns:
        A `Report`, which prints as a few lines.

    Examples:
        >>> rbm = rj.RBM(rj.Bernoulli.init(3), rj.Bernoulli.init(2), jnp.zeros((3, 2)))
        >>> report = rj.evaluate(key, rbm, np.eye(3))
        >>> report.method, round(report.log_likelihood, 3)
        ('exact', -2.079)
    """
    check_untraced("evaluate", "rj.score", key, model, data, train, context, sample_weight)
    model = as_model(model)
    model = model.with_parameters(shard(model.parameters))
    check_finite_model(model.parameters)
    check_count("num_chains", num_chains, least=2)
    check_chains_fit("num_chains", num_chains, model.rbms[-1])
    check_steps("num_steps", num_steps)
    check_count("max_steps", max_steps)
    check_count("num_samples", num_samples, least=2)
    if not tolerance > 0:
        raise ValueError(f"tolerance is {tolerance}, but must be a number of nats above 0.")
    visible = visible_of(model)
    data, train = (unstored_as_for(model, *x, unstored) for x in [("data", data), ("train", train)])
    table = checked_table("data", data, visible, missing=True)
    context = checked_context("context", context, model, table)
    if isinstance(model.parameters, RowwiseRBM):
        context = Transformed(table, lambda x: np.isnan(x).astype(np.float32))
    data = Batch(table, checked_weights(sample_weight, len(table)), context=context)
    fitted_to = data
    if train is not None:
        fitted_to = Batch(checked_table("train", train, visible, means=True, missing=True))

    of_log_z = sums.for_log_z(num_chains, num_steps)
    sweeps_a_row = max(of_log_z.num_sweeps // len(table), -(-num_steps // 2))
    of_rows = sums.for_rows(sweeps_a_row, num_steps, len(table))
    options: dict[str, Any] = {"may_sum": not force_ais}
    row_key, partition_key = split_keys(key)
    if len(model.rbms) > 1:
        of_rows = of_rows._replace(**options)
    rows, scores, bound = mean_log_f(row_key, model, data, of_rows, num_samples)
    options |= {"tolerance": tolerance, "max_steps": max_steps} if two_sided else {}
    if context is not None:
        assert scores is not None
        log_z, each = mean_log_z(partition_key, model, data, of_rows._replace(**options))
        rows = rows._replace(std=each.mean_of(scores.value - each.value).std)
    else:
        seeds = None if train is None else fitted_to
        log_z = log_partition(partition_key, model, data, seeds, of_log_z._replace(**options))

    row_ess, bias = (scores.median_ess, scores.bias) if scores else (None, 0)
    is_checked = two_sided and log_z.ess is not None
    ess = math.inf if log_z.ess is None or context is not None else log_z.ess
    advice = f"Raise {option('max_steps' if two_sided else 'num_steps')}."
    efforts = "num_samples or, for rows with holes, " * bool(bound) + option("num_steps")
    problems = [
        *sums.doubts(ess, log_z.gap, tolerance, advice, " Raising num_chains helps too."),
        *sums.doubts_of_rows(bias + log_z.bias, tolerance, f"Raise {efforts}."),
    ]
    return Report(
        log_likelihood=rows.value - log_z.value,
        stderr=math.hypot(log_z.stderr, rows.stderr),
        method=_METHODS[row_ess is not None][log_z.ess is not None],
        log_z=log_z.value,
        warnings=warn_all(problems),
        row_std=rows.std,
        num_rows=data.num_rows if data.has_counts else len(table),
        ess=log_z.ess,
        num_steps=log_z.num_steps,
        reverse=rows.value - log_z.value - log_z.gap if is_checked else None,
        reverse_stderr=math.hypot(log_z.gap_stderr, rows.stderr) if is_checked else None,
        bound=bound.value - log_z.value if bound else None,
        importance_ess=row_ess,
        independent=independent_mean(visible, fitted_to, data),
    )
