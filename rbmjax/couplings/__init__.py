"""What joins two layers: one kind a file, and here functions that take any, or a bare array."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from rbmjax.couplings.base import Couplings, Products, Weights
from rbmjax.couplings.dense import Dense
from rbmjax.couplings.edges import Edges, as_edges, on_edges


def up(weights: Weights, v: Array) -> Array:
    """v'W, in full precision."""
    return products(weights).up(v)


def down(weights: Weights, h: Array) -> Array:
    """Wh, in full precision."""
    return products(weights).down(h)


def products(weights: Weights, dtype: DTypeLike | None = None) -> Products:
    return _of(weights)._products(dtype)


def outer(weights: Weights, v: Array, h: Array, dtype: DTypeLike | None) -> Weights:
    return _of(weights)._outer(v, h, dtype)


def transposed(weights: Weights) -> Weights:
    return _of(weights)._transposed()


def dense(weights: Weights) -> Array:
    return _of(weights).dense()


def runs_as_a_matrix(weights: Weights) -> bool:
    """Whether its products are quickest by way of `dense`."""
    return _of(weights)._runs_as_a_matrix


def cost(weights: Weights) -> int:
    return _of(weights)._cost


def scales_each_unit(weights: Weights) -> bool:
    return _of(weights)._writes("scaled")


def can_be_cut(weights: Weights) -> bool:
    """Whether each weight is a parameter of its own, so that `part` undoes `block`."""
    return isinstance(_of(weights), Dense | Edges)


def scaled(weights: Weights, visible: Any, hidden: Any) -> Weights:
    """With each unit's weights times its factor. A number serves for a whole layer."""
    if not (jnp.ndim(visible) or jnp.ndim(hidden)):
        return jax.tree.map(lambda x: visible * x * hidden, weights)
    pairs = zip((visible, hidden), weights.shape, strict=True)
    return _of(weights).scaled(
        *(jnp.broadcast_to(jnp.asarray(x, weights.dtype), n) for x, n in pairs)
    )


def receptive_fields(weights: Weights) -> Array:
    return _of(weights)._receptive_fields()


def blend(first: Weights, second: Weights, t: Any) -> Weights:
    return jax.tree.map(lambda x, y: x + t * (y - x), first, second)


def part(weights: Weights, visible: slice = np.s_[:], hidden: slice = np.s_[:]) -> Weights:
    """The weights between these runs of units."""
    if not isinstance(weights, Couplings):
        return weights[visible, hidden]
    whole = as_edges(weights)
    rows, columns = range(whole.sizes[0])[visible], range(whole.sizes[1])[hidden]
    edges, sizes = whole.edges - (rows.start, columns.start), (len(rows), len(columns))
    is_inside = ((edges >= 0) & (edges < sizes)).all(axis=1)
    return on_edges(whole.values[is_inside], edges[is_inside], sizes)


def no_edges(num_visible: int, num_hidden: int, dtype: DTypeLike) -> Weights:
    return on_edges(jnp.zeros(0, dtype), np.zeros((0, 2)), (num_visible, num_hidden))


def block(grid: Sequence[Sequence[Weights]]) -> Weights:
    """The weights between layers that stand side by side, laid out as for `np.block`."""
    if not any(isinstance(weights, Couplings) for row in grid for weights in row):
        return jnp.block([[*row] for row in grid])
    tops = np.cumsum([0, *(row[0].shape[0] for row in grid)])
    lefts = np.cumsum([0, *(weights.shape[1] for weights in grid[0])])
    blocks = {
        (top, left): as_edges(_of(weights))
        for top, row in zip(tops, grid, strict=False)
        for left, weights in zip(lefts, row, strict=False)
    }
    edges = np.vstack([x.edges + corner for corner, x in blocks.items()])
    return on_edges(jnp.hstack([x.values for x in blocks.values()]), edges, (tops[-1], lefts[-1]))


def _of(weights: Weights) -> Couplings:
    return weights if isinstance(weights, Couplings) else Dense(weights)
