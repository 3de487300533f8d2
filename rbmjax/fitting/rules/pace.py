"""Let the rate rise while the chains keep up with the model, and fall when they do not."""

from typing import NamedTuple

from rbmjax.fitting.scoring import Score

_LEAST_LAG, _MOST_LAG = 0.4, 1.0  # in standard deviations of the chains' free energy
_STRIDE, _CUT, _HIGHEST = 1.5, 2, 4.0
_SWING = 0.05  # of the gain over independent units


class Pace(NamedTuple):
    factor: float  # on the first rate
    ceiling: float
    previous: Score


def init(score: Score, may_rise: bool) -> Pace:
    return Pace(1.0, _HIGHEST if may_rise else 1.0, score)


def after_lag(now: Pace, lag: float) -> Pace:
    change = _STRIDE if lag < _LEAST_LAG else 1 if lag <= _MOST_LAG else 1 / _STRIDE
    return now._replace(factor=min(now.factor * change, now.ceiling))


def after_score(now: Pace, score: Score, independent: float) -> Pace:
    """A swing shows that the annealer has found probability where the chains are not.

    No lag can tell of that, so the rate never comes back to where it was.
    """
    previous = now.previous
    swing = _SWING * abs(previous.train - independent)
    if not score.plus(swing).is_clearly_below(previous, on_all_rows=True):
        return now._replace(previous=score)
    return Pace(now.factor / _CUT, now.factor / _CUT, score)


def held(now: Pace) -> Pace:
    return now._replace(ceiling=now.factor)
