"""The context that goes with each row of a conditional model's data."""

from typing import Any

import numpy as np

from rbmjax._core.checks import check_shape
from rbmjax.data.arrays import as_source, is_traced, refuse_cells


def checked_context(name: str, context: Any, size: int, rows: Any) -> Any:
    """As a `Source`, or None for a model that takes no context, whose `size` is 0."""
    if context is None:
        if size and rows is not None:
            raise ValueError(
                f"The model is conditional, so pass {name} too, of shape ({len(rows)}, {size}). "
                "For sequences, rj.crbm.past_frames makes it."
            )
        return None
    if not size:
        raise ValueError(f"The model takes no {name}. Make one that does with rj.init_crbm.")
    if rows is None:
        raise ValueError(f"{name} belongs to the rows of valid, so pass those too.")
    table = as_source(name, context, None)
    check_context(name, table, size, len(rows))
    refuse_holes(name, table)
    return table


def check_context(name: str, context: Any, size: int, num_rows: int) -> None:
    check_shape(name, context, (num_rows, size), "the model's context_size for each row")


def refuse_holes(name: str, context: Any) -> None:
    if not is_traced(context) and context.dtype.kind == "f":
        advice = "The model has no distribution for its context, so fill those cells."
        refuse_cells(name, context, lambda x: ~np.isfinite(x), "NaN or infinite", advice)
