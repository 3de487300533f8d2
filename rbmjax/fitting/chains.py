"""Looking after the default trainer's persistent chains, between stretches of training.

Chains that stick get jumps between the data's modes. Where those are refused, they get strata.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from rbmjax._core.hosts import to_host
from rbmjax._core.mesh import shard
from rbmjax.fitting.progress import Progress
from rbmjax.fitting.rules import mixing, odds, pace
from rbmjax.fitting.scoring import Scorer
from rbmjax.kernels.keys import split_keys
from rbmjax.likelihood.modes import WeightedStates
from rbmjax.rbm.trainable import Trainable
from rbmjax.training.history import TrainState


class Keeper(NamedTuple):
    trainable: Trainable
    scorer: Scorer
    look_ahead: Callable[[int], TrainState]  # by some steps of training, which are then dropped
    new_strata: Callable[[], Any]

    def tended(self, key: Array, now: Progress) -> Progress:
        """With the rate that the chains can follow, and the sampler that they need."""
        assert now.pace is not None
        part, chains = now.averaged.sampled_part, positions(now.state)
        rows = self.scorer.seeds(self.trainable.to_model(now.averaged.model))
        probe_key, key = split_keys(key)
        found = mixing.probe(probe_key, part.rbm, part.chains.v, rows)
        now = now._replace(pace=pace.after_lag(now.pace, found.lag))
        if odds.has_strata(now.state):
            return now
        data = mixing.moments_of(part.rbm.visible, rows, self.trainable.num_given)
        are_stuck = mixing.have_stuck(data, chains, found.settled)
        now = now._replace(is_jumping=are_stuck and found.can_jump, is_stuck=are_stuck)
        # Setting the odds of strata would move a classifier.
        if not are_stuck or found.can_jump or self.trainable.has_labels:
            return now
        # Training itself keeps chains moving, and that may be enough.
        later = positions(self.look_ahead(mixing.STEPS_TO_FORGET))
        return self._stratified(key, now) if mixing.have_stuck(data, chains, later) else now

    def _stratified(self, key: Array, now: Progress) -> Progress:
        assert now.backtracking is not None
        strata = self.new_strata()
        new = now._replace(state=now.state.with_sampled_part(chains=strata))
        if not odds.can_be_measured(key, new.averaged):
            return now
        last_good = now.backtracking.last_good.with_sampled_part(chains=strata)
        return new._replace(backtracking=now.backtracking._replace(last_good=last_good))


def positions(state: TrainState) -> np.ndarray:
    return to_host(state.sampled_part.chains.v)


def redrawn(key: Array, state: TrainState, annealed: WeightedStates) -> TrainState:
    chances = np.exp(annealed.log_chances)
    if not chances.sum() > 0:  # the model has diverged
        return state
    v = mixing.redrawn(key, positions(state), annealed.v, chances)
    return shard(state.with_sampled_part(chains=state.sampled_part.chains.replace(v=v)))
