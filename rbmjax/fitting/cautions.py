"""Warnings of a fit that is set up badly, or that has ended badly."""

import jax.numpy as jnp

from rbmjax._families import undirected
from rbmjax._reports import warn
from rbmjax.dbn.model import DBN
from rbmjax.fitting.course import Course
from rbmjax.rbm import unitless_weights
from rbmjax.units.matching import match_table

# On data with nothing to learn, a sound fit ends a little below independent units.
_SLACK_SHARE, _SLACK_NATS = 0.01, 0.05
# Binary units have a variance of at most 1/4, so weaker weights cannot hold two modes.
_WEIGHT_NORM_FOR_MODES = 4


def warn_if_trained(course: Course) -> None:
    start = course.start
    for index, plan in course.plans.items():
        is_a_layer = isinstance(start, DBN) and course.is_layered
        rbm = start.layers[index] if isinstance(start, DBN) and is_a_layer else undirected(start)
        if plan.is_tempered and jnp.linalg.norm(unitless_weights(rbm), 2) > _WEIGHT_NORM_FOR_MODES:
            what = f"layers[{index}] is tied or" if index else "the model is"
            cure = "a layer added with tied=False" if index else "a new model"
            warn(
                f"Training is tempered, for clustered data, but {what} already trained. The ladder "
                "will lack the early snapshots that link the clusters, so their weights may come "
                f"out wrong. Start from {cure} and a larger num_steps, or pass the result and its "
                "ladder to rj.diagnostics.check_chains."
            )


def warn_if_restarted(course: Course) -> None:
    for stage in course.stages.values():
        if stage.progress.num_restarts and (rate := stage.plan.options.learning_rate):
            warn(
                f"Training diverged at learning_rate={rate:g}, so it went back to its last good "
                f"model and finished at {stage.plan.settings['learning_rate']:.2g}. A run that "
                "starts at that rate or below may end better."
            )


def lower_the_rate(course: Course) -> str:
    plan = [*course.stages.values()][-1].plan
    if plan.is_default:
        return f"Pass a learning_rate below {plan.settings['learning_rate']:.2g}"
    return "Lower the learning rate of the trainer's optimiser"


def warn_if_poor(course: Course) -> None:
    stage, rows = [*course.stages.values()][-1], course.rows
    if stage.plan.is_supervised:
        return
    score = stage.final_score()
    independent = course.judge.score_units(
        match_table(course.start.visible, rows.data, rows.sample_weight)
    )
    slack = 2 * score.stderr + _SLACK_SHARE * abs(independent) + _SLACK_NATS
    if not score.train >= independent - slack:
        warn(
            f"Training ended worse than independent units: {score.train:.2f} nats a training row "
            f"against {independent:.2f}. {lower_the_rate(course)}, or raise num_steps."
        )
