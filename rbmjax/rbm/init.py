"""Making an RBM."""

import functools
import itertools
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jax.typing import DTypeLike

from rbmjax._core.checks import check_count, check_real, check_shape
from rbmjax._core.compiling import low_effort_jit
from rbmjax._core.memory import check_fits
from rbmjax._core.mesh import HIDDEN, check_hidden_size, count_shards, shard, takes_mesh
from rbmjax.couplings import Couplings
from rbmjax.couplings.edges import check_edges, masked, on_edges
from rbmjax.couplings.symmetric import check_group
from rbmjax.data.arrays import ArrayInput, as_array, is_traced, refuse_cells
from rbmjax.data.batch import Batch, checked_weights
from rbmjax.data.moments import match_table
from rbmjax.data.support import checked_training_table
from rbmjax.kernels.draws import normal
from rbmjax.rbm.model import RBM, check_rbm, has_real_units, in_one_dtype
from rbmjax.rbm.rescaling import rescale, with_product_of
from rbmjax.rbm.symmetries import symmetric_rbm
from rbmjax.tables.naming import names_for, reader_for, with_names
from rbmjax.units.bernoulli import Bernoulli
from rbmjax.units.matching import parameter_dtype
from rbmjax.units.protocol import Units
from rbmjax.units.scaling import Scaling, binary_coding, is_recoded

_Units = TypeVar("_Units", bound=Units)

INITIAL_WEIGHT_SCALE = 0.01
SMALLER_MODEL = "Use fewer units, or split the hidden ones along the second axis of a mesh."


@takes_mesh
def init_rbm(
    key: Array,
    visible: int | Units,
    hidden: int | Units,
    *,
    data: ArrayInput = None,
    sample_weight: ArrayInput = None,
    mask: ArrayInput = None,
    edges: ArrayInput = None,
    symmetries: ArrayInput = None,
    mesh: Mesh | None = None,
) -> RBM:
    """An RBM with small random weights, which are small for the scale of any real-valued units.

    Args:
        key: A random key.
        visible: Units, or an int for that many float32 Bernoulli ones.
        hidden: The same.
        data: `(rows, visible)`. The visible units start at its moments, with NaNs skipped, so the
            model starts about as good as independent units. A DataFrame leaves its columns' names
            with the model, which then reads frames by those.
        sample_weight: `(rows,)`, as in `fit`.
        mask: `(visible, hidden)`, True where two units are joined: another way to give `edges`.
        edges: `(n, 2)`, the visible and the hidden index of each pair that is joined. Time and
            memory grow with n. `weights.values[k]` is the weight of `edges[k]`.
        symmetries: `(g, visible)`, a group of permutations p under which `v[p]` is as likely as
            `v`. Each of the `weights.filters` gives g hidden units, so g must divide `hidden`.
            Units that the group exchanges share their biases.
        mesh: Its second axis splits the weights, for a model too large for one device.

    Returns:
        The model, in the floating type of the units.

    Examples:
        >>> rj.init_rbm(key, 3, 2, data=np.eye(3))
        RBM(3 Bernoulli, 2 Bernoulli; 11 float32 parameters)
        >>> rj.init_rbm(key, 3, 2, edges=[[0, 0], [1, 0], [2, 1]]).weights.values.shape
        (3,)
        >>> shifts = [[0, 1, 2], [1, 2, 0], [2, 0, 1]]
        >>> rj.init_rbm(key, 3, 6, symmetries=shifts).weights.filters.shape
        (3, 2)
    """
    if sum(x is not None for x in (mask, edges, symmetries)) > 1:
        raise ValueError("Pass only one of mask, edges and symmetries.")
    below, above = as_layers(key, {"visible": visible, "hidden": hidden}, is_dense=edges is None)
    if symmetries is not None:
        check_group(group := _static("symmetries", symmetries), below.size)
        rbm = symmetric_rbm(key, below, above, group, INITIAL_WEIGHT_SCALE)
        below, above, weights = rbm.visible, rbm.hidden, rbm.weights
    elif edges is not None:
        check_edges(pairs := _static("edges", edges), sizes := (below.size, above.size))
        noise = normal(key, (len(pairs),), parameter_dtype(below))
        weights = on_edges(INITIAL_WEIGHT_SCALE * noise, pairs, sizes)
    else:
        weights = (rbm := _with_small_weights(key, below, above)).weights
        if mask is not None:
            weights = masked(weights, _checked_mask(mask, rbm, data))
    return in_own_units(RBM(matched_to_data(below, data, sample_weight), above, weights))


