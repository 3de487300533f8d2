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

from rbmjax import couplings
from rbmjax._core.checks import check_count, check_shape
from rbmjax._core.compiling import low_effort_jit
from rbmjax._core.memory import check_fits
from rbmjax._core.mesh import HIDDEN, check_hidden_size, count_shards, shard, takes_mesh
from rbmjax.data.arrays import ArrayInput, as_array, is_traced, refuse_cells
from rbmjax.data.batch import Batch, checked_weights
from rbmjax.data.moments import match_table
from rbmjax.data.support import checked_training_table
from rbmjax.kernels.draws import normal
from rbmjax.rbm.model import RBM, check_rbm, has_real_units, in_one_dtype
from rbmjax.rbm.rescaling import rescale, with_product_of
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
        mask: `(visible, hidden)`, True where two units are joined. All other weights are 0 for
            good. The mask is static, and `to_dense` gives the weights as a matrix.
        mesh: Its second axis splits the weights, for a model too large for one device.

    Returns:
        The model, in the floating type of the units.

    Examples:
        >>> rj.init_rbm(key, 3, 2, data=np.eye(3))
        RBM(3 Bernoulli, 2 Bernoulli; 11 float32 parameters)
        >>> rbm = rj.init_rbm(key, 3, 3, mask=np.eye(3))
        >>> int(np.count_nonzero(rj.to_dense(rbm).weights))
        3
    """
    below, above = as_layers(key, {"visible": visible, "hidden": hidden})
    below = matched_to_data(below, data, sample_weight)
    rbm = _with_small_weights(key, below, above)
    if mask is not None:
        rbm = shard(
            rbm.replace(weights=couplings.masked(rbm.weights, _checked_mask(mask, rbm, data)))
        )
    return in_own_units(RBM(below, above, rbm.weights))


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


def _checked_mask(mask: ArrayInput, rbm: RBM, data: ArrayInput) -> np.ndarray:
    if is_traced(mask):
        raise TypeError("mask is traced, but it is static. Close over a NumPy array instead.")
    if hasattr(mask, "iloc"):  # its rows are the data's columns
        mask = as_array("mask", mask.T, reader_for(data)).T
    mask = np.asarray(as_array("mask", mask))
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


def as_layers(key: Array, layers: dict[str, Any]) -> list[Units]:
    """Units of one type for these sizes or units, once the weights between them are sure to fit."""
    sizes = [size_of(name, layer) for name, layer in layers.items()]
    given = jax.tree.leaves([layer for layer in layers.values() if hasattr(layer, "cgf")])
    for pair in itertools.pairwise(sizes):
        check_weights_fit(key, *pair, jnp.result_type(*given, jnp.float32))
    return in_one_dtype([x if hasattr(x, "cgf") else Bernoulli.init(x) for x in layers.values()])


def size_of(name: str, layer: Any) -> int:
    if hasattr(layer, "cgf"):
        return layer.size
    check_count(name, layer)
    return int(layer)
