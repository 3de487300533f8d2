"""What all units with an energy that is linear in their state share."""

from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from rbmjax.units.base import UnitsBase


class LinearUnits(UnitsBase):
    """U(x) = -bias.x, where `bias` has shape `(sites,)` or `(sites, columns a site)`."""

    bias: Array

    def energy(self, x: Array) -> Array:
        return -jnp.sum(jnp.asarray(x, self.bias.dtype) * self.bias.ravel(), axis=-1)

    def shifted(self, field: Array) -> Self:
        return self.replace(bias=self._by_site(self.bias.ravel() + field))

    def blended(self, other: Self, t: Array) -> Self:
        return self.replace(bias=(1 - t) * self.bias + t * other.bias)

    def sharpened(self, n: int) -> Self:
        return self.replace(bias=n * self.bias)

    def _by_site(self, x: Any) -> Any:
        return x.reshape(*x.shape[:-1], *self.bias.shape)
