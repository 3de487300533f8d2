"""Training a DBM: a layer at a time, and then all at once."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import optax
from jax import Array
from jax.sharding import Mesh

from rbmjax._checks import check_shape, check_steps, check_table
from rbmjax._compile import compiled
from rbmjax._data import ArrayInput
from rbmjax._mesh import takes_mesh
from rbmjax.dbm.inference import settle
from rbmjax.dbm.model import DBM, as_rbm, check_dbm, from_rbm
from rbmjax.dbn.model import DBN
from rbmjax.dbn.stacking import Propagate, greedy_stack
from rbmjax.rbm import RBM
from rbmjax.training.batches import make_feed
from rbmjax.training.contrastive import Contrastive, chosen_trainer
from rbmjax.training.history import DeepState, History, TrainState
from rbmjax.training.loop import Monitor, run
from rbmjax.training.protocol import Info, Trainer
from rbmjax.training.supervised import check_unsupervised
from rbmjax.units.concat import Concat

_MEAN_FIELD_STEPS = 10


@takes_mesh
@compiled("trainer", "num_steps", "batch_size", "propagate")
def pretrain(
    key: Array,
    dbm: DBM,
    data: ArrayInput,
    *,
    trainer: Trainer | Sequence[Trainer],
    num_steps: int | Sequence[int],
    batch_size: int,
    propagate: Propagate = "sample",
    sample_weight: ArrayInput = None,
    observed: ArrayInput = None,
    mesh: Mesh | None = None,
) -> tuple[DBM, History]:
    """Train the DBM's matrices as a stack of RBMs (Salakhutdinov and Hinton 2009).

    In the DBM a middle layer hears from both sides, and in an RBM from one. So the stack has two
    copies of the visible layer, two of the top layer, and doubled weights in between. The result
    has one of each again, and is a start for `train`. Its options are as in `greedy_stack`.
    """
    check_dbm(dbm)
    check_table("data", data.shape, dbm.visible.size)
    check_shape("observed", observed, data.shape, "one flag a cell")
    layers = list(map(RBM, dbm.units, dbm.units[1:], [2 * weights for weights in dbm.weights]))
    if len(layers) < 2:
        raise ValueError("A DBM with one hidden layer is an RBM. Go straight to rj.dbm.train.")
    layers[0] = RBM(Concat((dbm.visible,) * 2), dbm.units[1], jnp.tile(dbm.weights[0], (2, 1)))
    layers[-1] = RBM(dbm.units[-2], Concat((dbm.units[-1],) * 2), jnp.tile(dbm.weights[-1], 2))
    stack, history = greedy_stack(
        key,
        DBN(tuple(layers)),
        jnp.tile(data, 2),
        trainer=trainer,
        num_steps=num_steps,
        batch_size=batch_size,
        propagate=propagate,
        sample_weight=sample_weight,
        observed=None if observed is None else jnp.tile(observed, 2),
    )
    first, *middle, last = stack.layers
    assert isinstance(first.visible, Concat) and isinstance(last.hidden, Concat)
    between = [(a.hidden, b.visible) for a, b in zip(stack.layers, stack.layers[1:], strict=False)]
    pairs = [first.visible.parts, *between, last.hidden.parts]
    doubled = (
        sum(jnp.split(first.weights, 2)),
        *(rbm.weights for rbm in middle),
        sum(jnp.split(last.weights, 2, axis=1)),
    )
    units = tuple(ours.blended(theirs, jnp.float32(0.5)) for ours, theirs in pairs)
    return DBM(units, tuple(jnp.asarray(weights) / 2 for weights in doubled)), history


@takes_mesh
@compiled("optimizer", "trainer", "num_steps", "batch_size", "mean_field_steps", "monitor", "every")
def train(
    key: Array,
    dbm: DBM,
    data: ArrayInput,
    *,
    num_steps: int,
    batch_size: int,
    optimizer: optax.GradientTransformation | None = None,
    trainer: Trainer | None = None,
    mean_field_steps: int = _MEAN_FIELD_STEPS,
    sample_weight: ArrayInput = None,
    observed: ArrayInput = None,
    state: TrainState | None = None,
    monitor: Monitor | None = None,
    every: int | None = None,
    mesh: Mesh | None = None,
) -> tuple[DBM, History]:
    """Climb the mean-field bound in all layers at once, in one scan.

    Mean field completes each row with its even hidden layers, and `trainer` updates `as_rbm(dbm)`
    from those rows. That RBM is also what its sampler and its penalty see.

    Options that are not arrays are static; see `rj.train` for the rest. `monitor` gets the DBM.

    Args:
        optimizer: Short for `trainer=rj.pcd(optimizer, sampler=rj.gibbs(num_sweeps=5))`.
        trainer: `rj.pcd` or `rj.cd`.
        mean_field_steps: Iterations for each batch.
    """
    check_dbm(dbm)
    check_table("data", data.shape, dbm.visible.size)
    check_steps("mean_field_steps", mean_field_steps)
    feed = make_feed(data, batch_size, sample_weight, observed)
    rule = Joint(chosen_trainer(trainer, optimizer), mean_field_steps)
    return run(key, dbm, feed, rule, num_steps, state, monitor, every)


class _JointState(DeepState):
    @property
    def model(self) -> DBM:
        return from_rbm(self.parts[0].rbm)


@dataclasses.dataclass(frozen=True)
class Joint:
    """A trainer of a DBM."""

    inner: Contrastive
    mean_field_steps: int = _MEAN_FIELD_STEPS

    def __post_init__(self) -> None:
        check_unsupervised([self.inner])

    def init(self, key: Array, dbm: DBM, data: Array) -> _JointState:
        return _JointState((self.inner.init(key, as_rbm(dbm), self._even(dbm, data, None)),))

    def step(
        self,
        key: Array,
        state: _JointState,
        batch: Array,
        *,
        sample_weight: Array | None = None,
        observed: Array | None = None,
    ) -> tuple[_JointState, Info]:
        rows = self._even(state.model, batch, observed)
        if observed is not None:
            extra = rows.shape[1] - batch.shape[1]
            observed = jnp.pad(observed != 0, [(0, 0), (0, extra)], constant_values=True)
        trainer = dataclasses.replace(
            self.inner, optimizer=_between_neighbours(self.inner.optimizer)
        )
        part, info, _ = trainer.step_and_dream(key, state.parts[0], rows, sample_weight, observed)
        return _JointState((part,)), info

    def _even(self, dbm: DBM, v: Array, observed: Array | None) -> Array:
        return jnp.hstack(settle(dbm, v, observed, self.mean_field_steps).means[::2])


def _between_neighbours(optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    """`optimizer`, blind to the weights between layers that do not touch."""

    def pruned(rbm: RBM) -> RBM:
        dbm = from_rbm(rbm)
        return as_rbm(dbm) if len(dbm.weights) > 2 else rbm

    def update(gradient: RBM, state: Any, rbm: RBM) -> tuple[RBM, Any]:
        steps, state = optimizer.update(pruned(gradient), state, rbm)
        return pruned(steps), state

    return optax.GradientTransformation(optimizer.init, update)
