"""The loop of one stage of `fit`: train a while, score the model, apply the rules, record.

Each update is that of the stage's trainer. For `fit`'s own, it is `contrast` in
`training/contrastive.py`, which `training/loop.py` scans over minibatches.
"""

import collections
import functools
import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from rbmjax._core.hosts import gathered, to_host
from rbmjax.data.arrays import all_finite
from rbmjax.data.minibatches import Minibatches
from rbmjax.data.streaming import BatchStream
from rbmjax.fitting.defaults import Options, Settings, criterion_for, first_rate
from rbmjax.fitting.rules import backtracking, best, decay, mixing, odds, patience
from rbmjax.fitting.scoring import Score, Scorer
from rbmjax.fitting.trainer import trainer_for
from rbmjax.fitting.watcher import Watcher
from rbmjax.kernels.keys import fold_in
from rbmjax.rbm.trainable import Trainable
from rbmjax.sampling.trajectory import ladder_under
from rbmjax.training.history import History, TrainState, appended
from rbmjax.training.loop import Metrics, RunKeys, advance, begin, zero_totals

_RECORDS, _REVIEWS = 100, 20  # in a run. With validation rows or strata, each record is a review
_FEWEST_STEPS_PER_REBALANCING, _FEWEST_STEPS_PER_SCORE = 100, 500  # each takes an anneal
# A piece of training is short enough to interrupt. But each maps its working memory anew, which
# for a large model takes as long as a step.
_SECONDS_PER_PIECE, _STEPS_PER_LONG_PIECE, _SECONDS_PER_LONG_PIECE = 0.25, 16, 2
_RECENT_RECORDS = 4


class Progress(NamedTuple):
    """All that a checkpoint needs. It is replaced whole, so an interrupt finds it consistent."""

    state: TrainState
    totals: Metrics  # since the last record
    records: dict[str, np.ndarray]
    best: best.Best
    patience: int
    backtracking: backtracking.Backtracking | None  # None for a trainer of the user's


