"""The training scan."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh

from rbmjax._core.checks import check_count, check_steps, layout_of
from rbmjax._core.compiling import low_effort_jit
from rbmjax._core.memory import check_fits
from rbmjax._core.mesh import shard, takes_mesh
from rbmjax.data.arguments import CellMask, RowWeights, TrainingRows, compiled
from rbmjax.data.batch import Batch
from rbmjax.data.minibatches import Cursor, Minibatches, make_minibatches
from rbmjax.kernels.keys import fold_in, split, split_keys
from rbmjax.rbm.model import RBM, check_rbm, in_one_dtype
from rbmjax.tables.naming import named_like
from rbmjax.training.history import History, TrainState, parts_of
from rbmjax.training.protocol import Trainer, require_trainer
from rbmjax.units.categorical import Categorical
from rbmjax.units.concat import Concat
from rbmjax.units.matching import parameter_dtype

Metrics = dict[str, Array]
Monitor = Callable[[Any], Metrics]
_Carry = tuple[TrainState, Metrics]

_DEFAULT_RECORDS = 100
_BATCHES_AT_ONCE = 16  # shuffling takes many small operations, whatever the number of rows


class RunKeys(NamedTuple):
    """A run's keys: three for its start, then those of its order of rows and of its steps."""

    start: Array
    fill: Array
    init: Array
    order: Array
    steps: Array

    @classmethod
    def of(cls, key: Array) -> "RunKeys":
        first, order, steps = split_keys(key, 3)
        start, init, fill = split_keys(first, 3)
        return cls(start, fill, init, order, steps)


@takes_mesh
@compiled("trainer", "num_steps", "batch_size", "monitor", "every")
def train(
    key: Array,
    rbm: RBM,
    data: TrainingRows,
    *,
    trainer: Trainer,
    num_steps: int,
    batch_size: int,
    sample_weight: RowWeights = None,
    observed: CellMask = None,
    state: TrainState | None = None,
    monitor: Monitor | None = None,
    every: int | None = None,
    mesh: Mesh | None = None,
) -> tuple[RBM, History]:
    """Make `num_steps` updates in one scan. Only `fit` checks that values suit the units.

    The trainer, the monitor and the counts are static.

    Args:
        key: A random key.
        rbm: The model to start from.
        data: `(rows, visible)`, of any numeric type. Each epoch uses every row, in a new order.
        trainer: The update rule, such as `rj.pcd(optax.adam(0.01))`.
        num_steps: Updates.
        batch_size: Rows an update, or all of them if there are fewer.
        sample_weight: `(rows,)`. A row of weight 2 comes up twice as often as one of weight 1.
        observed: `(rows, visible)`, False at missing cells.
        state: An earlier `history.state`, from which `rbm` goes on. With the same key, N steps and
            then M more give the model of one run of N + M.
        monitor: A pure function from the model to a dict of arrays, which joins each record.
        every: Steps between records, by default a hundredth of the run. The last step is always
            recorded.
        mesh: Devices to split batches and chains over. Each holds all of `data`.

    Returns:
        The trained model and its `History`.

    Examples:
        >>> options = dict(trainer=rj.pcd(optax.adam(0.01)), num_steps=10, batch_size=3)
        >>> rbm, history = rj.train(key, rj.init_rbm(key, 3, 2), np.eye(3), every=5, **options)
        >>> history.metrics['step'].tolist()
        [5, 10]
    """
    check_rbm(rbm)
    table = Batch(data, sample_weight, observed).check("data", rbm.visible.size)
    batches = make_minibatches(table, batch_size)
    return scan_updates(key, rbm, batches, trainer, num_steps, state, monitor, every)


