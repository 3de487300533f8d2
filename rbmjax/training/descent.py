"""An RBM under an optimiser, which sees it centered and with real-valued units standardized."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from rbmjax._checks import check_shape, check_table
from rbmjax.rbm import RBM, check_rbm, has_real_units
from rbmjax.training.centering import Offsets, apply_steps
from rbmjax.training.standard import Standard

Penalty = Callable[..., Array]  # of the model, or of the model and the batch


class DescentState(struct.PyTreeNode):
    rbm: RBM
    optimizer: optax.OptState
    offsets: Offsets | None
    standard: Standard | None  # None without real-valued units
    chains: Any = None  # the sampler's state, if it lasts between updates

    @property
    def standard_rbm(self) -> RBM:
        return self.rbm if self.standard is None else self.standard.inward(self.rbm)

    def standard_v(self, v: Array) -> Array:
        return v if self.standard is None else self.standard.visible.standardize(v)

    def standard_h(self, h: Array) -> Array:
        return h if self.standard is None else self.standard.hidden.standardize(h)

    def centered_on(self, v: Array, h: Array, shares: Array) -> Self:
        """The state once its offsets have seen these standardized rows."""
        return self.replace(offsets=self.offsets and self.offsets.after(v, h, shares))

    def value_and_gradient(self, loss: Callable[[RBM], Array]) -> tuple[Array, RBM]:
        """Differentiate through the centering, or a loss on the biases would miss its optimum."""
        rbm = self.standard_rbm
        moved = jax.value_and_grad(lambda steps: loss(apply_steps(rbm, steps, self.offsets)))
        return moved(optax.tree.zeros_like(rbm))


@dataclasses.dataclass(frozen=True)
class Descent:
    """What the built-in trainers share. Each adds the gradient of its own objective."""

    optimizer: optax.GradientTransformation
    centered: bool
    penalty: Penalty | None

    def __post_init__(self) -> None:
        if not hasattr(self.optimizer, "update"):
            raise TypeError(
                f"optimizer is {self.optimizer!r}, but must be an optax optimiser, such as "
                "optax.adam(1e-3)."
            )

    def start(self, rbm: RBM, data: Array) -> DescentState:
        check_rbm(rbm)
        check_table("data", data.shape, rbm.visible.size)
        offsets = Offsets.zeros(rbm) if self.centered else None
        standard = Standard.of(rbm, data, rescales=self.centered) if has_real_units(rbm) else None
        state = DescentState(rbm, (), offsets, standard)
        return state.replace(optimizer=self.optimizer.init(state.standard_rbm))

    def descend(self, state: DescentState, gradient: RBM, v: Array, shares: Array) -> DescentState:
        """Update the model along `gradient`, and along the penalty's at the standardized `v`."""
        if self.penalty is not None:
            gradient = optax.tree.add_scale(gradient, shares.sum(), self.penalty_gradient(state, v))
        rbm = state.standard_rbm
        steps, optimizer = self.optimizer.update(gradient, state.optimizer, rbm)
        moved = apply_steps(rbm, steps, state.offsets)
        moved = moved if state.standard is None else state.standard.follow(state.rbm, rbm, moved)
        return state.replace(rbm=moved, optimizer=optimizer)

    def penalty_gradient(self, state: DescentState, v: Array) -> RBM:
        penalty = self.penalty
        assert penalty is not None
        extra = (v,) if _takes_a_batch(penalty) else ()
        return state.value_and_gradient(lambda rbm: penalty(rbm, *extra))[1]


def check_batch(rbm: RBM, batch: Array, weight: Array | None, observed: Array | None) -> None:
    check_table("batch", batch.shape, rbm.visible.size)
    check_shape("sample_weight", weight, (len(batch),), "one weight a row")
    check_shape("observed", observed, batch.shape, "one flag a cell")


def shares_of(batch: Array, weight: Array | None) -> Array:
    """Each row's share of the update. They add up to 1, or to 0 in a batch with no weight."""
    weight = jnp.ones_like(batch[:, 0]) if weight is None else weight.astype(batch.dtype)
    return weight / jnp.where(weight.any(), weight.sum(), 1)


def _takes_a_batch(penalty: Penalty) -> bool:
    try:
        inspect.signature(penalty).bind(None)
    except TypeError:
        return True
    return False
