"""The partition function by enumeration."""

import math

import jax
from jax import Array

from rbmjax._compile import compiled
from rbmjax.rbm import RBM, check_rbm, free_energy, transpose
from rbmjax.units.states import count_states, map_states

_MAX_STATES = 2**30


@compiled()
def exact_log_partition(rbm: RBM) -> Array:
    """log Z, the log of the sum of exp(-F) over the states of the smaller layer.

    Memory is bounded, and time doubles with each unit. A smaller layer of more than 2^30 states
    (30 binary units) is refused.
    """
    check_rbm(rbm)
    sizes = f"{rbm.visible.size} x {rbm.hidden.size}"
    rbm = _smaller_layer_first(rbm)
    if count_states(rbm.visible) > _MAX_STATES:
        raise ValueError(
            f"This {sizes} RBM is too large for an exact log Z: its smaller layer has more than "
            "2^30 states. Estimate log Z with rj.ais, or let rj.evaluate choose."
        )
    blocks = map_states(
        lambda v: jax.nn.logsumexp(-free_energy(rbm, v)), rbm.visible, rbm.weights.dtype
    )
    return jax.nn.logsumexp(blocks)


def partition_cost(rbm: RBM) -> float:
    """The number of terms in `exact_log_partition`; infinite if it would refuse."""
    rbm = _smaller_layer_first(rbm)
    num_states = count_states(rbm.visible)
    return num_states * rbm.hidden.size if num_states <= _MAX_STATES else math.inf


def _smaller_layer_first(rbm: RBM) -> RBM:
    return transpose(rbm) if count_states(rbm.hidden) < count_states(rbm.visible) else rbm
