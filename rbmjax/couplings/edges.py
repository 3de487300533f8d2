"""Weights between chosen pairs of units, at a cost that grows with the number of those."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from rbmjax._core.checks import check_indices, check_shape
from rbmjax._core.constants import Constant
from rbmjax._core.registry import register_type
from rbmjax.couplings.base import Couplings, Weights
from rbmjax.kernels.edges import HIDDEN, VISIBLE, edge_product

_COST_OF_AN_EDGE = 16  # in entries of a matrix, whose kernels have no indices to follow


@register_type
class Edges(Couplings):
    """`values[k]` is the weight between the visible and the hidden unit in `edges[k]`."""

    values: Array
    pairs: Constant = struct.field(pytree_node=False, repr=False)
    sizes: tuple[int, int] = struct.field(pytree_node=False)

    @property
    def edges(self) -> np.ndarray:
        return self.pairs.array

    @property
    def mask(self) -> np.ndarray:
        is_joined = np.zeros(self.sizes, bool)
        is_joined[*self.edges.T] = True
        return is_joined

    @property
    def shape(self) -> tuple[int, ...]:
        _check_graph(self.pairs, self.sizes)  # the kernels take it on trust
        if self.values.shape[-1:] != (len(self.edges),):
            raise ValueError(
                f"weights.values has shape {self.values.shape}, but expected ({len(self.edges)},): "
                "a weight for each edge."
            )
        return *self.values.shape[:-1], *self.sizes

    def dense(self) -> Array:
        self._check_matrix_fits()
        zeros = jnp.zeros(self.shape, self.dtype)
        return zeros.at[*self.edges.T].set(self.values, unique_indices=True)

    def up(self, v: Array) -> Array:
        check_shape("v", v, (v.shape[0], self.shape[0]), "(rows, visible)")
        return self._product(HIDDEN, v, self.values)

    def down(self, h: Array) -> Array:
        check_shape("h", h, (h.shape[0], self.shape[1]), "(rows, hidden)")
        return self._product(VISIBLE, self.values, h)

    def scaled(self, visible: Array, hidden: Array) -> Weights:
        return self.replace(
            values=visible[self.edges[:, 0]] * self.values * hidden[self.edges[:, 1]]
        )

    @property
    def _runs_as_a_matrix(self) -> bool:
        return _COST_OF_AN_EDGE * len(self.edges) >= math.prod(self.sizes)

    @property
    def _cost(self) -> int:
        return min(_COST_OF_AN_EDGE * len(self.edges), math.prod(self.sizes))

    def _product(self, wanted: int, *operands: Array) -> Array:
        arrays = (jnp.asarray(x, self.dtype) for x in operands)
        return edge_product(*arrays, wanted=wanted, pairs=self.pairs, sizes=self.sizes)

    def _transposed(self) -> Weights:
        return Edges(self.values, Constant(self.edges[:, ::-1]), self.sizes[::-1])


def on_edges(values: Any, edges: np.ndarray, sizes: tuple[int, int]) -> Weights:
    """A bare array if all pairs are joined."""
    weights = Edges(values, Constant(edges), (int(sizes[0]), int(sizes[1])))
    return weights.dense() if len(edges) == math.prod(sizes) else weights


def masked(matrix: Any, mask: np.ndarray) -> Weights:
    """The entries of the matrix where `mask` is True."""
    return matrix if mask.all() else on_edges(matrix[..., mask], np.argwhere(mask), mask.shape)


def as_edges(weights: Couplings) -> Edges:
    """The same matrix, with a parameter of its own for each pair that is joined."""
    if isinstance(weights, Edges):
        return weights
    rng = np.random.default_rng(0)
    with jax.ensure_compile_time_eval():
        generic = jax.tree.map(lambda x: jnp.asarray(1 + rng.random(x.shape), x.dtype), weights)
        edges = np.argwhere(np.asarray(generic.dense()))
    return Edges(weights.dense()[*edges.T], Constant(edges), weights.shape)  # type: ignore[arg-type]


def check_edges(edges: np.ndarray, sizes: tuple[int, int]) -> None:
    if edges.ndim != 2 or edges.shape[1] != 2:
        raise ValueError(
            f"edges has shape {edges.shape}, but expected (n, 2): a visible and a hidden index in "
            "each row."
        )
    check_indices("edges", edges)
    for side, name in enumerate(("visible", "hidden")):
        for row in np.flatnonzero((edges[:, side] < 0) | (edges[:, side] >= sizes[side]))[:1]:
            raise ValueError(
                f"edges[{row}] is {edges[row].tolist()}, whose {name} index is out of range. "
                f"Number the {name} units from 0 to {sizes[side] - 1}."
            )
    codes = np.ravel_multi_index(tuple(edges.T.astype(np.int64)), sizes)
    order = np.argsort(codes, kind="stable")
    for place in np.flatnonzero(np.diff(codes[order]) == 0)[:1]:
        first, second = order[place : place + 2]
        raise ValueError(
            f"The edge {edges[first].tolist()} is given twice, as edges[{first}] and "
            f"edges[{second}]. Drop the duplicates, as np.unique(edges, axis=0) does."
        )


@functools.lru_cache(maxsize=32)
def _check_graph(pairs: Constant, sizes: tuple[int, int]) -> None:
    check_edges(pairs.array, sizes)
