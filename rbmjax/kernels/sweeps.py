"""Gibbs sweeps and annealing, for layers of Bernoulli, spin and categorical units."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax._core.registry import name_in_files
from rbmjax.couplings import Weights, stored_matrix
from rbmjax.kernels.primitive import call, kernels_take
from rbmjax.kernels.products import tiles
from rbmjax.units.bernoulli import Bernoulli
from rbmjax.units.categorical import Categorical
from rbmjax.units.concat import Concat
from rbmjax.units.parts import each_part
from rbmjax.units.protocol import Units
from rbmjax.units.spin import Spin

_KINDS = (Bernoulli, Spin, Categorical)  # as in src/kernels.h
_FEWEST_MOVES = 16  # sweeps times chains, to repay laying the weights out in tiles
_MOST_KEYS = 2**24  # it takes those of every sweep and part at once


def can_run(keys: Array, layers: Sequence[tuple[Units, Units]], weights: Weights, v: Array) -> bool:
    """Whether the kernel serves these sweeps. It gives the draws of `_core.random.uniform`."""
    matrix = stored_matrix(weights)
    if matrix is None or not all(_is_known(units) for pair in layers for units in pair):
        return False
    (visible, hidden), num_chains = layers[0], math.prod(v.shape[:-1])
    num_parts = sum(1 for units in (visible, hidden) for _ in each_part(units))
    return (
        kernels_take(keys, layers, matrix, v)
        and all(x.dtype == jnp.float32 for x in jax.tree.leaves((layers, matrix)))
        and (v.shape[-1:], matrix.shape) == ((visible.size,), (visible.size, hidden.size))
        and len(keys) * num_chains >= _FEWEST_MOVES
        and len(keys) * num_parts <= _MOST_KEYS
        and num_chains * max(matrix.shape) < 2**32
        and jax.eval_shape(jax.random.key_data, keys).shape[-1] == 2
    )


def run_chains(
    keys: Array,
    layers: Sequence[tuple[Units, Units]],
    matrix: Array,
    ts: Array,
    v: Array,
    clamp: Array | None,
    field: Array | None = None,
) -> tuple[Array, Array]:
    """The ends of chains that take a sweep for each pair of `keys`, and their log weights.

    With one pair of visible and hidden `layers`, the weights are `ts[0] * matrix`. With two pairs,
    the chains anneal along the path between them, from `ts[0]` to `ts[-1]`.
    """
    visible, hidden = layers[0]
    start = v.astype(jnp.float32).reshape(-1, visible.size)
    nothing = jnp.zeros(0, jnp.float32)
    end, log_weights = call(
        "rbmjax_chains",
        [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in (start.shape, (len(start),))],
        jnp.concatenate([_words(hidden, keys[:, 0]), _words(visible, keys[:, 1])], axis=1),
        *(jnp.stack([_biases(units) for units in side]) for side in zip(*layers, strict=True)),
        nothing if field is not None and len(keys) == 1 else tiles(matrix, False),
        tiles(matrix, True),
        ts.astype(jnp.float32),
        start,
        nothing if clamp is None else jnp.broadcast_to(clamp != 0, v.shape).astype(jnp.float32),
        nothing if field is None else field,
        visible_parts=_parts(visible),
        hidden_parts=_parts(hidden),
    )
    return end.reshape(v.shape).astype(v.dtype), log_weights.reshape(v.shape[:-1])


def _is_known(units: Any) -> bool:
    """A subclass may draw in its own way, so it does not count. A `Table` is known not to."""
    is_plain = type(units) is Concat or name_in_files(type(units)) == "Table"
    return all(map(_is_known, units.parts)) if is_plain else type(units) in _KINDS


def _parts(units: Units) -> np.ndarray:
    """The kind, the sites and the categories of each."""
    rows = [(_KINDS.index(type(x)), *x.bias.shape, 1)[:3] for (x,) in each_part(units)]
    return np.array(rows, np.int64).ravel()


def _biases(units: Units) -> Array:
    return jnp.concatenate([part.bias.ravel() for (part,) in each_part(units)])


def _words(units: Units, keys: Array) -> Array:
    """Of shape `(sweeps, parts, 2)`: the key that `units.sample` would give each part."""
    if not isinstance(units, Concat):
        return jax.random.key_data(keys)[:, None]
    split = jax.vmap(lambda key: jax.random.split(key, len(units.parts)), out_axes=1)(keys)
    return jnp.concatenate(list(map(_words, units.parts, split)), axis=1)
