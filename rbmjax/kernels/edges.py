"""The three products of weights that lie on the edges of a graph. States are `(rows, units)`."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax._core.constants import Constant
from rbmjax.kernels.primitive import call
from rbmjax.kernels.trilinear import trilinear

VISIBLE, WEIGHTS, HIDDEN = range(3)


class _Neighbours(NamedTuple):
    """The edges of one layer, unit after unit."""

    starts: np.ndarray  # of each unit's run, and the end of the last
    edges: np.ndarray
    others: np.ndarray  # the units at their far ends


@functools.lru_cache(maxsize=16)
def _neighbours(pairs: Constant, side: int, size: int) -> _Neighbours:
    own, others = pairs.array[:, side], pairs.array[:, 1 - side]
    edges = np.argsort(own, kind="stable")
    starts = np.append(0, np.bincount(own, minlength=size).cumsum())
    return _Neighbours(*(x.astype(np.int32) for x in (starts, edges, others[edges])))


@functools.lru_cache(maxsize=16)
def _tables(pairs: Constant, side: int, size: int) -> tuple[list[np.ndarray], np.ndarray]:
    """Tables of edges, each for units of about one degree, and the units' places among those.

    A table is padded with an edge past the last, by less than a half.
    """
    starts, edges, _ = _neighbours(pairs, side, size)
    degrees, edges = np.diff(starts), np.append(edges, np.int32(len(edges)))
    groups, tables = np.frexp(degrees)[1], []
    for group in np.unique(groups):
        units = np.flatnonzero(groups == group)
        slots = np.arange(degrees[units].max())[:, None]
        tables.append(edges[np.where(slots < degrees[units], starts[units] + slots, -1)])
    return tables, np.argsort(np.argsort(groups, kind="stable"))


def _definition(
    first: Array, second: Array, *, wanted: int, pairs: Constant, sizes: tuple[int, int]
) -> Array:
    """It only gathers, since an accelerator's scatter adds in no fixed order."""
    if wanted == WEIGHTS:
        return jnp.sum(first[:, pairs.array[:, 0]] * second[:, pairs.array[:, 1]], axis=0)
    x, weights, side = (first, second, 1) if wanted == HIDDEN else (second, first, 0)
    tables, places = _tables(pairs, side, sizes[side])
    others, weights = np.pad(pairs.array[:, 1 - side], (0, 1)), jnp.pad(weights, (0, 1))
    sums = [jnp.sum(x[:, others[edges]] * weights[edges], axis=1) for edges in tables]
    return jnp.hstack(sums)[:, places]


def _kernel(
    first: Array, second: Array, *, wanted: int, pairs: Constant, sizes: tuple[int, int]
) -> Array:
    if wanted == WEIGHTS:
        like = jax.ShapeDtypeStruct((len(pairs.array),), jnp.float32)
        return call("rbmjax_edge_sums", like, first, second, pairs.array)
    x, weights, side = (first, second, 1) if wanted == HIDDEN else (second, first, 0)
    like = jax.ShapeDtypeStruct((len(x), sizes[side]), jnp.float32)
    return call("rbmjax_edge_fields", like, x, weights, *_neighbours(pairs, side, sizes[side]))


edge_product = trilinear("edges", _definition, _kernel)
