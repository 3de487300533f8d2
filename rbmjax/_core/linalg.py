"""Matrix products and their precision."""

import functools

import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.layout import Layout, with_layout_constraint
from jax.typing import DTypeLike

from rbmjax._core.mesh import mesh_in_force


def precise_matmul(x: Array, matrix: Array) -> Array:
    """`x @ matrix` in full precision. An accelerator's default can move a free energy 0.2 nat."""
    return jnp.matmul(x.astype(matrix.dtype), matrix, precision=lax.Precision.HIGHEST)


def fast_matmul(x: Array, matrix: Array) -> Array:
    """`x @ matrix` with operands of the matrix's type, summed in float32 or better."""
    sum_dtype = jnp.float64 if matrix.dtype == jnp.float64 else jnp.float32
    return jnp.matmul(x.astype(matrix.dtype), matrix, preferred_element_type=sum_dtype)


def both_layouts(matrix: Array, dtype: DTypeLike) -> tuple[Array, Array]:
    """`matrix` and its transpose in `dtype`, each laid out for `fast_matmul`."""
    rounded = matrix.astype(dtype)
    # On a CPU only an untransposed product is fast in bfloat16, and XLA folds a plain transpose
    # back into the product. It cannot see through a choice that depends on the data.
    return rounded, jnp.where(jnp.isnan(rounded[0, 0]), jnp.nan, rounded.T)


def sum_of_outer_products(left: Array, right: Array, dtype: DTypeLike | None) -> Array:
    """`left.T @ right`, by `fast_matmul` in `dtype` or, for None, in full precision."""
    if dtype is None:
        return precise_matmul(left.T, right)
    columns = left.T.astype(dtype)
    if len(left) == 1:  # elementwise, it fuses with what follows
        return columns * right.astype(dtype)
    # A CPU is fast in bfloat16 only on a copy laid out by row. A mesh would gather to make one.
    if dtype != left.dtype and mesh_in_force() is None:
        by_row = functools.partial(with_layout_constraint, layouts=Layout((0, 1)))
        columns = lax.platform_dependent(columns, cpu=by_row, default=lambda x: x)
    return fast_matmul(columns, right.astype(dtype))
