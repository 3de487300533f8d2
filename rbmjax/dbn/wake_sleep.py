"""The up-down algorithm, which trains all of a DBN at once."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array
from jax.sharding import Mesh

from rbmjax._core.mesh import takes_mesh
from rbmjax.data.arguments import CellMask, ClassLabels, RowWeights, TrainingRows, compiled
from rbmjax.data.batch import Batch
from rbmjax.data.labels import check_has_labels
from rbmjax.data.minibatches import make_minibatches
from rbmjax.dbn.building import untie
from rbmjax.dbn.model import DBN, upward
from rbmjax.dbn.passes import draw_down
from rbmjax.rbm.energies import sample_hidden, visible_field
from rbmjax.rbm.model import RBM, transpose
from rbmjax.sampling.missing import fill_any
from rbmjax.training.contrastive import Contrastive, cd, chosen_trainer
from rbmjax.training.descent import Descent, DescentState
from rbmjax.training.history import DeepState, History, TrainState
from rbmjax.training.loop import Monitor, scan_updates
from rbmjax.training.protocol import BatchTrainer, Info, Trainer
from rbmjax.units.parts import log_conditional


@takes_mesh
@compiled("optimizer", "trainer", "num_steps", "batch_size", "monitor", "every")
def up_down(
    key: Array,
    dbn: DBN,
    data: TrainingRows,
    *,
    num_steps: int,
    batch_size: int,
    optimizer: optax.GradientTransformation | None = None,
    trainer: Trainer | None = None,
    labels: ClassLabels = None,
    sample_weight: RowWeights = None,
    observed: CellMask = None,
    state: TrainState | None = None,
    monitor: Monitor | None = None,
    every: int | None = None,
    mesh: Mesh | None = None,
) -> tuple[DBN, History]:
    """Untie q from p, and fine-tune both in one scan (Hinton, Osindero and Teh 2006).

    A step draws up from a batch with q, and fits p's conditionals to those states. It updates the
    top RBM. Then it draws down with p from the ends of the top's chains, and fits q to those. The
    two halves climb different objectives, which the history has as `wake`, the mean log p of the
    states drawn up, and `sleep`, the mean log q of those drawn down.

    Options that are not arrays are static; see `rj.train` for the rest. `monitor` gets the DBN.

    Args:
        key: A random key.
        dbn: The model.
        data: Training rows, of shape `(rows, visible)`.
        num_steps: Updates.
        batch_size: Rows an update.
        optimizer: Short for `trainer=rj.cd(optimizer, sampler=rj.gibbs(num_sweeps=5))`. CD cannot
            feel the weights of far clusters, and lets them drift.
        trainer: `rj.cd`, `rj.pcd` or `rj.hybrid`, for the top RBM. Its optimiser and centering
            serve the other layers too, and its penalty those of p.
        labels: `(rows,)`, for a DBN with labels; -1 for a row without one.
        sample_weight: `(rows,)`, as in `rj.train`.
        observed: `(rows, visible)`, False at missing cells.
        state: An earlier `history.state` to go on from.
        monitor: A pure function from the model to a dict of arrays to record.
        every: Steps between records.
        mesh: Devices to split the work over, as in `fit`.

    Returns:
        The untied DBN and its `History`.

    Examples:
        >>> options = dict(optimizer=optax.adam(0.01), num_steps=10, batch_size=3)
        >>> dbn, _ = rj.dbn.up_down(key, rj.init_dbn(key, (3, 2, 2)), np.eye(3), **options)
        >>> len(dbn.recognition)
        1
    """
    dbn = untie(dbn)
    check_has_labels(labels, dbn.num_labels)
    table = Batch(data, sample_weight, observed, labels).check("data", dbn.visible.size)
    rule, batches = (
        UpDown(chosen_trainer(trainer, optimizer, cd)),
        make_minibatches(table, batch_size),
    )
    return scan_updates(key, dbn, batches, rule, num_steps, state, monitor, every)


class _UpDownState(DeepState):
    """Its parts are p's lower layers, then the top, then q's layers.

    Those are transposed, so that each lower part learns its visible layer given its hidden one.
    """

    num_labels: int = struct.field(pytree_node=False)

    @property
    def depth(self) -> int:
        return len(self.parts) // 2

    @property
    def model(self) -> DBN:
        rbms = tuple(part.rbm for part in self.parts)
        recognition = tuple(map(transpose, rbms[self.depth + 1 :]))
        return DBN(rbms[: self.depth + 1], recognition, self.num_labels)


@dataclasses.dataclass(frozen=True)
class UpDown(BatchTrainer):
    """A trainer of an untied DBN, whose batches end in any labels' one-hots."""

    top: Contrastive

    def init(self, key: Array, dbn: DBN, data: Array) -> _UpDownState:
        (up_key, top_key), q = jax.random.split(key), dbn.recognition or ()
        v, one_hots = jnp.split(data.astype(dbn.layers[0].dtype), [dbn.visible.size], 1)
        states = _draw_up(up_key, q, v)
        lower = map(self.top.start, dbn.layers[:-1], states)
        recognition = map(self.top.start, map(transpose, q), states[1:])
        top = self.top.init(top_key, dbn.layers[-1], jnp.hstack([states[-1], one_hots]))
        return _UpDownState((*lower, top, *recognition), dbn.num_labels)

    def update(self, key: Array, state: _UpDownState, batch: Batch) -> tuple[_UpDownState, Info]:
        dbn, depth, parts = state.model, state.depth, list(state.parts)
        fill_key, up_key, top_key, *down_keys = jax.random.split(key, 3 + depth)
        width, observed = dbn.visible.size, batch.observed
        v, one_hots = jnp.split(batch.values.astype(dbn.layers[0].dtype), [width], axis=1)
        if observed is not None and depth:
            v = fill_any(fill_key, upward(dbn)[0], v, observed[:, :width])
        wake = _draw_up(up_key, dbn.recognition or (), v)
        if observed is not None and depth:  # only a label can be missing at the top
            observed = jnp.hstack([jnp.ones(wake[-1].shape, bool), observed[:, width:] != 0])
            observed = observed if dbn.num_labels else None
        at_top = batch.replace(values=jnp.hstack([wake[-1], one_hots]), observed=observed)
        parts[depth], info, negative = self.top.contrast(top_key, parts[depth], at_top)
        sleep = draw_down(down_keys, dbn.layers[:-1], negative[:, : wake[-1].shape[1]])

        weight = batch.normalized(v.dtype).weight
        even = jnp.full(len(negative), weight.sum() / len(negative))
        unpenalised = dataclasses.replace(
            self.top, penalty=None
        )  # fresh draws cannot be overfitted
        info |= {"wake": 0.0, "sleep": 0.0}
        for i, j in enumerate(range(depth + 1, len(parts))):
            parts[i], log_p = _learn(self.top, parts[i], Batch(wake[i], weight), wake[i + 1])
            parts[j], log_q = _learn(unpenalised, parts[j], Batch(sleep[i + 1], even), sleep[i])
            info |= {"wake": info["wake"] + log_p, "sleep": info["sleep"] + log_q}
        return state.replace(parts=tuple(parts)), info


def _learn(
    rule: Descent, state: DescentState, batch: Batch, h: Array
) -> tuple[DescentState, Array]:
    """Fit an RBM's p(v | h) to these pairs, and give its score on them."""
    batch, h = batch.replace(values=state.standard_v(batch.values)), state.standard_h(h)

    def loss(rbm: RBM) -> Array:
        log_p = log_conditional(rbm.visible, batch.values, visible_field(rbm, h))
        return -jnp.sum(batch.weight * log_p)

    state = state.centered_on(batch, h)
    value, gradient = state.value_and_gradient(loss)
    return rule.descend(state, gradient, batch), -value


def _draw_up(key: Array, layers: Sequence[RBM], v: Array) -> list[Array]:
    states = [v]
    for layer_key, rbm in zip(jax.random.split(key, len(layers)), layers, strict=True):
        states.append(sample_hidden(layer_key, rbm, states[-1]))
    return states
