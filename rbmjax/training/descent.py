"""An RBM under an optimiser, which sees it centered and free of the coding of its states.

Real-valued units are standardized, and two-valued ones count as 0 or 1.
"""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from rbmjax._core.checks import check_table
from rbmjax._core.mesh import by_chains, shard
from rbmjax.data.batch import Batch
from rbmjax.rbm.model import RBM, check_rbm, has_real_units
from rbmjax.rbm.rowwise import RowwiseRBM
from rbmjax.training.adam import Adam
from rbmjax.training.centering import (
    Corrections,
    Offsets,
    apply_steps,
    layers_of,
    replace_layers,
    where_layers,
)
from rbmjax.training.protocol import BatchTrainer
from rbmjax.training.standard import Standard, in_binary_coding

Penalty = Callable[..., Array]  # of the model, or of the model and the batch

# In place of a slope of exactly 0, so that a step of exactly 0 means a frozen parameter.
_LEAST_SLOPE = 1e-20


class DescentState(struct.PyTreeNode):
    rbm: RBM
    optimizer: optax.OptState
    offsets: Offsets | None
    standard: Standard | None  # None without real-valued units
    chains: Any = None  # the sampler's state, if it lasts between updates
    corrections: Corrections | None = None  # None without centering

    def __setstate__(self, fields: dict[str, Any]) -> None:
        """The first release pickled states without corrections."""
        if fields["offsets"] is not None and "corrections" not in fields:
            fields["corrections"] = Corrections.zeros(fields["rbm"])
        vars(self).update(fields)

    def _sharded(self) -> Self:
        others = {name: x for name, x in vars(self).items() if name != "chains"}
        return self.replace(**shard(others), chains=by_chains(self.chains))

    def checked(self, batch: Batch) -> Batch:
        return batch.check("batch", self.rbm.visible.size).normalized(self.rbm.dtype)

    @property
    def standard_rbm(self) -> RBM:
        return self.rbm if self.standard is None else self.standard.inward(self.rbm)

    @property
    def parameters(self) -> RBM:
        """The model as the optimiser sees it."""
        if self.corrections is None:
            return self.standard_rbm
        return in_binary_coding(self.corrections.uncorrected(self.standard_rbm), 1)

    def standard_v(self, v: Array) -> Array:
        return v if self.standard is None else self.standard.visible.standardize(v)

    def standard_h(self, h: Array) -> Array:
        return h if self.standard is None else self.standard.hidden.standardize(h)

    def centered_on(self, batch: Batch, h: Array) -> Self:
        """The state once its offsets have seen these standardized rows."""
        return self.replace(
            offsets=self.offsets and self.offsets.after(self.rbm, batch.values, h, batch.weight)
        )

    def value_and_gradient(self, loss: Callable[[RBM], Array]) -> tuple[Array, RBM]:
        """Differentiate through the centering, or a loss on the biases would miss its optimum."""
        rbm = self.standard_rbm
        moved = jax.value_and_grad(lambda steps: loss(apply_steps(rbm, steps, self.offsets)))
        return moved(optax.tree.zeros_like(rbm))

    def uncentered_where_frozen(self, gradient: RBM, corrections: Corrections) -> RBM:
        """Take from the weights' slope what it owes to biases that will not follow them."""
        offsets, zeros = self.offsets, optax.tree.zeros_like(gradient)
        assert offsets is not None
        if self.standard is not None:  # a bias is frozen in the data's own units
            offsets = offsets.replace(
                visible=offsets.visible - self.standard.visible.inverse.origin,
                hidden=offsets.hidden - self.standard.hidden.inverse.origin,
            )
        _, pull_back = jax.vjp(lambda steps: apply_steps(self.standard_rbm, steps, offsets), zeros)
        (owed,) = pull_back(corrections.where_frozen(gradient, zeros))
        return corrections.where_frozen(gradient, optax.tree.sub(gradient, owed))


