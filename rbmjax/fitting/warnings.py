"""Warnings of a fit that is set up badly, or that has ended badly."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from rbmjax._core.cures import cure, option
from rbmjax._core.printing import warn
from rbmjax.data.arrays import all_finite
from rbmjax.data.source import has_missing
from rbmjax.fitting.loop import TrainingLoop
from rbmjax.fitting.scoring import Score
from rbmjax.fitting.stages import Stages
from rbmjax.rbm.rescaling import has_modes
from rbmjax.sampling.trajectory import builds_a_ladder

# On data with nothing to learn, a sound fit ends a little below independent units.
_SLACK_FRACTION, _SLACK_NATS = 0.01, 0.05
_DEPTH_SLACK_NATS = 0.3


def warn_if_tempered_late(index: int, loop: TrainingLoop) -> None:
    is_tempered = builds_a_ladder(getattr(loop.options.trainer, "sampler", None))
    follows_stacking = loop.trainable.joint_trainer and index > 0
    if is_tempered and not follows_stacking and has_modes(loop.trainable.rbm):
        what = f"layers[{index}] is tied or" if index else "the model is"
        advice = "a layer added with tied=False" if index else "a new model"
        warn(
            f"Training is tempered, but {what} already trained. The ladder "
            "will lack the early snapshots that link the clusters, so their weights may come "
            f"out wrong. Start from {advice} and a larger num_steps, or pass the result and "
            "its ladder to rj.diagnostics.check_chains."
        )


def warn_of_the_outcome(stages: Stages) -> None:
    for loop in stages.loops.values():
        if loop.num_restarts and (rate := loop.options.learning_rate):
            warn(
                f"Training diverged at {option('learning_rate')}={rate:g}, so it went back to its "
                f"last good model and finished at {loop.settings['learning_rate']:.2g}. A run that "
                "starts at that rate or below may end better."
            )
    if not stages.watcher.has_stopped:
        _warn_if_poor(stages, stages.loops[max(stages.loops)])
        _warn_if_depth_hurts(stages)


def cure_for_divergence(stages: Stages, loop: TrainingLoop) -> str:
    may_read_holes = loop.options.trainer is not None and has_missing(stages.call.data.values)
    if may_read_holes and all_finite(loop.advance(1, _OnZeros(loop.trainer))[0].model):
        return (
            "The trainer read the NaN in a missing cell. Make its step skip or fill the cells "
            "where observed is False, or pass data without holes"
        )
    return _lower_the_rate(loop)


class _OnZeros:
    """A trainer whose batches have 0 in their missing cells."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer

    def step(self, key: Array, state: Any, batch: Array, **options: Any) -> tuple[Any, Any]:
        return self._trainer.step(key, state, jnp.nan_to_num(batch), **options)


def _lower_the_rate(loop: TrainingLoop) -> str:
    if loop.options.trainer is None:
        return f"Pass a {option('learning_rate')} below {loop.settings['learning_rate']:.2g}"
    return "Lower the learning rate of the trainer's optimiser"


def _warn_if_poor(stages: Stages, loop: TrainingLoop) -> None:
    if loop.criterion != "likelihood":
        return
    score, independent = loop.final_score, loop.independent
    slack = 2 * score.stderr + _SLACK_FRACTION * abs(independent) + _SLACK_NATS
    if score.train < independent - slack:
        last = loop.trainable.to_model(loop.progress.averaged.model)
        score = score.plus(stages.scorer.looseness(last))
    if not score.train >= independent - slack:
        warn(
            f"Training ended worse than independent units: {score.train:.2f} nats a training row "
            f"against {independent:.2f}. {_lower_the_rate(loop)}, or raise {option('num_steps')}."
        )


def _warn_if_depth_hurts(stages: Stages) -> None:
    """Upper layers replace the first RBM's own prior, and a narrow top has a poorer one."""
    call, loops = stages.call, stages.loops.values()
    has_likelihoods = all(loop.criterion == "likelihood" for loop in loops)
    if len(loops) < 2 or call.first_layer or call.model.num_labels or not has_likelihoods:
        return
    first, *_, last = loops
    alone, deep = (x.progress.best.score or x.final_score for x in (first, last))

    def hurts(score: Score) -> bool:
        return score.plus(_DEPTH_SLACK_NATS).is_clearly_below(alone)

    if hurts(deep) and not last.trainable.is_fine_tuning:
        # The ELBO may only be loose, so look again with the importance weights of fine-tuning.
        *_, whole = stages.model.trainables(0, fine_tune=True).values()
        deep = stages.scorer.score(whole.to_model(whole.start), "likelihood", last.step)[0]
    if hurts(deep):
        advice = cure("pass fine_tune=True, ", in_flags="leave out --no-fine-tune, ")
        advice *= not last.trainable.is_fine_tuning
        rows = "training" if alone.valid is None else "validation"
        warn(
            f"The DBN scores {alone.value - deep.value:.2f} nats a {rows} row below its first "
            f"layer alone. Widen the upper layers, {advice}or use one RBM."
        )
