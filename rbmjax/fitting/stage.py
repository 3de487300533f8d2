"""Training one layer, or one whole model, in compiled pieces short enough to interrupt."""

import functools
import time
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax._core.hosts import gathered
from rbmjax._core.random import fold_in
from rbmjax.data.arrays import all_finite
from rbmjax.data.minibatches import Minibatches
from rbmjax.data.streaming import BatchStream
from rbmjax.fitting import mixing
from rbmjax.fitting.decay import current_decay
from rbmjax.fitting.defaults import Plan
from rbmjax.fitting.progress import Progress, Snapshot, appended
from rbmjax.fitting.validation import Score, Validator
from rbmjax.fitting.watcher import Watcher
from rbmjax.rbm.family import Part
from rbmjax.rbm.rescaling import has_modes
from rbmjax.sampling.ladder import Ladder
from rbmjax.sampling.trajectory import ladder_under
from rbmjax.training.history import History, TrainState
from rbmjax.training.loop import Metrics, RunKeys, advance, begin, zero_totals

_SECONDS_PER_PIECE = 0.25
# A piece maps its working memory anew, which for a large model takes as long as a step.
_STEPS_PER_LONG_PIECE, _SECONDS_PER_LONG_PIECE = 16, 2
_FEWEST_STEPS_PER_CHECK = 30  # for divergence, which costs about four
_RECORDS, _RECORDS_WITH_VALID = 100, 20
_FEWEST_STEPS_PER_ANNEAL, _FEWEST_STEPS_TO_WATCH = 100, 500
_LOOKS_AT_CHAINS, _SHORT_LOOK, _LONG_LOOK = 20, 30, 300  # the last two in steps
_SNAPSHOTS = 4
_PATIENCE = 5  # records
_RATE_DIVISOR, _MOST_RESTARTS = 3, 8
_GAINED_NATS = 0.2
_DIVERGED_NATS = 5  # the bound behind this is out by as much less than once in 100 times


