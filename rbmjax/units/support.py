"""Refusing data that a layer's units cannot take."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax._checks import check_table, check_width
from rbmjax._data import as_array, is_traced, refuse_cells
from rbmjax.units.protocol import Units


def checked_table(
    name: str, data: Any, units: Units, *, means: bool = False, missing: bool = False
) -> Any:
    """`data` as a `(rows, size)` array of states; `means` and `missing` (NaN) admit more."""
    table = as_array(name, data)
    check_table(name, table.shape, units.size)
    _check_values(name, table, units, means=means, missing=missing)
    return table


def checked_states(name: str, x: Any, units: Units) -> Array:
    """`x` as a `(..., size)` array of states, for a likelihood.

    A traced value cannot be refused, so there a cell that is no state becomes NaN, and so does
    the likelihood of its row.
    """
    x = as_array(name, x)
    check_width(name, x, units.size)
    if is_traced(x):
        return jnp.where(units.supports(x), x, jnp.nan)
    _check_values(name, x, units, means=False, missing=False)
    return x


def _check_values(name: str, x: Any, units: Units, *, means: bool, missing: bool) -> None:
    if is_traced(x):
        return
    if jnp.issubdtype(x.dtype, jnp.floating):
        refuse_cells(
            name,
            x,
            np.isinf if missing else lambda cells: ~np.isfinite(cells),
            "infinite" if missing else "NaN or infinite",
            "Fill those cells, or drop their rows.",
        )
    refuse_cells(
        name,
        x,
        lambda cells: ~(units.supports(cells, means=means) | (cells != cells)),
        f"out of range for {type(units).__name__} units" if means else "not a state of the units",
        units.support_advice,
    )
