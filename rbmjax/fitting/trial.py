"""Choosing the weight decay where the user holds no rows out: short runs on folds of the data."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from rbmjax._core.compiling import jit, low_effort_jit
from rbmjax._core.hosts import to_host
from rbmjax.data.batch import Batch
from rbmjax.data.source import has_missing, sample_size
from rbmjax.fitting.defaults import (
    FIRST_KNEE,
    MOMENTUM,
    Options,
    Settings,
    can_be_annealed,
    default_rate,
    first_decay,
)
from rbmjax.fitting.rules import decay as decay_rule
from rbmjax.fitting.trainer import DefaultTrainer
from rbmjax.kernels.draws import uniform
from rbmjax.kernels.keys import numpy_generator, split, split_keys
from rbmjax.rbm.init import untrained
from rbmjax.rbm.model import RBM
from rbmjax.rbm.trainable import Trainable
from rbmjax.sampling.missing import fill
from rbmjax.training.decay import decay_of, replace_decay, undirected_slopes, work
from rbmjax.units.matching import match, neutral

_MOST_ROWS, _FEW_ROWS = 4096, 1000
_FOLDS_OF_FEW, _FOLDS_OF_MANY = 5, 2
_ROUNDS, _STEPS_PER_ROUND, _BATCH_SIZE = 20, 50, 64
_RATE_FACTOR = 2  # the run is short, and has no chains that must keep up


def applies_to(trainable: Trainable, options: Options) -> bool:
    """Whether it trains a model of the rows alone, and the user has left it free."""
    model = trainable.to_model(trainable.start)
    is_free = (options.trainer, options.num_steps, options.weight_decay) == (None, None, None)
    is_plain = not (model.num_labels or model.context_size) and can_be_annealed(model.rbms[0])
    is_free &= "weight_decay" not in trainable.defaults.settings
    return is_free and is_plain and trainable.upward_pass is None


def with_its_decay(settings: Settings, trainable: Trainable, decay: float) -> Settings:
    """The trial is of one RBM, so in a deeper model it only guards against too little decay."""
    least = 0 if trainable.is_first_rbm else settings["weight_decay"]
    return settings | {"weight_decay": max(decay, least)}


def decay_by_trial(key: Array, rbm: RBM, data: Batch) -> float:
    """Each fold trains a new RBM on all rows but its own. All share a decay, which adapts.

    Every row is seen by some folds and not by another, so the gap between those has little noise.
    They train by CD, whose chains cannot stick.
    """
    row_key, fold_key, init_key, start_key, round_key = split_keys(key, 5)
    places = data.some_places(row_key, sample_size(_MOST_ROWS, rbm.visible.size))
    # Counts stand for copies, which may part. A row that only its weight repeats stays whole.
    owners = np.arange(len(places)) if data.has_counts else places
    groups = np.unique(owners, return_inverse=True)[1]
    num_rows = int(groups.max()) + 1
    count = min(_FOLDS_OF_FEW if num_rows < _FEW_ROWS else _FOLDS_OF_MANY, num_rows)
    if count < 2:
        return first_decay(data.num_rows)
    folds = numpy_generator(fold_key).permutation(num_rows)[groups] % count
    is_held_out = folds == np.arange(count)[:, None]
    rows = np.asarray(data.values[places], rbm.dtype)
    has_holes = has_missing(rows)
    # A decay stands for a prior, which counts for less as the rows grow.
    num_seen = num_rows * (count - 1) // count
    rate, length = _RATE_FACTOR * default_rate(rbm.hidden.size), _ROUNDS * _STEPS_PER_ROUND
    first = np.float32(first_decay(num_seen))
    numbers = np.float32(rate), np.float32(length), first, FIRST_KNEE * first
    trainer = DefaultTrainer(*numbers, "gibbs", num_chains=None, num_sweeps=1, momentum=MOMENTUM)
    new = untrained(init_key, RBM(match(rbm.visible, rows), neutral(rbm.hidden), rbm.weights))
    states = _first_states(start_key, trainer, new, rows, is_held_out)
    for key in split_keys(round_key, _ROUNDS):
        states = _round(key, trainer, states, rows, is_held_out, has_holes)
        decay = to_host(decay_of(states))[0].item()  # it waits, so that Ctrl-C is heard
    # A trial that diverged has a decay of NaN.
    return decay * num_seen / data.num_rows if decay > 0 else first_decay(data.num_rows)


@low_effort_jit
def _first_states(key: Array, trainer: DefaultTrainer, rbm: RBM, rows: Array, folds: Array) -> Any:
    return jax.vmap(lambda _: trainer.init(key, rbm, rows))(folds)


@functools.partial(jit, static_argnames="has_holes")
def _round(
    key: Array, trainer: DefaultTrainer, states: Any, rows: Array, folds: Array, has_holes: bool
) -> Any:
    """`folds` is True at each one's held-out rows."""

    def of_fold(key: Array, state: Any, is_held_out: Array) -> tuple[Any, Array, Array]:
        def step(state: Any, keys: Array) -> tuple[Any, None]:
            batch = rows[
                seen[(num_seen * uniform(keys[0], (_BATCH_SIZE,), rows.dtype)).astype(int)]
            ]
            observed = ~jnp.isnan(batch) if has_holes else None
            return trainer.step(keys[1], state, batch, observed=observed)[0], None

        seen, num_seen = jnp.argsort(is_held_out), jnp.sum(~is_held_out)
        step_key, fill_key = split(key)
        state = lax.scan(step, state, split(step_key, (_STEPS_PER_ROUND, 2)))[0]
        whole = fill(fill_key, state.rbm, rows, ~jnp.isnan(rows)) if has_holes else rows
        slopes = undirected_slopes(state.rbm, whole)
        gap = slopes.mean(where=~is_held_out) - slopes.mean(where=is_held_out)
        return state, gap, work(state)

    states, gaps, sizes = jax.vmap(of_fold)(split(key, len(folds)), states, folds)
    return replace_decay(states, decay_rule.update(decay_of(states), gaps.mean(), 0, sizes.mean()))
