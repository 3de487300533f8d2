"""The path from independent units to a model, which annealing and tempering follow."""

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from rbmjax import couplings
from rbmjax._core.linalg import precise_matmul
from rbmjax.rbm.model import RBM, transpose
from rbmjax.units.matching import neutral
from rbmjax.units.parts import map_parts
from rbmjax.units.protocol import Moments, Units
from rbmjax.units.scaling import variance

_DRAWS = 16


class AnnealingPath(struct.PyTreeNode):
    """The RBMs with energy (1 - t) E_0 + t E, where E_0 is that of `visible` and `hidden` alone."""

    visible: Units
    hidden: Units
    rbm: RBM

    @property
    def ends(self) -> list[tuple[Units, Units]]:
        """The layers at t = 0, and those at t = 1."""
        return [(self.visible, self.hidden), (self.rbm.visible, self.rbm.hidden)]

    def units_at(self, t: Array) -> tuple[Units, Units]:
        return self.visible.blended(self.rbm.visible, t), self.hidden.blended(self.rbm.hidden, t)

    def rbm_at(self, t: Array) -> RBM:
        return RBM(*self.units_at(t), couplings.scaled(self.rbm.weights, t, 1))

    @property
    def first_log_z(self) -> Array:
        return uncoupled_log_partition(self.rbm.replace(visible=self.visible, hidden=self.hidden))


def hot_end(rbm: RBM) -> tuple[Units, Units]:
    """Independent layers that cover every mode. Ones matched to the model's chains can lose one."""
    return (
        overdispersed(rbm, neutral(rbm.hidden)),
        overdispersed(transpose(rbm), neutral(rbm.visible)),
    )


def overdispersed(rbm: RBM, other: Units) -> Units:
    """Uniform visible units or, if unbounded, those that free hidden units `other` would give."""
    units = rbm.visible
    if units.sites is not None:
        return neutral(units)
    fields = _typical_fields(rbm, other)
    means = units.mean(fields)
    total_variance = variance(units, fields).mean(axis=0) + means.var(axis=0)

    def cover(part: Units, *moments: Array) -> Units:
        return part.matched(Moments(*moments)) if part.sites is None else neutral(part)

    return map_parts(
        cover, units, means.mean(axis=0), total_variance, jnp.full_like(total_variance, jnp.inf)
    )


def _typical_fields(rbm: RBM, hidden: Units) -> Array:
    """Rows with the mean and the variance of the field that these free hidden units send down."""
    if not couplings.runs_as_a_matrix(rbm.weights):  # the matrix may be too large to form
        no_field = jnp.zeros((_DRAWS, hidden.size), rbm.dtype)
        return couplings.down(rbm.weights, hidden.sample(jax.random.key(0), no_field))
    weights = couplings.dense(rbm.weights)
    mean, times_covariance = jax.linearize(hidden.mean, jnp.zeros_like(weights[0]))
    centre = precise_matmul(mean, weights.T)
    variances = jnp.sum(weights * jax.vmap(times_covariance)(weights), axis=1)
    deviation = jnp.sqrt(jnp.maximum(variances, 0))
    return jnp.stack([centre - deviation, centre + deviation])  # which is exact for a Gaussian


def uncoupled_log_partition(rbm: RBM) -> Array:
    """log Z of the two layers with no weights between them."""
    return sum(x.cgf(jnp.zeros(x.size, rbm.dtype)) for x in (rbm.visible, rbm.hidden))  # type: ignore[return-value]
