"""Choosing how to treat the holes of a table that is mostly holes, on cells that are held out.

Summing them out gives a model of whole rows, but the drawn cells then drown the observed ones.
"""

import dataclasses
import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from rbmjax._core.hosts import to_host
from rbmjax.couplings import Couplings
from rbmjax.data.batch import Batch
from rbmjax.data.entries import Entries, entries_of
from rbmjax.data.source import Source, sample_size
from rbmjax.fitting.defaults import BATCH_SIZE, Options
from rbmjax.fitting.scoring import Criterion, Score
from rbmjax.inference.impute import impute
from rbmjax.kernels.keys import fold_in, numpy_generator, split_keys
from rbmjax.rbm.family import Model
from rbmjax.rbm.model import RBM
from rbmjax.rbm.rescaling import has_modes
from rbmjax.rbm.rowwise import RowwiseRBM
from rbmjax.rowwise import family
from rbmjax.rowwise.packs import packed
from rbmjax.rowwise.start import init_rowwise, pooled
from rbmjax.rowwise.training import mean_log_prob
from rbmjax.storage.facts import Call
from rbmjax.units.concat import Concat
from rbmjax.units.parts import count_sites, shares_parameters, site_width
from rbmjax.units.scaling import unit_lengths

Train = Callable[[Call, Options], Any]  # to the trained parameters

_HELD_OUT, _ROWS_TO_JUDGE = 0.1, 2048
_PRECISIONS = 3, 10, 30, 100, 300  # of the prior on a weight, which is the decay times the rows
_EPOCHS, _FEWEST_STEPS, _MOST_STEPS = 40, 600, 30_000
_STEPS_OF_SUMMING, _MOST_COLUMNS_TO_SUM, _ROWS_TO_SUM = 1000, 1024, 512
_PACKS_TO_SCORE, _FEWEST_ENTRIES = 64, 100  # with fewer, those held out could tell nothing


class PackScorer:
    """A `Scorer` of the pseudo-likelihood."""

    def __init__(self, data: Batch, valid: Batch | None) -> None:
        self._packs = [x.values[:_PACKS_TO_SCORE] for x in (data, valid) if x is not None]
        self.has_valid = valid is not None

    def score(self, model: Model, criterion: Criterion, *_: Any) -> tuple[Score, None]:
        train, *valid = (to_host(mean_log_prob(model.parameters, x)).item() for x in self._packs)
        return Score(train, valid[0] if valid else None, 0.0), None

    def independent(self, model: Model, criterion: Criterion) -> float:
        return self.score(model, criterion)[0].train  # it is asked of the start


def may_be_rowwise(call: Call, options: Options) -> bool:
    rbm, table = call.model.parameters, call.data.values
    if isinstance(rbm, RowwiseRBM) and options.trainer is not None:
        raise TypeError("A RowwiseRBM has a trainer of its own, so leave trainer out.")
    if not isinstance(rbm, RBM) or options.trainer is not None:
        return False
    is_uniform = not (isinstance(rbm.visible, Concat) or shares_parameters(rbm.visible))
    is_plain = is_uniform and not isinstance(rbm.weights, Couplings)
    return isinstance(rbm, RowwiseRBM) or (
        is_plain and table.is_mostly_missing and not has_modes(rbm)  # a trained one stays as it is
    )


def with_holes_settled(
    call: Call, options: Options, train: Train, begun_as: str | None
) -> tuple[Call, Options]:
    """The call for a rowwise model, or else this one. `begun_as` describes a checkpoint's model."""
    if begun_as is not None and family.DESCRIPTION not in begun_as:
        return call, options
    table, (key, *keys) = _Table.of(call, options), split_keys(fold_in(call.key, 2**31 - 1), 4)
    if len(table.entries.rows) < _FEWEST_ENTRIES and not isinstance(
        call.model.parameters, RowwiseRBM
    ):
        return call, options
    is_rowwise = isinstance(call.model.parameters, RowwiseRBM) or begun_as is not None
    decay = options.weight_decay
    if begun_as is None and not (is_rowwise and decay is not None):
        trial = _Trial.of(keys[0], table)
        decay, errors = trial.best_decay(keys[1], train, decay)
        if not is_rowwise and trial.favours_summing(keys[2], train, errors):
            return call, options
    return table.rowwise(key, table.entries, decay or 0.0), options._replace(batch_size=None)


