"""log Z for a score: exact, annealed, or annealed from both sides until they agree."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from rbmjax._families import Deep, to_undirected, undirected
from rbmjax._hosts import to_host
from rbmjax._weights import some_rows
from rbmjax.evaluation.reach import far_from_chains
from rbmjax.evaluation.scores import Effort
from rbmjax.likelihood.ais import ais_and_ends, reverse_ais
from rbmjax.likelihood.exact import exact_log_partition, partition_cost
from rbmjax.rbm import RBM, free_energy

_CHAINS_PER_ROW = 2
_LENGTHENING = 3
_FEWEST_EFFECTIVE_CHAINS = 32
_ROWS_TO_REACH, _ROWS_TO_REVERSE = 256, 16
_UNREACHED_NATS = 2  # by which the chains find a row less likely than their log Z makes it


class LogPartition(NamedTuple):
    value: float
    stderr: float
    ess: float | None = None  # None if exact
    num_steps: int | None = None
    reverse: "LogPartition | None" = None  # what reverse AIS implies
    unreached: float = 0.0  # the share of the scored rows that lie in modes that AIS missed


def log_partition(
    key: Array, model: Deep, train: Any, effort: Effort, scored: Any = None
) -> LogPartition:
    """The model's log Z. AIS, if needed, starts from what q makes of the `train` rows.

    `scored` is the data and their weights, if its chains are to be checked for reaching them.
    """
    top = undirected(model)
    if partition_cost(top) <= effort.exact_terms:
        return LogPartition(float(exact_log_partition(top)), 0.0)
    lift_key, ais_key = jax.random.split(key)
    train = to_undirected(lift_key, model, train)
    estimate, ends = ais_and_ends(ais_key, top, effort.num_chains, effort.num_steps, train)
    value, stderr, ess = map(float, (estimate.value, estimate.stderr, estimate.ess))
    found = LogPartition(value, stderr, ess, effort.num_steps)
    if scored is None:
        return found
    row_key, lift_key, gibbs_key, reverse_key = jax.random.split(jax.random.fold_in(key, 2), 4)
    data, weight = scored
    rows = to_host(to_undirected(lift_key, model, some_rows(row_key, data, weight, _ROWS_TO_REACH)))
    far = far_from_chains(gibbs_key, top, rows, ends)
    if not far.size:
        return found
    # Rows that the model finds unlikely are far from its chains too, and that is no fault of AIS.
    chosen = rows[np.resize(np.random.default_rng(0).permutation(far), _ROWS_TO_REVERSE)]
    gaps = _implied_log_z(reverse_key, top, chosen, train, effort.num_steps) - found.value
    share = np.mean(gaps > _UNREACHED_NATS)
    return found._replace(unreached=float(share * len(far) / len(rows)) if share > 1 / 4 else 0.0)


def two_sided_log_partition(
    key: Array,
    model: Deep,
    train: Any,
    data: Any,
    weight: np.ndarray | None,
    effort: Effort,
    tolerance: float,
    max_steps: int,
) -> LogPartition:
    """`log_partition` beside reverse AIS, lengthened until no doubt is left or `max_steps`."""
    while True:
        key, forward_key, row_key, reverse_key = jax.random.split(key, 4)
        found = log_partition(forward_key, model, train, effort, (data, weight))
        if found.ess is None:
            return found
        rows = some_rows(row_key, data, weight, max(effort.num_chains // _CHAINS_PER_ROW, 2))
        found = found._replace(reverse=_from_reverse_ais(reverse_key, model, train, rows, effort))
        # No length of anneal makes up for too few chains.
        is_short_of_chains = effort.num_chains < 2 * _FEWEST_EFFECTIVE_CHAINS
        curable = found._replace(ess=None) if is_short_of_chains else found
        if effort.num_steps >= max_steps or not any(doubts(curable, tolerance)):
            return found
        effort = effort._replace(num_steps=min(_LENGTHENING * effort.num_steps, max_steps))


def doubts(log_z: LogPartition, tolerance: float) -> Iterator[str]:
    """Reasons to distrust a likelihood that rests on this log Z."""
    cure = f"Raise {'max_steps' if log_z.reverse else 'num_steps'} above {log_z.num_steps}."
    if log_z.unreached:
        yield (
            f"About {log_z.unreached:.1%} of the rows lie in a mode that no chain of AIS reached, "
            f"so log Z may be too low, and the likelihood too high, by any amount. {cure} Passing "
            "train helps too. If fit left a ladder, use rj.ladder_log_partition."
        )
    if log_z.ess is not None and not log_z.ess >= _FEWEST_EFFECTIVE_CHAINS:
        yield (
            f"AIS rests on an effective sample size of {log_z.ess:.1f} chains, below "
            f"{_FEWEST_EFFECTIVE_CHAINS}, so the likelihood may be too high by more than its error "
            f"bar. {cure} Raising num_chains helps too."
        )
    gap = log_z.reverse.value - log_z.value if log_z.reverse else 0
    if gap < -tolerance:
        yield (
            f"Reverse AIS overshoots: it is {-gap:.2f} nats above AIS, though it should be the "
            "lower. Annealed chains end nearer to the data than the model's own samples are, so "
            f"neither figure is a bound. {cure}"
        )
    elif not gap <= tolerance:
        yield (
            f"AIS and reverse AIS disagree by {gap:.2f} nats, so the anneal is too short to trust. "
            f"{cure} Until then, report the cautious figure."
        )


def _from_reverse_ais(
    key: Array, model: Deep, train: Any, rows: Any, effort: Effort
) -> LogPartition:
    """The mean of -F(v) - log p(v), in which the rows' own spread cancels: a control variate."""
    train_key, row_key, ais_key = jax.random.split(key, 3)
    top, train = undirected(model), to_undirected(train_key, model, train)
    # Short data go round again, so that as many chains run back as forwards.
    count = max(len(rows), effort.num_chains // _CHAINS_PER_ROW)
    rows = to_undirected(row_key, model, rows[np.arange(count) % len(rows)])
    implied = _implied_log_z(ais_key, top, rows, train, effort.num_steps)
    return LogPartition(float(implied.mean()), float(implied.std(ddof=1)) / math.sqrt(count))


def _implied_log_z(key: Array, rbm: RBM, rows: Any, train: Any, num_steps: int) -> np.ndarray:
    """-F(v) - log p(v) for each row, with log p(v) by reverse AIS."""
    found = reverse_ais(key, rbm, rows, num_chains=_CHAINS_PER_ROW, num_steps=num_steps, data=train)
    return to_host(-free_energy(rbm, rows) - found.value).astype(np.float64)
