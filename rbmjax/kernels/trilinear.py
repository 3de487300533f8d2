"""Three products, each of which is the others' derivative, so that gradients use kernels too.

A sum such as v'Wh is linear in each of three arrays, and a product is its gradient in one of them.
JAX's own derivatives would be a scatter, or a convolution that a CPU runs 25 times as slowly.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from rbmjax.kernels.primitive import kernels_take, with_kernel

# Of two of the arrays, in their order, with the place of the third as the keyword `wanted`.
Product = Callable[..., Array]


def trilinear(name: str, definition: Product, kernel: Product) -> Product:
    """`definition`, by the kernel wherever that can run. Any further keywords are static."""

    def product(first: Array, second: Array, **options: Any) -> Array:
        is_served = first.dtype == jnp.float32 and kernels_take(first, second)
        if is_served and first.size and second.size:
            return primitive.bind(first, second, **options)
        return definition(first, second, **options)

    def either(first: Array, second: Array, **options: Any) -> Array:
        by_kernel, by_definition = (functools.partial(x, **options) for x in (kernel, definition))
        return with_kernel(by_kernel, by_definition, first, second)

    def jvp(primals: Sequence[Array], tangents: Sequence[Any], **options: Any) -> tuple[Any, Any]:
        pairs = (tangents[0], primals[1]), (primals[0], tangents[1])
        moving = (pair for pair in pairs if not any(isinstance(x, ad.Zero) for x in pair))
        slopes = (primitive.bind(*pair, **options) for pair in moving)
        return primitive.bind(*primals, **options), functools.reduce(jnp.add, slopes)

    def transpose(cotangent: Any, *operands: Any, wanted: int, **options: Any) -> list[Any]:
        arrays = [*operands[:wanted], ad.instantiate_zeros(cotangent), *operands[wanted:]]
        place = next(i for i, x in enumerate(arrays) if ad.is_undefined_primal(x))
        del arrays[place]
        found = primitive.bind(*arrays, wanted=place, **options)
        return [found if ad.is_undefined_primal(x) else None for x in operands]

    def batch(_: Any, operands: Sequence[Array], axes: Sequence[Any], **options: Any) -> Any:
        if all(place is None for place in axes):
            return primitive.bind(*operands, **options), None
        return jax.vmap(functools.partial(either, **options), tuple(axes))(*operands), 0

    primitive = Primitive(f"rbmjax_{name}")
    primitive.def_impl(either)
    primitive.def_abstract_eval(functools.partial(type_of_result, definition))
    mlir.register_lowering(primitive, mlir.lower_fun(either, multiple_results=False))
    ad.primitive_jvps[primitive] = jvp
    ad.primitive_transposes[primitive] = transpose
    batching.fancy_primitive_batchers[primitive] = batch
    return product


def type_of_result(definition: Product, *operands: Any, **options: Any) -> Any:
    stand_ins = (jax.ShapeDtypeStruct(x.shape, x.dtype) for x in operands)
    found = jax.eval_shape(functools.partial(definition, **options), *stand_ins)
    return jax.core.ShapedArray(found.shape, found.dtype)
