"""Which RBMs the sweep's kernel serves, and their layers as the arrays that it takes."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax.couplings import Weights, stored_matrix
from rbmjax.kernels import sweeps
from rbmjax.kernels.primitive import kernels_take
from rbmjax.rbm.model import RBM
from rbmjax.tables.table import Table
from rbmjax.units.bernoulli import Bernoulli
from rbmjax.units.categorical import Categorical
from rbmjax.units.concat import Concat
from rbmjax.units.parts import each_part
from rbmjax.units.protocol import Units
from rbmjax.units.spin import Spin

_KINDS = {Bernoulli: sweeps.BERNOULLI, Spin: sweeps.SPIN, Categorical: sweeps.CATEGORICAL}

# The visible and the hidden layer, or one such pair for each end of an annealing path.
_Layers = Sequence[tuple[Units, Units]]


def serves(rbm: RBM) -> bool:
    """Whether a kernel takes this model's sweeps, if there are enough of them."""
    is_known = _is_known(rbm.visible) and _is_known(rbm.hidden) and rbm.dtype == jnp.float32
    return is_known and stored_matrix(rbm.weights) is not None and kernels_take(rbm)


def can_run(keys: Array, layers: _Layers, weights: Weights, v: Array) -> bool:
    matrix = stored_matrix(weights)
    if matrix is None or not all(_is_known(units) for pair in layers for units in pair):
        return False
    visible, hidden = layers[0]
    return (
        kernels_take(keys, layers, matrix, v)
        and all(x.dtype == jnp.float32 for x in jax.tree.leaves((layers, matrix)))
        and (v.shape[-1:], matrix.shape) == ((visible.size,), (visible.size, hidden.size))
        and sweeps.suits(keys, len([*each_part(visible), *each_part(hidden)]), matrix, v)
    )


def run_chains(
    keys: Array,
    layers: _Layers,
    matrix: Array,
    ts: Array,
    v: Array,
    clamp: Array | None,
    field: Array | None = None,
) -> tuple[Array, Array]:
    """The ends of chains that take a sweep for each pair of `keys`, and their log weights."""
    visible, hidden = zip(*layers, strict=True)
    return sweeps.run_chains(
        _as_arrays(visible, keys[:, 1]), _as_arrays(hidden, keys[:, 0]), matrix, ts, v, clamp, field
    )


def _is_known(units: Any) -> bool:
    """A user's subclass may draw in its own way, so it does not count."""
    is_joined = type(units) in (Concat, Table)
    return all(map(_is_known, units.parts)) if is_joined else type(units) in _KINDS


def _as_arrays(ends: Sequence[Units], keys: Array) -> sweeps.Layer:
    parts = [(_KINDS[type(x)], *x.bias.shape, 1)[:3] for (x,) in each_part(ends[0])]
    biases = [jnp.concatenate([x.bias.ravel() for (x,) in each_part(units)]) for units in ends]
    return sweeps.Layer(np.array(parts, np.int64), jnp.stack(biases), _key_words(ends[0], keys))


def _key_words(units: Units, keys: Array) -> Array:
    """Of the key that `units.sample` would give each part."""
    if not isinstance(units, Concat):
        return jax.random.key_data(keys)[:, None]
    split = jax.vmap(lambda key: jax.random.split(key, len(units.parts)), out_axes=1)(keys)
    return jnp.concatenate(list(map(_key_words, units.parts, split)), axis=1)
