"""The likelihood's gradient, centered: the positive phase less the negative one."""

import jax
import jax.numpy as jnp
import optax
from jax import Array

from rbmjax import couplings
from rbmjax._core.linalg import precise_matmul
from rbmjax._core.mesh import interleaved_rows, mesh_in_force
from rbmjax.data.batch import Batch
from rbmjax.rbm.model import RBM
from rbmjax.rbm.sweep import product_dtype
from rbmjax.training.centering import Offsets, centering_fields, layers_of, with_fields
from rbmjax.training.descent import DescentState
from rbmjax.units.parts import shared_mean, shares_parameters
from rbmjax.units.protocol import Units


def contrast_gradient(
    state: DescentState, positive: Batch, negative: Batch, compute_dtype: jnp.dtype | None = None
) -> tuple[DescentState, RBM, Batch, Array]:
    """The state centered on `positive`, the gradient, those rows standardized, and their means."""
    # Both phases go through each product together, the negative one with a minus sign.
    rbm = state.standard_rbm
    v, of_positive = interleaved_rows(positive.values, negative.values)
    v, signed = state.standard_v(v), interleaved_rows(positive.weight, -negative.weight)[0]
    dtype = product_dtype(rbm, compute_dtype)
    field = couplings.products(rbm.weights, dtype).up(v)
    h, positive = rbm.hidden.mean(field), positive.replace(values=of_positive(v))
    state = state.centered_on(positive, of_positive(h))
    gradient = _free_energy_gradient(rbm, v, field, h, signed, state.offsets, dtype)
    return state, gradient, positive, of_positive(h)


def _free_energy_gradient(
    rbm: RBM,
    v: Array,
    field: Array,
    h: Array,
    weight: Array,
    offsets: Offsets | None,
    dtype: jnp.dtype | None,
) -> RBM:
    """The gradient of the sum of weight * F(v), given the hidden field and mean of each row."""
    below, above = centering_fields(rbm, offsets)

    def free_energy(visible: Units, hidden: Units) -> Array:
        """For centered layers, but for a term that their parameters do not change."""
        return jnp.sum(weight * (visible.energy(v) - hidden.cgf(field - above)))

    centered = with_fields(rbm, below, above)
    visible, hidden = jax.grad(free_energy, argnums=(0, 1))(centered.visible, centered.hidden)
    slope = _weights_gradient(rbm.weights, v, h, weight, offsets, dtype)
    if offsets is not None and any(map(shares_parameters, layers_of(rbm))):
        slope = optax.tree.add(slope, _left_uncentered(rbm, v, h, weight, offsets))
    return RBM(visible, hidden, slope)


def _left_uncentered(
    rbm: RBM, v: Array, h: Array, weight: Array, offsets: Offsets
) -> couplings.Weights:
    """What centering takes from the weights' gradient, but shared biases cannot take over.

    Such a bias absorbs only the mean over its positions. Without this, the optimum would move.
    """
    sums = (precise_matmul(weight, x) for x in (v, h))
    below, above = (
        shared_mean(units, x) - x for units, x in zip(layers_of(rbm), sums, strict=True)
    )
    pairs = jnp.stack([below, offsets.visible]), jnp.stack([offsets.hidden, above])
    return couplings.outer(rbm.weights, *pairs, rbm.dtype)


def _weights_gradient(
    weights: couplings.Weights,
    v: Array,
    h: Array,
    weight: Array,
    offsets: Offsets | None,
    dtype: jnp.dtype | None,
) -> couplings.Weights:
    """The sum of -weight (v - m)(h - l)', where m and l are the offsets."""
    if offsets is None:
        return couplings.outer(weights, v, -weight[:, None] * h, dtype)
    # Less its column's usual value, a cell is mostly 0, and a kernel skips it. The rest of m is
    # the same in every row, so it takes a product of rank one.
    usual, h = jnp.round(offsets.visible), h - offsets.hidden
    rest, total = (offsets.visible - usual)[None], precise_matmul(weight[None], h)
    v, h = v - usual, -weight[:, None] * h
    if dtype in (None, weights.dtype) and mesh_in_force() is None:  # as one more row, it is free
        return couplings.outer(weights, jnp.vstack([v, rest]), jnp.vstack([h, total]), dtype)
    return optax.tree.add(
        couplings.outer(weights, v, h, dtype), couplings.outer(weights, rest, total, weights.dtype)
    )
