"""Fitting each observed cell from the rest of its row: the pseudo-likelihood, by mean field.

That needs no chains, and is the very prediction that `impute` makes. Most sites have few entries,
so a prior draws the parameters of each towards those that all sites share.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from rbmjax import couplings
from rbmjax._core.compiling import jit
from rbmjax.data.batch import Batch
from rbmjax.rbm.rowwise import RowwiseRBM
from rbmjax.rowwise.packs import Pack
from rbmjax.training.contrastive import Contrastive
from rbmjax.training.history import DeepState
from rbmjax.training.protocol import BatchTrainer, Info
from rbmjax.units.matching import neutral
from rbmjax.units.parts import log_conditional, site_width
from rbmjax.units.protocol import Units
from rbmjax.units.scaling import map_real


class _Centered(NamedTuple):
    """The model with the product (v - stand_ins)'W(h - l), where l is the mean of neutral units."""

    visible: Units
    hidden: Units
    weights: Array
    stand_ins: Array

    @classmethod
    def of(cls, model: RowwiseRBM) -> "_Centered":
        below, above = _offset_fields(model)
        layers = model.visible.shifted(below), model.hidden.shifted(above)
        return cls(*layers, model.weights, model.stand_ins)

    def plain(self) -> RowwiseRBM:
        below, above = _offset_fields(self)
        return RowwiseRBM(self.visible.shifted(-below), self.hidden.shifted(-above), *self[2:])

    def log_probs(self, pack: Pack) -> Array:
        """Of each entry, given the others in its row."""
        width, count = pack.values.shape[1], len(pack.rows)
        weights = self.weights.reshape(-1, width, self.hidden.size)[pack.sites]
        x = pack.values - self.stand_ins.reshape(-1, width)[pack.sites]
        own = jnp.sum(jnp.where(pack.weight[:, None] > 0, x, 0)[..., None] * weights, axis=1)
        of_row = jax.ops.segment_sum(own, pack.rows, count, indices_are_sorted=True)
        h = self.hidden.mean(of_row[pack.rows] - own) - _hidden_offsets(self)
        sites = jax.tree.map(lambda x: x[pack.sites][:, None], self.visible)
        return jax.vmap(log_conditional)(sites, pack.values, jnp.sum(weights * h[:, None], axis=2))


def _hidden_offsets(model: Any) -> Array:
    zeros = jnp.zeros(model.hidden.size, model.weights.dtype)
    return neutral(model.hidden).mean(zeros)


def _offset_fields(model: Any) -> tuple[Array, Array]:
    weights = model.weights
    return couplings.down(weights, _hidden_offsets(model)), couplings.up(weights, model.stand_ins)


@jit
def mean_log_prob(model: RowwiseRBM, packs: Array) -> Array:
    """The objective, as a mean over the rows of all these packs."""
    centered = _Centered.of(model)

    def of_pack(numbers: Array) -> Array:
        pack = Pack.of(numbers, site_width(model.visible))
        return jnp.sum(pack.weight * centered.log_probs(pack))

    return jax.lax.map(of_pack, packs).mean()


def uncentered(visible: Units, hidden: Units, weights: Array) -> RowwiseRBM:
    """The model whose layers are these while the other one is at its mean."""
    return _Centered(visible, hidden, weights, visible.mean(0 * weights[:, 0])).plain()


class _Steps(NamedTuple):
    """What the optimiser moves, in units of each site's spread."""

    shared: Array  # the weights that all sites have
    own: Array  # and what each adds to those
    visible: Array  # a field
    hidden: Array
    log_scale: Array  # added to that of all real units


class _Part(struct.PyTreeNode):
    rbm: RowwiseRBM
    start: _Centered
    steps: _Steps
    optimizer: optax.OptState
    chains: None = None


class _RowwiseState(DeepState):
    @property
    def model(self) -> RowwiseRBM:
        return self.parts[0].rbm


@dataclasses.dataclass(frozen=True)
class Rowwise(BatchTrainer):
    """A trainer whose batch is one pack. It takes the optimiser and the penalty of `inner`."""

    inner: Contrastive
    pull: float  # on each site's mean towards that of all, as a share of the rows

    def init(self, key: Array, model: RowwiseRBM, data: Array) -> _RowwiseState:
        start, width = _Centered.of(model), site_width(model.visible)
        weights = (start.weights * _spreads(start)[:, None]).reshape(-1, width, model.hidden.size)
        shared = weights.mean(axis=0)
        zeros = (jnp.zeros(x, model.dtype) for x in (*model.weights.shape, ()))
        steps = _Steps(shared, weights - shared, *zeros)
        return _RowwiseState((_Part(model, start, steps, self.inner.optimizer.init(steps)),))

    def update(self, key: Array, state: _RowwiseState, batch: Batch) -> tuple[_RowwiseState, Info]:
        (part,), penalty = state.parts, self.inner.penalty
        start, width = part.start, site_width(part.start.visible)
        pack, spreads = Pack.of(batch.values, width), _spreads(start)
        assert penalty is not None

        def loss(steps: _Steps) -> tuple[Array, Array]:
            model = _moved(start, steps, spreads)
            log_p = jnp.sum(pack.weight * model.log_probs(pack))
            means = model.visible.mean(0 * spreads).reshape(-1, width)
            gaps = (means - start.stand_ins.reshape(-1, width).mean(axis=0)).ravel() / spreads
            decay = penalty(part.rbm.replace(weights=steps.own.reshape(model.weights.shape)), None)
            return decay + self.pull * jnp.sum(gaps**2) / 2 - log_p, log_p

        gradient, log_p = jax.grad(loss, has_aux=True)(part.steps)
        changes, optimizer = self.inner.optimizer.update(gradient, part.optimizer, part.steps)
        steps: Any = optax.apply_updates(part.steps, changes)
        part = part.replace(
            rbm=_moved(start, steps, spreads).plain(), steps=steps, optimizer=optimizer
        )
        return _RowwiseState((part,)), {"pseudo_log_likelihood": log_p}


def _moved(start: _Centered, steps: _Steps, spreads: Array) -> _Centered:
    visible = start.visible.shifted(steps.visible / spreads)
    return start._replace(
        visible=map_real(lambda x: x.replace(log_scale=x.log_scale + steps.log_scale), visible),
        hidden=start.hidden.shifted(steps.hidden),
        weights=(steps.shared + steps.own).reshape(start.weights.shape) / spreads[:, None],
    )


def _spreads(model: _Centered) -> Array:
    """For each column, the root of the variance of its whole site."""
    width, zeros = site_width(model.visible), jnp.zeros_like(model.stand_ins)

    def variance(column: Array) -> Array:
        slopes = jax.jvp(model.visible.mean, (zeros,), (column,))[1]
        return jnp.sum(slopes.reshape(-1, width) * column[:width], axis=1)

    columns = jnp.tile(jnp.eye(width, dtype=zeros.dtype), (1, len(zeros) // width))
    return jnp.sqrt(jax.vmap(variance)(columns).sum(axis=0)).repeat(width)
