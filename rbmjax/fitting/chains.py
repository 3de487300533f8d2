"""Looking after the default trainer's persistent chains, between stretches of training.

Chains that stick get jumps between the data's modes. Where those are refused, they get strata.
"""

from typing import NamedTuple

import numpy as np
from jax import Array

from rbmjax._core.hosts import to_host
from rbmjax._core.mesh import shard
from rbmjax.fitting.rules import mixing
from rbmjax.likelihood.modes import WeightedStates
from rbmjax.rbm.trainable import Trainable
from rbmjax.training.history import TrainState


class Finding(NamedTuple):
    lag: float
    are_stuck: bool
    can_jump: bool


def positions(state: TrainState) -> np.ndarray:
    return to_host(state.sampled_part.chains.v)


def examine(key: Array, trainable: Trainable, state: TrainState, rows: np.ndarray) -> Finding:
    """`rows` are data, as states of the RBM that the chains run on."""
    part = state.sampled_part
    found = mixing.probe(key, part.rbm, part.chains.v, rows)
    data = mixing.moments_of(part.rbm.visible, rows, trainable.num_given)
    return Finding(
        found.lag, mixing.have_stuck(data, positions(state), found.settled), found.can_jump
    )


def stay_stuck(trainable: Trainable, now: TrainState, later: TrainState, rows: np.ndarray) -> bool:
    """Training itself keeps chains moving, so this compares them some steps apart."""
    data = mixing.moments_of(now.sampled_part.rbm.visible, rows, trainable.num_given)
    return mixing.have_stuck(data, positions(now), positions(later))


def redrawn(key: Array, state: TrainState, annealed: WeightedStates) -> TrainState:
    chances = np.exp(annealed.log_chances)
    if not chances.sum() > 0:  # the model has diverged
        return state
    v = mixing.redrawn(key, positions(state), annealed.v, chances)
    return shard(state.with_sampled_part(chains=state.sampled_part.chains.replace(v=v)))
