"""The model as an optimiser sees it: with real-valued units of mean 0 and spread 1."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from rbmjax import couplings
from rbmjax.rbm.model import RBM
from rbmjax.rbm.rescaling import rescale
from rbmjax.units.matching import moments
from rbmjax.units.parts import map_parts, shared_mean
from rbmjax.units.scaling import Scaling, binary_coding, is_recoded, map_real

# Times a column's spread. The likelihood has no maximum where many rows share a value.
_LEAST_SCALE = 0.01


class Standard(struct.PyTreeNode):
    """A change of variable for each layer, and the floor under the visible units' scales."""

    visible: Scaling
    hidden: Scaling
    floor: Array

    @classmethod
    def of(cls, rbm: RBM, data: Array, *, rescales: bool) -> Self:
        found = moments(rbm.visible, data)
        origin, seen = Scaling.of(rbm.visible.matched(found))
        # A sample of the rows can miss a column's rare values, to which the model was matched.
        spread = jnp.maximum(seen, Scaling.of(rbm.visible).spread)
        floor = seen * jnp.where(shared_mean(rbm.visible, found.variance) > 0, _LEAST_SCALE, 1)
        scalings = [Scaling(origin, spread), Scaling.of(rbm.hidden)]
        if not rescales:
            scalings = [Scaling(0 * x, jnp.ones_like(x)) for x, _ in scalings]
        return cls(scalings[0], scalings[1], floor)

    def inward(self, rbm: RBM) -> RBM:
        return rescale(rbm, self.visible.inverse, self.hidden.inverse)

    def follow(self, rbm: RBM, before: RBM, after: RBM) -> RBM:
        """`rbm`, once its standard form has gone from `before` to `after`.

        Only the change is carried out, or the round trip's rounding would add up step by step.
        """
        old, new = (rescale(x, self.visible, self.hidden) for x in (before, after))
        rbm = jax.tree.map(lambda x, old, new: x + (new - old), rbm, old, new)

        def floored(part: Any, floor: Array) -> Any:
            return part.replace(log_scale=jnp.maximum(part.log_scale, jnp.log(floor)))

        return rbm.replace(visible=map_real(floored, rbm.visible, self.floor))


def in_binary_coding(rbm: RBM, power: int) -> RBM:
    """Each parameter times a power of the gap between its units' two states, which is 2 for spins.

    A power of 1 gives the centered parameters for states of 0 and 1. A power of -1 gives the
    gradient in those, or takes a step in those back.
    """
    if not (is_recoded(rbm.visible) or is_recoded(rbm.hidden)):
        return rbm

    def scaled(part: Any, factors: Any) -> Any:
        return jax.tree.map(lambda x: (x.T * factors).T, part) if is_recoded(part) else part

    below, above = (binary_coding(x).spread ** power for x in (rbm.visible, rbm.hidden))
    layers = map_parts(scaled, rbm.visible, below), map_parts(scaled, rbm.hidden, above)
    return RBM(*layers, couplings.scaled(rbm.weights, below, above))
