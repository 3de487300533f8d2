"""Lower the rate whenever the score stalls, and end the run once that has happened often enough."""

import math
from typing import NamedTuple

import numpy as np

from rbmjax.fitting.scoring import Score

_WINDOW = 3  # scores, of which the lowest is left out, since it may be a swing
_LEAST_GAIN, _LEAST_NATS = 0.02, 0.002  # the first is times the root of the nats gained so far
MOST_STALLS, _COOLING = 4, 0.4


class Patience(NamedTuple):
    scores: np.ndarray  # the latest, and NaN before there are enough
    num_stalls: int


def init(num_stalls: int = 0) -> Patience:
    return Patience(np.full(2 * _WINDOW, np.nan, np.float32), num_stalls)


def afresh(now: Patience) -> Patience:
    """Earlier scores say nothing of a rate that has just risen, or swung."""
    return init(now.num_stalls)


def update(now: Patience, score: Score, independent: float) -> Patience:
    scores = np.append(np.asarray(now.scores)[1:], np.float32(score.value))
    before, after = np.sort(scores.reshape(2, _WINDOW))[:, 1:].mean(axis=1)
    least = _LEAST_GAIN * math.sqrt(max(score.train - independent, 0)) + _LEAST_NATS
    has_stalled = after - before < least * 2**now.num_stalls  # each cut must pay more
    return Patience(scores, now.num_stalls + int(has_stalled or is_last_round(now)))


def rate_factor(now: Patience) -> float:
    return _COOLING**now.num_stalls


def is_last_round(now: Patience) -> bool:
    return now.num_stalls == MOST_STALLS


def has_run_out(now: Patience) -> bool:
    return now.num_stalls > MOST_STALLS
