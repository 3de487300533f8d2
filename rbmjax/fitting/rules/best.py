"""Keep the latest model that scores about as well as any."""

from typing import Any, NamedTuple

from rbmjax.fitting.scoring import Score
from rbmjax.sampling.ladder import Ladder


class Best(NamedTuple):
    step: int
    model: Any
    ladder: Ladder | None
    score: Score | None  # the highest so far; None in a run that is not judged


def update(best: Best, new: Best) -> Best:
    """Within the estimator's error, trust the longer training over a lucky estimate."""
    if best.score is None:
        return new._replace(score=None)
    if new.score is None or new.score.is_clearly_below(best.score):
        return best
    return new._replace(score=new.score.or_higher(best.score))
