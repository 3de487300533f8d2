"""The annealer at a fixed, small cost: log Z and weighted states, for use during training.

`ask` lengthens its anneals until it is sure, in a program that takes twice as long to compile.
"""

import functools
import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax._core.compiling import count_elements, low_effort_jit
from rbmjax._core.hosts import to_host
from rbmjax._core.mesh import shard
from rbmjax.kernels.keys import split, split_keys
from rbmjax.likelihood.annealer import Length, anneal_groups, log_q_of_each, reverse_gap
from rbmjax.likelihood.clamped import ClampedRBM
from rbmjax.likelihood.regrouping import are_modes, nearest, regrouped
from rbmjax.likelihood.starts import Starts, first_starts, scattered, search
from rbmjax.likelihood.tally import stderr_of, variance_of_sum
from rbmjax.rbm import native
from rbmjax.rbm.model import RBM

NUM_SEEDS, NUM_ANCHORS = 128, 32  # the anchors are the first seeds, whose modes always get chains
NUM_GROUPS = 48  # the broad start leaves one for each anchor
_STEPS_PER_BLOCK, _PILOT_FRACTION, _SETTLING_SWEEPS = 10, 4, 25


class WeightedStates(NamedTuple):
    """On the host."""

    v: np.ndarray
    log_weights: np.ndarray  # which add up to an estimate of Z
    log_chances: np.ndarray  # the same, normalised, and evened out where they spread too far
    modes: np.ndarray  # in which each state lies
    mode_of_anchor: np.ndarray
    deviation: float  # of the log weights in the median anchor's mode
    stderr: float  # of log Z
    gap: float  # by which any reverse AIS puts it clearly higher

    @property
    def log_z(self) -> float:
        return float(np.logaddexp.reduce(self.log_weights))


def weigh_modes(
    key: Array,
    rbm: RBM,
    seeds: np.ndarray,
    group_size: int,
    num_steps: int,
    num_rounds: int = 1,
    is_checked: bool = False,
) -> WeightedStates:
    """Modes are sought from the `seeds`, which may be means, and from as many scattered states.

    If it `is_checked`, reverse AIS runs from the anchors.
    """
    search_key, pilot_key, *keys = split_keys(key, 2 + num_rounds)
    seeds = np.resize(seeds, (NUM_SEEDS, seeds.shape[1])).astype(rbm.dtype)
    starts, anchors = _first_starts(search_key, rbm, seeds)

    def take_round(key: Array, num_steps: int) -> tuple:
        num_blocks = max(math.ceil(num_steps / _STEPS_PER_BLOCK), 1)
        return _round(key, rbm, starts, anchors, num_blocks, group_size, is_checked)

    starts = take_round(pilot_key, num_steps // _PILOT_FRACTION)[0]
    rounds = [map(to_host, take_round(key, num_steps)[1:]) for key in keys]
    v, log_weights, chances, modes, of_anchor, spreads, spread, gaps = map(
        np.array, zip(*rounds, strict=True)
    )

    with np.errstate(all="ignore"):  # a chance may be 0, and a diverged model gives NaN
        log_weights = log_weights.astype(np.float64).ravel() - math.log(num_rounds)
        weights = np.exp(log_weights - np.logaddexp.reduce(log_weights))
        variance = variance_of_sum(weights.reshape(-1, group_size))
        return WeightedStates(
            v.reshape(-1, v.shape[-1]),
            log_weights,
            np.log(chances.astype(np.float64).ravel() / num_rounds),
            modes.ravel(),
            of_anchor[0],
            math.sqrt(np.median(spreads[0][of_anchor[0]])),
            float(stderr_of(variance, spread.mean(), len(weights), np)),
            float(np.mean(gaps[:, 0] - gaps[:, 1])),
        )


def work_around_sweeps(key: Array, rbm: RBM, *_: Any, **__: Any) -> float:
    """Little is left to optimise around a kernel."""
    return count_elements(rbm) if native.serves(rbm) else math.inf


@functools.partial(low_effort_jit, work=work_around_sweeps)
def _first_starts(key: Array, rbm: RBM, seeds: Array) -> tuple[Starts, Array]:
    """And where the anchors have settled."""
    (scatter_key, search_key), target = split(key), ClampedRBM.of(rbm)
    pool = jnp.vstack([seeds, scattered(scatter_key, target.undirected, len(seeds))])
    found = search(search_key, target, pool, _SETTLING_SWEEPS)
    return shard((first_starts(target, found, NUM_GROUPS), found.states[:NUM_ANCHORS]))


@functools.partial(
    low_effort_jit, work=work_around_sweeps, static_argnames=("group_size", "is_checked")
)
def _round(
    key: Array,
    rbm: RBM,
    starts: Starts,
    anchors: Array,
    num_blocks: int,
    group_size: int,
    is_checked: bool,
) -> tuple:
    (anneal_key, mean_key, back_key), target = split(key, 3), ClampedRBM.of(rbm)
    length = Length(num_blocks, _STEPS_PER_BLOCK)
    found = anneal_groups(anneal_key, target, starts, group_size, length)
    mean, variance, _ = target.moments(mean_key, found.ends.reshape(NUM_GROUPS * group_size, -1))
    is_mode, near = are_modes(found), log_q_of_each(target, starts, anchors)
    modes = nearest(found.log_q, is_mode), nearest(near, is_mode)
    better = regrouped(found, is_mode, mean, variance, near)
    weights, gap = (found.log_weights, found.chances), jnp.zeros(2, rbm.dtype)
    if is_checked:
        gap = reverse_gap(back_key, target, found, anchors, length, found.log_z)
    return shard((better, found.ends, *weights, *modes, found.spreads, found.spread, gap))
