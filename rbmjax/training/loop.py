"""The training scan."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from rbmjax._checks import check_count, check_table
from rbmjax._compile import compiled
from rbmjax._data import ArrayInput
from rbmjax.rbm import RBM, check_rbm, in_one_dtype
from rbmjax.training.batches import Cursor, Feed, make_feed, make_salt
from rbmjax.training.history import History, TrainState, parts_of
from rbmjax.training.protocol import Trainer, check_trainer
from rbmjax.units.categorical import Categorical
from rbmjax.units.concat import Concat
from rbmjax.units.matching import parameter_dtype

Metrics = dict[str, Array]
Monitor = Callable[[Any], Metrics]

_DEFAULT_RECORDS = 100


@compiled("trainer", "num_steps", "batch_size", "monitor", "every")
def train(
    key: Array,
    rbm: RBM,
    data: ArrayInput,
    *,
    trainer: Trainer,
    num_steps: int,
    batch_size: int,
    sample_weight: ArrayInput = None,
    observed: ArrayInput = None,
    state: TrainState | None = None,
    monitor: Monitor | None = None,
    every: int | None = None,
) -> tuple[RBM, History]:
    """Make `num_steps` updates in one scan. Values are not checked: `fit` does that.

    The trainer, the monitor and the counts are static.

    Args:
        data: `(rows, visible)`, of any numeric type. Each epoch uses every row, in a new order.
        batch_size: Rows an update, or all of them if there are fewer.
        sample_weight: `(rows,)`. A row of weight 2 comes up twice as often as one of weight 1.
        observed: `(rows, visible)`, False at missing cells.
        state: An earlier `history.state`, from which `rbm` goes on. With the same key, N steps
            and then M more give the model of one run of N + M.
        monitor: A pure function from the model to a dict of arrays, which joins each record.
        every: Steps between records, by default a hundredth of the run. The last step is
            always recorded.
    """
    check_rbm(rbm)
    check_table("data", data.shape, rbm.visible.size)
    feed = make_feed(data, batch_size, sample_weight, observed)
    return run(key, rbm, feed, trainer, num_steps, state, monitor, every)


def run(
    key: Array,
    model: Any,
    feed: Feed,
    trainer: Any,
    num_steps: int,
    state: TrainState | None,
    monitor: Monitor | None,
    every: int | None,
) -> tuple[Any, History]:
    """Scan over records, each of which advances the run by `every` steps."""
    check_count("num_steps", num_steps, least=0)
    every = max(1, -(-num_steps // _DEFAULT_RECORDS)) if every is None else every
    check_count("every", every)
    fresh = begin(key, model, feed, trainer)
    state = fresh if state is None else _resume(state, fresh)
    no_totals = zero_totals(key, state, feed, trainer)

    def record(state: TrainState, length: Array) -> tuple[TrainState, Metrics]:
        state, totals = advance(key, state, feed, trainer, length, no_totals)
        means = {name: total / length.astype(total.dtype) for name, total in totals.items()}
        watched = {} if monitor is None else monitor(state.model)
        return state, {"step": state.step, **means, **watched}

    lengths = jnp.minimum(every, jnp.arange(num_steps, 0, -every, dtype=jnp.int32))
    state, metrics = lax.scan(record, state, lengths)
    return state.model, History(metrics, state, ladder=state.ladder)


@compiled("trainer")
def begin(key: Array, model: Any, feed: Feed, trainer: Any) -> TrainState:
    """The state of a run before its first step."""
    check_trainer(trainer)
    model = in_one_dtype(model)
    row_key, init_key = jax.random.split(_keys(key)[0])
    zero = jnp.zeros((), jnp.int32)
    units = model.visible
    if feed.labels is not None and not isinstance(model, RBM):
        units = Concat(
            (units, Categorical.init(1, feed.labels.count, dtype=parameter_dtype(units)))
        )
    trainer_state = trainer.init(init_key, model, feed.starting_rows(row_key, units))
    return TrainState(zero, trainer_state, Cursor(zero, zero))


@compiled("trainer")
def advance(
    key: Array, state: TrainState, feed: Feed, trainer: Trainer, length: Any, totals: Metrics
) -> tuple[TrainState, Metrics]:
    """Take `length` steps, and add the trainer's diagnostics to `totals`.

    `length` is traced and a step's randomness depends on its number alone, so one program serves
    any way of cutting a run into pieces, and all ways end alike.
    """
    _, order_key, step_key = _keys(key)
    salt = make_salt(order_key)

    def step(_: Array, carry: tuple[TrainState, Metrics]) -> tuple[TrainState, Metrics]:
        state, totals = carry
        rows, cursor = feed.next_rows(salt, state.cursor)
        step_state, info = _update(
            jax.random.fold_in(step_key, state.step), state.trainer, feed, rows, trainer
        )
        totals = {name: total + info[name] for name, total in totals.items()}
        return TrainState(state.step + 1, step_state, cursor), totals

    return lax.fori_loop(0, length, step, (state, totals))


@compiled("trainer")
def zero_totals(key: Array, state: TrainState, feed: Feed, trainer: Trainer) -> Metrics:
    """Zeros in the shape of the trainer's diagnostics."""
    rows = jnp.zeros(feed.batch_size, jnp.int32)
    _, info = jax.eval_shape(lambda: _update(key, state.trainer, feed, rows, trainer))
    return jax.tree.map(jnp.zeros_like, info)


def _update(
    key: Array, trainer_state: Any, feed: Feed, rows: Array, trainer: Trainer
) -> tuple[Any, Metrics]:
    """One step of the trainer, with its diagnostics flattened to named floats."""
    lift_key, trainer_key = jax.random.split(key)
    batch, weight, observed = feed.take(lift_key, rows)
    trainer_state, info = trainer.step(
        trainer_key, trainer_state, batch, sample_weight=weight, observed=observed
    )
    dtype = _rbms(trainer_state)[0].weights.dtype
    return trainer_state, {
        jax.tree_util.keystr(path, simple=True, separator="/"): jnp.asarray(value, dtype)
        for path, value in jax.tree.leaves_with_path(info)
    }


def _keys(key: Array) -> Array:
    """One key each for a run's start, its order of rows, and its steps."""
    return jax.random.split(key, 3)


def _resume(state: TrainState, fresh: TrainState) -> TrainState:
    """`state` with the model of `fresh`. A trainer's state may be any kind of pytree."""
    if _layout(state) != _layout(fresh):
        raise ValueError(
            "state does not fit this run. Pass the history.state of a train with the same shape "
            "of model, the same kind of trainer and optimiser, and as many chains."
        )
    new = dict(zip(map(id, _rbms(state.trainer)), _rbms(fresh.trainer), strict=True))
    return jax.tree.map(lambda x: new.get(id(x), x), state, is_leaf=lambda x: id(x) in new)


def _rbms(trainer_state: Any) -> list[RBM]:
    return [part.rbm for part in parts_of(trainer_state)]


def _layout(tree: Any) -> Any:
    return jax.tree.structure(tree), [jnp.shape(leaf) for leaf in jax.tree.leaves(tree)]
