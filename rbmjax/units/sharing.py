"""What all layers have in common whose sites share parameters."""

from typing import TYPE_CHECKING, Any, Self

import jax.numpy as jnp
from jax import Array

from rbmjax.units.base import UnitsBase
from rbmjax.units.protocol import Moments, Units


class Sharing(UnitsBase):
    """Copies of the smaller layer `shared`. `matched` and `shifted` give the nearest such layer."""

    if TYPE_CHECKING:

        @property
        def shared(self) -> Any: ...

    def with_shared(self, units: Units) -> Self:
        raise NotImplementedError

    def unshared(self) -> Units:
        """The same distribution, with parameters of its own at each site."""
        raise NotImplementedError

    def means(self, row: Array) -> Array:
        """From `(size,)` to the mean over each shared column's copies; exact if those are equal."""
        raise NotImplementedError

    def copies(self, values: Array) -> Array:
        """The way back."""
        raise NotImplementedError

    def matched(self, moments: Moments) -> Self:
        return self.with_shared(self.shared.matched(self.pooled(moments)))

    def shifted(self, field: Array) -> Self:
        return self.with_shared(self.shared.shifted(self.means(field)))

    def blended(self, other: Self, t: Array) -> Self:
        return self.with_shared(self.shared.blended(other.shared, t))

    def pooled(self, moments: Moments) -> Moments:
        """Those of each shared column, over all its copies."""
        is_seen = moments.num_rows > 0

        def average(x: Array) -> Array:
            seen = self.means(is_seen.astype(x.dtype))
            return self.means(x * is_seen) / jnp.where(seen > 0, seen, 1)

        mean = average(moments.mean)
        variance = average(moments.variance + (moments.mean - self.copies(mean)) ** 2)
        return Moments(mean, variance, self.means(moments.num_rows) * self._num_copies)

    @property
    def _num_copies(self) -> Any:
        raise NotImplementedError
