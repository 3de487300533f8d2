"""Give the strata the data's odds, which stratified chains cannot learn."""

import jax
import numpy as np
from jax import Array

from rbmjax._core.hosts import to_host
from rbmjax._core.mesh import shard
from rbmjax._core.random import systematic_draws
from rbmjax.fitting.balancing import rebalance
from rbmjax.kernels.keys import split_keys
from rbmjax.likelihood.modes import NUM_GROUPS, WeightedStates, weigh_modes
from rbmjax.sampling.strata import Strata
from rbmjax.training.history import TrainState, parts_of

STRATIFIED = {"sampler": "stratified"}
_GROUP_SIZE = 26
_CHAINS = NUM_GROUPS * _GROUP_SIZE
_MOST_DEVIATION = 1.3  # nats, in the log weights of a region's chains
_SHARE_OF_SWEEPS = 1 / 6  # that the anneals along the way take, and the last one again
_FEWEST_STEPS, _FEWEST_LAST_STEPS, _MOST_STEPS = 20, 100, 400  # of an anneal
_CHEAP_WEIGHTS = 2**13  # times rounds; a small model's last anneal gets at least as many
_MOST_ROUNDS, _MOST_ENTRIES = 16, 2**25  # their states and fields must fit on the host
_MOST_LAST_ERROR, _LENGTHENING = 0.04, 3  # nats of log Z, which is about two points of a share
_CHAINS_FOR_A_LADDER = 32


def has_strata(state: TrainState) -> bool:
    return any(isinstance(getattr(x, "chains", None), Strata) for x in parts_of(state.trainer))


def can_be_measured(key: Array, state: TrainState) -> bool:
    """Whether short anneals find them. If not, `update` would only add error."""
    return _annealed(key, state, _FEWEST_LAST_STEPS, 1).deviation <= _MOST_DEVIATION


def update(
    key: Array, state: TrainState, num_sweeps: int, is_last: bool
) -> tuple[TrainState, float]:
    """The state with the data's odds, and its log Z.

    The cost follows the `num_sweeps` that each chain has made since the last time or, at the end,
    in all.
    """
    part, rounds, fewest = state.sampled_part, 1, _FEWEST_STEPS
    steps = int(_SHARE_OF_SWEEPS * num_sweeps * len(part.chains.v) / _CHAINS)
    if is_last:
        sizes, fewest = (part.rbm.visible.size, part.rbm.hidden.size), _FEWEST_LAST_STEPS
        wanted = max(steps // fewest, _CHEAP_WEIGHTS // (sizes[0] * sizes[1]))
        rounds = max(min(wanted, _MOST_ENTRIES // (_CHAINS * max(sizes)), _MOST_ROUNDS), 1)
    steps = min(max(steps // rounds, fewest), _MOST_STEPS)
    first_key, second_key, key = split_keys(key, 3)
    annealed = _annealed(first_key, state, steps, rounds)
    if is_last and annealed.stderr > _MOST_LAST_ERROR:
        longer = _annealed(second_key, state, _LENGTHENING * steps, rounds)
        annealed = min(annealed, longer, key=lambda x: x.stderr)
    rbm, strata, log_z = rebalance(key, part.rbm, part.chains, annealed)
    return shard(state.with_sampled_part(rbm=rbm, chains=strata)), log_z


def samples_of(state: TrainState) -> np.ndarray:
    """A few chains, in about the shares of any strata."""
    strata = jax.tree.map(to_host, state.sampled_part.chains)
    if not has_strata(state):
        return strata.v[:_CHAINS_FOR_A_LADDER]
    weights = np.bincount(strata.of_region, strata.tally.weights)[strata.of_chain]
    weights /= np.bincount(strata.of_chain)[strata.of_chain]
    order = np.argsort(strata.of_chain, kind="stable")
    return strata.v[order[systematic_draws(weights[order], _CHAINS_FOR_A_LADDER, 0.5)]]


def _annealed(key: Array, state: TrainState, num_steps: int, num_rounds: int) -> WeightedStates:
    part = state.sampled_part
    centres = to_host(part.chains.regions.centres)
    return weigh_modes(key, part.rbm, centres, _GROUP_SIZE, num_steps, num_rounds)
