"""From the density of a binned column's state to the probability of its value."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax.tables.bins import OVERSHOOT, TAIL_POWER
from rbmjax.tables.column import Column


def log_jacobians(columns: Sequence[Column], code: Array) -> Any:
    """For thermometer codes of shape `(..., columns, bins)`, with the tails' densities."""
    binned = [(column.bins, column.step) for column in columns if column.bins is not None]
    count = max(len(bins.places) for bins, _ in binned)
    # The slope is a step function of the place, and 0 on a knot.
    starts, changes = np.zeros((2, len(binned), count), code.dtype)
    for i, (bins, step) in enumerate(binned):
        starts[i, : len(bins.places) - 1] = bins.places[:-1]
        changes[i, : len(bins.places) - 1] = np.diff(bins.log_slopes(step), prepend=0)
    slopes = jnp.where(code.sum(axis=-1, keepdims=True) >= starts, changes, 0).sum(axis=-1)
    inside = jnp.where(((code > 0) & (code < 1)).any(axis=-1), slopes, 0)
    if not binned[0][0].tail_scales:
        return inside
    factors = np.array([bins.log_tail_factors(step) for bins, step in binned], code.dtype)
    is_past = code[..., -2:] < 0
    distances = jnp.where(is_past, code[..., -2:], 0) / OVERSHOOT
    tails = jnp.where(is_past, factors - (TAIL_POWER + 1) * jnp.log1p(distances), 0).sum(axis=-1)
    totals = np.array([bins.log_total for bins, _ in binned], code.dtype)
    return jnp.where(is_past.any(axis=-1), tails, inside) - totals
