"""Which RBMs the sweep's kernel serves, and their layers as the arrays that it takes."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax._core.linalg import precise_matmul
from rbmjax.couplings import Weights, runs_as_a_matrix
from rbmjax.kernels import sweeps
from rbmjax.kernels.keys import split
from rbmjax.kernels.primitive import kernels_take
from rbmjax.rbm.model import RBM
from rbmjax.tables.table import Table
from rbmjax.units.bernoulli import Bernoulli
from rbmjax.units.categorical import Categorical
from rbmjax.units.concat import Concat
from rbmjax.units.orbits import Orbits
from rbmjax.units.parts import each_part, map_parts, unshared
from rbmjax.units.piecewise import Piecewise
from rbmjax.units.pooling import MaxPooling
from rbmjax.units.protocol import Units
from rbmjax.units.scaling import binary_coding
from rbmjax.units.spin import Spin

_KINDS = {
    Bernoulli: sweeps.BERNOULLI,
    Spin: sweeps.BERNOULLI,
    Categorical: sweeps.CATEGORICAL,
    MaxPooling: sweeps.POOLING,
}
_VISIBLE_KINDS = _KINDS | {Piecewise: sweeps.PIECEWISE}

# The visible and the hidden layer, or one such pair for each end of an annealing path.
_Layers = Sequence[tuple[Units, Units]]


def serves(rbm: RBM) -> bool:
    """Whether a kernel takes this model's sweeps, if there are enough of them."""
    is_known = _are_known(rbm.visible, rbm.hidden) and rbm.dtype == jnp.float32
    return is_known and runs_as_a_matrix(rbm.weights) and kernels_take(rbm)


def can_run(keys: Array, layers: _Layers, weights: Weights, v: Array) -> bool:
    if not runs_as_a_matrix(weights) or not all(_are_known(*pair) for pair in layers):
        return False
    visible, hidden = layers[0]
    return (
        kernels_take(keys, layers, weights, v)
        and all(x.dtype == jnp.float32 for x in jax.tree.leaves((layers, weights)))
        and (v.shape[-1:], weights.shape) == ((visible.size,), (visible.size, hidden.size))
        and sweeps.suits(keys, len([*each_part(visible), *each_part(hidden)]), weights.shape, v)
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
    layers = [(unshared(visible), unshared(hidden)) for visible, hidden in layers]
    if any(type(part) is Spin for units in layers[0] for (part,) in each_part(units)):
        return _run_spins(keys, layers, matrix, ts, v, clamp, field)
    visible, hidden = zip(*layers, strict=True)
    return sweeps.run_chains(
        _as_arrays(visible, keys[:, 1]), _as_arrays(hidden, keys[:, 0]), matrix, ts, v, clamp, field
    )


def _run_spins(
    keys: Array,
    layers: _Layers,
    matrix: Array,
    ts: Array,
    v: Array,
    clamp: Array | None,
    field: Array | None,
) -> tuple[Array, Array]:
    """As the Bernoulli units (s + 1) / 2, of the model with the same energy but for a constant."""
    below, above = (abs(binary_coding(x).origin) for x in layers[0])  # 1 at each spin
    up, down = precise_matmul(below, matrix), precise_matmul(above, matrix.T)

    def recoded(units: Units, field: Array) -> Units:
        return map_parts(
            lambda x: Bernoulli(2 * x.bias) if type(x) is Spin else x, units.shifted(field)
        )

    def constant(visible: Units, hidden: Units) -> Array:
        parts = [part for units in (visible, hidden) for (part,) in each_part(units)]
        return -jnp.asarray(sum(part.bias.sum() for part in parts if type(part) is Spin))

    factors = ts if len(layers) == 1 else (0, 1)
    ends, log_weights = run_chains(
        keys,
        [
            (recoded(visible, -t * down), recoded(hidden, -t * up))
            for (visible, hidden), t in zip(layers, factors, strict=True)
        ],
        (1 + below[:, None]) * matrix * (1 + above),
        ts,
        (v + below) / (1 + below),
        clamp,
        None if field is None else (1 + above) * (field + ts[0] * up),
    )
    slope = constant(*layers[-1]) - constant(*layers[0]) + jnp.sum(up * above)  # of it, in t
    log_weights += ((ts[-1] - ts[0]) * slope).astype(log_weights.dtype)
    ends = ((1 + below) * ends - below).astype(v.dtype)
    return (ends if clamp is None else jnp.where(clamp, v, ends)), log_weights


def _are_known(visible: Units, hidden: Units) -> bool:
    """A user's subclass may draw in its own way, so it does not count."""

    def is_known(units: Any, kinds: dict[Any, int]) -> bool:
        units = units.shared if type(units) is Orbits else units
        is_joined = type(units) in (Concat, Table)
        return all(is_known(x, kinds) for x in units.parts) if is_joined else type(units) in kinds

    return is_known(visible, _VISIBLE_KINDS) and is_known(hidden, _KINDS)


def _as_arrays(ends: Sequence[Units], keys: Array) -> sweeps.Layer:
    def parameters(units: Units) -> Array:
        parts = [part for (part,) in each_part(units)]
        arrays = [x.bias for x in parts] + [x.log_mass for x in parts if type(x) is Piecewise]
        return jnp.concatenate([*map(jnp.ravel, arrays), np.zeros(sweeps.PADDING, np.float32)])

    parts = [(_VISIBLE_KINDS[type(x)], *x.bias.shape, 1)[:3] for (x,) in each_part(ends[0])]
    return sweeps.Layer(
        np.array(parts, np.int64), jnp.stack([*map(parameters, ends)]), _key_words(ends[0], keys)
    )


def _key_words(units: Units, keys: Array) -> Array:
    """Of the key that `units.sample` would give each part."""
    if not isinstance(units, Concat):
        return jax.random.key_data(keys)[:, None]
    by_part = jax.vmap(lambda key: split(key, len(units.parts)), out_axes=1)(keys)
    return jnp.concatenate(list(map(_key_words, units.parts, by_part)), axis=1)
