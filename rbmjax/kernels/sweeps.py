"""Gibbs sweeps and annealing, for layers of Bernoulli, categorical, pooling and piecewise sites."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax.kernels.library import library
from rbmjax.kernels.primitive import call

BERNOULLI, CATEGORICAL, POOLING, PIECEWISE = range(4)  # as in src/kernels.h
PADDING = 32  # zeros after a layer's parameters, so that the kernel may read whole vectors
_FEWEST_MOVES = 16  # sweeps times chains, to repay rounding the weights
_MOST_KEYS = 2**24  # it takes those of every sweep and part at once
_MOST_UNITS = 2**18  # whose rounded weights add up within 32 bits


class Layer(NamedTuple):
    parts: np.ndarray  # (parts, 3): the kind, the sites and the columns a site of each
    parameters: Array  # one row for sweeps, or two for the ends of a path; see src/kernels.h
    key_words: Array  # (sweeps, parts, 2)


def suits(keys: Array, num_parts: int, sizes: tuple[int, ...], v: Array) -> bool:
    """Whether there is enough work, and not more than the kernel can count."""
    num_chains = math.prod(v.shape[:-1])
    return (
        len(keys) * num_chains >= _FEWEST_MOVES
        and len(keys) * num_parts <= _MOST_KEYS
        and max(sizes) <= _MOST_UNITS
        and 2 * num_chains * max(sizes) < 2**32
        and jax.eval_shape(jax.random.key_data, keys).shape[-1] == 2
    )


def run_chains(
    visible: Layer,
    hidden: Layer,
    matrix: Array,
    ts: Array,
    v: Array,
    clamp: Array | None,
    field: Array | None,
) -> tuple[Array, Array]:
    """The ends of the chains, and their log weights. The draws are those of `_core.random`.

    With one row of parameters, the weights are `ts[0] * matrix`. With two, the chains anneal along
    the path between them, from `ts[0]` to `ts[-1]`.
    """

    def per_chain(x: Array, width: int) -> Array:
        return jnp.broadcast_to(x, (*v.shape[:-1], width)).reshape(-1, width).astype(jnp.float32)

    start, nothing = per_chain(v, len(matrix)), jnp.zeros(0, jnp.float32)
    # Log weights and places in bins follow a field continuously, so they need all its digits.
    goes_up = field is None or len(hidden.key_words) > 1
    planes_up, planes_down = (
        goes_up * len(hidden.parameters),
        1 + (PIECEWISE in visible.parts[:, 0]),
    )
    end, log_weights = call(
        "rbmjax_chains",
        [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in (start.shape, (len(start),))],
        jnp.concatenate([hidden.key_words, visible.key_words], axis=1),
        visible.parameters.astype(jnp.float32),
        hidden.parameters.astype(jnp.float32),
        matrix,
        *_rounded(matrix, planes_up, planes_down),
        ts.astype(jnp.float32),
        start,
        nothing if clamp is None else per_chain(clamp != 0, len(matrix)),
        nothing if field is None else per_chain(field, matrix.shape[1]),
        visible_parts=visible.parts.ravel(),
        hidden_parts=hidden.parts.ravel(),
    )
    return end.reshape(v.shape).astype(v.dtype), log_weights.reshape(v.shape[:-1])


def _rounded(matrix: Array, planes_up: int, planes_down: int) -> list[Array]:
    """The matrix and its transpose, in this many planes of 16-bit integers."""
    found = library()
    assert found is not None
    size = found.functions.rbmjax_plane_size
    shapes = (planes_up, size(*matrix.shape)), (planes_down, size(*matrix.shape[::-1]))
    return call("rbmjax_round", [jax.ShapeDtypeStruct(x, np.uint32) for x in shapes], matrix)
