"""Keep the latest model that validates about as well as any."""

from typing import Any, NamedTuple

from rbmjax.fitting.scoring import Score
from rbmjax.sampling.ladder import Ladder
from rbmjax.training.history import TrainState


class Best(NamedTuple):
    step: int
    model: Any
    ladder: Ladder | None
    score: Score | None  # the highest so far; None without validation rows


def init(state: TrainState, score: Score | None) -> Best:
    return Best(int(state.step), state.model, state.ladder, score)


def update(best: Best, state: TrainState, score: Score | None) -> Best:
    """Within the estimator's error, trust the longer training over a lucky estimate."""
    if best.score is None or score is None:
        return init(state, None)
    if score.is_clearly_below(best.score):
        return best
    return init(state, score.or_higher(best.score))
