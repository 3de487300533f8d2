"""Contrastive divergence given a context."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array
from jax.sharding import Mesh

from rbmjax._core.mesh import takes_mesh
from rbmjax.crbm.model import CRBM, check_crbm, movement, shifted, shifts
from rbmjax.crbm.whitening import Whitening, prepared
from rbmjax.data.arguments import CellMask, Context, RowWeights, TrainingRows, compiled
from rbmjax.data.batch import Batch
from rbmjax.data.context import check_context
from rbmjax.data.minibatches import make_minibatches
from rbmjax.kernels.keys import split
from rbmjax.rbm.energies import free_energy, hidden_mean
from rbmjax.rbm.model import RBM
from rbmjax.sampling.chains import chain_ends
from rbmjax.sampling.protocol import Sampler
from rbmjax.training.centering import apply_steps
from rbmjax.training.contrastive import Contrastive, cd, chosen_trainer
from rbmjax.training.history import DeepState, History, TrainState
from rbmjax.training.loop import Monitor, scan_updates
from rbmjax.training.protocol import BatchTrainer, Info, Trainer
from rbmjax.training.supervised import check_unsupervised

_FILLING_SWEEPS = 20


@takes_mesh
@compiled("optimizer", "trainer", "num_steps", "batch_size", "monitor", "every")
def train(
    key: Array,
    crbm: CRBM,
    data: TrainingRows,
    context: Context,
    *,
    num_steps: int,
    batch_size: int,
    optimizer: optax.GradientTransformation | None = None,
    trainer: Trainer | None = None,
    sample_weight: RowWeights = None,
    observed: CellMask = None,
    state: TrainState | None = None,
    monitor: Monitor | None = None,
    every: int | None = None,
    mesh: Mesh | None = None,
) -> tuple[CRBM, History]:
    """Train on log p(v | context) by contrastive divergence, in one scan.

    The optimiser runs twice: on `crbm.rbm`, which is also what a penalty sees, and on the weights
    from the context with any encoder's parameters. Options that are not arrays are static.

    Args:
        key: A random key.
        crbm: The model.
        data: Training rows, of shape `(rows, visible)`.
        context: Theirs, of shape `(rows, context_size)`.
        num_steps: Updates.
        batch_size: Rows an update.
        optimizer: Short for `trainer=rj.cd(optimizer, sampler=rj.gibbs(num_sweeps=5))`.
        trainer: One from `rj.cd`. A persistent chain would belong to one context alone.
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
        >>> crbm, rows = rj.init_crbm(key, 3, 2, 3), np.eye(3)
        >>> crbm, history = rj.crbm.train(key, crbm, rows, rows[::-1], **options)
        >>> int(history.state.step)
        10
    """
    check_crbm(crbm)
    table = Batch(data, sample_weight, observed, context=context).check("data", crbm.visible.size)
    check_context("context", context, crbm.context_size, len(data))
    rule = Conditional(chosen_trainer(trainer, optimizer, cd))
    batches = make_minibatches(table, batch_size)
    return scan_updates(key, crbm, batches, rule, num_steps, state, monitor, every)


class _Directed(struct.PyTreeNode):
    """A, B and the encoder's parameters, as the optimiser sees them: for white features."""

    weights: Any


class _ContextState(struct.PyTreeNode):
    rbm: CRBM  # without its own `rbm`, which the other part of the state holds
    optimizer: optax.OptState
    whitening: Whitening
    spreads: tuple[Any, Any]  # of the visible units and the hidden ones

    @property
    def parameters(self) -> _Directed:
        (below, above), crbm, inward = self.spreads, self.rbm, self.whitening.inward
        return _Directed(
            (inward(crbm.to_visible) / below, inward(crbm.to_hidden) / above, crbm.encoder)
        )

    def after(self, steps: _Directed) -> Self:
        (below, above), (a, b, others), crbm = self.spreads, steps.weights, self.rbm
        moved = crbm.replace(
            to_visible=crbm.to_visible + self.whitening.outward(a) * below,
            to_hidden=crbm.to_hidden + self.whitening.outward(b) * above,
            encoder=optax.apply_updates(crbm.encoder, others),
        )
        return self.replace(rbm=moved)


class ConditionalState(DeepState):
    """Its parts are those of the RBM and of the weights from the context."""

    @property
    def model(self) -> CRBM:
        return self.parts[1].rbm.replace(rbm=self.parts[0].rbm)

    def standard_rbms(self, steps: tuple[RBM, _Directed], context: Array) -> Any:
        """After these steps, the standardized RBM, and what shifts it for each row."""
        state, directed = self.parts
        own = jax.vmap(shifts, (None, 0))(directed.after(steps[1]).rbm, context)
        rbm = apply_steps(state.standard_rbm, steps[0], state.offsets)
        return rbm, *(x / spread for x, spread in zip(own, directed.spreads, strict=True))

    def contrasts(self, steps: tuple[RBM, _Directed], batch: Batch, ends: Array) -> Array:
        """F(row) - F(its chain's end) after these steps, whose gradient is that of -log p."""

        def of_row(rbm: RBM, below: Array, above: Array, pair: Array) -> Array:
            return -jnp.diff(free_energy(shifted(rbm, below, above), pair))[0]

        pairs = self.parts[0].standard_v(jnp.stack([batch.values, ends], axis=1))
        rbm, below, above = self.standard_rbms(steps, batch.context)
        return jax.vmap(of_row, (None, 0, 0, 0))(rbm, below, above, pairs)

    @property
    def no_steps(self) -> tuple[RBM, _Directed]:
        return optax.tree.zeros_like((self.parts[0].rbm, self.parts[1].parameters))


