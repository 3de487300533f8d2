"""`score`: the log-probability of each row."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax._core.checks import check_count
from rbmjax._core.cures import option
from rbmjax._core.hosts import to_host
from rbmjax._core.printing import warn_all
from rbmjax.data.arrays import ArrayInput, is_traced
from rbmjax.data.entries import Unstored
from rbmjax.inference import sums
from rbmjax.inference.arguments import checked_model, checked_rows, flat, flat_context
from rbmjax.kernels.keys import split
from rbmjax.likelihood.asking import Rows
from rbmjax.rbm.family import visible_of
from rbmjax.rbm.rowwise import RowwiseRBM


def score(
    key: Array,
    model: Any,
    rows: ArrayInput,
    *,
    unstored: Unstored = None,
    context: ArrayInput = None,
    max_steps: int = sums.MAX_STEPS,
) -> Array:
    """log p of each row's observed cells, in nats.

    Each sum is exact where that is cheap, and is otherwise annealed, as in `evaluate`. Outside
    `jit`, a warning tells of any doubt. A row that is no state is refused or, when traced, gives
    NaN. There is no gradient: for that, use `log_prob`.

    Args:
        key: A random key.
        model: An RBM, a DBN, a DBM or a CRBM. A label is summed out.
        rows: States of shape `(..., visible)`, with NaN at missing cells.
        unstored: `"missing"`, for a sparse matrix whose unstored cells are holes, as in `fit`.
        context: For a CRBM, of shape `(..., context_size)`.
        max_steps: The longest that the anneal of log Z may grow. It is static.

    Returns:
        One value a row, of shape `(...)`.

    Examples:
        >>> rbm = rj.RBM(rj.Bernoulli.init(3), rj.Bernoulli.init(2), jnp.zeros((3, 2)))
        >>> np.exp(rj.score(key, rbm, [[1, 0, 1], [1, np.nan, np.nan]])).round(3).tolist()
        [0.125, 0.5]
    """
    view = checked_model(model)
    check_count("max_steps", max_steps)
    rows = checked_rows("rows", rows, view, means=False, unstored=unstored)
    asked = Rows(flat(rows, view), flat_context(context, view, rows.shape[:-1]))
    if isinstance(model, RowwiseRBM):
        asked = asked._replace(context=jnp.isnan(asked.held).astype(model.dtype))
    if not rows.size:
        return asked.held.reshape(rows.shape[:-1])
    row_key, order_key, partition_key = split(key, 3)
    num_steps = min(sums.NUM_STEPS, max_steps)
    question = sums.for_rows(sums.SWEEPS_A_ROW, num_steps)
    log_f = sums.log_fs(row_key, view, asked, question, sums.SWEEPS_A_DEEP_ROW)
    if asked.context is not None:
        terms = sums.exact_terms_of_each(len(asked.held))
        log_z = sums.log_partitions(partition_key, view, asked, question, terms)
    else:
        question = sums.for_log_z(sums.NUM_CHAINS, num_steps)
        question = question._replace(tolerance=sums.TOLERANCE, max_steps=max_steps)
        some = asked.held[jax.random.permutation(order_key, len(asked.held))[: sums.NUM_SEEDS]]
        log_z = sums.log_partition(partition_key, view, question, some)
        if not is_traced(log_z):
            ess, gap = (to_host(x).item() for x in (log_z.ess, log_z.gap))
            advice = f"Raise {option('max_steps')} above {max_steps}."
            warn_all(sums.doubts(ess, gap, sums.TOLERANCE, advice))
    if not is_traced(log_f, log_z):
        bias = np.mean(to_host(log_f.stderr) ** 2 + to_host(log_z.stderr) ** 2) / 2
        advice = "Score fewer rows at a time, since they share the work."
        warn_all(sums.doubts_of_rows(bias, sums.TOLERANCE, advice))
    log_p = sums.unbiased(log_f) - sums.unbiased(log_z)
    is_state = (visible_of(view).supports(asked.held) | jnp.isnan(asked.held)).all(axis=1)
    return jnp.where(is_state, log_p, jnp.nan).reshape(rows.shape[:-1])
