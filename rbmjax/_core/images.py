"""How a stack of images lies in flat rows."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array


class Layout(NamedTuple):
    """Rows in (height, width, channel) order, with a block of pool x pool pixels at each place.

    So the pixels of a block lie side by side, as the columns of one site must.
    """

    height: int
    width: int
    channels: int
    pool: int = 1

    @property
    def size(self) -> int:
        return self.height * self.width * self.channels

    @property
    def pooled_shape(self) -> tuple[int, int, int]:
        return self.height // self.pool, self.width // self.pool, self.channels

    @property
    def num_blocks(self) -> int:
        """In each channel."""
        return math.prod(self.pooled_shape[:2])

    def to_images(self, rows: Array) -> Array:
        """From `(rows, size)` to `(rows, height, width, channels)`."""
        blocks = rows.reshape(rows.shape[0], *self.pooled_shape, self.pool, self.pool)
        return blocks.transpose(0, 1, 4, 2, 5, 3).reshape(rows.shape[0], *self[:3])

    def from_images(self, images: Array) -> Array:
        height, width, channels = self.pooled_shape
        blocks = images.reshape(images.shape[0], height, self.pool, width, self.pool, channels)
        return blocks.transpose(0, 1, 3, 5, 2, 4).reshape(images.shape[0], self.size)

    def pooled(self, rows: Array) -> Array:
        """From `(..., size)` to the sum of each block, of shape `(..., *pooled_shape)`."""
        return rows.reshape(*rows.shape[:-1], *self.pooled_shape, self.pool**2).sum(axis=-1)

    def unpooled(self, images: Array) -> Array:
        """The adjoint of `pooled`, which copies each value to all the pixels of its block."""
        area = self.pool**2
        return images.reshape(*images.shape[:-3], self.size // area).repeat(area, -1)

    def channel_means(self, row: Array) -> Array:
        """From `(size,)` to `(channels,)`, with no rounding where a channel's values are equal."""
        pixels = jnp.reshape(row, (self.num_blocks, self.channels, -1))
        first = jnp.nan_to_num(pixels[:1, :, :1], posinf=0)
        return first.ravel() + (pixels - first).mean(axis=(0, 2))

    def from_channels(self, values: Array) -> Array:
        """From `(channels,)` to `(size,)`."""
        return jnp.tile(values.repeat(self.pool**2), self.num_blocks)