@dataclasses.dataclass(frozen=True)
class Conditional(BatchTrainer):
    """A trainer of a CRBM, in which each row's chain runs under that row's context."""

    inner: Contrastive

    def __post_init__(self) -> None:
        check_unsupervised([self.inner])
        if self.inner.num_chains is not None:
            raise ValueError(
                "A CRBM cannot train with persistent chains, since each would belong to one "
                "context. Use rj.cd(optimizer, sampler=rj.gibbs(num_sweeps=10))."
            )

    def init(self, key: Array, crbm: CRBM, data: Array, context: Array) -> ConditionalState:
        whitening = Whitening.none(crbm)
        if self.inner.centered:
            crbm, whitening = prepared(crbm, data, context)
        forecasts = movement(crbm.visible, jax.vmap(shifts, (None, 0))(crbm, context)[0])
        state, one = self.inner.start(crbm.rbm, data - forecasts), jnp.ones((), crbm.rbm.dtype)
        standard = state.standard
        spreads = (
            (one, one) if standard is None else (standard.visible.spread, standard.hidden.spread)
        )
        directed = _ContextState(crbm.replace(rbm=None), (), whitening, spreads)
        optimizer = self.inner.optimizer.init(directed.parameters)
        return ConditionalState((state, directed.replace(optimizer=optimizer)))

    def update(
        self, key: Array, state: ConditionalState, batch: Batch
    ) -> tuple[ConditionalState, Info]:
        (undirected, directed), zeros = state.parts, state.no_steps
        batch, ends = _chains(key, state.model, undirected.checked(batch), self.inner.sampler)

        # The offsets follow the states of `crbm.rbm`, which real-valued units have once moved back.
        rbm, below, above = state.standard_rbms(zeros, batch.context)
        v = undirected.standard_v(batch.values)
        h = jax.vmap(lambda a, b, v: hidden_mean(shifted(rbm, a, b), v))(below, above, v)
        own = batch.replace(values=v - movement(rbm.visible, below))
        undirected = undirected.centered_on(own, h - movement(rbm.hidden, above))
        state = state.replace(parts=(undirected, directed))

        slopes = jax.grad(lambda x: jnp.sum(batch.weight * state.contrasts(x, batch, ends)))(zeros)
        steps, optimizer = self.inner.optimizer.update(
            slopes[1], directed.optimizer, directed.parameters
        )
        parts = (
            self.inner.descend(undirected, slopes[0], own),
            directed.after(steps).replace(optimizer=optimizer),
        )
        return state.replace(parts=parts), {"hidden_activity": jnp.sum(batch.weight * h.mean(1))}


@compiled("sampler")
def decay_slopes(
    key: Array, state: ConditionalState, batch: Batch, sampler: Sampler
) -> list[Array]:
    """For each part, the slope of each row's log p in a factor on that part's weights."""
    batch = batch.replace(values=batch.values.astype(state.parts[0].rbm.dtype))
    (batch, ends), (rbm, directed) = _chains(key, state.model, batch, sampler), state.no_steps
    _, slope = jax.linearize(lambda x: -state.contrasts(x, batch, ends), state.no_steps)
    weights = state.parts[0].standard_rbm.weights
    return [
        slope((rbm.replace(weights=weights), directed)),
        slope((rbm, state.parts[1].parameters)),
    ]


def _chains(key: Array, crbm: CRBM, batch: Batch, sampler: Sampler) -> tuple[Batch, Array]:
    """The batch with draws in its holes, and the ends of chains that start at its rows."""

    def of_row(
        keys: Array, v: Array, observed: Array | None, context: Array
    ) -> tuple[Array, Array]:
        rbm, v = shifted(crbm.rbm, *shifts(crbm, context)), v[None]
        if observed is not None:
            start = jnp.where(observed, v, jnp.nan)
            v = chain_ends(keys[0], rbm, 1, _FILLING_SWEEPS, None, start, observed)
        ends = sampler.step(keys[1], rbm, sampler.init(keys[2], rbm, v))[0].v
        return v[0], ends[0].astype(v.dtype)

    keys = split(key, (len(batch.values), 3))
    values, ends = jax.vmap(of_row)(keys, batch.values, batch.observed, batch.context)
    return batch.replace(values=values), ends