class TrainingLoop:
    """Whenever it stops, `progress.best` has the model to return."""

    def __init__(
        self,
        key: Array,
        trainable: Trainable,
        options: Options,
        settings: Settings,
        batches: Minibatches,
        scorer: Scorer,
        watcher: Watcher,
    ) -> None:
        self.trainable, self.options, self.num_steps = trainable, options, settings["num_steps"]
        self.criterion, self.has_diverged = criterion_for(trainable, options), False
        self._keys, self._settings = RunKeys.of(key), settings
        self._scorer, self._watcher = scorer, watcher
        self._stream = BatchStream(batches, self._keys.start, self._keys.order)
        self._last_score: Score | None = None

        trainer = trainer_for(trainable, options, settings)
        state = begin(self._keys, trainable.start, self._stream.to_begin(), trainer)
        self._no_totals = zero_totals(self._keys.init, state, self._stream.at(0), trainer)
        self._stream.release()  # a stage that was resumed at its end never trains
        self._data_moments = mixing.init(trainable, settings, state)
        score, way_back = self.score(state.model) if scorer.has_valid else None, None
        if options.trainer is None:
            first = score or self.score(state.model)
            ratio = settings["learning_rate"] / first_rate(trainable)
            way_back = backtracking.init(state, first, self.independent, ratio)
        self._start, self._first_bar = best.init(state, score), way_back and way_back.highest
        self._recent: collections.deque[best.Best] = collections.deque(maxlen=_RECENT_RECORDS)
        self.progress = Progress(state, self._no_totals, {}, self._start, patience.init(), way_back)

    def run(self) -> Iterator[None]:
        """Yield after each piece of training, and after each record."""
        piece = 1
        while not (self.is_done or self.has_diverged or self._watcher.has_stopped):
            end = min(self._recorded_step + self._steps_per_record, self.num_steps)
            if self.step < end:
                piece = self._train_a_piece(piece, end)
            else:
                self._review()
            yield
        self._stream.release()

    def advance(self, length: int, trainer: Any = None) -> tuple[TrainState, Metrics]:
        """The state and the totals after this many more updates, by its own trainer or this one."""
        now, batches = self.progress, self._stream.at(self.step)
        return advance(self._keys, now.state, batches, trainer or self.trainer, length, now.totals)

    def score(self, parameters: Any) -> Score:
        model = self.trainable.to_model(parameters)
        return self._scorer.score(model, self.criterion, self.num_steps)

    def _train_a_piece(self, piece: int, end: int) -> int:
        """Take up to `piece` steps, and give the length of the next piece."""
        now, started = self.progress, time.perf_counter()
        length = min(piece, end - self.step, self._stream.steps_left(self.step))
        state, totals = self.advance(length)
        self._stream.read_ahead()
        if all_finite(state.model):
            self.progress = now._replace(state=state, totals=totals)
            speed = min(gathered(length / (time.perf_counter() - started)))
            long_piece = min(_STEPS_PER_LONG_PIECE, _SECONDS_PER_LONG_PIECE * speed)
            return min(2 * piece, int(max(1, _SECONDS_PER_PIECE * speed, long_piece)))
        if now.backtracking and backtracking.may_restart(now.backtracking):
            self._go_back(now.backtracking)
        elif length == 1:  # a longer piece is gone through again, to stop at the very step
            self._give_up()
        return 1

    def _review(self) -> None:
        """Apply the rules that are due, and record the result, unless they turn the run back."""
        now, is_last, record, score = self.progress, self.step == self.num_steps, {}, None
        if self._data_moments and not odds.has_strata(now.state) and self._is_due():
            now = self._stratified_if_stuck(now, self._data_moments)
        if odds.has_strata(now.state):
            steps = self.step if is_last else self._steps_per_rebalancing
            key, sweeps = fold_in(self._keys.fill, self.step), steps * self._settings["num_sweeps"]
            state, record["sampler/log_z"] = odds.update(key, now.state, sweeps, is_last)
            now = now._replace(state=state)
        is_due = self._reviews_each_record(now.state) or self._is_due(_FEWEST_STEPS_PER_SCORE)
        if now.backtracking and self.criterion == "likelihood" and is_due:
            score = self.score(now.state.model)
            way_back = backtracking.update(now.backtracking, now.state, score, self.independent)
            if backtracking.should_restart(way_back, is_last):
                return self._go_back(way_back)
            now = now._replace(backtracking=way_back)
        return self._record(now, record, score)

    def _record(self, now: Progress, record: dict[str, Any], score: Score | None) -> None:
        """Apply the rules that need validation rows, and add to the history."""
        state, length = now.state, self.step - self._recorded_step
        record = {name: x / length for name, x in jax.device_get(now.totals).items()} | record
        if now.best.score:
            score = score or self.score(state.model)
            name = "reconstruction" if self.criterion == "reconstruction" else "log_likelihood"
            record |= {f"train_{name}": score.train, f"valid_{name}": score.valid}
            now = now._replace(patience=patience.update(now.patience, score, now.best.score))
            if self._adapts_decay:
                record["weight_decay"] = decay.current(state)
                now = now._replace(state=decay.balanced(state, self.trainable, self._scorer))
        model = self.trainable.to_model(state.model).parameters
        record = {"step": self.step} | record | self._watcher.metrics(model)
        kept, self._last_score = best.update(now.best, state, score), score
        self.progress = now._replace(
            totals=self._no_totals, records=appended(now.records, record), best=kept
        )
        self._recent.appendleft(kept)
        self._watcher.report(model, record)

    def _stratified_if_stuck(self, now: Progress, data: mixing.DataMoments) -> Progress:
        """Training itself keeps chains moving, so it goes on for some steps, which are dropped."""
        later = self.advance(mixing.STEPS_TO_FORGET)[0]
        chains = (to_host(x.sampled_part.chains.v) for x in (now.state, later))
        if not mixing.have_stuck(data, *chains):
            return now
        trainer = trainer_for(self.trainable, self.options, self._settings | odds.STRATIFIED)
        fresh = begin(self._keys, now.state.model, self._stream.to_begin(), trainer)
        state = now.state.with_sampled_part(chains=fresh.sampled_part.chains)
        if not odds.can_be_measured(self._keys.fill, state):
            return now
        assert now.backtracking is not None
        last_good = now.backtracking.last_good.with_sampled_part(chains=fresh.sampled_part.chains)
        way_back = now.backtracking._replace(last_good=last_good)  # it stays stratified there
        return now._replace(state=state, backtracking=way_back)

    def _go_back(self, way_back: backtracking.Backtracking) -> None:
        now, state = self.progress, way_back.last_good
        count = np.count_nonzero(now.records.get("step", np.zeros(0)) <= int(state.step))
        self.progress = now._replace(
            state=state,
            totals=self._no_totals,
            records={name: x[:count] for name, x in now.records.items() if count},
            best=now.best if now.best.score else best.init(state, None),
            patience=patience.init(),
            backtracking=backtracking.restarted(way_back),
        )

    def _give_up(self) -> None:
        """The last finite model may be vast already, so keep one no worse than the start."""
        self.has_diverged, recorded = True, self.progress.best
        self.record_the_rest()
        if not self._scorer.has_valid:
            floor, latest = self.score(self._start.model).train, [*self._recent, recorded]
            sound = (x for x in latest if self.score(x.model).train >= floor)
            self.progress = self.progress._replace(best=next(sound, self._start))

    def score_anew(self) -> None:
        """For a resumed run whose scores came from a shorter schedule, or another estimator."""
        now = self.progress
        if now.best.score:
            now = now._replace(best=now.best._replace(score=self.score(now.best.model)))
        if now.backtracking and self._first_bar:
            now = now._replace(backtracking=now.backtracking._replace(highest=self._first_bar))
        self.progress = now

    def record_the_rest(self) -> None:
        """Of a run that ends early. Between records, nothing holds the odds of strata."""
        has_odds_to_lose = self._recorded_step and odds.has_strata(self.progress.state)
        if self.step > self._recorded_step and not has_odds_to_lose:
            self._record(self.progress, {}, None)

    def _reviews_each_record(self, state: TrainState) -> bool:
        return self._scorer.has_valid or odds.has_strata(state)

    def _is_due(self, fewest_steps: int = 1) -> bool:
        """Whether this record is the last, or one of `_REVIEWS` that lie at least so far apart."""
        period, every = max(self.num_steps // _REVIEWS, fewest_steps), self._steps_per_record
        return self.step == self.num_steps or self.step // every % math.ceil(period / every) == 0

    @property
    def _steps_per_record(self) -> int:
        if odds.has_strata(self.progress.state):
            return self._steps_per_rebalancing
        return math.ceil(self.num_steps / (_REVIEWS if self._scorer.has_valid else _RECORDS))

    @property
    def _steps_per_rebalancing(self) -> int:
        count = min(max(self.num_steps // _FEWEST_STEPS_PER_REBALANCING, 1), _REVIEWS)
        return math.ceil(self.num_steps / count)

    @property
    def _adapts_decay(self) -> bool:
        is_free = self.options.trainer is None and self.options.weight_decay is None
        return is_free and self.criterion == "likelihood" and bool(self.trainable.decay_slopes)

    @property
    def _recorded_step(self) -> int:
        return int(self.progress.records.get("step", [0])[-1])

    @property
    def trainer(self) -> Any:
        return trainer_for(self.trainable, self.options, self.settings)

    @property
    def step(self) -> int:
        return int(self.progress.state.step)

    @property
    def is_done(self) -> bool:
        may_stop = self.options.num_steps is None and patience.has_run_out(self.progress.patience)
        return may_stop or self._recorded_step >= self.num_steps

    @property
    def num_restarts(self) -> int:
        return self.progress.backtracking.num_restarts if self.progress.backtracking else 0

    @property
    def first_settings(self) -> Settings:
        """With the present sampler, but before any cut of the rate."""
        return self._settings | (odds.STRATIFIED if odds.has_strata(self.progress.state) else {})

    @property
    def settings(self) -> Settings:
        settings = self.first_settings
        if self.num_restarts:
            settings["learning_rate"] /= backtracking.RATE_DIVISOR**self.num_restarts
        return settings

    @functools.cached_property
    def independent(self) -> float:
        return self._scorer.independent(self.trainable.to_model(self.trainable.start))

    @functools.cached_property
    def final_score(self) -> Score:
        """Of the model as training left it."""
        return self._last_score or self.score(self.progress.state.model)

    @property
    def history(self) -> History:
        kept, state = self.progress.best, self.progress.state
        outcome = {"batch_size": self._stream.batch_size, "best_step": kept.step}
        if self.progress.backtracking:
            outcome["num_restarts"] = self.num_restarts
        ladder: Any = kept.ladder if kept.step else None
        if kept.step and odds.has_strata(state):
            rbm, samples = self.trainable.to_rbm(kept.model), odds.samples_of(state)
            ladder = functools.partial(ladder_under, self._keys.init, rbm, samples)
        metrics = {"step": np.zeros(0, int)} | self.progress.records
        return History(metrics, settings=self.settings | outcome, ladder=ladder)
