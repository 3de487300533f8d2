"""How `fit`'s settings for a DBN differ from those for an RBM."""

import math
from collections.abc import Sequence

from rbmjax.rbm.model import RBM
from rbmjax.rbm.trainable import Defaults

# Its inputs are fresh draws, which overfit less.
UPPER_LAYER = Defaults(decay_factor=0.1)
# q has the same optimiser, so only a penalty leaves its weights alone.
UP_DOWN = Defaults(0.3, 0.1, decay_is_a_penalty=True, has_persistent_chains=False)

_WAKE_SLEEP_COST = 5  # its draws pass through every layer, where PCD's chains stay in one


def for_wake_sleep(layers: Sequence[RBM]) -> Defaults:
    """The directed layers have no chains that must keep up, so the rate can be higher."""
    num_weights = sum(math.prod(rbm.weights.shape) for rbm in layers)
    return Defaults(rate_factor=2, decay_factor=0.3, num_weights=_WAKE_SLEEP_COST * num_weights)