def untrained(key: Array, rbm: RBM) -> RBM:
    """With small random weights of the same kind."""
    if not isinstance(rbm.weights, Couplings):
        return init_rbm(key, rbm.visible, rbm.hidden)
    weights = jax.tree.map(
        lambda x: INITIAL_WEIGHT_SCALE * normal(key, x.shape, x.dtype), rbm.weights
    )
    return in_own_units(rbm.replace(weights=weights))


def matched_to_data(units: _Units, data: ArrayInput, sample_weight: ArrayInput = None) -> _Units:
    """The units with the moments of the user's rows, if there are any, and their columns' names."""
    if data is None:
        if sample_weight is not None:
            raise ValueError("sample_weight weighs the rows of data, so pass data too.")
        return units
    units = with_names(units, units, names_for(units, data))
    table = checked_training_table(data, units)
    weight = checked_weights(sample_weight, len(table))
    return cast(_Units, match_table(units, Batch(table, weight).check("data", units.size)))


def in_own_units(rbm: RBM) -> RBM:
    """An RBM whose weights were drawn for states of 0 and 1, or of spread 1, in its own states."""
    below, above, rbm = rbm.visible, rbm.hidden, shard(rbm)
    if is_recoded(below) or is_recoded(above):
        rbm = shard(with_product_of(rbm, binary_coding(below), binary_coding(above)))
    check_rbm(rbm)
    if has_real_units(rbm):
        ours, theirs = Scaling.of(below), Scaling.of(above)
        standard = RBM(ours.inverse.apply(below), theirs.inverse.apply(above), rbm.weights)
        rbm = shard(rescale(standard, ours, theirs))
    return rbm


@functools.partial(low_effort_jit, work=lambda key, visible, hidden: visible.size * hidden.size)
def _with_small_weights(key: Array, visible: Units, hidden: Units) -> RBM:
    noise = normal(key, (visible.size, hidden.size), parameter_dtype(visible))
    return shard(RBM(visible, hidden, INITIAL_WEIGHT_SCALE * noise))


def _static(name: str, x: ArrayInput) -> np.ndarray:
    if is_traced(x):
        raise TypeError(f"{name} is traced, but it is static. Close over a NumPy array instead.")
    return np.asarray(x)


def _checked_mask(mask: ArrayInput, rbm: RBM, data: ArrayInput) -> np.ndarray:
    if hasattr(mask, "iloc"):  # its rows are the data's columns
        mask = as_array("mask", mask.T, reader_for(data)).T
    mask = _static("mask", as_array("mask", mask))
    check_shape("mask", mask, (rbm.visible.size, rbm.hidden.size), "(visible, hidden)")
    refuse_cells(
        "mask", mask, lambda x: (x != 0) & (x != 1), "neither True nor False", "Make it bool."
    )
    return mask.astype(bool)


def check_weights_fit(key: Array, num_visible: int, num_hidden: int, dtype: DTypeLike) -> None:
    check_hidden_size(num_hidden)
    if not is_traced(key):  # or the caller may want only the shapes, or shard them another way
        what = f"The weights of a {num_visible:,} x {num_hidden:,} RBM"
        check_fits(what, num_visible * num_hidden, dtype, SMALLER_MODEL, count_shards(HIDDEN))


def as_layers(key: Array, layers: dict[str, Any], is_dense: bool = True) -> list[Units]:
    """Units of one type for these sizes or units, once the weights between them are sure to fit."""
    sizes = [size_of(name, layer) for name, layer in layers.items()]
    given = jax.tree.leaves([layer for layer in layers.values() if hasattr(layer, "cgf")])
    for pair in itertools.pairwise(sizes) if is_dense else ():
        check_weights_fit(key, *pair, jnp.result_type(*given, jnp.float32))
    for name, layer in layers.items():
        jax.tree.map(functools.partial(check_real, name), layer)
    return in_one_dtype([x if hasattr(x, "cgf") else Bernoulli.init(x) for x in layers.values()])


def size_of(name: str, layer: Any) -> int:
    if hasattr(layer, "cgf"):
        return layer.size
    check_count(name, layer)
    return int(layer)
