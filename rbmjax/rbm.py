"""The restricted Boltzmann machine: its parameters, energies and conditionals."""

import itertools
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh
from jax.typing import DTypeLike

from rbmjax._checks import check_count, check_shape, check_width
from rbmjax._compile import compiled
from rbmjax._data import ArrayInput, is_traced
from rbmjax._linalg import precise_matmul
from rbmjax._memory import check_fits
from rbmjax._mesh import HIDDEN, check_hidden_size, count_shards, spread, takes_mesh
from rbmjax._reports import Brief, model_summary
from rbmjax._weights import checked_weights
from rbmjax.units.bernoulli import Bernoulli
from rbmjax.units.concat import join
from rbmjax.units.matching import match_table, parameter_dtype
from rbmjax.units.naming import names_for, with_names
from rbmjax.units.parts import describe, map_parts
from rbmjax.units.protocol import Units
from rbmjax.units.scaling import Scaling, binary_coding, is_real, is_recoded
from rbmjax.units.support import checked_training_table

_INITIAL_WEIGHT_SCALE = 0.01
SMALLER_MODEL = "Use fewer units, or split the hidden ones along the second axis of a mesh."

_Tree = TypeVar("_Tree")


class RBM(Brief):
    """Two layers of units, `visible` and `hidden`, and the `(visible, hidden)` `weights` W.

    p(v, h) = exp(-E(v, h)) / Z, where E(v, h) = U_v(v) + U_h(h) - v'Wh.
    """

    visible: Units
    hidden: Units
    weights: Array

    def _summary(self) -> str:
        return model_summary(self, map(describe, (self.visible, self.hidden)))


@takes_mesh
def init_rbm(
    key: Array,
    visible: int | Units,
    hidden: int | Units,
    *,
    data: ArrayInput = None,
    sample_weight: ArrayInput = None,
    mesh: Mesh | None = None,
) -> RBM:
    """An RBM with small random weights, in the floating type of the units.

    An int stands for that many float32 Bernoulli units. Given `data`, of shape `(rows, visible)`,
    the visible units start at its moments, with NaNs skipped: the model then starts about as good
    as independent units. Weights are small for the scale of real-valued units, whatever that is.
    A DataFrame leaves its columns' names with the model, which then reads frames by those. Weights
    are made in parts along the second axis of `mesh`, for a model too large for one device.
    """
    below, above = as_layers(key, {"visible": visible, "hidden": hidden})
    names = names_for(below, data)
    below = with_names(below, below, names)
    if data is not None:
        data = checked_training_table(data, below)
        if not is_traced(sample_weight):
            sample_weight = checked_weights(sample_weight, len(data))
        check_shape("sample_weight", sample_weight, (len(data),), "one weight a row")
        below = match_table(below, data, sample_weight)
    elif sample_weight is not None:
        raise ValueError("sample_weight weighs the rows of data, so pass data too.")
    rbm = _with_small_weights(key, below, above)
    check_rbm(rbm)
    if has_real_units(rbm):
        ours, theirs = Scaling.of(below), Scaling.of(above)
        standard = RBM(ours.inverse.apply(below), theirs.inverse.apply(above), rbm.weights)
        rbm = spread(rescale(standard, ours, theirs))
    return with_names(rbm, rbm.visible, names)


@jax.jit
def _with_small_weights(key: Array, visible: Units, hidden: Units) -> RBM:
    noise = jax.random.normal(key, (visible.size, hidden.size), parameter_dtype(visible))
    rbm = RBM(visible, hidden, _INITIAL_WEIGHT_SCALE * noise)
    if is_recoded(visible) or is_recoded(hidden):  # the same model as on states of 0 and 1
        rbm = _with_product_of(rbm, binary_coding(visible), binary_coding(hidden))
    return spread(rbm)


def check_weights_fit(key: Array, num_visible: int, num_hidden: int, dtype: DTypeLike) -> None:
    check_hidden_size(num_hidden)
    if not is_traced(key):  # or the caller may want only the shapes, or shard them another way
        what = f"The weights of a {num_visible:,} x {num_hidden:,} RBM"
        check_fits(what, num_visible * num_hidden, dtype, SMALLER_MODEL, count_shards(HIDDEN))


@compiled()
def energy(rbm: RBM, v: ArrayInput, h: ArrayInput) -> Array:
    """E(v, h) = U_v(v) + U_h(h) - v'Wh. `(..., visible)` and `(..., hidden)` give `(...)`."""
    field = hidden_field(rbm, v)
    check_width("h", h, rbm.hidden.size)
    v, h = v.astype(field.dtype), h.astype(field.dtype)
    return rbm.visible.energy(v) + rbm.hidden.energy(h) - jnp.sum(field * h, axis=-1)


@compiled()
def free_energy(rbm: RBM, v: ArrayInput) -> Array:
    """F(v) = U_v(v) - G_h(v'W), so that p(v) = exp(-F(v)) / Z. `(..., visible)` gives `(...)`.

    For the hidden layer's free energy, use `free_energy(transpose(rbm), h)`.
    """
    field = hidden_field(rbm, v)
    return rbm.visible.energy(v.astype(field.dtype)) - rbm.hidden.cgf(field)


def transpose(rbm: RBM) -> RBM:
    """The same distribution, with the layers' roles swapped."""
    check_rbm(rbm)
    return RBM(rbm.hidden, rbm.visible, rbm.weights.T)