@dataclasses.dataclass(frozen=True)
class Descent(BatchTrainer):
    """What the built-in trainers share. Each adds the gradient of its own objective."""

    optimizer: optax.GradientTransformation
    _: dataclasses.KW_ONLY
    centered: bool = True
    penalty: Penalty | None = None

    def __post_init__(self) -> None:
        if not hasattr(self.optimizer, "update"):
            raise TypeError(
                f"optimizer is {self.optimizer!r}, but must be an optax optimiser, such as "
                "optax.adam(1e-3)."
            )

    def start(self, rbm: RBM, data: Array) -> DescentState:
        check_rbm(rbm)
        if isinstance(rbm, RowwiseRBM):
            raise TypeError(
                "A RowwiseRBM trains only by rj.fit, alone. For the model of its whole rows, pass "
                "rj.to_dense(model)."
            )
        check_table("data", data.shape, rbm.visible.size)
        standard = Standard.of(rbm, data, rescales=self.centered) if has_real_units(rbm) else None
        state = DescentState(rbm, (), None, standard)
        if self.centered:
            state = state.replace(offsets=Offsets.zeros(rbm), corrections=Corrections.zeros(rbm))
        return state.replace(optimizer=_checked_init(self.optimizer, state.parameters))

    def descend(self, state: DescentState, gradient: RBM, batch: Batch) -> DescentState:
        """Update the model along `gradient`, and along the penalty's at the standardized batch."""
        total = batch.weight.sum()
        if self.penalty is not None:
            gradient = optax.tree.add_scale(
                gradient, total, self.penalty_gradient(state, batch.values)
            )
        rbm, corrections = state.standard_rbm, state.corrections
        if isinstance(self.optimizer, Adam) and state.offsets and self.optimizer.can_step(rbm):
            rbm, optimizer = self.optimizer.step(rbm, gradient, state.optimizer, state.offsets)
            return state.replace(rbm=rbm, optimizer=optimizer)
        if corrections is not None:
            gradient = state.uncentered_where_frozen(gradient, corrections)
            gradient = _without_zeros(in_binary_coding(gradient, -1), _LEAST_SLOPE * total)
        steps, optimizer = self.optimizer.update(gradient, state.optimizer, state.parameters)
        steps = steps if corrections is None else in_binary_coding(steps, -1)
        moved = apply_steps(rbm, steps, state.offsets)
        result = moved if state.standard is None else state.standard.follow(state.rbm, rbm, moved)
        if corrections is not None:
            corrections = corrections.after(rbm, steps, moved)
            result = where_layers(optax.tree.cast(layers_of(steps), bool), result, state.rbm)
        return state.replace(rbm=result, optimizer=optimizer, corrections=corrections)

    def penalty_gradient(self, state: DescentState, v: Array) -> RBM:
        penalty = self.penalty
        assert penalty is not None
        extra = (v,) if _takes_a_batch(penalty) else ()
        return state.value_and_gradient(lambda rbm: penalty(rbm, *extra))[1]


def _without_zeros(gradient: RBM, least: Array) -> RBM:
    layers = jax.tree.map(lambda x: jnp.where(x == 0, least, x), layers_of(gradient))
    return replace_layers(gradient, layers)


def _checked_init(optimizer: optax.GradientTransformation, rbm: RBM) -> optax.OptState:
    state = optimizer.init(rbm)
    try:
        jax.eval_shape(optimizer.update, rbm, state, rbm)
    except (AttributeError, TypeError, ValueError) as error:
        raise TypeError(
            f"The optimizer cannot make a step from a gradient and the parameters ({error}). A "
            "trainer has nothing else to give it: the loss holds log Z, so there is no value for a "
            "line search, and no Hessian. Choose one such as optax.adam."
        ) from error
    return state


def _takes_a_batch(penalty: Penalty) -> bool:
    try:
        inspect.signature(penalty).bind(None)
    except TypeError:
        return True
    return False
