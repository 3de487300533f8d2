"""The mean over a table of what the annealer, or an exact sum, finds for each row."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from rbmjax._core.hosts import to_host
from rbmjax.data.batch import Batch
from rbmjax.data.source import has_missing, row_chunks
from rbmjax.evaluation.scores import RowMean, mean_bound, mean_over_rows
from rbmjax.inference import sums
from rbmjax.kernels.keys import fold_in, numpy_generator, split_keys
from rbmjax.likelihood.asking import Rows, are_summed
from rbmjax.likelihood.question import Answer, Question
from rbmjax.rbm.family import Model, unconditional

_ROWS_TO_ANNEAL = 512  # of a deep model's rows
_DRAWS_PER_ROW = 16  # from q, behind its bound


class Scores(NamedTuple):
    """A sum for each row of `data`, on the host."""

    data: Batch
    value: np.ndarray
    stderr: np.ndarray
    ess: np.ndarray  # infinite where the sum is exact
    num_steps: np.ndarray
    gap: np.ndarray

    @property
    def bias(self) -> float:
        """What has been added to the mean, since the log of an estimate is too low."""
        return self.mean_of(self.stderr**2 / 2).value

    @property
    def mean(self) -> RowMean:
        """Its error counts all of the `bias` as doubtful."""
        found = self.mean_of(self.value + self.stderr, self.value - self.stderr)
        return found._replace(stderr=math.hypot(found.stderr, self.bias))

    @property
    def median_ess(self) -> float | None:
        """Of the rows that were annealed, if any."""
        return float(np.median(self.ess[self.num_steps > 0])) if self.num_steps.any() else None

    def mean_of(self, *estimates: np.ndarray) -> RowMean:
        return mean_over_rows(lambda chunk: [x[chunk] for x in estimates], self.data)


class LogPartition(NamedTuple):
    value: float
    stderr: float
    ess: float | None  # None if exact
    num_steps: int | None
    gap: float  # by which reverse AIS puts it higher
    gap_stderr: float
    bias: float = 0.0


def log_partition(
    key: Array, model: Model, data: Batch, train: Batch | None, question: Question
) -> LogPartition:
    def shuffled(key: Array, table: Batch) -> np.ndarray:
        return numpy_generator(key).permutation(table.sample(key, sums.NUM_SEEDS).values)

    key, data_key, train_key = split_keys(key, 3)
    seeds = None if train is None else shuffled(train_key, train)
    x = sums.log_partition(key, model, question, shuffled(data_key, data), seeds)
    fields = x.log_sum, x.stderr, x.ess, x.num_steps, x.gap, x.gap_stderr
    value, stderr, ess, steps, gap, gap_stderr = (to_host(field).item() for field in fields)
    return LogPartition(value, stderr, ess if steps else None, steps or None, gap, gap_stderr)


def mean_log_z(
    key: Array, model: Model, data: Batch, question: Question, exact_terms: float | None = None
) -> tuple[LogPartition, Scores]:
    """Over the rows' contexts. Each is exact if it has at most `exact_terms`."""
    terms = exact_terms or sums.exact_terms_of_each(len(data.values))

    def of_chunk(key: Array, rows: Rows, question: Question) -> Answer:
        return sums.log_partitions(key, model, rows, question, terms)

    each = _by_chunks(of_chunk, key, data, question)
    steps, gap = int(each.num_steps.max()) or None, each.mean_of(each.gap)
    gap_stderr = gap.std / math.sqrt(len(each.gap))
    mean = LogPartition(*each.mean[:2], each.median_ess, steps, gap.value, gap_stderr, each.bias)
    return mean, each


def mean_log_f(
    key: Array, model: Model, data: Batch, question: Question, deep_sweeps: int
) -> tuple[RowMean, Scores | None, RowMean | None]:
    """The mean of log p + log Z, any scores that it rests on, and a deep model's bound on it."""
    (ask_key, bound_key, row_key, gain_key), table = split_keys(key, 4), data.values
    if len(model.rbms) == 1 and data.context is None and not has_missing(table):
        return mean_bound(bound_key, model, data, _DRAWS_PER_ROW), None, None  # which is exact
    if len(model.rbms) == 1:
        scores = log_fs(ask_key, model, data, question)
        return scores.mean, scores, None
    bound = mean_bound(bound_key, model, data, _DRAWS_PER_ROW)
    like = Rows(jax.ShapeDtypeStruct(table.shape, np.float32))  # type: ignore[arg-type]
    of_whole = sums.for_whole_rows(question, deep_sweeps)
    if len(table) <= _ROWS_TO_ANNEAL or are_summed(model.parameters, like, of_whole):
        scores = log_fs(ask_key, model, data, question, deep_sweeps)
        return scores.mean, scores, bound
    # A sample shows how far the rows lie above the bound of all: a control variate.
    some = data.sample(row_key, _ROWS_TO_ANNEAL)
    scores = log_fs(ask_key, model, some, question, deep_sweeps)
    bounds = unconditional(model).variational_bound(gain_key, some.values, _DRAWS_PER_ROW)
    gains = scores.value - np.mean([to_host(x) for x in bounds], axis=0)
    stderr = math.hypot(bound.stderr, gains.std() / math.sqrt(len(gains)), scores.bias)
    return RowMean(bound.value + float(gains.mean()), stderr, scores.mean.std), scores, bound


def log_fs(
    key: Array, model: Model, data: Batch, question: Question, deep_sweeps: int = 0
) -> Scores:
    """log p + log Z of each row's observed cells."""

    def of_chunk(key: Array, rows: Rows, question: Question) -> Answer:
        return sums.log_fs(key, model, rows, question, deep_sweeps)

    return _by_chunks(of_chunk, key, data, question)


def _by_chunks(
    answer: Callable[[Array, Rows, Question], Answer], key: Array, data: Batch, question: Question
) -> Scores:
    widest = max(data.values, data.context, key=lambda x: 0 if x is None else x.shape[1])
    found = []
    for chunk in row_chunks(widest):
        rows = Rows(data.values[chunk], None if data.context is None else data.context[chunk])
        own = question._replace(spare_work=question.spare_work * len(rows.held) / len(widest))
        x = jax.tree.map(to_host, answer(fold_in(key, chunk.start), rows, own))
        found.append(np.broadcast_arrays(sums.unbiased(x), x.stderr, x.ess, x.num_steps, x.gap))
    return Scores(data, *np.concatenate(found, axis=1, dtype=np.float64))
