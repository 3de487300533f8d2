"""When the score falls, go back to the last good state and lower the rate.

That is the one test for a bad run. Weights that blow up, hidden units that die, and a mode that
takes the mass away from the data all lower a score whose annealer looks for every mode.
"""

from typing import NamedTuple

from rbmjax.fitting.scoring import Score
from rbmjax.training.history import TrainState

RATE_DIVISOR, MOST_RESTARTS = 3, 8
_LEAST_FALL, _MOST_FALL, _LEAST_GAIN = 0.5, 5, 0.2  # nats
_NOISE = 0.01  # of the score of independent units, which even a sound run on noise may lose
_VAST_RATE = 30


class Backtracking(NamedTuple):
    last_good: TrainState
    highest: Score
    num_falls: int  # since the last good state
    num_restarts: int


def init(state: TrainState, score: Score, independent: float, rate_ratio: float) -> Backtracking:
    """A trained start counts as no better than independent units, for new settings may lower it.

    A vast rate, by its ratio to the default, may kill all hidden units before the first score. So
    there a model that gains nothing has fallen.
    """
    bar = min(score.train, independent)
    if rate_ratio > _VAST_RATE:
        bar = independent + _least_fall(independent) + _LEAST_GAIN
    return Backtracking(state, score.plus(bar - score.train), 0, 0)


def update(now: Backtracking, state: TrainState, score: Score, independent: float) -> Backtracking:
    """A fall loses half the gain over `independent` units, within limits, and beyond its error."""
    if not score.is_clearly_below(now.highest):
        return Backtracking(state, score.or_higher(now.highest), 0, now.num_restarts)
    fall = max(min((now.highest.train - independent) / 2, _MOST_FALL), _least_fall(independent))
    has_fallen = score.plus(fall).is_clearly_below(now.highest, on_all_rows=True)
    return now._replace(num_falls=now.num_falls + has_fallen)


def should_restart(now: Backtracking, is_last: bool) -> bool:
    """One fall may be a swing at a high rate, unless it ends the run."""
    return may_restart(now) and now.num_falls >= (1 if is_last else 2)


def may_restart(now: Backtracking) -> bool:
    return now.num_restarts < MOST_RESTARTS


def restarted(now: Backtracking) -> Backtracking:
    """The good state stays. Going back further, at a rate that has been cut so often, underfits."""
    return now._replace(num_falls=0, num_restarts=now.num_restarts + 1)


def _least_fall(independent: float) -> float:
    return max(_LEAST_FALL, _NOISE * abs(independent))
