"""The three products of a convolution, each of which is the others' derivative.

The sum of maps * correlation(images, filters) is linear in each of the three arrays, and a product
is its gradient in one of them. Images and maps have shape `(rows, height, width, channels)`, and
filters `(height, width, channels, maps)`.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from rbmjax.kernels.primitive import call, kernels_take, with_kernel

IMAGES, FILTERS, MAPS = range(3)


def convolution_product(wanted: int, first: Array, second: Array, *, is_precise: bool) -> Array:
    """One of the images, the filters and the maps, from the other two in that order."""
    if first.dtype == jnp.float32 and kernels_take(first, second) and first.size and second.size:
        return _product.bind(first, second, wanted=wanted, is_precise=is_precise)
    return _definition(wanted, is_precise, first, second)


def _definition(wanted: int, is_precise: bool, first: Array, second: Array) -> Array:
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


def _kernel(wanted: int, first: Array, second: Array) -> Array:
    """It holds filters as `(channels, height, width, maps)`, with their columns in reverse."""
    like = _type_of_result(first, second, wanted=wanted, is_precise=True)
    arrays: list[Any] = [first, second]
    if wanted == FILTERS:
        height, width, channels, count = like.shape
        like = jax.ShapeDtypeStruct((channels, height, width, count), like.dtype)
        return call("rbmjax_convolve", like, *arrays, wanted=wanted).transpose(1, 2, 0, 3)[:, ::-1]
    place = int(wanted == MAPS)
    arrays[place] = arrays[place][:, ::-1].transpose(2, 0, 1, 3)
    return call("rbmjax_convolve", like, *arrays, wanted=wanted)


def _either(first: Array, second: Array, *, wanted: int, is_precise: bool) -> Array:
    definition = functools.partial(_definition, wanted, is_precise)
    return with_kernel(functools.partial(_kernel, wanted), definition, first, second)


def _type_of_result(*operands: Any, wanted: int, is_precise: bool) -> Any:
    stand_ins = (jax.ShapeDtypeStruct(x.shape, x.dtype) for x in operands)
    found = jax.eval_shape(functools.partial(_definition, wanted, is_precise), *stand_ins)
    return jax.core.ShapedArray(found.shape, found.dtype)


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], **options: Any) -> tuple[Array, Any]:
    pairs = (tangents[0], primals[1]), (primals[0], tangents[1])
    moving = (pair for pair in pairs if not any(isinstance(x, ad.Zero) for x in pair))
    slopes = (_product.bind(*pair, **options) for pair in moving)
    return _product.bind(*primals, **options), functools.reduce(jnp.add, slopes)


def _transpose(cotangent: Any, *operands: Any, wanted: int, is_precise: bool) -> list[Any]:
    """JAX's own rule would be a convolution that a CPU, in a loop, runs 25 times as slowly."""
    arrays = [*operands[:wanted], ad.instantiate_zeros(cotangent), *operands[wanted:]]
    place = next(i for i, x in enumerate(arrays) if ad.is_undefined_primal(x))
    del arrays[place]
    found = _product.bind(*arrays, wanted=place, is_precise=is_precise)
    return [found if ad.is_undefined_primal(x) else None for x in operands]


def _batch(_: Any, operands: Sequence[Array], axes: Sequence[Any], **options: Any) -> Any:
    if all(place is None for place in axes):
        return _product.bind(*operands, **options), None
    return jax.vmap(functools.partial(_either, **options), tuple(axes))(*operands), 0


_product = Primitive("rbmjax_convolution")
_product.def_impl(_either)
_product.def_abstract_eval(_type_of_result)
mlir.register_lowering(_product, mlir.lower_fun(_either, multiple_results=False))
ad.primitive_jvps[_product] = _jvp
ad.primitive_transposes[_product] = _transpose
batching.fancy_primitive_batchers[_product] = _batch
