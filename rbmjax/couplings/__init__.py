"""What joins two layers: one type a file, and here functions that take any, or a bare array."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from rbmjax.couplings.dense import Dense
from rbmjax.couplings.masked import masked
from rbmjax.couplings.protocol import Couplings, Products, Weights


def up(weights: Weights, v: Array) -> Array:
    """v'W, in full precision."""
    return products(weights).up(v)


def down(weights: Weights, h: Array) -> Array:
    """Wh, in full precision."""
    return products(weights).down(h)


def products(weights: Weights, dtype: DTypeLike | None = None) -> Products:
    return _of(weights).products(dtype)


def outer(weights: Weights, v: Array, h: Array, dtype: DTypeLike | None) -> Weights:
    return _of(weights).outer(v, h, dtype)


def transposed(weights: Weights) -> Weights:
    return _of(weights).transposed()


def dense(weights: Weights) -> Array:
    return _of(weights).dense()


def stored_matrix(weights: Weights) -> Array | None:
    """The array that holds the weights, if it has an entry for every pair of units."""
    own = _of(weights)
    return own.values if isinstance(own, Dense) else None


def projected(weights: Weights) -> Weights:
    return _of(weights).projected()


def scaled(weights: Weights, visible: Any, hidden: Any) -> Weights:
    return _of(weights).scaled(visible, hidden)


def receptive_fields(weights: Weights) -> Array:
    return _of(weights).receptive_fields()


def blend(first: Weights, second: Weights, t: Any) -> Weights:
    return jax.tree.map(lambda x, y: x + t * (y - x), first, second)


def part(weights: Weights, visible: slice = np.s_[:], hidden: slice = np.s_[:]) -> Weights:
    """The weights between these runs of units."""
    return masked(dense(weights)[visible, hidden], _of(weights).mask[visible, hidden])


def block(grid: Sequence[Sequence[Weights]]) -> Weights:
    """The weights between layers that stand side by side, laid out as for `np.block`."""
    matrix = jnp.block([[dense(weights) for weights in row] for row in grid])
    masks = [[_of(weights).mask for weights in row] for row in grid]
    is_dense = all(mask.all() for row in masks for mask in row)
    return matrix if is_dense else masked(matrix, np.block(masks))


def _of(weights: Weights) -> Couplings:
    return weights if hasattr(weights, "products") else Dense(weights)
