"""The trainer of `fit`: centered PCD with Adam, built from plain settings."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from rbmjax.fitting.defaults import Options, Settings
from rbmjax.penalties import activity, l2
from rbmjax.rbm.model import RBM
from rbmjax.rbm.trainable import Trainable
from rbmjax.sampling.gibbs import gibbs
from rbmjax.sampling.jumps import Jumping
from rbmjax.sampling.protocol import Sampler
from rbmjax.sampling.strata import Stratified
from rbmjax.sampling.trajectory import trajectory_tempering
from rbmjax.training.adam import Adam
from rbmjax.training.contrastive import Contrastive, chosen_trainer
from rbmjax.training.standard import in_binary_coding
from rbmjax.training.supervised import Hybrid

_ACTIVITY = 0.02


def trainer_for(trainable: Trainable, options: Options, settings: Settings) -> Any:
    joint, own = trainable.joint_trainer, options.trainer
    if own is not None:
        return own if joint is None else joint(chosen_trainer(own))
    traced = {x: np.float32(settings[x]) for x in ("learning_rate", "num_steps", "weight_decay")}
    traced["least_pull"] = np.float32(settings["least_pull"] or np.inf)
    fields: Settings = {name: x for name, x in settings.items() if name != "batch_size"} | traced
    is_a_penalty = trainable.defaults.decay_is_a_penalty
    return DefaultTrainer(**fields, decay_is_a_penalty=is_a_penalty, joint_trainer=joint)


def _static(default: Any = dataclasses.MISSING) -> Any:
    return struct.field(pytree_node=False, default=default)


class DefaultTrainer(struct.PyTreeNode):
    """The rate, the length and the decay are traced, so other values of them compile nothing."""

    learning_rate: Any
    num_steps: Any  # over which the rate falls to 0
    weight_decay: Any
    least_pull: Any  # infinite for a plain decay
    sampler: str = _static()
    num_chains: int | None = _static()  # None for CD
    num_sweeps: int = _static()
    momentum: float = _static()
    num_replicas: int | None = _static(None)
    precision: str | None = _static(None)
    generative_weight: float | None = _static(None)  # of the hybrid objective, with labels
    sparsity: float | None = _static(None)  # the factor of `penalties.activity`
    decay_is_a_penalty: bool = _static(False)  # and not in the state, where a rule can change it
    joint_trainer: Callable[[Any], Any] | None = _static(None)

    def init(self, key: Array, rbm: Any, data: Array, **options: Any) -> Any:
        return self._built().init(key, rbm, data, **options)

    def step(self, key: Array, state: Any, batch: Array, **options: Any) -> tuple[Any, Any]:
        return self._built().step(key, state, batch, **options)

    def _built(self) -> Any:
        penalty = self._penalty if self.sparsity or self.decay_is_a_penalty else None
        decay = None if self.decay_is_a_penalty else self.weight_decay
        optimizer: Any = Adam.of(self.rate, self.momentum, decay, self.least_pull)
        parts = optimizer, self._sampler(), self.num_chains
        weight = self.generative_weight
        trainer = (
            Contrastive(*parts, penalty=penalty)
            if weight is None
            else Hybrid(*parts, weight, penalty=penalty)
        )
        return trainer if self.joint_trainer is None else self.joint_trainer(trainer)

    def _penalty(self, rbm: RBM, batch: Array) -> Any:
        decay = self.weight_decay * l2(in_binary_coding(rbm, 1)) if self.decay_is_a_penalty else 0
        return decay + (
            self.sparsity * activity(rbm, batch, target=_ACTIVITY) if self.sparsity else 0
        )

    def _sampler(self) -> Sampler:
        if self.sampler == "trajectory_tempering":  # as a checkpoint may say
            return trajectory_tempering(num_replicas=self.num_replicas, num_sweeps=self.num_sweeps)
        plain = gibbs(num_sweeps=self.num_sweeps, compute_dtype=self.precision)
        if self.sampler == "stratified":
            return Stratified(plain, self.num_chains or 0)
        return Jumping(plain) if self.sampler == "jumping" else plain

    def rate(self, step: Any) -> Any:
        """A cosine. optax's own cannot take a traced length."""
        share, xp = step / self.num_steps, jnp if isinstance(step, Array) else np
        return self.learning_rate * xp.cos(np.pi / 2 * xp.minimum(share, 1)) ** 2
