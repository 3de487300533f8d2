"""Weight decay that follows the gap between training and validation rows.

Scale the centered weights by a factor. At the optimum, the training likelihood's slope in that
factor is decay |W|^2. The validation slope is less by the gap between the two sets' mean coupling
(v - m)'W(h - l), in which the model's own term cancels. So the decay that leaves validation with
nothing to gain is gap / |W|^2, and finding it takes neither chains nor log Z. In a directed layer
the slope is that of log p(v | h), at draws from the posterior.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from rbmjax._core.compiling import low_effort_jit
from rbmjax.rbm.energies import hidden_field, visible_field
from rbmjax.rbm.model import RBM
from rbmjax.training.history import parts_of, with_parts

_MOST_CHANGE = 2


def with_decay(optimizer: optax.GradientTransformation, decay: Array) -> Any:
    """`optimizer` on a loss with decay |W|^2 / 2 added. Its state holds the decay."""

    def only_weights(rbm: RBM) -> RBM:
        return jax.tree.map(lambda _: False, rbm).replace(weights=True)

    def build(weight_decay: float) -> optax.GradientTransformation:
        return optax.chain(optax.add_decayed_weights(weight_decay, only_weights), optimizer)

    return optax.inject_hyperparams(build)(weight_decay=decay)


def current_decay(trainer_state: Any) -> Array:
    """That of the lowest layer in training."""
    return parts_of(trainer_state)[0].optimizer.hyperparams["weight_decay"]


@low_effort_jit
def rebalance_decay(trainer_state: Any, train: Sequence[Array], valid: Sequence[Array]) -> Any:
    """Move each RBM's decay to within a standard error of its balance, by a factor of 2 at most.

    The rows come with their states in each layer that is trained, up to the top RBM's visible one.
    """
    slopes = []
    for i, part in enumerate(parts_of(trainer_state)[: len(train)]):
        states = [jnp.vstack(pair) for pair in zip(train[i : i + 2], valid[i : i + 2], strict=True)]
        of_rows = _directed_slopes if len(states) == 2 else undirected_slopes
        slopes.append(jnp.split(of_rows(part.rbm, *states), [len(train[0])]))
    return rebalanced_by_slopes(trainer_state, *zip(*slopes, strict=True))


@low_effort_jit
def rebalanced_by_slopes(trainer_state: Any, seen: Sequence[Array], unseen: Sequence[Array]) -> Any:
    """The same, from the training and validation rows' slopes in each of the first parts."""
    parts = parts_of(trainer_state)
    return with_parts(trainer_state, [*map(_rebalanced, parts, seen, unseen), *parts[len(seen) :]])


def undirected_slopes(rbm: RBM, v: Array) -> Array:
    field = hidden_field(rbm, v)
    h = rbm.hidden.mean(field)
    return jnp.sum((field - field.mean(axis=0)) * (h - h.mean(axis=0)), axis=1)


def _directed_slopes(rbm: RBM, v: Array, h: Array) -> Array:
    field = visible_field(rbm, h[:, : rbm.hidden.size])  # without any label
    return jnp.sum((field - field.mean(axis=0)) * (v - rbm.visible.mean(field)), axis=1)


def _rebalanced(state: Any, seen: Array, unseen: Array) -> Any:
    stderr = seen.std() * jnp.sqrt(1 / len(seen) + 1 / len(unseen))
    return balanced(state, seen.mean() - unseen.mean(), stderr, squared_norm(state))


def squared_norm(state: Any) -> Array:
    return optax.tree.norm(state.parameters.weights, squared=True)


def balanced(state: Any, gap: Array, stderr: Any, size: Array) -> Any:
    """One RBM's state, with its decay moved towards gap / size, where size is |W|^2."""
    decay = current_decay(state)
    size += jnp.finfo(decay.dtype).tiny
    wanted = jnp.clip(decay, (gap - stderr) / size, (gap + stderr) / size)
    decay = jnp.clip(wanted, decay / _MOST_CHANGE, decay * _MOST_CHANGE)
    return state.replace(optimizer=state.optimizer._replace(hyperparams={"weight_decay": decay}))
