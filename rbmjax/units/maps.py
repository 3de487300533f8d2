"""A layer in the shape of an image, in which each channel shares its parameters."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from rbmjax._core.images import Layout
from rbmjax._core.registry import register_units
from rbmjax.units.pooling import MaxPooling
from rbmjax.units.protocol import Moments, Sites, Units
from rbmjax.units.sharing import Sharing


@register_units
class Maps(Sharing):
    """The units of one pixel, `channels`, at every position. The methods are those of `Units`.

    With a `pool` above 1 they are Bernoulli, and each square of that side is a block of
    `MaxPooling`.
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
        found = self._position.matched(
            Moments(*(x.repeat(self.pool**2) for x in self.pooled(moments)))
        )
        return self.with_shared(
            found if self.pool == 1 else self.channels.replace(bias=found.bias[:, 0])
        )

    def supports(self, x: Any, *, means: bool = False) -> Any:
        return self._position.supports(self._by_position(x), means=means).reshape(x.shape)

    def unshared(self) -> Units:
        copies = self.layout.num_blocks
        tiled = jax.tree.map(lambda x: jnp.tile(x, (copies, 1)[: x.ndim]), self._position)
        return tiled.replace(_names=self._names)

    @property
    def shared(self) -> Any:
        return self.channels

    def with_shared(self, units: Units) -> Self:
        return self.replace(channels=units)

    def means(self, row: Array) -> Array:
        return self.layout.channel_means(row)

    def copies(self, values: Array) -> Array:
        return self.layout.from_channels(values)

    @property
    def _num_copies(self) -> int:
        return self.layout.num_blocks

    @property
    def _position(self) -> Any:
        """The units of one pixel, or of one block in each channel."""
        if self.pool == 1:
            return self.channels
        return MaxPooling(self.channels.bias[:, None].repeat(self.pool**2, axis=1))

    def _by_position(self, x: Any) -> Any:
        return x.reshape(*x.shape[:-1], self.layout.num_blocks, self.channels.size * self.pool**2)
