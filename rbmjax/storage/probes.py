"""Telling one optimiser or penalty from another, by its results on fixed inputs.

They are closures, with no settings to read. Their programs and the runs that they make both change
with the versions of JAX and optax, and a checkpoint must outlive those.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from rbmjax.rbm.model import RBM
from rbmjax.training.descent import Descent, DescentState

_SLOPES = (1e-6, 0.3, 0.01, 30.0)  # the first shows Adam's eps, and the last any clipping
_PARAMETER = 100  # large, so that a weight decay shows
_POINTS = 5
_MOST_CALLS = 512


@functools.partial(jax.jit, static_argnums=0)
def probe_optimizer(optimizer: Any, rbm: RBM, num_steps: int) -> Array:
    """The size of the optimiser's steps on each array, with a row for each point of the run.

    Each slope is repeated until something moves, since `optax.MultiSteps` adds up several.
    """
    parameters = optax.tree.full_like(rbm, _PARAMETER)

    def call(carry: tuple) -> tuple:
        state, sizes, num_moves, num_calls = carry
        slopes = optax.tree.full_like(rbm, jnp.array(_SLOPES)[num_moves])
        steps, state = optimizer.update(slopes, state, parameters)
        size = jnp.array([abs(x).mean() for x in jax.tree.leaves(steps)], sizes.dtype)
        return state, sizes.at[num_moves].set(size), num_moves + size.any(), num_calls + 1

    def from_step(step: Array) -> Array:
        def counter(path: Any, x: Array) -> Array:
            is_a_count = x.dtype == jnp.int32 and not x.shape and "mini_step" not in str(path)
            return step.astype(x.dtype) if is_a_count else x

        state = jax.tree.map_with_path(counter, jax.tree.map(jnp.asarray, optimizer.init(rbm)))
        sizes = jnp.zeros((len(_SLOPES), len(jax.tree.leaves(rbm))))
        _, sizes, _, num_calls = lax.while_loop(
            lambda carry: (carry[2] < len(_SLOPES)) & (carry[3] < _MOST_CALLS),
            call,
            (state, sizes, 0, 0),
        )
        return jnp.append(sizes, num_calls)

    with jax.default_matmul_precision("highest"):  # as on every other device
        return lax.map(from_step, jnp.arange(_POINTS) * (num_steps // _POINTS))


@functools.partial(jax.jit, static_argnums=0)
def probe_penalty(trainer: Descent, rbm: RBM) -> Array:
    """The length of the penalty's gradient."""
    if trainer.penalty is None:
        return jnp.zeros(())
    state = DescentState(optax.tree.full_like(rbm, 0.1), (), None, None)
    rows = jnp.ones((2, rbm.visible.size), rbm.dtype)
    return optax.tree.norm(trainer.penalty_gradient(state, rows))
