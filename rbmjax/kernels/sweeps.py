"""Gibbs sweeps and annealing, for layers of Bernoulli, spin and categorical sites."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax.kernels.primitive import call
from rbmjax.kernels.products import tiles

BERNOULLI, SPIN, CATEGORICAL = range(3)  # as in src/kernels.h
_FEWEST_MOVES = 16  # sweeps times chains, to repay laying the weights out in tiles
_MOST_KEYS = 2**24  # it takes those of every sweep and part at once


class Layer(NamedTuple):
    parts: np.ndarray  # (parts, 3): the kind, the sites and the categories of each
    biases: Array  # (1, size) for sweeps, or (2, size) for the ends of a path
    key_words: Array  # (sweeps, parts, 2)


def suits(keys: Array, num_parts: int, matrix: Array, v: Array) -> bool:
    """Whether there is enough work, and not more than the kernel can count."""
    num_chains = math.prod(v.shape[:-1])
    return (
        len(keys) * num_chains >= _FEWEST_MOVES
        and len(keys) * num_parts <= _MOST_KEYS
        and num_chains * max(matrix.shape) < 2**32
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
    """The ends of the chains, and their log weights. The draws are `_core.random.uniform`'s.

    With one row of biases, the weights are `ts[0] * matrix`. With two, the chains anneal along the
    path between them, from `ts[0]` to `ts[-1]`.
    """
    start = v.astype(jnp.float32).reshape(-1, len(matrix))
    nothing = jnp.zeros(0, jnp.float32)
    end, log_weights = call(
        "rbmjax_chains",
        [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in (start.shape, (len(start),))],
        jnp.concatenate([hidden.key_words, visible.key_words], axis=1),
        visible.biases,
        hidden.biases,
        nothing if field is not None and len(hidden.key_words) == 1 else tiles(matrix, False),
        tiles(matrix, True),
        ts.astype(jnp.float32),
        start,
        nothing if clamp is None else jnp.broadcast_to(clamp != 0, v.shape).astype(jnp.float32),
        nothing if field is None else field,
        visible_parts=visible.parts.ravel(),
        hidden_parts=hidden.parts.ravel(),
    )
    return end.reshape(v.shape).astype(v.dtype), log_weights.reshape(v.shape[:-1])
