"""The rows and the context that a verb is given, checked and flat."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from rbmjax._core.checks import check_width
from rbmjax._core.compiling import jit
from rbmjax.data.arrays import ArrayInput, as_array, check_finite_model
from rbmjax.data.context import check_context_is_wanted, context_reader, refuse_holes
from rbmjax.data.entries import Holed, Unstored
from rbmjax.data.support import check_values, with_unstored
from rbmjax.rbm.family import Model, as_model, visible_of
from rbmjax.rbm.rowwise import RowwiseRBM


def checked_model(parameters: Any) -> Model:
    model = as_model(parameters)
    check_finite_model(parameters)
    return model


def checked_rows(
    name: str, rows: ArrayInput, model: Model, *, means: bool = True, unstored: Unstored = None
) -> Any:
    """Of shape `(..., visible)`, with NaN at the holes."""
    visible = visible_of(model)
    if isinstance(rows := unstored_as_for(model, name, rows, unstored), Holed):
        rows = rows[:]
    rows = as_array(name, rows, visible)
    check_width(name, rows, visible.size)
    check_values(name, rows, visible, means=means, missing=True)
    return rows


def unstored_as_for(model: Model, name: str, rows: ArrayInput, unstored: Unstored) -> Any:
    """By default, what a sparse matrix does not store is missing to a rowwise model alone."""
    usual = "missing" if isinstance(model.parameters, RowwiseRBM) else "zero"
    return with_unstored(name, rows, visible_of(model), usual if unstored is None else unstored)


def flat(rows: Any, model: Model) -> Array:
    return jnp.asarray(rows, model.rbms[0].dtype).reshape(-1, rows.shape[-1])


@jit
def has_holes(rows: Array) -> Array:
    return jnp.isnan(rows).any(axis=1)


def flat_context(context: ArrayInput, model: Model, shape: tuple[int, ...]) -> Array | None:
    """A row of context for each of this shape of rows, from as many or from one for all."""
    check_context_is_wanted("context", context, model, shape)
    if context is None:
        return None
    size = model.context_size
    context = as_array("context", context, context_reader(model))
    if context.shape not in ((*shape, size), (size,), (1, size)):
        raise ValueError(
            f"context has shape {context.shape}, but expected {(*shape, size)}, or {(size,)} for "
            "all rows."
        )
    refuse_holes("context", context)
    context = context.reshape(size) if context.size == size else context
    return flat(jnp.broadcast_to(context, (*shape, size)), model)
