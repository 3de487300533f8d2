"""Move the weight decay to where the validation rows have nothing to gain by scaling the weights.

`training/decay.py` derives that balance, and holds the decay in the optimiser's state.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax._core.compiling import low_effort_jit
from rbmjax._core.hosts import to_host
from rbmjax.fitting.scoring import LARGE_ERROR, SMALL_ERROR, Scorer
from rbmjax.rbm.trainable import Trainable
from rbmjax.training.decay import decay_of, replace_decay, work
from rbmjax.training.history import TrainState, parts_of, with_parts

_MOST_CHANGE, _RISE_IN_DOUBT = 2, 1.5
_MOST_IN_DOUBT = 6e-3  # beyond it, a model underfits long before it is easy to anneal


def update(decay: Array, gap: Array, stderr: Any, work: Array) -> Array:
    """To within a standard error of gap / work, by a factor of 2 at most."""
    size = work + jnp.finfo(decay.dtype).tiny
    wanted = jnp.clip(decay, (gap - stderr) / size, (gap + stderr) / size)
    return jnp.clip(wanted, decay / _MOST_CHANGE, decay * _MOST_CHANGE)


def least_change(log_z_error: float, must_hold: bool = False) -> float:
    """A lower decay sharpens a model, and one too sharp for the annealer cannot be trusted."""
    if log_z_error > LARGE_ERROR:
        return _RISE_IN_DOUBT
    return float(must_hold or log_z_error > SMALL_ERROR)


def current(state: TrainState) -> float:
    """That of the lowest layer in training."""
    return float(decay_of(parts_of(state.trainer)[0]))


def balanced(
    state: TrainState, trainable: Trainable, scorer: Scorer, least: float
) -> tuple[TrainState, bool]:
    """With the decay of each of its layers updated, and whether the lowest is near its balance.

    The top one ends at `least` times what it was or more, as far as doubt may raise a decay. The
    directed layers below it have no part in log Z.
    """
    assert trainable.decay_slopes is not None
    rows = jax.tree.map(lambda *splits: np.vstack(splits), *scorer.splits)
    slopes = trainable.decay_slopes(scorer.upward_key, state.trainer, rows)
    count, sizes = len(scorer.splits[0].values), scorer.surprises
    gaps = np.array([gap_between(to_host(x), sizes, count) for x in slopes], np.float32)
    moved = state.replace(trainer=_updated_parts(state.trainer, gaps, np.float32(least)))
    return moved, not current(moved) >= _MOST_CHANGE * current(state) > 0


def gap_between(slopes: np.ndarray, surprises: np.ndarray, num_seen: int) -> tuple[float, float]:
    """The mean slope of the first rows less that of the others, and its standard error.

    Unusual rows have steep slopes whether or not they were seen, and a few of them would drown the
    gap. So what a row's surprise under independent units predicts is taken out first.
    """
    if not np.isfinite(slopes).all():
        return 0.0, np.inf
    sizes = (surprises - surprises.mean()) / (surprises.std() + 1e-6)
    design = np.column_stack([np.arange(len(slopes)) < num_seen, np.vander(sizes, 3)])
    factors = np.linalg.lstsq(design, slopes)[0]
    spread = (slopes - design @ factors)[:num_seen].std()
    return factors[0], spread * np.sqrt(1 / num_seen + 1 / (len(slopes) - num_seen))


@low_effort_jit
def _updated_parts(trainer_state: Any, gaps: Array, least: Array) -> Any:
    parts = list(parts_of(trainer_state))
    for i, (gap, stderr) in enumerate(gaps):
        decay = update(before := decay_of(parts[i]), gap, stderr, work(parts[i]))
        if i == len(gaps) - 1:
            floor = jnp.minimum(least * before, jnp.maximum(before, _MOST_IN_DOUBT))
            decay = jnp.maximum(decay, floor)
        parts[i] = replace_decay(parts[i], decay.astype(before.dtype))
    return with_parts(trainer_state, parts)