class Stage:
    """The training of one part of a model. Whenever it stops, `model` is the best so far."""

    first_plan: Plan  # with the present sampler, but before any cut of the rate
    progress: Progress
    has_read_holes = False  # whether that is why its trainer diverged

    def __init__(
        self,
        key: Array,
        index: int,
        part: Part,
        batches: Minibatches,
        plan: Plan,
        validator: Validator,
        watcher: Watcher,
    ) -> None:
        self._index, self._watcher = index, watcher
        self._keys, self._to_model, self._validator = RunKeys.of(key), part.to_model, validator
        self._stream = BatchStream(batches, self._keys.start, self._keys.order)
        self._start, self.has_diverged = Snapshot(0, part.start), False
        self._begin(plan)
        self._stream.release()  # a stage that was resumed at its end never trains

    @property
    def plan(self) -> Plan:
        plan, count = self.first_plan, self.progress.num_restarts
        return plan.with_rate_over(_RATE_DIVISOR**count) if count else plan

    @property
    def step(self) -> int:
        return int(self.progress.state.step)

    @property
    def model(self) -> Any:
        return self._choice()[0].model

    @property
    def history(self) -> History:
        ladder: Any
        best, ladder = self._choice()
        metrics = {"step": np.zeros(0, int)} | self.progress.records
        outcome = {"batch_size": self._stream.batch_size, "best_step": best.step}
        if self.plan.is_default:
            outcome["num_restarts"] = self.progress.num_restarts
        if self.plan.is_stratified and best.step:
            rbm, samples = self.plan.part.to_rbm(best.model), mixing.samples_of(self.progress.state)
            ladder = functools.partial(ladder_under, self._keys.init, rbm, samples)
        return History(metrics, settings=self.plan.settings | outcome, ladder=ladder)

    @property
    def is_done(self) -> bool:
        return self._ends_at(self.progress)

    def _ends_at(self, now: Progress) -> bool:
        has_overfitted = self.plan.may_stop_early and now.overfit_records >= _PATIENCE
        return has_overfitted or now.recent[0].step >= self.plan.num_steps

    def compile(self) -> None:
        self._advance(0)

    def train(self) -> Iterator[int]:
        """Yield each change in the step, until done or until training has diverged for good."""
        piece = 1
        while not (self.is_done or self._watcher.has_stopped):
            end = min(self._recorded_step + self._steps_per_record, self.plan.num_steps)
            length = min(piece, end - self.step, self._stream.steps_left(self.step))
            if length <= 0:
                if change := self._review():
                    yield change
                continue
            started = time.perf_counter()
            state, totals = self._advance(length)
            self._stream.read_ahead()
            if all_finite(state.model):
                self.progress = self.progress._replace(state=state, totals=totals)
                steps_per_second = min(gathered(length / (time.perf_counter() - started)))
                piece = min(2 * piece, _steps_per_piece(steps_per_second))
                yield length
            elif self._may_restart:
                piece = 1
                yield self._restart()
            elif length > 1:
                piece = 1  # go through the piece again, to stop at the very step
            else:
                self.has_read_holes = self._fails_only_on_holes()
                self._keep_a_sound_model()
                break
        self._stream.release()

    def record(self) -> None:
        """Add the steps since the last record to the history, and validate the model they made."""
        if self.step > self._recorded_step and not self._keeps_to_records:
            self._record(self.progress.state, {}, is_interrupted=not self.has_diverged)

    def _record(
        self, state: TrainState, extra: dict[str, float], is_interrupted: bool = False
    ) -> None:
        now, length = self.progress._replace(state=state), self.step - self._recorded_step
        record = {name: x / length for name, x in jax.device_get(now.totals).items()} | extra
        latest = Snapshot(self.step, now.state.model)
        now = now._replace(totals=self._no_totals, recent=(latest, *now.recent[:-1]))
        if now.highest is None:
            now = now._replace(best=latest, best_ladder=now.state.ladder)
        else:
            now = self._validated(now, now.highest, record)
        is_last = self._ends_at(now) and not self.has_diverged
        if is_last and self.plan.seeks_far_modes and has_modes(now.best.model):
            if is_interrupted:  # the search is slow, so it is left to a resumed run
                return
            rbm = self._validator.without_far_modes(self._to_model(now.best.model), self.plan)
            now = now._replace(best=now.best._replace(model=rbm))
        model = self._to_model(latest.model).unwrapped
        record = {"step": self.step} | record | self._watcher.metrics(model)
        self.progress = now._replace(records=appended(now.records, record))
        self._watcher.report(model, self._index, record)

    @functools.cached_property
    def final_score(self) -> Score:
        """The score of the model as training left it."""
        state = self.progress.state
        return self.progress.score or self._score_of(state.model, state.ladder)

    def best_score(self) -> Score:
        """Once training has ended, the score of `model`, to within its error."""
        return self.progress.highest or self.final_score

    def _begin(self, plan: Plan) -> None:
        state = self._fresh_state(self._start.model, plan)
        self._no_totals = zero_totals(self._keys.init, state, self._stream.at(0), plan.trainer)
        start, score = self._start, None
        if self._validator.has_valid:
            score = self._validator.score(self._to_model(start.model), plan, None)
        self._first_state = state if plan.is_default else None
        recent, totals = (start,) * _SNAPSHOTS, self._no_totals
        progress = Progress(
            state, totals, start, state.ladder, recent, score, score, 0, {}, self._first_state
        )
        self.first_plan, self.progress = plan, progress

    def _fresh_state(self, model: Any, plan: Plan) -> TrainState:
        return begin(self._keys, model, self._stream.to_begin(), plan.trainer)

    @property
    def _steps_per_record(self) -> int:
        count = _RECORDS_WITH_VALID if self._validator.has_valid else _RECORDS
        if self.plan.is_stratified:  # each record takes an anneal
            count = min(
                max(self.plan.num_steps // _FEWEST_STEPS_PER_ANNEAL, 1), _RECORDS_WITH_VALID
            )
        return -(-self.plan.num_steps // count)

    def _review(self) -> int:
        """Where a record is due: change course if need be, and give any change in the step."""
        step = self.step
        if self.plan.watches_chains and self._is_due(self.plan.num_steps // _LOOKS_AT_CHAINS):
            self._mend_sampler()
        if self.step < step:
            return -step
        state, extra = self._rebalanced()
        if (
            self._may_restart
            and not self.plan.is_convolutional
            and self._is_due(_FEWEST_STEPS_PER_CHECK)
            and self._is_diverging(state)
        ):
            return self._restart()
        self._record(state, extra)
        return 0

    def _is_due(self, period: int) -> bool:
        """Whether this record is the last, or one of those that lie at least `period` apart."""
        every = self._steps_per_record
        return (
            self.step == self.plan.num_steps
            or self.step // every % -(-max(period, 1) // every) == 0
        )

    def _mend_sampler(self) -> None:
        """If the chains have stuck, stratify them or, failing that, start again with tempering."""
        plan, now = self.first_plan, self.progress.state
        if plan.is_stratified and not self._recorded_step:  # the cells have yet to be joined
            return
        if plan.num_steps < _FEWEST_STEPS_TO_WATCH:
            return
        # A ladder needs the snapshots from before the modes parted.
        may_temper = 2 * self.step <= plan.num_steps and not has_modes(plan.part.rbm)
        if may_temper and not plan.is_stratified and self._has_lost_its_gain():
            self._begin(plan.tempered())
        elif self._stay_stuck_for(_SHORT_LOOK):
            if not plan.is_stratified:
                state = mixing.with_chains_of(now, self._fresh_state(now.model, plan.stratified()))
                if mixing.can_weigh_strata(self._keys.fill, state):
                    self._stratify(state)
                    return
            if may_temper and self._stay_stuck_for(_LONG_LOOK):
                self._begin(plan.tempered())

    def _has_lost_its_gain(self) -> bool:
        """Chains may mix well among the data while a mode that they never visit takes the mass."""
        records = self.progress.records
        if "valid_log_likelihood" not in records:
            return False
        train, valid = records["train_log_likelihood"], records["valid_log_likelihood"]
        # Such a mode lowers both scores, and for longer than the noise of a high rate does.
        best = valid.argmax()
        loss = min(scores[best] - scores[-2:].max() for scores in (train, valid))
        if not loss > _DIVERGED_NATS:
            return False
        return 2 * loss > train[best] - self._score_of(self._start.model).train

    def _stay_stuck_for(self, length: int) -> bool:
        """Training itself keeps chains moving, so it goes on for these steps, which are dropped."""
        assert self._first_state is not None
        before, after = self.progress.state, self._advance(length)[0]
        return mixing.have_stuck(self._first_state, before, after, self.plan.part.num_given)

    def _stratify(self, state: TrainState) -> None:
        now, plan = self.progress, self.first_plan.stratified()
        self._first_state = self._fresh_state(self._start.model, plan)
        now = now._replace(
            state=state,
            last_good=self._first_state,
            highest_gain=0.0,
            diverged_records=0,
            overfit_records=0,
        )
        if now.highest is not None:  # that score may have missed a mode
            score = self._validator.score(self._to_model(now.best.model), plan, None)
            now = now._replace(highest=score)
        self.first_plan, self.progress = plan, now

    def _rebalanced(self) -> tuple[TrainState, dict[str, float]]:
        """The state to record, and what to add to its record."""
        state, plan = self.progress.state, self.plan
        if not plan.is_stratified:
            return state, {}
        is_last = self.step == plan.num_steps
        sweeps = plan.settings["num_sweeps"] * (self.step if is_last else self._steps_per_record)
        state, log_z = mixing.rebalanced(
            fold_in(self._keys.fill, self.step), state, sweeps, is_last
        )
        return state, {"sampler/log_z": log_z}

    @property
    def _may_restart(self) -> bool:
        return self.plan.is_default and self.progress.num_restarts < _MOST_RESTARTS

    @functools.cached_property
    def _least_good_gain(self) -> float:
        return min(self._validator.gain_upper_bound(self._to_model(self._start.model)), 0)

    def _is_diverging(self, state: TrainState) -> bool:
        """Whether the model is surely far worse than both its start and independent units.

        It must be so twice with no good record between, or at the end, since the odds of far
        clusters swing while the rate is high. A high rate may also kill every hidden unit, so a run
        that has been so once, or has a vast rate, must show a gain from half-way on.
        """
        now = self.progress
        gain = self._validator.gain_upper_bound(self._to_model(state.model))
        gain -= self._least_good_gain
        if gain >= max(now.highest_gain / 2, _GAINED_NATS):
            highest = max(gain, now.highest_gain)
            self.progress = now._replace(last_good=state, highest_gain=highest, diverged_records=0)
            return False
        if not gain > -_DIVERGED_NATS:
            self.progress = now._replace(diverged_records=now.diverged_records + 1)
            return now.diverged_records > 0 or self.step == self.plan.num_steps
        has_stalled = gain < _GAINED_NATS and 2 * self.step >= self.plan.num_steps
        return has_stalled and bool(
            now.num_restarts or now.diverged_records or self.plan.has_vast_rate
        )

    def _restart(self) -> int:
        """Go back to the last good state with a lower rate, and give the change in the step."""
        now, state = self.progress, self.progress.last_good
        assert state is not None
        good = Snapshot(int(state.step), state.model)
        count = np.count_nonzero(now.records.get("step", np.zeros(0)) <= good.step)
        if now.highest is None or now.best.step > good.step:
            now = now._replace(best=good, best_ladder=state.ladder)
            score = now.highest and self._score_of(good.model, state.ladder)
            now = now._replace(score=score, highest=score)
        self.progress = now._replace(
            state=state,
            totals=self._no_totals,
            recent=(good,) * _SNAPSHOTS,
            overfit_records=0,
            diverged_records=0,
            records={name: x[:count] for name, x in now.records.items() if count},
            last_good=self._first_state,  # in case that state leads to no other good one
            highest_gain=now.highest_gain if good.step else 0.0,
            num_restarts=now.num_restarts + 1,
        )
        return good.step - int(now.state.step)

    def _fails_only_on_holes(self) -> bool:
        """Whether the next step is sound once the missing cells hold zeros in place of NaN."""
        now, batches = self.progress, self._stream.at(self.step)
        if self.plan.is_default or batches.table.observed is None:
            return False
        trainer: Any = _OnZeros(self.plan.trainer)
        return bool(
            all_finite(advance(self._keys, now.state, batches, trainer, 1, now.totals)[0].model)
        )

    def _keep_a_sound_model(self) -> None:
        """After a divergence, choose a sound model: the last finite one may be vast already."""
        self.has_diverged = True
        self.record()
        if not self._validator.has_valid:
            floor, now = self._score_of(self._start.model).train, self.progress
            sound = (s for s in now.recent if self._score_of(s.model).train >= floor)
            self.progress = now._replace(best=next(sound, self._start))

    def _validated(self, now: Progress, highest: Score, record: dict[str, Any]) -> Progress:
        """Keep the latest model if it validates well, adapt the decay, and add to `record`."""
        latest, state = now.recent[0], now.state
        score = self._score_of(latest.model, state.ladder)
        name = "reconstruction" if self.plan.is_convolutional else "log_likelihood"
        record |= {f"train_{name}": score.train, f"valid_{name}": score.valid}
        # Within the estimator's error, trust the longer training over a lucky estimate.
        if is_kept := not score.is_clearly_below(highest):
            higher = max(highest, score, key=lambda score: score.valid or 0)
            now = now._replace(best=latest, best_ladder=state.ladder, highest=higher)
        # A dip in both likelihoods is the noise of a high rate, which the schedule will remove.
        overfits = not is_kept and score.train > highest.train
        if self.plan.adapts_decay:
            record["weight_decay"] = float(current_decay(state.trainer))
            state = self._validator.with_balanced_decay(self.plan.part, state)
        count = now.overfit_records + 1 if overfits else 0
        return now._replace(state=state, score=score, overfit_records=count)

    @property
    def _keeps_to_records(self) -> bool:
        """Between records, nothing holds the odds of the strata."""
        return self.plan.is_stratified and self._recorded_step > 0

    @property
    def _recorded_step(self) -> int:
        return self.progress.recent[0].step

    def _advance(self, length: int) -> tuple[TrainState, Metrics]:
        state, totals = self.progress.state, self.progress.totals
        return advance(
            self._keys, state, self._stream.at(self.step), self.plan.trainer, length, totals
        )

    def _score_of(self, model: Any, ladder: Ladder | None = None) -> Score:
        return self._validator.score(self._to_model(model), self.plan, ladder)

    def _choice(self) -> tuple[Snapshot, Ladder | None]:
        """The best model. One that there was no time to validate is taken on trust."""
        now = self.progress
        if self._recorded_step < self.step and not self._keeps_to_records:
            return Snapshot(self.step, now.state.model), now.state.ladder
        return now.best, now.best_ladder if now.best.step else None


class _OnZeros:
    """A trainer whose batches have 0 in their missing cells."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer

    def step(self, key: Array, state: Any, batch: Array, **options: Any) -> tuple[Any, Any]:
        return self._trainer.step(key, state, jnp.nan_to_num(batch), **options)


def _steps_per_piece(steps_per_second: float) -> int:
    long_piece = min(_STEPS_PER_LONG_PIECE, _SECONDS_PER_LONG_PIECE * steps_per_second)
    return int(max(1, _SECONDS_PER_PIECE * steps_per_second, long_piece))
