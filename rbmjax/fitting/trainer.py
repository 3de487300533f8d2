"""The trainer of `fit` and of the estimators: centered PCD, built from plain settings."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax import Array

from rbmjax.fitting.decay import with_decay
from rbmjax.penalties import activity, l2
from rbmjax.rbm.model import RBM
from rbmjax.sampling.gibbs import gibbs
from rbmjax.sampling.protocol import Sampler
from rbmjax.sampling.strata import Stratified
from rbmjax.sampling.trajectory import trajectory_tempering
from rbmjax.training.contrastive import Contrastive
from rbmjax.training.standard import in_binary_coding
from rbmjax.training.supervised import Hybrid
from rbmjax.units.gaussian import Gaussian

RATE_TIMES_ROOT_HIDDEN = 0.16
_STEPS_AT_FULL_RATE = 200
_ACTIVITY = 0.02


def _static(default: Any = dataclasses.MISSING) -> Any:
    return struct.field(pytree_node=False, default=default)


class DefaultTrainer(struct.PyTreeNode):
    """The rate, the length and the decay are traced, so other values of them compile nothing."""

    learning_rate: Array
    num_steps: Array | None  # over which the rate falls to 0; None if no end is known
    weight_decay: Array
    sampler: str = _static()
    num_chains: int | None = _static()  # None for CD
    num_sweeps: int = _static()
    num_replicas: int | None = _static(None)
    precision: str | None = _static(None)
    generative_weight: float | None = _static(None)  # of the hybrid objective, with labels
    uses_sgd: bool = _static(False)  # at a constant rate, in place of Adam
    has_decay_in_state: bool = _static(False)  # where validation can change it
    least_scale: float | None = _static(None)  # of Gaussian units, times their column's spread
    sparsity: float | None = _static(None)  # the factor of `penalties.activity`
    joint_trainer: Callable[[Any], Any] | None = _static(None)

    @classmethod
    def of(
        cls, learning_rate: float, num_steps: int | None, weight_decay: float, **others: Any
    ) -> Self:
        numbers = jax.tree.map(np.float32, (learning_rate, num_steps, weight_decay))
        return cls(*numbers, **others)

    def init(self, key: Array, rbm: Any, data: Array, **options: Any) -> Any:
        return self._built().init(key, rbm, data, **options)

    def step(self, key: Array, state: Any, batch: Array, **options: Any) -> tuple[Any, Any]:
        return self._built().step(key, state, batch, **options)

    def _built(self) -> Any:
        optimizer = self._optimizer()
        if self.least_scale is not None:
            optimizer = optax.chain(optimizer, optax.stateless(self._keep_scales_wide))
        if self.has_decay_in_state:
            optimizer = with_decay(optimizer, self.weight_decay)
        penalty = self._penalty if self.sparsity or not self.has_decay_in_state else None
        parts = optimizer, True, penalty, self._sampler(), self.num_chains
        weight = self.generative_weight
        trainer = Contrastive(*parts) if weight is None else Hybrid(*parts, weight)
        return trainer if self.joint_trainer is None else self.joint_trainer(trainer)

    def _penalty(self, rbm: RBM, batch: Array) -> Any:
        decay = 0 if self.has_decay_in_state else self.weight_decay * l2(in_binary_coding(rbm, 1))
        return decay + (
            self.sparsity * activity(rbm, batch, target=_ACTIVITY) if self.sparsity else 0
        )

    def _sampler(self) -> Sampler:
        if self.sampler == "trajectory_tempering":
            return trajectory_tempering(num_replicas=self.num_replicas, num_sweeps=self.num_sweeps)
        plain = gibbs(num_sweeps=self.num_sweeps, compute_dtype=self.precision)
        return plain if self.sampler == "gibbs" else Stratified(plain, self.num_chains or 0)

    def _optimizer(self) -> optax.GradientTransformation:
        rate, length = self.learning_rate, self.num_steps
        if self.uses_sgd:
            return optax.chain(optax.clip(1), optax.sgd(rate))
        if length is None:
            return optax.adam(lambda step: rate / jnp.sqrt(1 + step / _STEPS_AT_FULL_RATE))
        if self.sampler != "trajectory_tempering":
            return optax.adam(cosine_schedule(rate, length))
        adam = optax.adam(_schedule_for_clusters(rate, length))
        return optax.chain(adam, optax.stateless(_scale_up_hidden_steps))

    def _keep_scales_wide(self, steps: Any, rbm: Any) -> RBM:
        if not isinstance(rbm.visible, Gaussian):
            return steps
        least = jnp.log(self.least_scale or 0) - rbm.visible.log_scale
        log_scale = jnp.maximum(steps.visible.log_scale, least)
        return steps.replace(visible=steps.visible.replace(log_scale=log_scale))


def default_rate(num_hidden: int) -> float:
    """More hidden units move a field further in a step."""
    return RATE_TIMES_ROOT_HIDDEN / math.sqrt(max(num_hidden, 16))


def cosine_schedule(rate: Any, num_steps: Any) -> optax.Schedule:
    """optax's own cannot take a traced length."""
    return lambda step: rate * jnp.cos(jnp.pi / 2 * jnp.minimum(step / num_steps, 1)) ** 2


def _schedule_for_clusters(rate: Array, num_steps: Array) -> optax.Schedule:
    """A warm-up and a cosine to learn the clusters' shapes, then a fall until their odds hold."""
    shaping = 1 + num_steps * 3 // 5
    warm_up = shaping // 30
    # The odds of clusters move by about the rate times hidden units times their distance squared.
    slow = jnp.minimum(0.2 * (rate / RATE_TIMES_ROOT_HIDDEN) ** 2, rate)

    def schedule(step: Array) -> Array:
        cosine = slow + cosine_schedule(rate - slow, shaping - warm_up)(step - warm_up)
        fall = slow / 300 ** ((step - shaping) / jnp.maximum(num_steps - shaping, 1))
        return jnp.select(
            [step < warm_up, step < shaping], [rate * step / jnp.maximum(warm_up, 1), cosine], fall
        )

    return schedule


def _scale_up_hidden_steps(steps: RBM, _: RBM) -> RBM:
    """Their biases can change a cluster's odds and leave its shape, but they are few."""
    return steps.replace(hidden=optax.tree.scale(math.sqrt(steps.visible.size), steps.hidden))
