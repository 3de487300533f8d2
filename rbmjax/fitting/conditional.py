"""Validation of a conditional model, whose rows each have their own log Z."""

import math
from typing import Any

import numpy as np

from rbmjax._core.random import split_keys
from rbmjax.data.batch import Batch
from rbmjax.evaluation.likelihoods import log_fs, mean_log_z
from rbmjax.evaluation.scores import RowMean
from rbmjax.fitting.decay import rebalanced_by_slopes
from rbmjax.fitting.defaults import Plan
from rbmjax.fitting.validation import Subset, Validator
from rbmjax.likelihood.question import Question
from rbmjax.rbm.family import Part
from rbmjax.sampling.gibbs import gibbs
from rbmjax.sampling.ladder import Ladder
from rbmjax.training.history import TrainState
from rbmjax.units.matching import match

_TRAINING_ROWS, _VALIDATION_ROWS, _ROWS_TO_WATCH = 512, 2048, 128
_QUESTION = Question(num_steps=50, num_sweeps=200, spare_work=2**31, has_few_modes=True)
_EXACT_TERMS, _SWEEPS_FOR_SLOPES = 2**26, 25


class ConditionalValidator(Validator):
    def gain_upper_bound(self, model: Any) -> float:
        """A short anneal errs high."""
        rows = _some(self._splits[0], _ROWS_TO_WATCH)
        score = self._score(model, rows)
        return score.value - self._independent(match(self._visible, rows.values), rows.values)

    def score_units(self, units: Any) -> float:
        return self._independent(units, _some(self._splits[0], _TRAINING_ROWS).values)

    def with_balanced_decay(self, part: Part, state: TrainState) -> TrainState:
        assert part.decay_slopes is not None
        slopes = [
            part.decay_slopes(key, state.trainer, _some(x), gibbs(num_sweeps=_SWEEPS_FOR_SLOPES))
            for key, x in zip(split_keys(self._upward_key), self._splits, strict=True)
        ]
        return state.replace(trainer=rebalanced_by_slopes(state.trainer, *slopes))

    def _likelihoods(
        self, model: Any, plan: Plan, ladder: Ladder | None
    ) -> tuple[list[float], float]:
        splits = map(_some, self._splits, (_TRAINING_ROWS, _VALIDATION_ROWS))
        scores = [self._score(model, rows) for rows in splits]
        return [x.value for x in scores], scores[-1].stderr

    def _score(self, model: Any, rows: Batch) -> RowMean:
        (row_key, partition_key), terms = split_keys(self._key), _EXACT_TERMS / len(rows.values)
        log_f = log_fs(row_key, model, rows, _QUESTION).mean
        log_z = mean_log_z(partition_key, model, rows, _QUESTION, terms)[0]
        return log_f._replace(
            value=log_f.value - log_z.value, stderr=math.hypot(log_f.stderr, log_z.stderr)
        )


def _some(split: Subset, count: int | None = None) -> Batch:
    places = np.random.default_rng(0).permutation(len(split.states))[:count]
    holes = np.isnan(split.states)
    observed = ~holes[places] if holes.any() else None
    return Batch(split.states[places], observed=observed, context=split.context[places])
