"""Many weighted states from the annealer, by which training sets the odds of a model's modes."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax._core.hosts import to_host
from rbmjax._core.mesh import shard
from rbmjax._core.random import split_keys
from rbmjax.kernels.keys import split
from rbmjax.likelihood.annealer import Length, anneal_groups, log_q_of_each
from rbmjax.likelihood.clamped import ClampedRBM
from rbmjax.likelihood.regrouping import are_modes, nearest, regrouped
from rbmjax.likelihood.starts import Starts, first_starts, scattered, search
from rbmjax.likelihood.tally import variance_of_sum
from rbmjax.rbm.model import RBM
from rbmjax.sampling.strata import NUM_CELLS

_NUM_GROUPS, _GROUP_SIZE = 48, 26  # the broad start leaves a group for each cell
CHAINS_PER_ROUND = _NUM_GROUPS * _GROUP_SIZE
_STEPS_PER_BLOCK, _PILOT_FRACTION = 10, 4
_POOL, _SETTLING_SWEEPS = 256, 25
_MOST_ROUNDS, _MOST_CELLS = 16, 2**25


class Weighed(NamedTuple):
    """On the host."""

    v: np.ndarray
    log_weights: np.ndarray  # which add up to an estimate of Z
    log_chances: np.ndarray  # the same, normalised, and evened out where they spread too far
    modes: np.ndarray  # in which each state lies
    mode_of_seed: np.ndarray  # for the first `NUM_CELLS`
    deviation: float  # of the log weights in the median seed's mode
    stderr: float  # of log Z

    @property
    def log_z(self) -> float:
        return float(np.logaddexp.reduce(self.log_weights))


def weigh_modes(
    key: Array, rbm: RBM, seeds: np.ndarray, num_steps: int, num_rounds: int = 1
) -> Weighed:
    """Modes are sought from the `seeds`, which may be means, and from scattered states."""
    search_key, pilot_key, *keys = split_keys(key, 2 + num_rounds)
    seeds = np.resize(seeds, (_POOL // 2, seeds.shape[1])).astype(rbm.dtype)
    starts, anchors = _first_starts(search_key, rbm, seeds)
    pilot_blocks, blocks = (
        -(-x // _STEPS_PER_BLOCK) for x in (num_steps // _PILOT_FRACTION, num_steps)
    )
    starts = _round(pilot_key, rbm, starts, anchors, max(pilot_blocks, 1))[0]
    rounds = [map(to_host, _round(key, rbm, starts, anchors, blocks)[1:]) for key in keys]
    v, log_weights, chances, modes, mode_of_seed, spreads = map(np.array, zip(*rounds, strict=True))

    log_weights = log_weights.astype(np.float64) - math.log(num_rounds)
    weights = np.exp(log_weights - np.logaddexp.reduce(log_weights, axis=None))
    with np.errstate(divide="ignore"):
        log_chances = np.log(chances.astype(np.float64) / num_rounds)
    return Weighed(
        v.reshape(-1, v.shape[-1]),
        log_weights.ravel(),
        log_chances.ravel(),
        modes.ravel(),
        mode_of_seed[0],
        math.sqrt(np.median(spreads[0][mode_of_seed[0]])),
        math.sqrt(variance_of_sum(weights.reshape(-1, _GROUP_SIZE))),
    )


def most_rounds(rbm: RBM) -> int:
    """Of `weigh_modes`, whose states and their fields must fit on the host."""
    width = max(rbm.visible.size, rbm.hidden.size)
    return min(max(_MOST_CELLS // (CHAINS_PER_ROUND * width), 1), _MOST_ROUNDS)


@jax.jit
def _first_starts(key: Array, rbm: RBM, seeds: Array) -> tuple[Starts, Array]:
    """And where the first seeds have settled."""
    (scatter_key, search_key), target = split(key), ClampedRBM.of(rbm)
    pool = jnp.vstack([seeds, scattered(scatter_key, target.undirected, _POOL - len(seeds))])
    found = search(search_key, target, pool, _SETTLING_SWEEPS)
    return shard((first_starts(target, found, _NUM_GROUPS), found.states[:NUM_CELLS]))


@jax.jit
def _round(key: Array, rbm: RBM, starts: Starts, anchors: Array, num_blocks: int) -> tuple:
    (anneal_key, mean_key), target = split(key), ClampedRBM.of(rbm)
    found = anneal_groups(
        anneal_key, target, starts, _GROUP_SIZE, Length(num_blocks, _STEPS_PER_BLOCK)
    )
    mean, variance, _ = target.moments(mean_key, found.ends.reshape(CHAINS_PER_ROUND, -1))
    is_mode, near = are_modes(found, may_join_broad=False), log_q_of_each(target, starts, anchors)
    modes = nearest(found.log_q, is_mode), nearest(near, is_mode)
    better = regrouped(found, is_mode, mean, variance, near)
    return shard((better, found.ends, found.log_weights, found.chances, *modes, found.spreads))