@compiled("n")
def sharpen(rbm: RBM, n: int) -> RBM:
    """The RBM whose p(v) is proportional to this one's to the power `n`, for typical samples.

    It has `n` copies of the hidden layer and n U_v, so its free energy is n F(v). `n` is static.
    """
    check_rbm(rbm)
    check_count("n", n)
    check_fits(
        f"{n:,} copies of the weights", int(n) * rbm.weights.size, rbm.weights.dtype, "Lower n."
    )

    def sharpened(part: Any) -> Units:
        if not hasattr(part, "sharpened"):
            raise TypeError(
                f"Give {type(part).__name__} a method sharpened(n), with energy n U(x)."
            )
        return part.sharpened(n)

    return RBM(map_parts(sharpened, rbm.visible), join([rbm.hidden] * n), jnp.tile(rbm.weights, n))


@jax.jit
def rescale(rbm: RBM, visible: Scaling, hidden: Scaling) -> RBM:
    """The same distribution, once both layers have gone through these changes of variable."""
    layers = visible.apply(rbm.visible), hidden.apply(rbm.hidden)
    return _with_product_of(RBM(*layers, rbm.weights), visible, hidden)


def _with_product_of(rbm: RBM, visible: Scaling, hidden: Scaling) -> RBM:
    """The RBM whose energy has these weights between the standardized states."""
    weights = rbm.weights / visible.spread[:, None] / hidden.spread
    return RBM(
        rbm.visible.shifted(-precise_matmul(hidden.origin, weights.T)),
        rbm.hidden.shifted(-precise_matmul(visible.origin, weights)),
        weights,
    )


@compiled()
def hidden_mean(rbm: RBM, v: ArrayInput) -> Array:
    """E[h | v], or sigmoid(b + v'W) for Bernoulli units. `(..., visible)` gives `(..., hidden)`."""
    field = hidden_field(rbm, v)
    return rbm.hidden.mean(field)


@compiled()
def visible_mean(rbm: RBM, h: ArrayInput) -> Array:
    """E[v | h], or sigmoid(a + Wh) for Bernoulli units. `(..., hidden)` gives `(..., visible)`."""
    field = visible_field(rbm, h)
    return rbm.visible.mean(field)


@compiled()
def sample_hidden(key: Array, rbm: RBM, v: ArrayInput) -> Array:
    """A draw from p(h | v). `(..., visible)` gives `(..., hidden)`."""
    field = hidden_field(rbm, v)
    return rbm.hidden.sample(key, field)


@compiled()
def sample_visible(key: Array, rbm: RBM, h: ArrayInput) -> Array:
    """A draw from p(v | h). `(..., hidden)` gives `(..., visible)`."""
    field = visible_field(rbm, h)
    return rbm.visible.sample(key, field)


def hidden_field(rbm: RBM, v: Array) -> Array:
    check_rbm(rbm)
    check_width("v", v, rbm.visible.size)
    return precise_matmul(v, rbm.weights)


def visible_field(rbm: RBM, h: Array) -> Array:
    check_rbm(rbm)
    check_width("h", h, rbm.hidden.size)
    return precise_matmul(h, rbm.weights.T)


def has_real_units(rbm: RBM) -> bool:
    return is_real(rbm.visible) or is_real(rbm.hidden)


def unitless_weights(rbm: RBM) -> Array:
    """The weights between real units of scale 1, and two-valued units that are 0 or 1."""
    below, above = (
        Scaling.of(x).spread * binary_coding(x).spread for x in (rbm.visible, rbm.hidden)
    )
    return below[:, None] * rbm.weights * above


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


def in_one_dtype(parameters: _Tree) -> _Tree:
    """All parameters in the widest type among them."""
    dtype = jnp.result_type(*jax.tree.leaves(parameters))
    return jax.tree.map(lambda x: jnp.asarray(x, dtype), parameters)


def check_rbm(rbm: RBM, name: str = "rbm") -> None:
    """Require an RBM whose parts fit. A constructor cannot, as `vmap` builds RBMs of stand-ins."""
    if not isinstance(rbm, RBM):
        raise TypeError(
            f"{name} is a {type(rbm).__name__}, but must be an RBM. For a DBN, use the "
            "functions in rj.dbn, or pass its top RBM, dbn.layers[-1]; to impute, pass its first. "
            "For a DBM, use those in rj.dbm."
        )
    for side in ("visible", "hidden"):
        if not hasattr(getattr(rbm, side), "cgf"):
            raise TypeError(f"{name}.{side} must be units, such as rj.Bernoulli(bias).")
    for x in jax.tree.leaves(rbm, is_leaf=lambda node: isinstance(node, list)):
        if getattr(x, "dtype", None) not in (jnp.float32, jnp.float64):
            raise TypeError(
                f"{name} has a parameter of type {getattr(x, 'dtype', type(x).__name__)}, but all "
                "must be float32 or float64 arrays. For bfloat16 speed, see rj.gibbs."
            )
    check_shape(
        f"{name}.weights",
        rbm.weights,
        (rbm.visible.size, rbm.hidden.size),
        "(visible, hidden)",
    )
    if rbm.visible.sites is None and rbm.hidden.sites is None:
        raise ValueError(
            f"{name} has {describe(rbm.visible)} units facing {describe(rbm.hidden)} ones. With "
            "unbounded units on both sides, Z can be infinite. Give one of the two layers only "
            "Bernoulli, Spin or Categorical units."
        )