def scan_updates(
    key: Array,
    model: Any,
    batches: Minibatches,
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
    keys = RunKeys.of(key)
    fresh = begin(keys, model, batches, trainer)
    state = fresh if state is None else _resume(state, fresh)
    no_totals = zero_totals(key, state, batches, trainer)

    def record(state: TrainState, length: Array) -> tuple[TrainState, Metrics]:
        state, totals = advance(keys, state, batches, trainer, length, no_totals)
        means = {name: total / length.astype(total.dtype) for name, total in totals.items()}
        watched = {} if monitor is None else monitor(state.model)
        return state, {"step": state.step, **means, **watched}

    lengths = jnp.minimum(every, jnp.arange(num_steps, 0, -every, dtype=jnp.int32))
    state, metrics = lax.scan(record, state, lengths)
    return state.model, History(metrics, state, ladder=state.ladder)


@compiled("trainer", jit=low_effort_jit)
def begin(keys: RunKeys, model: Any, batches: Minibatches, trainer: Any) -> TrainState:
    """The state of a run before its first step."""
    require_trainer(trainer)
    model = shard(in_one_dtype(model))
    zero = jnp.zeros((), jnp.int32)
    units, labels = model.visible, batches.table.labels
    if labels is not None and batches.upward_pass is None and units.size == batches.width:
        units = Concat((units, Categorical.init(1, labels.count, dtype=parameter_dtype(units))))
    places = batches.starting_rows(keys.start)
    rows = batches.take_complete(keys.fill, places, units)
    batch = batches.take(keys.fill, places, 0)
    state = trainer.init(keys.init, model, rows, **_any_context(batch))
    return shard(TrainState(zero, state, Cursor(zero, zero)))


@compiled("trainer")
def advance(
    keys: RunKeys,
    state: TrainState,
    batches: Minibatches,
    trainer: Trainer,
    length: Any,
    totals: Metrics,
) -> tuple[TrainState, Metrics]:
    """Take `length` steps, and add the trainer's diagnostics to `totals`.

    `length` is traced and a step's randomness depends on its number alone, so one program serves
    any way of cutting a run into pieces, and all ways end alike.
    """

    def some_steps(index: Array, carry: _Carry) -> _Carry:
        rows = batches.rows_from(keys.order, carry[0].cursor, _BATCHES_AT_ONCE)

        def step(place: Array, carry: _Carry) -> _Carry:
            state, totals = carry
            key = fold_in(keys.steps, state.step)
            moved, info = _update(key, state, batches, rows[place], trainer)
            totals = {name: total + info[name] for name, total in totals.items()}
            return shard(
                (TrainState(state.step + 1, moved, batches.after_batch(state.cursor)), totals)
            )

        count = jnp.minimum(length - index * _BATCHES_AT_ONCE, _BATCHES_AT_ONCE)
        return lax.fori_loop(0, count, step, carry)

    return lax.fori_loop(0, -(-length // _BATCHES_AT_ONCE), some_steps, shard((state, totals)))


@compiled("trainer")
def zero_totals(key: Array, state: TrainState, batches: Minibatches, trainer: Trainer) -> Metrics:
    """Zeros in the shape of the trainer's diagnostics."""
    rows = jnp.zeros(batches.batch_size, jnp.int32)
    _, info = jax.eval_shape(lambda: _update(key, state, batches, rows, trainer))
    return shard(jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), info))


def _update(
    key: Array, state: TrainState, batches: Minibatches, rows: Array, trainer: Trainer
) -> tuple[Any, Metrics]:
    """One step of the trainer, with its diagnostics flattened to named floats."""
    upward_key, trainer_key = split(key)
    batch = batches.take(upward_key, rows, state.step)
    trainer_state, info = trainer.step(
        trainer_key,
        state.trainer,
        batch.values,
        sample_weight=batch.weight,
        observed=batch.observed,
        **_any_context(batch),
    )
    trainer_state = named_like(trainer_state, state.trainer)  # a trainer may build its units anew
    dtype = parts_of(trainer_state)[0].rbm.dtype
    return trainer_state, {
        jax.tree_util.keystr(path, simple=True, separator="/"): jnp.asarray(value, dtype)
        for path, value in jax.tree.leaves_with_path(info)
    }


def _any_context(batch: Batch) -> dict[str, Array]:
    """Only the trainers of conditional models need take one."""
    return {} if batch.context is None else {"context": batch.context}


def _resume(state: TrainState, fresh: TrainState) -> TrainState:
    """`state` with the model of `fresh`. A trainer's state may be any kind of pytree."""
    state = named_like(state, fresh)
    if layout_of(state) != layout_of(fresh):
        raise ValueError(
            "state does not fit this run. Pass the history.state of a train with the same shape "
            "of model, the same kind of trainer and optimiser, and as many chains."
        )
    new = dict(zip(map(id, state.rbms), fresh.rbms, strict=True))
    return jax.tree.map(lambda x: new.get(id(x), x), state, is_leaf=lambda x: id(x) in new)
