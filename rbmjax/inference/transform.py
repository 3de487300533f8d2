"""`transform`: the features of some rows."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rbmjax._core.compiling import jit
from rbmjax.data.arrays import ArrayInput, is_traced, refuse_missing
from rbmjax.data.entries import Unstored
from rbmjax.data.source import has_missing
from rbmjax.inference.arguments import checked_model, checked_rows, flat, flat_context, has_holes
from rbmjax.inference.impute import NUM_SAMPLES, NUM_STEPS, for_means
from rbmjax.likelihood.asking import Rows, ask
from rbmjax.rbm import rowwise
from rbmjax.rbm.family import as_model, given_context, unconditional


def transform(
    model: Any,
    rows: ArrayInput,
    *,
    key: Array | None = None,
    unstored: Unstored = None,
    context: ArrayInput = None,
) -> Array:
    """The means of the top hidden layer.

    For an RBM they are E[h | v], for a DBN those of `rj.dbn.encode`, and for a DBM those of mean
    field. A row with holes gets their average over what the holes may hold, as in `impute`, and
    that average has no gradient.

    Args:
        model: An RBM, a DBN, a DBM or a CRBM. A label is summed out.
        rows: Of shape `(..., visible)`, with NaN at missing cells.
        key: A random key, which only rows with holes need.
        unstored: `"missing"`, for a sparse matrix whose unstored cells are holes, as in `fit`.
        context: For a CRBM, of shape `(..., context_size)`.

    Returns:
        The means, of shape `(..., the top layer's width)`.

    Examples:
        >>> rj.transform(rj.init_dbn(key, (3, 2, 4)), [1, np.nan, 0], key=key).shape
        (4,)
    """
    view = checked_model(model)
    rows = checked_rows("rows", rows, view, unstored=unstored)
    if isinstance(model, rowwise.RowwiseRBM) and context is None:
        return rowwise.hidden_means(model, jnp.asarray(rows, model.dtype))
    if key is None and not is_traced(rows):
        refuse_missing(
            "rows", np.asarray(rows), "Pass key too, to average over what they may hold."
        )
    asked = Rows(flat(rows, view), flat_context(context, view, rows.shape[:-1]))
    means = _of_whole_rows(model, asked, key is not None)
    if key is not None and has_missing(rows):
        question = for_means(NUM_SAMPLES, NUM_STEPS)._replace(statistic=_top_means)
        is_holed = has_holes(asked.held)
        answer = ask(key, *lax.stop_gradient((model, asked)), question, is_holed)
        means = jnp.where(is_holed[:, None], answer.mean, means)
    return means.reshape(*rows.shape[:-1], means.shape[-1])


def _top_means(parameters: Any, rows: Array) -> Array:
    model = unconditional(as_model(parameters))
    return model.hidden_means(rows, len(model.rbms))


@jit
def _of_whole_rows(parameters: Any, rows: Rows, skips_holes: bool) -> Array:
    held = jnp.where(skips_holes & jnp.isnan(rows.held), 0, rows.held)  # NaN would spoil a gradient

    def of_row(row: Array, context: Array) -> Array:
        return _top_means(given_context(parameters, context), row)

    if rows.context is None:
        return _top_means(parameters, held)
    return jax.vmap(of_row)(held, rows.context)
