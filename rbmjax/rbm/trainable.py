"""What a family hands to one stage of `fit`."""

import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from jax import Array

from rbmjax.data.batch import Batch
from rbmjax.data.minibatches import UpwardPass
from rbmjax.rbm.model import RBM

# From a key, the trainer's state and some rows to the slope of each row's log p in a factor on the
# weights, for each of the state's first parts.
DecaySlopes = Callable[[Array, Any, Batch], list[Array]]


class Defaults(NamedTuple):
    """How a family's settings differ from those of an RBM that learns from the data."""

    rate_factor: float = 1
    decay_factor: float = 1
    decay_is_a_penalty: bool = False  # and not in the optimiser's state
    most_steps: int = sys.maxsize
    settings: Mapping[str, Any] = {}  # whatever the data


class Trainable(NamedTuple):
    """One RBM of a model, or all of the model at once."""

    start: Any  # its parameters
    rbm: RBM  # the undirected part of those, whose size sets the defaults
    to_model: Callable[[Any], Any]  # from those parameters to a `Model` of the data
    to_rbm: Callable[[Any], RBM] = lambda rbm: rbm  # and to their undirected part
    upward_pass: UpwardPass | None = None  # from the data to its visible layer
    joint_trainer: Callable[[Any], Any] | None = None  # from a trainer of `rbm` to one of `start`
    defaults: Defaults = Defaults()
    decay_slopes: DecaySlopes | None = None  # without them, the weight decay stays fixed
    num_given: int | None = None  # of `rbm`'s first visible units, if the rest are inferred
    is_a_layer: bool = False  # of a stack, whose history has an entry for each
    is_fine_tuning: bool = False

    @property
    def is_first_rbm(self) -> bool:
        """Whether it is one RBM, which learns straight from the data."""
        return self.joint_trainer is None and self.upward_pass is None

    @property
    def has_labels(self) -> bool:
        return self.to_model(self.start).num_labels > 0
