"""Centering (Melchior, Fischer and Wiskott 2016).

The optimiser works as if the energy's product were (v - m)'W(h - l), where the offsets m and l
follow the mean activities, and are shared wherever the biases are. The model itself stays in the
plain form.
"""

from typing import Self

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from rbmjax import couplings
from rbmjax._core.linalg import precise_matmul
from rbmjax.rbm.model import RBM
from rbmjax.units.parts import shared_mean
from rbmjax.units.protocol import Units
from rbmjax.units.scaling import is_real, map_real

# The offsets are means over all batches at first, and then over about this many.
_MEMORY = 100


class Offsets(struct.PyTreeNode):
    visible: Array
    hidden: Array
    num_batches: Array

    @classmethod
    def zeros(cls, rbm: RBM) -> Self:
        return cls(*(jnp.zeros(x, rbm.dtype) for x in (rbm.visible.size, rbm.hidden.size, ())))

    def after(self, rbm: RBM, v: Array, h: Array, weight: Array) -> Self:
        """The offsets once they have seen a batch, whose rows' weights add up to 1 or 0."""
        num_batches = jnp.minimum(self.num_batches + weight.sum(), _MEMORY)
        rates = weight / jnp.maximum(num_batches, 1)
        return self.replace(
            visible=self.visible
            + shared_mean(rbm.visible, precise_matmul(rates, v - self.visible)),
            hidden=self.hidden + shared_mean(rbm.hidden, precise_matmul(rates, h - self.hidden)),
            num_batches=num_batches,
        )


class Corrections(struct.PyTreeNode):
    """What centering does to the layers' parameters, beyond the optimiser's own steps.

    Each field is a pair, in the form of the visible and the hidden units.
    """

    total: tuple[Units, Units]
    is_frozen: tuple[Units, Units]  # by the optimiser, and so left without a correction

    @classmethod
    def zeros(cls, rbm: RBM) -> Self:
        zeros = optax.tree.zeros_like(layers_of(rbm))
        return cls(zeros, optax.tree.cast(zeros, bool))

    def uncorrected(self, rbm: RBM) -> RBM:
        """The sum of the start and the steps, which is where an optimiser takes the model to be."""
        return replace_layers(rbm, optax.tree.sub(layers_of(rbm), self.total))

    def after(self, rbm: RBM, steps: RBM, moved: RBM) -> Self:
        """Once `apply_steps` has made `moved`. Where nothing moves, nothing tells of freezing."""
        own = layers_of(steps)
        extra = optax.tree.sub(layers_of(moved), optax.apply_updates(layers_of(rbm), own))
        has_moved = jnp.array([step.any() for step in jax.tree.leaves(steps)]).any()
        is_frozen = jax.tree.map(
            lambda x, was: jnp.where(has_moved, x == 0, was), own, self.is_frozen
        )
        return self.replace(
            total=jax.tree.map(jnp.where, is_frozen, self.total, optax.tree.add(self.total, extra)),
            is_frozen=is_frozen,
        )

    def where_frozen(self, frozen: RBM, free: RBM) -> RBM:
        """The frozen parameters of the first, and all others of the second."""
        return where_layers(self.is_frozen, frozen, free).replace(weights=free.weights)


def where_layers(condition: tuple[Units, Units], chosen: RBM, other: RBM) -> RBM:
    """`chosen`, but with the layers' parameters of `other` where the condition fails."""
    layers = jax.tree.map(jnp.where, condition, layers_of(chosen), layers_of(other))
    return replace_layers(chosen, layers)


def layers_of(rbm: RBM) -> tuple[Units, Units]:
    return rbm.visible, rbm.hidden


def replace_layers(rbm: RBM, layers: tuple[Units, Units]) -> RBM:
    return RBM(*layers, rbm.weights)


def centering_fields(rbm: RBM, offsets: Offsets | None) -> tuple[Array, Array]:
    """The shifts from the plain layers to the centered ones.

    A bias's step is the same in either form, so only real units, which have a scale, need theirs.
    """
    visible, hidden = (jnp.zeros(x.size, rbm.dtype) for x in layers_of(rbm))
    if offsets is not None and is_real(rbm.visible):
        visible = couplings.down(rbm.weights, offsets.hidden)
    if offsets is not None and is_real(rbm.hidden):
        hidden = couplings.up(rbm.weights, offsets.visible)
    return visible, hidden


def with_fields(rbm: RBM, visible: Array, hidden: Array) -> RBM:
    return rbm.replace(visible=rbm.visible.shifted(visible), hidden=rbm.hidden.shifted(hidden))


def apply_steps(rbm: RBM, steps: RBM, offsets: Offsets | None) -> RBM:
    """Add an optimiser's steps, with the biases absorbing what the weights' step does to the means.

    The correction follows the optimiser: Adam would distort one made to the gradient.
    """
    if offsets is None:
        return optax.apply_updates(rbm, steps)
    # A hidden unit's scale adds nothing to its weights, but would grow to escape their penalty.
    still = map_real(lambda part: part.replace(log_scale=0 * part.log_scale), steps.hidden)
    visible, hidden = centering_fields(rbm, offsets)
    return with_fields(
        optax.apply_updates(with_fields(rbm, visible, hidden), steps.replace(hidden=still)),
        -visible - couplings.down(steps.weights, offsets.hidden),
        -hidden - couplings.up(steps.weights, offsets.visible),
    )
