"""Warnings of a fit that is set up badly, or that has ended badly."""

import math

from rbmjax._core.printing import warn
from rbmjax.data.moments import match_table
from rbmjax.fitting.run import Run
from rbmjax.fitting.validation import Score
from rbmjax.rbm.family import visible_of
from rbmjax.rbm.rescaling import has_modes

# On data with nothing to learn, a sound fit ends a little below independent units.
_SLACK_FRACTION, _SLACK_NATS = 0.01, 0.05
_DEPTH_SLACK_NATS = 0.3


def warn_if_trained(run: Run) -> None:
    for index, part in run.start.parts(run.first_layer).items():
        follows_stacking = part.joint_trainer and index > 0
        if run.plans[index].is_tempered and not follows_stacking and has_modes(part.rbm):
            what = f"layers[{index}] is tied or" if index else "the model is"
            advice = "a layer added with tied=False" if index else "a new model"
            warn(
                f"Training is tempered, but {what} already trained. The ladder "
                "will lack the early snapshots that link the clusters, so their weights may come "
                f"out wrong. Start from {advice} and a larger num_steps, or pass the result and "
                "its ladder to rj.diagnostics.check_chains."
            )


def warn_if_restarted(run: Run) -> None:
    for stage in run.stages.values():
        if stage.progress.num_restarts and (rate := stage.plan.options.learning_rate):
            warn(
                f"Training diverged at learning_rate={rate:g}, so it went back to its last good "
                f"model and finished at {stage.plan.settings['learning_rate']:.2g}. A run that "
                "starts at that rate or below may end better."
            )


def cure_for_divergence(run: Run) -> str:
    if any(stage.has_read_holes for stage in run.stages.values()):
        return (
            "The trainer read the NaN in a missing cell. Make its step skip or fill the cells "
            "where observed is False, or pass data without holes"
        )
    return _lower_the_rate(run)


def _lower_the_rate(run: Run) -> str:
    plan = [*run.stages.values()][-1].plan
    if plan.is_default:
        return f"Pass a learning_rate below {plan.settings['learning_rate']:.2g}"
    return "Lower the learning rate of the trainer's optimiser"


def warn_if_poor(run: Run) -> None:
    stage = [*run.stages.values()][-1]
    if stage.plan.is_supervised or stage.plan.is_convolutional:
        return
    score = stage.final_score
    independent = run.validator.score_units(match_table(visible_of(run.start), run.data))
    slack = 2 * score.stderr + _SLACK_FRACTION * abs(independent) + _SLACK_NATS
    if not score.train >= independent - slack:
        warn(
            f"Training ended worse than independent units: {score.train:.2f} nats a training row "
            f"against {independent:.2f}. {_lower_the_rate(run)}, or raise num_steps."
        )


def warn_if_depth_hurts(run: Run) -> None:
    """Upper layers replace the first RBM's own prior, and a narrow top has a poorer one."""
    if not run.is_a_stack or run.first_layer or run.start.num_labels:
        return
    first, *_, last = run.stages.values()
    if any(stage.plan.is_convolutional for stage in run.stages.values()):
        return
    alone = first.best_score()

    def loss(score: Score) -> float:
        gap = alone.train - score.train if alone.valid is None else alone.valid - (score.valid or 0)
        return gap if gap > 2 * math.hypot(alone.stderr, score.stderr) + _DEPTH_SLACK_NATS else 0

    if not loss(last.best_score()):
        return
    # The ELBO may only be loose, so look again with importance weights.
    tighter = run.validator.score(run.model.with_fine_tuning(), last.plan, last.history.ladder)
    if nats := loss(tighter):
        cure = "" if last.plan.part.joint_trainer else "pass fine_tune=True, "
        rows = "training" if alone.valid is None else "validation"
        warn(
            f"The DBN scores {nats:.2f} nats a {rows} row below its first layer alone. Widen the "
            f"upper layers, {cure}or use one RBM."
        )
