"""The path from independent units to a model, which annealing and tempering follow."""

import jax.numpy as jnp
from flax import struct
from jax import Array

from rbmjax.rbm import RBM
from rbmjax.units.protocol import Units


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


def uncoupled_log_partition(rbm: RBM) -> Array:
    """log Z of the two layers with no weights between them."""
    no_field = jnp.zeros_like(rbm.weights)
    return rbm.visible.cgf(no_field[:, 0]) + rbm.hidden.cgf(no_field[0])
