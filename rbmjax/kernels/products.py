"""Matrix products that skip the zeros of their left side."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

from rbmjax.kernels.primitive import call, kernels_take, with_kernel

# Below this, copying the matrix to tiles costs more than the zeros save.
_SHORTEST_SIDE = 8


def product(
    definition: Callable[[Array, Array], Array],
    x: Array,
    matrix: Array,
    *,
    transposes_x: bool = False,
    transposes_matrix: bool = False,
) -> Array:
    """`definition(x, matrix)`, which is `x @ matrix` in the matrix's type, after any transposes."""
    if matrix.dtype != jnp.float32 or matrix.ndim != 2 or not kernels_take(x, matrix):
        return definition(x, matrix)
    rows = x.shape[1:] if transposes_x else x.shape[:-1]
    columns = matrix.shape[0 if transposes_matrix else 1]
    count = math.prod(rows)
    fits = x.shape[0 if transposes_x else -1] * columns == matrix.size
    if not fits or min(count, *matrix.shape) < _SHORTEST_SIDE:
        return definition(x, matrix)

    def kernel(x: Array, matrix: Array) -> Array:
        like = jax.ShapeDtypeStruct((count, columns), jnp.float32)
        left = x.reshape(-1, x.shape[-1]).astype(like.dtype)
        options = {"transposes_x": transposes_x, "transposes_matrix": transposes_matrix}
        return call("rbmjax_product", like, left, matrix, **options).reshape(*rows, columns)

    return with_kernel(kernel, definition, x, matrix)
