"""The context that goes with each row of a conditional model's data."""

from typing import Any

import numpy as np

from rbmjax._core.checks import check_shape
from rbmjax.data.arrays import as_source, is_traced, refuse_cells
from rbmjax.tables.frames import column_names
from rbmjax.units.base import UnitsBase


def checked_context(name: str, context: Any, model: Any, rows: Any) -> Any:
    """As a `Source`, or None for a model that takes no context."""
    if context is None and rows is None:
        return None
    check_context_is_wanted(name, context, model, () if rows is None else (len(rows),))
    if context is None:
        return None
    if rows is None:
        raise ValueError(f"{name} belongs to the rows of valid, so pass those too.")
    table = as_source(name, context, context_reader(model))
    check_context(name, table, model.context_size, len(rows))
    refuse_holes(name, table)
    return table


def check_context_is_wanted(name: str, context: Any, model: Any, shape: tuple[int, ...]) -> None:
    """Require one for a conditional model, and none for any other. `shape` is that of the rows."""
    if context is None and (size := model.context_size):
        raise ValueError(
            f"The model is conditional, so pass {name} too, of shape {(*shape, size)}. "
            "For sequences, rj.crbm.past_frames makes it."
        )
    if context is not None and not model.context_size:
        raise ValueError(f"The model takes no {name}. Make one that does with rj.init_crbm.")


def context_reader(model: Any) -> UnitsBase:
    """A stand-in for units, with which a frame of context is read by its names."""
    return UnitsBase(_names=getattr(model, "context_names", None))


def with_names_of(context: Any, model: Any) -> Any:
    """The model, with the names of this context's columns if it has none yet."""
    names = column_names(context)
    is_new = names and len(names) == model.context_size and not model.context_names
    return model.with_context_names(names) if is_new else model


def check_context(name: str, context: Any, size: int, num_rows: int) -> None:
    check_shape(name, context, (num_rows, size), "the model's context_size for each row")


def refuse_holes(name: str, context: Any) -> None:
    if not is_traced(context) and context.dtype.kind == "f":
        advice = "The model has no distribution for its context, so fill those cells."
        refuse_cells(name, context, lambda x: ~np.isfinite(x), "NaN or infinite", advice)
