"""Keep the latest model that scores about as well as any."""

from typing import Any, NamedTuple

from rbmjax.fitting.scoring import LARGE_ERROR, Score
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
    if new.score is None or _assured(new.score).is_clearly_below(_assured(best.score)):
        return best
    return new._replace(score=max(new.score, best.score, key=lambda x: _assured(x).value))


def _assured(score: Score) -> Score:
    """An anneal that fails flatters its model, so a large error counts only against the score."""
    excess = max(score.stderr - LARGE_ERROR, 0)
    return score.plus(-2 * excess)._replace(stderr=min(score.stderr, LARGE_ERROR))
