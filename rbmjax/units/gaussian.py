"""Units that are real numbers."""

import math
from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jax import Array
from jax.typing import DTypeLike

from rbmjax._core.checks import check_count, check_parameters
from rbmjax._core.memory import check_layer_fits
from rbmjax._core.registry import register_units
from rbmjax.kernels.draws import normal
from rbmjax.units.base import UnitsBase
from rbmjax.units.protocol import Moments

_SCALE_OF_A_CONSTANT = 1e-4  # times its size, so that float32 still resolves it well


@register_units
class Gaussian(UnitsBase):
    """Normal units: U(x) = (x - loc)^2 / 2s^2, so that a field moves the mean by s^2 field.

    `loc` and `log_scale`, which is log s, have shape `(size,)` and are in the data's own units.
    The methods are those of `Units` and `RealUnits`.
    """

    loc: Array
    log_scale: Array

    sites: ClassVar[None] = None
    support_advice: ClassVar[str] = "Gaussian units take any finite number."

    @classmethod
    def init(cls, size: int, *, dtype: DTypeLike = jnp.float32) -> Self:
        """`size` standard normal units."""
        check_count("size", size)
        check_layer_fits(2 * int(size), dtype)
        return cls(jnp.zeros(size, dtype), jnp.zeros(size, dtype))

    @property
    def size(self) -> int:
        return check_parameters(self, loc=("size",), log_scale=("size",))["size"]

    def energy(self, x: Array) -> Array:
        return jnp.sum(((x - self.loc) / self._scale) ** 2, axis=-1) / 2

    def cgf(self, field: Array) -> Array:
        normaliser = self.log_scale + math.log(2 * math.pi) / 2
        return jnp.sum(self.loc * field + (self._scale * field) ** 2 / 2 + normaliser, axis=-1)

    def mean(self, field: Array) -> Array:
        return self.loc + self._scale**2 * field

    def sample(self, key: Array, field: Array) -> Array:
        mean = self.mean(field)
        return mean + self._scale * normal(key, mean.shape, mean.dtype)

    def matched(self, moments: Moments) -> Self:
        constant = _SCALE_OF_A_CONSTANT * jnp.where(moments.mean == 0, 1, abs(moments.mean))
        scale = jnp.where(moments.variance > 0, jnp.sqrt(moments.variance), constant)
        return self.replace(loc=moments.mean, log_scale=jnp.log(scale) * (moments.num_rows > 0))

    def shifted(self, field: Array) -> Self:
        return self.replace(loc=self.mean(field))

    def blended(self, other: Self, t: Array) -> Self:
        theirs = t * jnp.exp(2 * (self.log_scale - other.log_scale))  # in units of our precision
        precision = 1 - t + theirs
        return self.replace(
            loc=self.loc + theirs / precision * (other.loc - self.loc),
            log_scale=self.log_scale - jnp.log(precision) / 2,
        )

    def sharpened(self, n: int) -> Self:
        return self.replace(log_scale=self.log_scale - math.log(n) / 2)

    def rescaled(self, origin: Array, spread: Array) -> Self:
        return self.replace(
            loc=origin + spread * self.loc, log_scale=self.log_scale + jnp.log(spread)
        )

    def supports(self, x: Any, *, means: bool = False) -> Any:
        return abs(x) < math.inf

    @property
    def _scale(self) -> Array:
        return jnp.exp(self.log_scale)
