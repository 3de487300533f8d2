"""What is asked about each row, and what comes back."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array

_SPARE_WORK = 2**37  # multiplications, which take a few seconds


class Question(NamedTuple):
    """What is wanted, and what it may cost.

    Work on a row ends once its errors are small, or it has `enough_chains` and has used its part
    of the `spare_work`, or it has used both that and its own `num_sweeps`.
    """

    num_steps: int  # the longest anneal
    num_sweeps: int  # of all a row's chains together
    enough_chains: float = math.inf  # effective ones
    spare_work: float = _SPARE_WORK  # which the rows share
    num_chains: int | None = None  # in a round, or as many as suit the rest
    has_few_modes: bool = False  # so that a poor row may give up chains for a longer anneal
    may_sum: bool = True  # exactly, where that is cheap

    log_error: float = math.inf
    mean_error: float = math.inf  # of any column, in its unit's length. If finite, there are means
    # From parameters and whole rows to means of the top layer, to average in place of the rows.
    statistic: Callable[[Any, Array], Array] | None = None
    num_draws: int = 0
    steps_per_draw: int = 0  # the most sweeps of a draw, its anneal included

    # If reverse AIS disagrees by more nats than that, the anneal may grow to `max_steps`.
    tolerance: float = math.inf
    max_steps: int = 0

    @property
    def limits(self) -> "Limits":
        return Limits(*(float(getattr(self, name)) for name in Limits._fields))

    @property
    def results(self) -> "Results":
        return Results(self.mean_error < math.inf, self.statistic, self.num_draws)


class Results(NamedTuple):
    """What an `Answer` holds besides the sum. It is static."""

    has_means: bool
    statistic: Callable[[Any, Array], Array] | None
    num_draws: int


class Limits(NamedTuple):
    """The numbers of a `Question`. They are traced, so that one program serves many."""

    num_steps: Any
    num_sweeps: Any
    enough_chains: Any
    spare_work: Any
    log_error: Any
    mean_error: Any
    steps_per_draw: Any
    tolerance: Any
    max_steps: Any


class Answer(NamedTuple):
    """An exact one has no steps."""

    log_sum: Array  # of f over all that is not held
    mean: Array
    draws: Array
    stderr: Any = 0.0  # of `log_sum`
    ess: Any = math.inf
    num_steps: Any = 0
    drift: Any = 0.0  # of `log_sum` since a shorter anneal, beyond their errors
    gap: Any = 0.0  # by which reverse AIS puts `log_sum` higher
    gap_stderr: Any = 0.0
    is_final: Any = True  # or else more rounds would have followed
