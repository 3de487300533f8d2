"""Filters that slide over an image (Lee, Grosse, Ranganath and Ng 2009)."""

import math
from typing import Any

from flax import struct
from jax import Array
from jax.typing import DTypeLike

from rbmjax._core.images import Layout
from rbmjax._core.registry import register_type
from rbmjax.couplings.base import Couplings, Products, Weights
from rbmjax.kernels.convolutions import FILTERS, IMAGES, MAPS, convolution_product


@register_type
class Convolution(Couplings):
    """The upward field is the valid cross-correlation of the image with each of the `filters`.

    They have shape `(height, width, channels, maps)`. If the layer below is pooled, the image is
    that of its pooled units, each of which is the sum of its block.
    """

    filters: Array
    image_shape: tuple[int, int] = struct.field(pytree_node=False)  # after any pooling
    pools: tuple[int, int] = struct.field(pytree_node=False)  # of the layers below and above
    is_transposed: bool = struct.field(pytree_node=False, default=False)

    @property
    def layouts(self) -> tuple[Layout, Layout]:
        """Those of the image and of the maps."""
        *window, channels, maps = self.filters.shape[-4:]
        (height, width), (below, above) = self.image_shape, self.pools
        return (
            Layout(height * below, width * below, channels, below),
            Layout(height - window[0] + 1, width - window[1] + 1, maps, above),
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.filters.shape[:-4], *self._in_order(*(x.size for x in self.layouts))

    def up(self, v: Array) -> Array:
        return self._products(None).up(v)

    def down(self, h: Array) -> Array:
        return self._products(None).down(h)

    def _products(self, dtype: DTypeLike | None) -> Products:
        below, above = self.layouts

        def up(v: Array) -> Array:
            maps = self._product(MAPS, below.pooled(v.reshape(-1, below.size)), self.filters, dtype)
            return above.from_images(maps).reshape(*v.shape[:-1], above.size)

        def down(h: Array) -> Array:
            maps = above.to_images(h.reshape(-1, above.size))
            images = self._product(IMAGES, self.filters, maps, dtype)
            return below.unpooled(images).reshape(*h.shape[:-1], below.size)

        return Products(*self._in_order(up, down))

    def _outer(self, v: Array, h: Array, dtype: DTypeLike | None) -> Weights:
        (below, above), (v, h) = self.layouts, self._in_order(v, h)
        return self.replace(
            filters=self._product(FILTERS, below.pooled(v), above.to_images(h), dtype)
        )

    def _transposed(self) -> Weights:
        return self.replace(is_transposed=not self.is_transposed)

    def scaled(self, visible: Array, hidden: Array) -> Weights:
        below, above = (
            layout.channel_means(factors)
            for layout, factors in zip(self.layouts, self._in_order(visible, hidden), strict=True)
        )
        return self.replace(filters=(below[:, None] * self.filters * above).astype(self.dtype))

    @property
    def _cost(self) -> int:
        return math.prod(self.filters.shape[:3]) * self.layouts[1].size

    def _receptive_fields(self) -> Array:
        return self.filters.reshape(-1, self.filters.shape[-1])

    def _in_order(self, first: Any, second: Any) -> tuple[Any, Any]:
        return (second, first) if self.is_transposed else (first, second)

    def _product(self, wanted: int, first: Array, second: Array, dtype: DTypeLike | None) -> Array:
        # Rounded, but not narrowed: JAX cannot differentiate a convolution that widens its result.
        operands = (x.astype(dtype or self.dtype).astype(self.dtype) for x in (first, second))
        return convolution_product(*operands, wanted=wanted, is_precise=dtype is None)
