"""A layer in the shape of an image, in which each channel shares its parameters."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from rbmjax._core.images import Layout
from rbmjax._core.registry import register_units
from rbmjax.units.base import UnitsBase
from rbmjax.units.pooling import MaxPooling
from rbmjax.units.protocol import Moments, Sites, Units


@register_units
class Maps(UnitsBase):
    """The units of one pixel, `channels`, at every position. The methods are those of `Units`.

    With a `pool` above 1 they are Bernoulli, and each square of that side is a block of
    `MaxPooling`. `matched` and `shifted` give the nearest layer that shares its parameters.
    """

    channels: Any
    height: int = struct.field(pytree_node=False)
    width: int = struct.field(pytree_node=False)
    pool: int = struct.field(pytree_node=False, default=1)

    @property
    def layout(self) -> Layout:
        return Layout(self.height, self.width, self.channels.size, self.pool)

    @property
    def size(self) -> int:
        return self.layout.size

    @property
    def sites(self) -> tuple[Sites, ...] | None:
        runs = self._position.sites
        return runs and (Sites(runs[0].number * self.layout.num_blocks, runs[0].values),)

    @property
    def support_advice(self) -> str:
        return self._position.support_advice

    def energy(self, x: Array) -> Array:
        return self._position.energy(self._by_position(x)).sum(axis=-1)

    def cgf(self, field: Array) -> Array:
        return self._position.cgf(self._by_position(field)).sum(axis=-1)

    def mean(self, field: Array) -> Array:
        return self._position.mean(self._by_position(field)).reshape(field.shape)

    def sample(self, key: Array, field: Array) -> Array:
        return self._position.sample(key, self._by_position(field)).reshape(field.shape)

    def matched(self, moments: Moments) -> Self:
        layout, is_seen = self.layout, moments.num_rows > 0

        def average(x: Array) -> Array:
            seen = layout.channel_means(is_seen.astype(x.dtype))
            return layout.channel_means(x * is_seen) / jnp.where(seen > 0, seen, 1)

        mean = average(moments.mean)
        variance = average(moments.variance + (moments.mean - layout.from_channels(mean)) ** 2)
        count = layout.channel_means(moments.num_rows) * layout.num_blocks
        found = self._position.matched(
            Moments(*(x.repeat(self.pool**2) for x in (mean, variance, count)))
        )
        return self.replace(
            channels=found if self.pool == 1 else self.channels.replace(bias=found.bias[:, 0])
        )

    def shifted(self, field: Array) -> Self:
        return self.replace(channels=self.channels.shifted(self.layout.channel_means(field)))

    def blended(self, other: Self, t: Array) -> Self:
        return self.replace(channels=self.channels.blended(other.channels, t))

    def supports(self, x: Any, *, means: bool = False) -> Any:
        return self._position.supports(self._by_position(x), means=means).reshape(x.shape)

    def unshared(self) -> Units:
        """The same distribution, with parameters of its own at each position."""
        copies = self.layout.num_blocks
        tiled = jax.tree.map(lambda x: jnp.tile(x, (copies, 1)[: x.ndim]), self._position)
        return tiled.replace(_names=self._names)

    @property
    def _position(self) -> Any:
        """The units of one pixel, or of one block in each channel."""
        if self.pool == 1:
            return self.channels
        return MaxPooling(self.channels.bias[:, None].repeat(self.pool**2, axis=1))

    def _by_position(self, x: Any) -> Any:
        return x.reshape(*x.shape[:-1], self.layout.num_blocks, self.channels.size * self.pool**2)
