"""The origin and spread of real-valued columns, to which no result should be sensitive."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax._core.compiling import low_effort_jit
from rbmjax.units.matching import neutral, parameter_dtype
from rbmjax.units.parts import each_part, map_parts
from rbmjax.units.protocol import Units


class Scaling(NamedTuple):
    """The change of variable x = origin + spread * z. It is (0, 1) where units are not real."""

    origin: Array
    spread: Array

    @classmethod
    def of(cls, units: Units) -> Self:
        """The units' own mean and scale."""
        zeros = jnp.zeros(units.size, parameter_dtype(units))
        pieces = each_part(units, zeros)
        log_scale = jnp.concatenate([p.log_scale if is_real(p) else own for p, own in pieces])
        return cls(jnp.where(real_columns(units), units.mean(zeros), 0), jnp.exp(log_scale))

    @property
    def inverse(self) -> "Scaling":
        return Scaling(-self.origin / self.spread, 1 / self.spread)

    def standardize(self, x: Array) -> Array:
        return (x - self.origin) / self.spread

    def apply(self, units: Units) -> Units:
        """The units of x, from those of z."""
        return map_real(lambda part, *own: part.rescaled(*own), units, *self)


def is_real(units: Units) -> bool:
    """Whether any part follows `RealUnits`."""
    return any(hasattr(part, "rescaled") for (part,) in each_part(units))


def real_columns(units: Units) -> np.ndarray:
    return np.concatenate([np.full(part.size, is_real(part)) for (part,) in each_part(units)])


def map_real(function: Callable[..., Units], units: Units, *arrays: Any) -> Units:
    """`map_parts`, on the real parts alone."""
    return map_parts(lambda p, *own: function(p, *own) if is_real(p) else p, units, *arrays)


def variance(units: Units, field: Array) -> Array:
    """The variance of each unit, for sites that have one column."""
    return jax.jvp(units.mean, (field,), (jnp.ones_like(field),))[1]


def binary_scales(units: Units, rows: Any) -> Array:
    """What to divide each column by, for it to vary no more than a coin that is 0 or 1."""
    lengths = _neutral_lengths(units)
    if not is_real(units):
        return lengths
    spread = jnp.nanstd(rows - jnp.nanmax(rows, axis=0), axis=0)  # exactly 0 if constant
    return jnp.where(real_columns(units) & (spread > 0), 2 * spread, lengths)


@low_effort_jit
def _neutral_lengths(units: Units) -> Array:
    zeros = jnp.zeros(units.size, parameter_dtype(units))
    return jnp.sqrt(jnp.maximum(4 * variance(neutral(units), zeros), 1))


def binary_coding(units: Units) -> Scaling:
    """The change of variable from 0 and 1 to each two-valued unit's own states, in NumPy.

    It is (-1, 2) for a spin, and (0, 1) for every unit that has more than two states.
    """

    def of_part(part: Units) -> np.ndarray:
        runs = part.sites or ()
        if runs and all(run.values.shape == (2, 1) for run in runs):
            return np.hstack([np.tile(np.sort(run.values, 0), run.number) for run in runs])
        return np.tile([[0], [1]], part.size)

    low, high = np.hstack([of_part(part) for (part,) in each_part(units)]).astype(np.float32)
    return Scaling(low, high - low)


def unit_lengths(units: Units) -> Array:
    """A real unit's scale, or the gap between a unit's two states."""
    return Scaling.of(units).spread * binary_coding(units).spread


def is_recoded(units: Units) -> bool:
    """Whether any unit has two states that are not 0 and 1."""
    origin, gap = binary_coding(units)
    return bool(origin.any() or (gap != 1).any())
