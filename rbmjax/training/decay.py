"""A weight decay that can change during a run, and the slopes that say where it should be.

Its pull on a weight grows with the weight up to a *knee*, and then no further: Huber's penalty. So
it holds down the many small weights that fit noise, and spares the few large ones of a hard rule.

Scale the centered weights by a factor. At the optimum, the training likelihood's slope in that
factor is decay times the `work` W.pull(W). The validation slope is less by the gap between the two
sets' mean coupling (v - m)'W(h - l), in which the model's own term cancels. So the decay that
leaves validation with nothing to gain is gap / work, and finding it takes neither chains nor log Z.
In a directed layer the slope is that of log p(v | h), at draws from the posterior.
"""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from rbmjax._core.compiling import low_effort_jit
from rbmjax.rbm.energies import hidden_field, visible_field
from rbmjax.rbm.model import RBM

_LOWEST_KNEE = 0.3


def with_decay(
    optimizer: optax.GradientTransformation, decay: Array | None, least_pull: float
) -> Any:
    """`optimizer` on a loss with any decay added. Its state holds both numbers."""

    def build(weight_decay: Array, least_pull: Array) -> optax.GradientTransformation:
        def add_pull(gradient: Any, rbm: Any) -> Any:
            pull = _pull(rbm.weights, knee_of(weight_decay, least_pull))
            return gradient.replace(
                weights=optax.tree.add_scale(gradient.weights, weight_decay, pull)
            )

        return optax.chain(optax.stateless(add_pull), optimizer)

    if decay is None:
        return optimizer
    return optax.inject_hyperparams(build)(weight_decay=jnp.asarray(decay), least_pull=least_pull)


def knee_of(weight_decay: Array, least_pull: Array) -> Array:
    """The pull always grows to `least_pull`, or the model would get too sharp for any chain."""
    return jnp.maximum(_LOWEST_KNEE, least_pull / (weight_decay + jnp.finfo(jnp.float32).tiny))


def _pull(weights: Any, knee: Array) -> Any:
    return jax.tree.map(lambda x: x.clip(-knee, knee), weights)


def decay_of(state: Any) -> Array:
    """In the state of one RBM under such an optimiser."""
    return state.optimizer.hyperparams["weight_decay"]


def replace_decay(state: Any, decay: Array) -> Any:
    numbers = state.optimizer.hyperparams | {"weight_decay": decay}
    return state.replace(optimizer=state.optimizer._replace(hyperparams=numbers))


def work(state: Any) -> Array:
    """|W|^2, if no weight is past the knee."""
    weights = state.parameters.weights
    return optax.tree.vdot(weights, _pull(weights, knee_of(**state.optimizer.hyperparams)))


@low_effort_jit
def undirected_slopes(rbm: RBM, v: Array) -> Array:
    field = hidden_field(rbm, v)
    h = rbm.hidden.mean(field)
    return jnp.sum((field - field.mean(axis=0)) * (h - h.mean(axis=0)), axis=1)


@low_effort_jit
def directed_slopes(rbm: RBM, v: Array, h: Array) -> Array:
    field = visible_field(rbm, h[:, : rbm.hidden.size])  # without any label
    return jnp.sum((field - field.mean(axis=0)) * (v - rbm.visible.mean(field)), axis=1)
