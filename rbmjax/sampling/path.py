"""The path from independent units to a model, which annealing and tempering follow."""

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from rbmjax._linalg import precise_matmul
from rbmjax.rbm import RBM
from rbmjax.units.matching import neutral
from rbmjax.units.parts import map_parts
from rbmjax.units.protocol import Moments, Units
from rbmjax.units.scaling import variance


class Path(struct.PyTreeNode):
    """The RBMs with energy (1 - t) E_0 + t E, where E_0 is that of `visible` and `hidden` alone."""

    visible: Units
    hidden: Units
    rbm: RBM

    def units_at(self, t: Array) -> tuple[Units, Units]:
        return self.visible.blended(self.rbm.visible, t), self.hidden.blended(self.rbm.hidden, t)

    def rbm_at(self, t: Array) -> RBM:
        return RBM(*self.units_at(t), t * self.rbm.weights)

    @property
    def first_log_z(self) -> Array:
        return uncoupled_log_partition(self.rbm.replace(visible=self.visible, hidden=self.hidden))


def hot_end(rbm: RBM) -> tuple[Units, Units]:
    """Independent layers that cover every mode. Ones matched to the model's chains can lose one."""
    return (
        covering(rbm.visible, neutral(rbm.hidden), rbm.weights),
        covering(rbm.hidden, neutral(rbm.visible), rbm.weights.T),
    )


def covering(units: Units, other: Units, weights: Array) -> Units:
    """Uniform units; unbounded ones take the moments that `other`, running free, gives them."""
    if units.sites is not None:
        return neutral(units)
    mean, times_covariance = jax.linearize(other.mean, jnp.zeros_like(weights[0]))
    centre = precise_matmul(mean, weights.T)
    reach = jnp.sqrt(jnp.maximum(jnp.sum(weights * jax.vmap(times_covariance)(weights), axis=1), 0))
    fields = jnp.stack([centre - reach, centre + reach])  # two points are exact for a Gaussian
    means = units.mean(fields)
    spread = variance(units, fields).mean(axis=0) + means.var(axis=0)

    def cover(part: Units, *moments: Array) -> Units:
        return part.matched(Moments(*moments)) if part.sites is None else neutral(part)

    return map_parts(cover, units, means.mean(axis=0), spread, jnp.full_like(spread, jnp.inf))


def uncoupled_log_partition(rbm: RBM) -> Array:
    """log Z of the two layers with no weights between them."""
    no_field = jnp.zeros_like(rbm.weights)
    return rbm.visible.cgf(no_field[:, 0]) + rbm.hidden.cgf(no_field[0])
