"""The deep Boltzmann machine, and the RBM that it is once its layers are sorted by parity."""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from rbmjax import rbm as shallow
from rbmjax._checks import check_layer_count, check_shape, check_width
from rbmjax._data import ArrayInput, as_array, refuse_missing
from rbmjax._mesh import takes_mesh
from rbmjax._reports import Brief, model_summary
from rbmjax.dbn.building import init_dbn
from rbmjax.rbm import RBM, check_rbm
from rbmjax.units.concat import Concat
from rbmjax.units.parts import describe
from rbmjax.units.protocol import Units


class DBM(Brief):
    """Layers of units, each joined to the next with no direction (Salakhutdinov and Hinton 2009).

    E(x0, ..., xL) = U_0(x0) + ... + U_L(xL) - x0'W0 x1 - ... - x(L-1)'W(L-1) xL

    `units[0]` is the visible layer, and `weights[i]` has shape `(units[i].size, units[i+1].size)`.
    """

    units: tuple[Units, ...]
    weights: tuple[Array, ...]

    @property
    def visible(self) -> Units:
        return self.units[0]

    def _summary(self) -> str:
        return model_summary(self, map(describe, self.units))


@takes_mesh
def init_dbm(
    key: Array,
    sizes: Sequence[int | Units],
    *,
    data: ArrayInput = None,
    mesh: Mesh | None = None,
) -> DBM:
    """A DBM with small random weights and these layers, such as `(784, 500, 1000)`.

    Sizes, `data` and `mesh` are as in `init_rbm`. Only the visible units may be real-valued.
    """
    layers = init_dbn(key, sizes, data=data).layers
    units = (layers[0].visible, *(rbm.hidden for rbm in layers))
    dbm = DBM(units, tuple(rbm.weights for rbm in layers))
    check_dbm(dbm)
    return dbm


def energy(dbm: DBM, states: Sequence[ArrayInput]) -> Array:
    """E(v, h1, ..., hL). Each of `states` has shape `(..., width)`, and the result `(...)`."""
    check_dbm(dbm)
    return _energy(dbm, *by_parity(dbm, states))


@jax.jit
def _energy(dbm: DBM, even: Array, odd: Array) -> Array:
    return shallow.energy(as_rbm(dbm), even, odd)


def as_rbm(dbm: DBM) -> RBM:
    """The RBM with the same joint distribution, for use with any of the RBM's functions.

    No two even layers touch, and no two odd ones. So its visible layer is v, h2, h4 and so on,
    side by side, and its hidden layer is h1, h3 and so on, with zero weights between strangers.
    """
    check_dbm(dbm)
    dtype = jnp.result_type(*dbm.weights)

    def block(even: int, odd: int) -> Array:
        if abs(even - odd) > 1:
            return jnp.zeros((dbm.units[even].size, dbm.units[odd].size), dtype)
        return dbm.weights[even] if even < odd else dbm.weights[odd].T

    layers = range(len(dbm.units))
    weights = jnp.block([[block(even, odd) for odd in layers[1::2]] for even in layers[::2]])
    return RBM(Concat(tuple(dbm.units[::2])), Concat(tuple(dbm.units[1::2])), weights)


def from_rbm(rbm: RBM) -> DBM:
    """Undo `as_rbm`."""
    assert isinstance(rbm.visible, Concat) and isinstance(rbm.hidden, Concat)
    units = interleaved(rbm.visible.parts, rbm.hidden.parts)
    rows = [rows.T for _, rows in rbm.visible.split(rbm.weights.T)]
    blocks = [[block for _, block in rbm.hidden.split(row)] for row in rows]
    weights = (
        blocks[(i + 1) // 2][i // 2].T if i % 2 else blocks[i // 2][i // 2]
        for i in range(len(units) - 1)
    )
    return DBM(units, tuple(weights))


def by_parity(dbm: DBM, states: Sequence[ArrayInput]) -> tuple[Array, Array]:
    """The states of all layers, as those of the two layers of `as_rbm`."""
    check_layer_count(states, len(dbm.units))
    states = [as_array(f"states[{i}]", x, dbm.units[i]) for i, x in enumerate(states)]
    for index, (x, units) in enumerate(zip(states, dbm.units, strict=True)):
        check_width(f"states[{index}]", x, units.size)
        refuse_missing(f"states[{index}]", x)
    shape = np.broadcast_shapes(*(x.shape[:-1] for x in states))
    states = [jnp.broadcast_to(x, (*shape, x.shape[-1])) for x in states]
    return jnp.concatenate(states[::2], axis=-1), jnp.concatenate(states[1::2], axis=-1)


def interleaved(even: Sequence, odd: Sequence) -> tuple:
    return tuple(itertools.chain(*itertools.zip_longest(even, odd)))[: len(even) + len(odd)]


def check_dbm(dbm: DBM) -> None:
    if not isinstance(dbm, DBM):
        raise TypeError(f"dbm is a {type(dbm).__name__}, but must be a DBM, as from rj.init_dbm.")
    are_tuples = isinstance(dbm.units, Sequence) and isinstance(dbm.weights, Sequence)
    if not are_tuples or not 1 <= len(dbm.weights) == len(dbm.units) - 1:
        raise ValueError(
            "A DBM needs a tuple of two or more layers of units, and a tuple with one matrix of "
            "weights for each pair of neighbours."
        )
    for index, units in enumerate(dbm.units):
        if not hasattr(units, "cgf"):
            raise TypeError(f"units[{index}] must be units, such as rj.Bernoulli(bias).")
        if index and units.sites is None:
            raise ValueError(
                f"units[{index}] is {describe(units)}, but a DBM's hidden layers must have "
                "finitely many states. Use Bernoulli, Spin or Categorical units there, or a DBN."
            )
    for index, pair in enumerate(itertools.pairwise(dbm.units)):
        weights, meaning = dbm.weights[index], f"the sizes of units[{index}] and units[{index + 1}]"
        if hasattr(weights, "shape"):
            check_shape(f"weights[{index}]", weights, (pair[0].size, pair[1].size), meaning)
        check_rbm(RBM(*pair, weights), "dbm")
