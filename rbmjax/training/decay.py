"""A weight decay that can change during a run, and the slopes that say where it should be.

Scale the centered weights by a factor. At the optimum, the training likelihood's slope in that
factor is decay |W|^2. The validation slope is less by the gap between the two sets' mean coupling
(v - m)'W(h - l), in which the model's own term cancels. So the decay that leaves validation with
nothing to gain is gap / |W|^2, and finding it takes neither chains nor log Z. In a directed layer
the slope is that of log p(v | h), at draws from the posterior.
"""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from rbmjax._core.compiling import low_effort_jit
from rbmjax.rbm.energies import hidden_field, visible_field
from rbmjax.rbm.model import RBM


def with_decay(optimizer: optax.GradientTransformation, decay: Array | None) -> Any:
    """`optimizer` on a loss with any decay |W|^2 / 2 added. Its state holds the decay."""

    def only_weights(rbm: RBM) -> RBM:
        return jax.tree.map(lambda _: False, rbm).replace(weights=True)

    def build(weight_decay: float) -> optax.GradientTransformation:
        return optax.chain(optax.add_decayed_weights(weight_decay, only_weights), optimizer)

    if decay is None:
        return optimizer
    return optax.inject_hyperparams(build)(weight_decay=jnp.asarray(decay))


def decay_of(state: Any) -> Array:
    """In the state of one RBM under such an optimiser."""
    return state.optimizer.hyperparams["weight_decay"]


def replace_decay(state: Any, decay: Array) -> Any:
    return state.replace(optimizer=state.optimizer._replace(hyperparams={"weight_decay": decay}))


def squared_norm(state: Any) -> Array:
    return optax.tree.norm(state.parameters.weights, squared=True)


@low_effort_jit
def undirected_slopes(rbm: RBM, v: Array) -> Array:
    field = hidden_field(rbm, v)
    h = rbm.hidden.mean(field)
    return jnp.sum((field - field.mean(axis=0)) * (h - h.mean(axis=0)), axis=1)


@low_effort_jit
def directed_slopes(rbm: RBM, v: Array, h: Array) -> Array:
    field = visible_field(rbm, h[:, : rbm.hidden.size])  # without any label
    return jnp.sum((field - field.mean(axis=0)) * (v - rbm.visible.mean(field)), axis=1)
