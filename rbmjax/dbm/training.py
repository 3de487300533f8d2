"""Training a DBM: a layer at a time, and then all at once."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.sharding import Mesh

from rbmjax import couplings
from rbmjax._core.checks import check_steps
from rbmjax._core.mesh import takes_mesh
from rbmjax.data.arguments import CellMask, RowWeights, TrainingRows, compiled
from rbmjax.data.batch import Batch
from rbmjax.data.minibatches import make_minibatches
from rbmjax.dbm.inference import fit_mean_field
from rbmjax.dbm.model import DBM, as_rbm, check_dbm, from_rbm
from rbmjax.dbm.posterior import posterior_states
from rbmjax.dbn.model import DBN
from rbmjax.dbn.stacking import Propagate, greedy_stack
from rbmjax.kernels.keys import split
from rbmjax.rbm.model import RBM
from rbmjax.training.contrastive import Contrastive, chosen_trainer
from rbmjax.training.history import DeepState, History, TrainState
from rbmjax.training.loop import Monitor, scan_updates
from rbmjax.training.protocol import BatchTrainer, Info, Trainer
from rbmjax.training.supervised import check_unsupervised
from rbmjax.units.concat import Concat
from rbmjax.units.protocol import Units

_MEAN_FIELD_STEPS, _POSTERIOR_SWEEPS = 10, 5


@takes_mesh
@compiled("trainer", "num_steps", "batch_size", "propagate")
def pretrain(
    key: Array,
    dbm: DBM,
    data: TrainingRows,
    *,
    trainer: Trainer | Sequence[Trainer],
    num_steps: int | Sequence[int],
    batch_size: int,
    propagate: Propagate = "sample",
    sample_weight: RowWeights = None,
    observed: CellMask = None,
    mesh: Mesh | None = None,
) -> tuple[DBM, History]:
    """Train the DBM's matrices as a stack of RBMs (Salakhutdinov and Hinton 2009).

    In the DBM a middle layer hears from both sides, and in an RBM from one. So the stack has two
    copies of the visible layer, two of the top layer, and doubled weights in between. The result
    has one of each again, and is a start for `train`.

    Args:
        key: A random key.
        dbm: The model.
        data: Training rows, of shape `(rows, visible)`.
        trainer: One for all RBMs, or one for each.
        num_steps: Likewise, the updates.
        batch_size: Rows an update.
        propagate: As in `greedy_stack`.
        sample_weight: `(rows,)`, as in `rj.train`.
        observed: `(rows, visible)`, False at missing cells.
        mesh: Devices to split the work over, as in `fit`.

    Returns:
        The DBM, and a `History` with an entry for each RBM.

    Examples:
        >>> options = dict(trainer=rj.pcd(optax.adam(0.01)), num_steps=10, batch_size=3)
        >>> dbm, history = rj.dbm.pretrain(key, rj.init_dbm(key, (3, 2, 2)), np.eye(3), **options)
        >>> len(history.metrics)
        2
    """
    check_dbm(dbm)
    Batch(data, sample_weight, observed).check("data", dbm.visible.size)
    layers = list(map(RBM, dbm.units, dbm.units[1:], optax.tree.scale(2, dbm.weights)))
    if len(layers) < 2:
        raise ValueError("A DBM with one hidden layer is an RBM. Go straight to rj.dbm.train.")
    layers[0] = RBM(
        Concat((dbm.visible,) * 2), dbm.units[1], couplings.block([[dbm.weights[0]]] * 2)
    )
    layers[-1] = RBM(
        dbm.units[-2], Concat((dbm.units[-1],) * 2), couplings.block([[dbm.weights[-1]] * 2])
    )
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
    between = [(a.hidden, b.visible) for a, b in itertools.pairwise(stack.layers)]
    pairs = [first.visible.parts, *between, last.hidden.parts]
    lowest = [couplings.part(first.weights, visible=x) for x in _halves(first.visible)]
    highest = [couplings.part(last.weights, hidden=x) for x in _halves(last.hidden)]
    halved = (optax.tree.scale(0.5, rbm.weights) for rbm in middle)
    weights = couplings.blend(*lowest, 0.5), *halved, couplings.blend(*highest, 0.5)  # type: ignore[call-arg]
    units = tuple(ours.blended(theirs, jnp.float32(0.5)) for ours, theirs in pairs)
    return DBM(units, weights), history


def _halves(layer: Units) -> tuple[slice, slice]:
    return np.s_[: layer.size // 2], np.s_[layer.size // 2 :]


@takes_mesh
@compiled(
    "optimizer",
    "trainer",
    "num_steps",
    "batch_size",
    "mean_field_steps",
    "posterior_sweeps",
    "monitor",
    "every",
)
def train(
    key: Array,
    dbm: DBM,
    data: TrainingRows,
    *,
    num_steps: int,
    batch_size: int,
    optimizer: optax.GradientTransformation | None = None,
    trainer: Trainer | None = None,
    mean_field_steps: int = _MEAN_FIELD_STEPS,
    posterior_sweeps: int = _POSTERIOR_SWEEPS,
    sample_weight: RowWeights = None,
    observed: CellMask = None,
    state: TrainState | None = None,
    monitor: Monitor | None = None,
    every: int | None = None,
    mesh: Mesh | None = None,
) -> tuple[DBM, History]:
    """Train all layers at once, in one scan, on the likelihood or on the mean-field bound.

    Clamped Gibbs chains complete each row with its even hidden layers, and `trainer` updates
    `as_rbm(dbm)` from those rows. That RBM is also what its sampler and its penalty see.

    Options that are not arrays are static; see `rj.train` for the rest. `monitor` gets the DBM.

    Args:
        key: A random key.
        dbm: The model.
        data: Training rows, of shape `(rows, visible)`.
        num_steps: Updates.
        batch_size: Rows an update.
        optimizer: Short for `trainer=rj.pcd(optimizer, sampler=rj.gibbs(num_sweeps=5))`.
        trainer: `rj.pcd` or `rj.cd`.
        mean_field_steps: Iterations for each batch.
        posterior_sweeps: Gibbs sweeps of the hidden layers after those, from a draw of mean field.
            With 0, mean field completes the rows, and the upper weights tend to fade.
        sample_weight: `(rows,)`, as in `rj.train`.
        observed: `(rows, visible)`, False at missing cells.
        state: An earlier `history.state` to go on from.
        monitor: A pure function from the model to a dict of arrays to record.
        every: Steps between records.
        mesh: Devices to split the work over, as in `fit`.

    Returns:
        The trained model and its `History`.

    Examples:
        >>> options = dict(optimizer=optax.adam(0.01), num_steps=10, batch_size=3)
        >>> dbm, history = rj.dbm.train(key, rj.init_dbm(key, (3, 2, 2)), np.eye(3), **options)
        >>> int(history.state.step)
        10
    """
    check_dbm(dbm)
    table = Batch(data, sample_weight, observed).check("data", dbm.visible.size)
    check_steps("mean_field_steps", mean_field_steps)
    check_steps("posterior_sweeps", posterior_sweeps, least=0)
    batches = make_minibatches(table, batch_size)
    rule = Joint(chosen_trainer(trainer, optimizer), mean_field_steps, posterior_sweeps)
    return scan_updates(key, dbm, batches, rule, num_steps, state, monitor, every)


class _JointState(DeepState):
    @property
    def model(self) -> DBM:
        return from_rbm(self.parts[0].rbm)


@dataclasses.dataclass(frozen=True)
class Joint(BatchTrainer):
    """A trainer of a DBM."""

    inner: Contrastive
    mean_field_steps: int = _MEAN_FIELD_STEPS
    posterior_sweeps: int = 0

    def __post_init__(self) -> None:
        check_unsupervised([self.inner])

    def init(self, key: Array, dbm: DBM, data: Array) -> _JointState:
        even = jnp.hstack(fit_mean_field(dbm, data, None, self.mean_field_steps).means[::2])
        return _JointState((self.inner.init(key, as_rbm(dbm), even),))

    def update(self, key: Array, state: _JointState, batch: Batch) -> tuple[_JointState, Info]:
        dbm, observed = state.model, batch.observed
        q = fit_mean_field(dbm, batch.values, observed, self.mean_field_steps)
        states = q.means
        if self.posterior_sweeps:
            key, posterior_key = split(key)
            states = posterior_states(posterior_key, dbm, q, observed, self.posterior_sweeps)
        even = jnp.hstack(states[::2])
        if observed is not None:
            extra = even.shape[1] - observed.shape[1]
            observed = jnp.pad(observed != 0, [(0, 0), (0, extra)], constant_values=True)
        inner = dataclasses.replace(self.inner, optimizer=_between_neighbours(self.inner.optimizer))
        part, info = inner.update(
            key, state.parts[0], batch.replace(values=even, observed=observed)
        )
        return _JointState((part,)), info


def sampled_joint(inner: Contrastive) -> Joint:
    """`Joint` on the likelihood. Its chains need only a rough start."""
    return Joint(inner, mean_field_steps=1, posterior_sweeps=_POSTERIOR_SWEEPS)


def _between_neighbours(optimizer: optax.GradientTransformation) -> optax.GradientTransformation:
    """`optimizer`, blind to the weights between layers that do not touch."""

    def pruned(rbm: RBM) -> RBM:
        if isinstance(rbm.weights, couplings.Couplings):  # which has no such weights
            return rbm
        dbm = from_rbm(rbm)
        return as_rbm(dbm) if len(dbm.weights) > 2 else rbm

    def update(gradient: RBM, state: Any, rbm: RBM) -> tuple[RBM, Any]:
        steps, state = optimizer.update(pruned(gradient), state, rbm)
        return pruned(steps), state

    return optax.GradientTransformation(optimizer.init, update)
