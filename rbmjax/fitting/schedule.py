"""The steps at which a stage of `fit` makes a record, and those at which its rules look at it."""

import math
from typing import NamedTuple

_RECORDS, _REVIEWS = 100, 20  # in a run of a given length
_SHORTEST_ROUND, _GROWTH = 250, 0.2  # in any other
_FEWEST_STEPS_PER_PROBE, _FEWEST_STEPS_PER_SCORE = 50, 500
_FEWEST_STEPS_PER_REBALANCING = 100


class Schedule(NamedTuple):
    num_steps: int
    may_end_early: bool
    has_valid: bool
    has_strata: bool

    def record_after(self, step: int) -> int:
        """Gains come ever more slowly, so a run that waits for them has ever longer rounds."""
        return min(step + self._steps_per_record(step), self.num_steps)

    def is_probed(self, step: int) -> bool:
        is_worth_watching = self.num_steps >= 2 * _FEWEST_STEPS_PER_PROBE
        return is_worth_watching and self._is_due(step, _FEWEST_STEPS_PER_PROBE)

    def is_scored(self, step: int) -> bool:
        return self.scores_each_record or self._is_due(step, _FEWEST_STEPS_PER_SCORE)

    def steps_per_score(self, step: int) -> int:
        """The training that an anneal at this step may cost a share of."""
        return self._steps_per_record(step) if self.may_end_early else self.num_steps // _REVIEWS

    @property
    def scores_each_record(self) -> bool:
        return self.may_end_early or self.has_valid or self.has_strata

    def _steps_per_record(self, step: int) -> int:
        if self.may_end_early:
            return max(int(_GROWTH * step), _SHORTEST_ROUND)
        count = _REVIEWS if self.has_valid else _RECORDS
        if self.has_strata:
            count = min(max(self.num_steps // _FEWEST_STEPS_PER_REBALANCING, 1), _REVIEWS)
        return math.ceil(self.num_steps / count)

    def _is_due(self, step: int, fewest_steps: int) -> bool:
        """Whether this record is the last, or one of `_REVIEWS` that lie at least so far apart."""
        period, every = max(self.num_steps // _REVIEWS, fewest_steps), self._steps_per_record(step)
        is_any = self.may_end_early or step == self.num_steps
        return is_any or step // every % math.ceil(period / every) == 0
