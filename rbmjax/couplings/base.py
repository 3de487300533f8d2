"""What the weights between two layers must offer, and all that follows from a matrix."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from rbmjax._core.linalg import both_layouts, fast_matmul, precise_matmul, sum_of_outer_products
from rbmjax._core.memory import check_fits
from rbmjax._core.printing import OfItsKind
from rbmjax._core.registry import register_type
from rbmjax.kernels.products import product

# What a model holds: a bare `(visible, hidden)` array, which is the dense case, or `Couplings`.
Weights: TypeAlias = Any


class Products(NamedTuple):
    """v -> v'W and h -> Wh, for states with any leading axes. Both give the weights' type."""

    up: Callable[[Array], Array]
    down: Callable[[Array], Array]


class Couplings(OfItsKind):
    """The base class of kinds of weights: a matrix W that is linear in the class's arrays.

    It is a frozen dataclass. A kind writes `shape`, and either `dense` or `up`. All else follows.
    """

    @property
    def shape(self) -> tuple[int, ...]:
        """`(visible, hidden)`."""
        raise NotImplementedError(
            f"Give {type(self).__name__} a property shape: (visible, hidden)."
        )

    def dense(self) -> Array:
        """W as a plain matrix. A kind that writes only this runs at the speed of a matrix."""
        if not self._writes("up"):
            raise NotImplementedError(f"Give {type(self).__name__} a method dense() or up(v).")
        self._check_matrix_fits()
        return self._products(None).up(jnp.eye(self.shape[0], dtype=self.dtype))

    def up(self, v: Array) -> Array:
        """v'W, from `(rows, visible)` to `(rows, hidden)`. With it, the matrix is seldom formed."""
        return precise_matmul(v, self.dense())

    def down(self, h: Array) -> Array:
        """Wh, from `(rows, hidden)` to `(rows, visible)`. By default JAX transposes `up`."""
        v = jnp.zeros((h.shape[0], self.shape[0]), self.dtype)
        return jax.vjp(self.up, v)[1](h)[0]

    def scaled(self, visible: Array, hidden: Array) -> Weights:
        """The weights `visible[:, None] * W * hidden`, of this kind.

        The default serves where each layer has one factor. So a model with real-valued units, or
        with spins beside other units in one layer, is refused unless its kind writes this.
        """
        return jax.tree.map(lambda x: visible[0] * hidden[0] * x, self)

    @property
    def dtype(self) -> Any:
        return jnp.result_type(*jax.tree.leaves(self))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.dense(), dtype)

    @property
    def _runs_as_a_matrix(self) -> bool:
        return not self._writes("up")

    @property
    def _cost(self) -> int:
        """The multiplications in a row's product or, if they are not known, a guess."""
        size = sum(x.size for x in jax.tree.leaves(self))
        return math.prod(self.shape) if self._runs_as_a_matrix else size + sum(self.shape)

    def _products(self, dtype: DTypeLike | None) -> Products:
        """With operands in `dtype` at the device's full speed or, for None, in full precision."""
        if self._runs_as_a_matrix:
            return _matrix_products(self.dense(), dtype)

        def on_any_axes(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
            def call(x: Array) -> Array:
                with jax.default_matmul_precision("highest"):
                    field = function(x.reshape(-1, x.shape[-1]).astype(self.dtype))
                return field.reshape(*x.shape[:-1], field.shape[-1])

            return call

        return Products(on_any_axes(self.up), on_any_axes(self.down))

    def _outer(self, v: Array, h: Array, dtype: DTypeLike | None) -> Weights:
        """The gradient in the parameters of the sum of v'Wh over rows; `dtype` is as above."""
        if self._runs_as_a_matrix:
            matrix = _outer_product(v, h, dtype).astype(self.dtype)
            return jax.vjp(type(self).dense, self)[1](matrix)[0]
        return jax.vjp(lambda x: x._products(dtype).up(v), self)[1](h.astype(self.dtype))[0]

    def _transposed(self) -> Weights:
        return Transposed(self)

    def _receptive_fields(self) -> Array:
        """A column of weights for each hidden unit, or for each group that shares them."""
        return self.dense()

    def _writes(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Couplings, method)

    def _check_matrix_fits(self) -> None:
        what = f"The {self.shape[0]:,} x {self.shape[1]:,} matrix of {type(self).__name__} weights"
        check_fits(what, math.prod(self.shape), self.dtype, "This function needs a smaller model.")


@register_type
class Transposed(Couplings):
    """W', for a kind that cannot hold it."""

    weights: Couplings

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.weights.shape[:-2], *self.weights.shape[:-3:-1]

    def dense(self) -> Array:
        return self.weights.dense().T

    def up(self, v: Array) -> Array:
        return self.weights.down(v)

    def down(self, h: Array) -> Array:
        return self.weights.up(h)

    def scaled(self, visible: Array, hidden: Array) -> Weights:
        return Transposed(self.weights.scaled(hidden, visible))

    @property
    def _runs_as_a_matrix(self) -> bool:
        return self.weights._runs_as_a_matrix

    def _transposed(self) -> Weights:
        return self.weights

    def _writes(self, method: str) -> bool:
        return self.weights._writes(method)


def _matrix_products(matrix: Array, dtype: DTypeLike | None) -> Products:
    if dtype is not None and dtype != matrix.dtype:
        upward, downward = both_layouts(matrix, dtype)
        return Products(
            lambda v: fast_matmul(v, upward).astype(matrix.dtype),
            lambda h: fast_matmul(h, downward).astype(matrix.dtype),
        )
    matmul = precise_matmul if dtype is None else fast_matmul
    return Products(
        lambda v: product(matmul, v, matrix),
        lambda h: product(lambda h, w: matmul(h, w.T), h, matrix, transposes_matrix=True),
    )


def _outer_product(v: Array, h: Array, dtype: DTypeLike | None) -> Array:
    def in_dtype(v: Array, h: Array) -> Array:
        return sum_of_outer_products(v, h, dtype).astype(h.dtype)

    return product(in_dtype, v, h, transposes_x=True)
