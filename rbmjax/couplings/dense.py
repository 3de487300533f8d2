"""Every visible unit joined to every hidden one."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from rbmjax._core.linalg import both_layouts, fast_matmul, precise_matmul, sum_of_outer_products
from rbmjax._core.printing import Brief
from rbmjax.couplings.protocol import Products, Weights
from rbmjax.kernels.products import product


class Dense(Brief):
    """A bare array as `Couplings`. What it gives back is bare again."""

    values: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def dtype(self) -> Any:
        return self.values.dtype

    @property
    def mask(self) -> np.ndarray:
        return np.broadcast_to(True, self.shape[-2:])

    def products(self, dtype: DTypeLike | None) -> Products:
        matrix = self.dense()
        if dtype is not None and dtype != self.dtype:
            upward, downward = both_layouts(matrix, dtype)
            return Products(
                lambda v: fast_matmul(v, upward).astype(self.dtype),
                lambda h: fast_matmul(h, downward).astype(self.dtype),
            )
        matmul = precise_matmul if dtype is None else fast_matmul
        return Products(
            lambda v: product(matmul, v, matrix),
            lambda h: product(lambda h, w: matmul(h, w.T), h, matrix, transposes_matrix=True),
        )

    def outer(self, v: Array, h: Array, dtype: DTypeLike | None) -> Weights:
        def in_dtype(v: Array, h: Array) -> Array:
            return sum_of_outer_products(v, h, dtype).astype(h.dtype)

        return self.like(product(in_dtype, v, h, transposes_x=True).astype(self.dtype))

    def transposed(self) -> Weights:
        return self.values.T

    def scaled(self, visible: Any, hidden: Any) -> Weights:
        return self.like(jnp.reshape(visible, (-1, 1)) * self.dense() * hidden)

    def projected(self) -> Weights:
        return self.like(self.values)

    def receptive_fields(self) -> Array:
        return self.dense()

    def dense(self) -> Array:
        return self.values

    def like(self, matrix: Array) -> Weights:
        """Weights of this kind, from a plain matrix."""
        return matrix
