"""The deep Boltzmann machine, and the RBM that it is once its layers are sorted by parity."""

import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh

from rbmjax import couplings
from rbmjax._core.checks import check_layer_count, check_shape, check_width
from rbmjax._core.mesh import by_hidden_units, shard, takes_mesh
from rbmjax._core.printing import Brief, model_summary
from rbmjax._core.registry import register_type
from rbmjax.data.arrays import ArrayInput, as_array, refuse_missing
from rbmjax.dbn.building import init_dbn
from rbmjax.rbm import energies as shallow
from rbmjax.rbm.model import RBM, check_rbm
from rbmjax.units.concat import Concat
from rbmjax.units.parts import describe
from rbmjax.units.protocol import Units


@register_type
class DBM(Brief):
    """Layers of units, each joined to the next with no direction (Salakhutdinov and Hinton 2009).

    E(x0, ..., xL) = U_0(x0) + ... + U_L(xL) - x0'W0 x1 - ... - x(L-1)'W(L-1) xL

    `units[0]` is the visible layer, and `weights[i]` has shape `(units[i].size, units[i+1].size)`.
    """

    units: tuple[Units, ...]
    weights: tuple[couplings.Weights, ...]

    @property
    def visible(self) -> Units:
        return self.units[0]

    def _sharded(self) -> "DBM":
        return DBM(shard(self.units), by_hidden_units(self.weights))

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
    """A DBM with small random weights. Only its visible units may be real-valued.

    Args:
        key: A random key.
        sizes: Widths or units, from the visible layer up, such as `(784, 500, 1000)`.
        data: `(rows, visible)`, as in `init_rbm`.
        mesh: As in `init_rbm`.

    Returns:
        The model.

    Examples:
        >>> rj.init_dbm(key, (3, 2, 2))
        DBM(3 Bernoulli, 2 Bernoulli, 2 Bernoulli; 17 float32 parameters)
    """
    layers = init_dbn(key, sizes, data=data).layers
    units = (layers[0].visible, *(rbm.hidden for rbm in layers))
    dbm = DBM(units, tuple(rbm.weights for rbm in layers))
    check_dbm(dbm)
    return dbm


def energy(dbm: DBM, states: Sequence[ArrayInput]) -> Array:
    """E(v, h1, ..., hL) = U_0(v) + ... + U_L(hL) - v'W0 h1 - ... - h(L-1)'W(L-1) hL.

    Args:
        dbm: The model.
        states: `(v, h1, ..., hL)`, each of shape `(..., width)`.

    Returns:
        One value a row, of shape `(...)`.

    Examples:
        >>> rj.dbm.energy(rj.init_dbm(key, (3, 2, 2)), (np.eye(3), [0, 1], [1, 1])).shape
        (3,)
    """
    check_dbm(dbm)
    return _energy(dbm, *by_parity(dbm, states))


@jax.jit
def _energy(dbm: DBM, even: Array, odd: Array) -> Array:
    return shallow.energy(as_rbm(dbm), even, odd)


def as_rbm(dbm: DBM) -> RBM:
    """The RBM with the same joint distribution, for use with any of the RBM's functions.

    No two even layers touch, and no two odd ones. So its visible layer is v, h2, h4 and so on, side
    by side, and its hidden layer is h1, h3 and so on, with zero weights between strangers.

    Args:
        dbm: The model.

    Returns:
        An RBM with `Concat` units on both sides.

    Examples:
        >>> rj.dbm.as_rbm(rj.init_dbm(key, (3, 2, 2))).weights.shape
        (5, 2)
    """
    check_dbm(dbm)
    dtype = jnp.result_type(*jax.tree.leaves(dbm.weights))
    is_sparse = any(isinstance(x, couplings.Couplings) for x in dbm.weights)

    def block(even: int, odd: int) -> couplings.Weights:
        if abs(even - odd) > 1:
            sizes = dbm.units[even].size, dbm.units[odd].size
            return couplings.no_edges(*sizes, dtype) if is_sparse else jnp.zeros(sizes, dtype)
        return dbm.weights[even] if even < odd else couplings.transposed(dbm.weights[odd])

    layers = range(len(dbm.units))
    weights = couplings.block([[block(even, odd) for odd in layers[1::2]] for even in layers[::2]])
    return RBM(Concat(tuple(dbm.units[::2])), Concat(tuple(dbm.units[1::2])), weights)


def from_rbm(rbm: RBM) -> DBM:
    """Undo `as_rbm`."""
    assert isinstance(rbm.visible, Concat) and isinstance(rbm.hidden, Concat)
    units = interleaved(rbm.visible.parts, rbm.hidden.parts)
    even, odd = _runs(rbm.visible), _runs(rbm.hidden)
    blocks = (
        couplings.part(rbm.weights, even[(i + 1) // 2], odd[i // 2]) for i in range(len(units) - 1)
    )
    weights = (couplings.transposed(x) if i % 2 else x for i, x in enumerate(blocks))
    return DBM(units, tuple(weights))


def _runs(layer: Concat) -> list[slice]:
    ends = itertools.accumulate((part.size for part in layer.parts), initial=0)
    return [*itertools.starmap(slice, itertools.pairwise(ends))]


def by_parity(dbm: DBM, states: Sequence[ArrayInput]) -> tuple[Array, Array]:
    """The states of all layers, as those of the two layers of `as_rbm`."""
    check_layer_count(states, len(dbm.units))
    states = [as_array(f"states[{i}]", x, dbm.units[i]) for i, x in enumerate(states)]
    for index, (x, units) in enumerate(zip(states, dbm.units, strict=True)):
        check_width(f"states[{index}]", x, units.size)
        refuse_missing(f"states[{index}]", x)
    shape = jnp.broadcast_shapes(*(x.shape[:-1] for x in states))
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
        if not couplings.can_be_cut(weights):
            raise TypeError(
                f"weights[{index}] is a {type(weights).__name__}, which a DBM cannot hold. Use a "
                "DBN, or take the weights of rj.to_dense."
            )
