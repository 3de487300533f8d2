"""log Z for a score: exact, annealed, or annealed from both sides until they agree."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax._core.compiling import light_jit
from rbmjax._core.hosts import to_host
from rbmjax._core.random import fold_in, split_keys, systematic_draws
from rbmjax.data.batch import Batch
from rbmjax.evaluation.reach import far_from_chains
from rbmjax.evaluation.scores import Budget
from rbmjax.likelihood.ais import ais_and_ends, reverse_ais
from rbmjax.likelihood.exact import exact_log_partition, partition_cost
from rbmjax.likelihood.modes import (
    CHAINS_PER_ROUND,
    Annealed,
    anneal_in_modes,
    most_rounds,
    reverse_log_prob,
)
from rbmjax.rbm.energies import free_energy
from rbmjax.rbm.family import Model, visible_of
from rbmjax.rbm.model import RBM
from rbmjax.rbm.rescaling import has_modes
from rbmjax.units.centres import centres_of

_CHAINS_PER_ROW = 2
_CHAINS_FOR_A_ROUND = 128  # of a budget
_LENGTHENING, _SHORTENING = 3, 10
_MISSED_NATS, _FEWEST_STEPS_TO_SEARCH = 0.1, 10
_FEWEST_EFFECTIVE_CHAINS = 32
_ROWS_TO_REACH, _ROWS_TO_REVERSE = 256, 16
_TERMS_A_CELL = 4  # that take as long
_UNREACHED_NATS = 2  # by which the chains find a row less likely than their log Z makes it

_exact_log_z = light_jit(exact_log_partition, cells=lambda rbm: partition_cost(rbm) / _TERMS_A_CELL)


class LogPartition(NamedTuple):
    value: float
    stderr: float
    ess: float | None = None  # None if exact
    num_steps: int | None = None
    reverse: "LogPartition | None" = None  # what reverse AIS implies
    unreached: float = 0.0  # the fraction of the scored rows that lie in modes that AIS missed
    by_mode: Annealed | None = None  # the chains that started inside the modes
    missed: float = 0.0  # nats by which those found more than plain AIS


def mode_centres(key: Array, model: Model) -> np.ndarray | None:
    """Those that `fit` left with the model, in the visible layer of its undirected part."""
    centres = centres_of(visible_of(model))
    return None if centres is None else to_host(model.to_undirected(key, centres))


def log_partition(
    key: Array, model: Model, train: Any, budget: Budget, scored: Batch | None = None
) -> LogPartition:
    """The model's log Z. AIS, if needed, starts from what q makes of the `train` rows.

    If the model has its modes' centres, more chains start there, and since both estimates err low,
    the higher counts. With `scored` rows, it also looks for modes that the chains did not reach.
    """
    top = model.undirected
    if partition_cost(top) <= budget.exact_terms:
        return LogPartition(float(_exact_log_z(top)), 0.0)
    upward_key, ais_key = jax.random.split(key)
    train = None if train is None else model.to_undirected(upward_key, train)
    estimate, ends = ais_and_ends(ais_key, top, budget.num_chains, budget.num_steps, train)
    value, stderr, ess = map(float, (estimate.value, estimate.stderr, estimate.ess))
    found = LogPartition(value, stderr, ess, budget.num_steps)
    centre_key, mode_key, search_key = split_keys(fold_in(key, 3), 3)
    centres = mode_centres(centre_key, model)
    if centres is None and scored is not None and has_modes(top):
        centres = _missed_centres(search_key, top, found, budget)
    if centres is not None:
        rounds = min(-(-budget.num_chains // _CHAINS_FOR_A_ROUND), most_rounds(top))
        by_mode = anneal_in_modes(mode_key, top, centres, _steps_in_modes(budget), rounds)
        higher = max((value, stderr, ess), (by_mode.log_z, by_mode.stderr, by_mode.ess))
        found = LogPartition(*higher, budget.num_steps, by_mode=by_mode, missed=higher[0] - value)
        ends = jnp.vstack([to_host(ends), by_mode.ends[:, 0]])
    if scored is None:
        return found
    row_key, upward_key, gibbs_key, reverse_key = jax.random.split(jax.random.fold_in(key, 2), 4)
    rows = to_host(model.to_undirected(upward_key, scored.sample(row_key, _ROWS_TO_REACH).values))
    far = far_from_chains(gibbs_key, top, rows, ends)
    if not far.size:
        return found
    # Rows that the model finds unlikely are far from its chains too, and that is no fault of AIS.
    chosen = rows[np.resize(np.random.default_rng(0).permutation(far), _ROWS_TO_REVERSE)]
    gaps = _implied_log_z(reverse_key, top, chosen, train, budget.num_steps) - found.value
    fraction = np.mean(gaps > _UNREACHED_NATS)
    return found._replace(
        unreached=float(fraction * len(far) / len(rows)) if fraction > 1 / 4 else 0.0
    )


def two_sided_log_partition(
    key: Array,
    model: Model,
    train: Any,
    data: Batch,
    budget: Budget,
    tolerance: float,
    max_steps: int,
) -> LogPartition:
    """`log_partition` beside reverse AIS, lengthened until no problem is left or `max_steps`."""
    while True:
        key, forward_key, row_key, reverse_key = jax.random.split(key, 4)
        found = log_partition(forward_key, model, train, budget, data)
        if found.ess is None:
            return found
        rows = data.sample(row_key, max(budget.num_chains // _CHAINS_PER_ROW, 2)).values
        reverse = _from_reverse_ais(reverse_key, model, train, rows, budget, found)
        found = found._replace(reverse=reverse)
        # No length of anneal makes up for too few chains.
        is_short_of_chains = budget.num_chains < 2 * _FEWEST_EFFECTIVE_CHAINS
        by_length = found._replace(ess=None) if is_short_of_chains else found
        if budget.num_steps >= max_steps or not any(problems(by_length, tolerance)):
            return found
        budget = budget._replace(num_steps=min(_LENGTHENING * budget.num_steps, max_steps))


def problems(log_z: LogPartition, tolerance: float) -> Iterator[str]:
    """Reasons to distrust a likelihood that rests on this log Z."""
    advice = f"Raise {'max_steps' if log_z.reverse else 'num_steps'} above {log_z.num_steps}."
    if log_z.unreached:
        yield (
            f"About {log_z.unreached:.1%} of the rows lie in a mode that no chain of AIS reached, "
            f"so log Z may be too low, and the likelihood too high, by any amount. {advice} "
            "Passing train helps too."
        )
    if log_z.ess is not None and not log_z.ess >= _FEWEST_EFFECTIVE_CHAINS:
        yield (
            f"AIS rests on an effective sample size of {log_z.ess:.1f} chains, below "
            f"{_FEWEST_EFFECTIVE_CHAINS}, so the likelihood may be too high by more than its error "
            f"bar. {advice} Raising num_chains helps too."
        )
    gap = log_z.reverse.value - log_z.value if log_z.reverse else 0
    if gap < -tolerance:
        yield (
            f"Reverse AIS overshoots: it is {-gap:.2f} nats above AIS, though it should be the "
            "lower. Annealed chains end nearer to the data than the model's own samples are, so "
            f"neither figure is a bound. {advice}"
        )
    elif not gap <= tolerance:
        yield (
            f"AIS and reverse AIS disagree by {gap:.2f} nats, so the anneal is too short to trust. "
            f"{advice} Until then, report the cautious figure."
        )


def _from_reverse_ais(
    key: Array, model: Model, train: Any, rows: Any, budget: Budget, forward: LogPartition
) -> LogPartition:
    """The mean of -F(v) - log p(v), in which the rows' own spread cancels: a control variate."""
    train_key, row_key, ais_key = jax.random.split(key, 3)
    top, train = model.undirected, None if train is None else model.to_undirected(train_key, train)
    # Short data go round again, so that as many chains run back as forwards.
    count = max(len(rows), budget.num_chains // _CHAINS_PER_ROW)
    rows = model.to_undirected(row_key, rows[np.arange(count) % len(rows)])
    implied = _implied_log_z(ais_key, top, rows, train, budget.num_steps)
    if forward.by_mode is not None:
        steps, other_key = _steps_in_modes(budget), fold_in(key, 3)
        other = -reverse_log_prob(other_key, top, forward.by_mode, to_host(rows), steps)
        # The tighter of two bounds. Plain AIS's path answers only for the mass that it found.
        implied = min(implied + forward.missed, other, key=np.mean)
    return LogPartition(float(implied.mean()), float(implied.std(ddof=1)) / math.sqrt(count))


def _missed_centres(key: Array, rbm: RBM, plain: LogPartition, budget: Budget) -> np.ndarray | None:
    """Those of the heaviest modes, if a short anneal from scattered starts finds more mass."""
    if (steps := _steps_in_modes(budget) // _SHORTENING) < _FEWEST_STEPS_TO_SEARCH:
        return None
    found = anneal_in_modes(key, rbm, None, steps)
    if found.log_z - plain.value < _MISSED_NATS + 2 * math.hypot(found.stderr, plain.stderr):
        return None
    masses = np.logaddexp.reduce(found.log_weights, axis=1)
    by_mass = systematic_draws(np.exp(masses - found.log_z), len(masses) // 4, 0.5)
    return found.regions.centres[[*by_mass, *np.argsort(-masses)[: len(masses) // 4]]]


def _steps_in_modes(budget: Budget) -> int:
    """The same work as plain AIS, for more chains that have less far to go."""
    return budget.num_steps * min(budget.num_chains, _CHAINS_FOR_A_ROUND) // CHAINS_PER_ROUND


def _implied_log_z(key: Array, rbm: RBM, rows: Any, train: Any, num_steps: int) -> np.ndarray:
    """-F(v) - log p(v) for each row, with log p(v) by reverse AIS."""
    found = reverse_ais(key, rbm, rows, num_chains=_CHAINS_PER_ROW, num_steps=num_steps, data=train)
    return to_host(-free_energy(rbm, rows) - found.value).astype(np.float64)
