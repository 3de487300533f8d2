"""The training scan."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh

from rbmjax._checks import check_count, check_steps, check_table
from rbmjax._compile import compiled
from rbmjax._data import ArrayInput
from rbmjax._memory import check_fits
from rbmjax._mesh import spread, takes_mesh
from rbmjax.rbm import RBM, check_rbm, in_one_dtype
from rbmjax.training.batches import Cursor, Feed, make_feed
from rbmjax.training.history import History, TrainState, parts_of
from rbmjax.training.protocol import Trainer, check_trainer
from rbmjax.training.shuffling import make_salt
from rbmjax.units.categorical import Categorical
from rbmjax.units.concat import Concat
from rbmjax.units.matching import parameter_dtype

Metrics = dict[str, Array]
Monitor = Callable[[Any], Metrics]
_Carry = tuple[TrainState, Metrics]

_DEFAULT_RECORDS = 100
_BATCHES_AT_ONCE = 16  # shuffling takes many small operations, whatever the number of rows


@takes_mesh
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
    mesh: Mesh | None = None,
) -> tuple[RBM, History]:
    """Make `num_steps` updates in one scan. Only `fit` checks that values suit the units.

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
        mesh: Devices to split batches and chains over. Each holds all of `data`.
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
    check_steps("num_steps", num_steps, least=0)
    every = max(1, -(-num_steps // _DEFAULT_RECORDS)) if every is None else every
    check_count("every", every)
    check_fits(
        f"{num_steps // every:,} records", 4 * (num_steps // every), jnp.float32, "Raise every.", 1
    )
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
    model, keys = spread(in_one_dtype(model)), _Keys.of(key)
    zero = jnp.zeros((), jnp.int32)
    units = model.visible
    if feed.labels is not None and not isinstance(model, RBM):
        units = Concat(
            (units, Categorical.init(1, feed.labels.count, dtype=parameter_dtype(units)))
        )
    rows = feed.take_complete(keys.fill, rows_to_begin(key, feed), units)
    return spread(TrainState(zero, trainer.init(keys.init, model, rows), Cursor(zero, zero)))


@jax.jit
def rows_to_begin(key: Array, feed: Feed) -> Array:
    return feed.starting_rows(make_salt(_Keys.of(key).start))


@jax.jit(static_argnums=3)
def rows_ahead(key: Array, feed: Feed, cursor: Cursor, num_batches: int) -> Array:
    return feed.rows_from(make_salt(_Keys.of(key).order), cursor, num_batches)


@compiled("trainer")
def advance(
    key: Array, state: TrainState, feed: Feed, trainer: Trainer, length: Any, totals: Metrics
) -> tuple[TrainState, Metrics]:
    """Take `length` steps, and add the trainer's diagnostics to `totals`.

    `length` is traced and a step's randomness depends on its number alone, so one program serves
    any way of cutting a run into pieces, and all ways end alike.
    """
    step_key = _Keys.of(key).steps

    def some_steps(index: Array, carry: _Carry) -> _Carry:
        batches = rows_ahead(key, feed, carry[0].cursor, _BATCHES_AT_ONCE)

        def step(place: Array, carry: _Carry) -> _Carry:
            state, totals = carry
            key = jax.random.fold_in(step_key, state.step)
            moved, info = _update(key, state, feed, batches[place], trainer)
            totals = {name: total + info[name] for name, total in totals.items()}
            return spread(
                (TrainState(state.step + 1, moved, feed.after_batch(state.cursor)), totals)
            )

        count = jnp.minimum(length - index * _BATCHES_AT_ONCE, _BATCHES_AT_ONCE)
        return lax.fori_loop(0, count, step, carry)

    return lax.fori_loop(0, -(-length // _BATCHES_AT_ONCE), some_steps, spread((state, totals)))


@compiled("trainer")
def zero_totals(key: Array, state: TrainState, feed: Feed, trainer: Trainer) -> Metrics:
    """Zeros in the shape of the trainer's diagnostics."""
    rows = jnp.zeros(feed.batch_size, jnp.int32)
    _, info = jax.eval_shape(lambda: _update(key, state, feed, rows, trainer))
    return spread(jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), info))


def _update(
    key: Array, state: TrainState, feed: Feed, rows: Array, trainer: Trainer
) -> tuple[Any, Metrics]:
    """One step of the trainer, with its diagnostics flattened to named floats."""
    lift_key, trainer_key = jax.random.split(key)
    batch, weight, observed = feed.take(lift_key, rows, state.step)
    trainer_state, info = trainer.step(
        trainer_key, state.trainer, batch, sample_weight=weight, observed=observed
    )
    dtype = _rbms(trainer_state)[0].weights.dtype
    return trainer_state, {
        jax.tree_util.keystr(path, simple=True, separator="/"): jnp.asarray(value, dtype)
        for path, value in jax.tree.leaves_with_path(info)
    }


class _Keys(NamedTuple):
    """A run's keys: three for its start, then those of its order of rows and of its steps."""

    start: Array
    fill: Array
    init: Array
    order: Array
    steps: Array

    @classmethod
    def of(cls, key: Array) -> "_Keys":
        first, order, steps = jax.random.split(key, 3)
        start, init, fill = jax.random.split(first, 3)
        return cls(start, fill, init, order, steps)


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
