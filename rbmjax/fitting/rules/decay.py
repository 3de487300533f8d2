"""Move the weight decay to where the validation rows have nothing to gain by scaling the weights.

`training/decay.py` derives that balance, and holds the decay in the optimiser's state.
"""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax._core.compiling import low_effort_jit
from rbmjax.fitting.scoring import Scorer
from rbmjax.rbm.trainable import Trainable
from rbmjax.training.decay import decay_of, replace_decay, squared_norm
from rbmjax.training.history import TrainState, parts_of, with_parts

_MOST_CHANGE = 2


def update(decay: Array, gap: Array, stderr: Any, squared_norm: Array) -> Array:
    """To within a standard error of gap / |W|^2, by a factor of 2 at most."""
    size = squared_norm + jnp.finfo(decay.dtype).tiny
    wanted = jnp.clip(decay, (gap - stderr) / size, (gap + stderr) / size)
    return jnp.clip(wanted, decay / _MOST_CHANGE, decay * _MOST_CHANGE)


def current(state: TrainState) -> float:
    """That of the lowest layer in training."""
    return float(decay_of(parts_of(state.trainer)[0]))


def balanced(state: TrainState, trainable: Trainable, scorer: Scorer) -> TrainState:
    """With the decay of each of its layers updated."""
    assert trainable.decay_slopes is not None
    rows = jax.tree.map(lambda *splits: np.vstack(splits), *scorer.splits)
    slopes = trainable.decay_slopes(scorer.upward_key, state.trainer, rows)
    count = len(scorer.splits[0].values)
    return state.replace(trainer=_updated_parts(state.trainer, slopes, num_seen=count))


@functools.partial(low_effort_jit, static_argnames=("num_seen",))
def _updated_parts(trainer_state: Any, slopes: Sequence[Array], num_seen: int) -> Any:
    """The slopes are those of training rows, and then of validation rows."""
    parts = list(parts_of(trainer_state))
    for i, of_rows in enumerate(slopes):
        seen, unseen = jnp.split(of_rows, [num_seen])
        stderr = seen.std() * jnp.sqrt(1 / len(seen) + 1 / len(unseen))
        gap = seen.mean() - unseen.mean()
        decay = update(decay_of(parts[i]), gap, stderr, squared_norm(parts[i]))
        parts[i] = replace_decay(parts[i], decay)
    return with_parts(trainer_state, parts)