class _Table(NamedTuple):
    call: Call
    entries: Entries
    weight: np.ndarray  # of each row
    batch_size: int

    @classmethod
    def of(cls, call: Call, options: Options) -> "_Table":
        data, visible = call.data, call.model.rbms[0].visible
        weight = np.ones(len(data.values)) if data.weight is None else data.weight
        entries = entries_of(data.values, site_width(visible))
        entries = entries.at(weight[entries.rows] > 0)
        return cls(call, entries, weight, options.batch_size or BATCH_SIZE)

    def rowwise(self, key: Array, entries: Entries, decay: float, is_trial: bool = False) -> Call:
        call, rbm = self.call, self.call.model.parameters
        found = pooled(entries, self.weight, count_sites(rbm.visible))
        if is_trial or not isinstance(rbm, RowwiseRBM):
            rbm = init_rowwise(key, rbm, found.moments)
        data, valid = self._packs(entries, self.weight), None
        if call.valid is not None and not is_trial:
            rows = call.valid.values
            valid = self._packs(entries_of(rows, entries.values.shape[1]), np.ones(len(rows)))
        steps = min(max(_EPOCHS * len(data.values), _FEWEST_STEPS), _MOST_STEPS) // (1 + is_trial)
        plan = family.Plan(found.prior_entries / self.weight.sum(), steps, decay)
        model = dataclasses.replace(family.as_model(rbm), plan=plan)  # type: ignore[type-var]
        return call._replace(model=model, data=data, valid=valid, draws_states=False)

    def _packs(self, entries: Entries, weight: np.ndarray) -> Batch:
        if not len(entries.rows):
            raise ValueError("data or valid has no observed cell. Pass rows that have some.")
        dtype = self.call.model.rbms[0].dtype
        return Batch(Source(packed(entries, weight, self.batch_size, dtype)))


class _Trial(NamedTuple):
    """Short runs without some cells, which they then predict."""

    table: _Table
    seen: Entries
    asked: np.ndarray  # the rows of those cells, without them
    unseen: Entries  # with their rows counted among those

    @classmethod
    def of(cls, key: Array, table: _Table) -> "_Trial":
        rng, entries, width = numpy_generator(key), table.entries, table.call.data.values.shape[1]
        is_unseen = rng.permutation(len(entries.rows)) < _HELD_OUT * len(entries.rows)
        seen, unseen = entries.at(~is_unseen), entries.at(is_unseen)
        rows = np.sort(
            rng.permutation(np.unique(unseen.rows))[: sample_size(_ROWS_TO_JUDGE, width)]
        )
        asked, unseen = (_among(x, rows) for x in (seen, unseen))
        return cls(table, seen, asked.dense(len(rows), width // seen.values.shape[1]), unseen)

    def best_decay(self, key: Array, train: Train, given: float | None) -> tuple[float, np.ndarray]:
        """With its errors. Decays are tried in turn, for as long as each beats the one before."""
        decays = np.divide(_PRECISIONS, self.table.weight.sum()) if given is None else [given]
        errors: list[np.ndarray] = []
        start_key, key = split_keys(key)
        call = self.table.rowwise(start_key, self.seen, 0.0, is_trial=True)
        for decay in decays:
            model = train(call, Options(weight_decay=float(decay)))
            errors.append(self._errors(key, model, len(self.asked)))
            if len(errors) > 1 and not errors[-1].sum() < errors[-2].sum():
                break
        totals = [x.sum() for x in errors]
        best = int(np.argmin(totals))
        if not 0 < best < len(totals) - 1:
            return float(decays[best]), errors[best]
        near = np.s_[best - 1 : best + 2]
        curve = np.polyfit(np.log(decays[near]), totals[near], 2)
        return math.exp(-curve[1] / (2 * curve[0])), errors[best]

    def favours_summing(self, key: Array, train: Train, errors: np.ndarray) -> bool:
        """Unless it is clearly worse, or too dear to try: a step of it pays for every column."""
        call = self.table.call
        if call.data.values.shape[1] > _MOST_COLUMNS_TO_SUM:
            return False
        count = sample_size(len(call.data.values), call.data.values.shape[1])
        row_key, key = split_keys(key)
        rows = np.sort(numpy_generator(row_key).permutation(len(call.data.values))[:count])
        cells = _among(self.seen, rows).dense(count, count_sites(call.model.rbms[0].visible))
        weight = None if call.data.weight is None else call.data.weight[rows]
        call = call._replace(data=Batch(Source(cells), weight), valid=None)
        theirs = self._errors(key, train(call, Options(num_steps=_STEPS_OF_SUMMING)), _ROWS_TO_SUM)
        excess = theirs - errors[: len(theirs)]
        return bool(excess.mean() <= 2 * excess.std() / math.sqrt(len(excess)))

    def _errors(self, key: Array, model: Any, num_rows: int) -> np.ndarray:
        """Squared, and in each site's own length, for the cells of the first rows."""
        rows, sites, values = self.unseen.at(self.unseen.rows < num_rows)
        with warnings.catch_warnings(action="ignore"):
            means = to_host(impute(key, model, self.asked[:num_rows], num_samples=16, num_steps=25))
        width = values.shape[1]
        means = means.reshape(len(means), model.visible.size // width, width)[rows, sites]
        return np.sum(((means - values) / self._lengths.reshape(-1, width)[sites]) ** 2, axis=1)

    @property
    def _lengths(self) -> np.ndarray:
        rbm = self.table.call.model.rbms[0]
        moments = pooled(self.seen, self.table.weight, count_sites(rbm.visible)).moments
        return to_host(unit_lengths(rbm.visible.matched(jax.tree.map(np.float32, moments))))


def _among(entries: Entries, rows: np.ndarray) -> Entries:
    """Those of these sorted rows, which are counted anew."""
    kept = entries.at(np.isin(entries.rows, rows))
    return kept._replace(rows=np.searchsorted(rows, kept.rows))
