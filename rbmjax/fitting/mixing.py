"""Whether the default trainer's chains still mix, and what to do with its state when they stop."""

from typing import Any

import jax
import numpy as np
from jax import Array

from rbmjax._core.hosts import to_host
from rbmjax._core.mesh import shard
from rbmjax._core.random import split_keys, systematic_draws
from rbmjax.fitting.balancing import rebalance
from rbmjax.fitting.modes import CHAINS_PER_ROUND, most_rounds, weigh_modes
from rbmjax.sampling.strata import Strata, cells_of
from rbmjax.training.descent import DescentState
from rbmjax.training.history import TrainState, parts_of, with_parts
from rbmjax.units.scaling import binary_scales

_MOST_MEMORY, _MOST_MEMORY_IN_STRATA = 0.12, 0.1
_CHAINS_FOR_A_LADDER = 32
_MOST_DEVIATION = 1.3  # nats, in the log weights of a cell's chains
_SHARE_OF_SWEEPS = 1 / 6  # that the anneals along the way take, and the last one again
_FEWEST_STEPS, _FEWEST_LAST_STEPS, _MOST_STEPS = 20, 100, 400  # of an anneal
_CHEAP_WEIGHTS = 2**13  # times rounds; a small model's last anneal gets at least as many
_MOST_LAST_ERROR, _LENGTHENING = 0.04, 3  # nats of log Z, which is about two points of a share


def have_stuck(
    first: TrainState, before: TrainState, after: TrainState, num_given: int | None
) -> bool:
    """Whether chains remember where they were `before`, or have all left the data's mean together.

    Both are measured against the variance of the rows at which they `first` stood. Stratified
    chains are meant to keep to their strata, so only their place within a cell counts. Only the
    first `num_given` columns count, since the mean of the others moves as the model learns.
    """
    rows, old, new = (to_host(_sampled_part(x).chains.v) for x in (first, before, after))
    part, origin, limit = _sampled_part(before), rows.mean(axis=0), _MOST_MEMORY
    if isinstance(strata := part.chains, Strata):
        origin = to_host(strata.cells.centres)[to_host(cells_of(strata.cells, old))]
        limit = _MOST_MEMORY_IN_STRATA
    scales = to_host(binary_scales(part.rbm.visible, rows))
    rows, old, new = ((x / scales)[:, :num_given] for x in (rows, old - origin, new - origin))
    offset = old.mean(axis=0)
    overlaps = np.sum((old - offset) * new, axis=1)
    memory = overlaps.mean() - overlaps.std() / np.sqrt(len(old)) + offset @ offset
    return bool(memory > limit * np.sum(rows.var(axis=0)) > 0)


def can_weigh_strata(key: Array, state: TrainState) -> bool:
    """Whether short anneals find their odds. If not, rebalancing would only add error."""
    part = _sampled_part(state)
    centres = to_host(part.chains.cells.centres)
    return weigh_modes(key, part.rbm, centres, _FEWEST_LAST_STEPS).deviation <= _MOST_DEVIATION


def samples_of(state: TrainState) -> np.ndarray:
    """A few stratified chains, in about their strata's shares."""
    strata = jax.tree.map(to_host, _sampled_part(state).chains)
    weights = np.bincount(strata.of_cell, strata.tally.weights)[strata.of_chain]
    weights /= np.bincount(strata.of_chain)[strata.of_chain]
    order = np.argsort(strata.of_chain, kind="stable")
    return strata.v[order[systematic_draws(weights[order], _CHAINS_FOR_A_LADDER, 0.5)]]


def with_chains_of(state: TrainState, other: TrainState) -> TrainState:
    return _with_sampled_part(state, chains=_sampled_part(other).chains)


def rebalanced(
    key: Array, state: TrainState, num_sweeps: int, is_last: bool
) -> tuple[TrainState, float]:
    """The state with the data's odds between its strata, and its log Z.

    The cost follows the `num_sweeps` that each chain has made since the last time or, at the end,
    in all.
    """
    part, rounds, fewest = _sampled_part(state), 1, _FEWEST_STEPS
    steps = int(_SHARE_OF_SWEEPS * num_sweeps * len(part.chains.v) / CHAINS_PER_ROUND)
    if is_last:
        fewest = _FEWEST_LAST_STEPS
        cheap = _CHEAP_WEIGHTS // (part.rbm.visible.size * part.rbm.hidden.size)
        rounds = min(max(steps // fewest, cheap, 1), most_rounds(part.rbm))
    steps = min(max(steps // rounds, fewest), _MOST_STEPS)
    (first_key, second_key, key), centres = split_keys(key, 3), to_host(part.chains.cells.centres)
    annealed = weigh_modes(first_key, part.rbm, centres, steps, rounds)
    if is_last and annealed.stderr > _MOST_LAST_ERROR:
        longer = weigh_modes(second_key, part.rbm, centres, _LENGTHENING * steps, rounds)
        annealed = min(annealed, longer, key=lambda x: x.stderr)
    rbm, strata, log_z = rebalance(key, part.rbm, part.chains, annealed)
    return shard(_with_sampled_part(state, rbm=rbm, chains=strata)), log_z


def _sampled_part(state: TrainState) -> DescentState:
    return next(part for part in parts_of(state.trainer) if part.chains is not None)


def _with_sampled_part(state: TrainState, **changes: Any) -> TrainState:
    parts = [x if x.chains is None else x.replace(**changes) for x in parts_of(state.trainer)]
    return state.replace(trainer=with_parts(state.trainer, parts))
