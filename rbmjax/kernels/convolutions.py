"""The three products of a convolution: the gradients of the sum of maps * correlation.

Images and maps have shape `(rows, height, width, channels)`, and
filters `(height, width, channels, maps)`.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from rbmjax.kernels.primitive import call
from rbmjax.kernels.trilinear import trilinear, type_of_result

IMAGES, FILTERS, MAPS = range(3)


def _definition(first: Array, second: Array, *, wanted: int, is_precise: bool) -> Array:
    """One of the images, the filters and the maps, from the other two in that order."""

    def correlate(images: Array, filters: Array, margin: int = 0) -> Array:
        return lax.conv_general_dilated(
            images,
            filters,
            window_strides=(1, 1),
            padding=[(margin, margin), (0, 0)],
            dimension_numbers=("NHWC", "HWIO", "NHWC"),  # in a loop, a CPU is fast on no others
            precision=lax.Precision.HIGHEST if is_precise else None,
        )

    if wanted == MAPS:
        return correlate(first, second)
    if wanted == FILTERS:  # the maps slide over the images, with the rows in place of channels
        return correlate(first.swapaxes(0, 3), second.transpose(1, 2, 0, 3)).transpose(1, 2, 0, 3)
    # Each column of the filters gives images of its own, which are shifted and added. One
    # convolution would have as few outputs as there are channels, and take a CPU 3 times as long.
    height, width, channels, count = first.shape
    flipped = first[::-1].transpose(0, 3, 1, 2).reshape(height, 1, count, width * channels)
    columns = jnp.split(correlate(second, flipped, height - 1), width, axis=-1)
    margins = ([(0, 0), (0, 0), (i, width - 1 - i), (0, 0)] for i in range(width))
    return jnp.asarray(sum(map(jnp.pad, columns, margins)))


def _kernel(first: Array, second: Array, *, wanted: int, is_precise: bool) -> Array:
    """It holds filters as `(channels, height, width, maps)`, with their columns in reverse."""
    like = type_of_result(_definition, first, second, wanted=wanted, is_precise=is_precise)
    arrays: list[Any] = [first, second]
    if wanted == FILTERS:
        height, width, channels, count = like.shape
        like = jax.ShapeDtypeStruct((channels, height, width, count), like.dtype)
        return call("rbmjax_convolve", like, *arrays, wanted=wanted).transpose(1, 2, 0, 3)[:, ::-1]
    place = int(wanted == MAPS)
    arrays[place] = arrays[place][:, ::-1].transpose(2, 0, 1, 3)
    return call("rbmjax_convolve", like, *arrays, wanted=wanted)


convolution_product = trilinear("convolution", _definition, _kernel)
