"""Contrastive divergence, with fresh chains or persistent ones."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax import Array

from rbmjax._checks import check_count, check_shape, check_table
from rbmjax._compile import compiled
from rbmjax._linalg import fast_matmul
from rbmjax.rbm import RBM, check_rbm, has_real_units
from rbmjax.sampling.chains import scattered_start
from rbmjax.sampling.gibbs import sampler_or_gibbs
from rbmjax.sampling.missing import fill
from rbmjax.sampling.protocol import Sampler
from rbmjax.training.centering import Offsets, apply_steps, centering_fields, shifted
from rbmjax.training.protocol import Trainer
from rbmjax.training.standard import Standard
from rbmjax.units.protocol import Units

Penalty = Callable[..., Array]  # of the model, or of the model and the batch


def cd(
    optimizer: optax.GradientTransformation,
    *,
    sampler: Sampler | None = None,
    centered: bool = True,
    penalty: Penalty | None = None,
) -> Trainer:
    """Contrastive divergence (Hinton 2002), whose chains start at each batch.

    The optimiser descends mean F(batch) - mean F(chains) + penalty(rbm), with the chains one step
    of `sampler` from the batch: `gibbs(num_sweeps=k)` gives CD-k, and the default is CD-1.
    A penalty with two arguments gets the batch too. The optimiser and the penalty see real-valued
    units standardized, unless `centered=False`, which gives the textbook rule.
    """
    return _Contrastive(optimizer, sampler_or_gibbs(sampler), None, centered, penalty)


def pcd(
    optimizer: optax.GradientTransformation,
    *,
    sampler: Sampler | None = None,
    num_chains: int = 128,
    centered: bool = True,
    penalty: Penalty | None = None,
) -> Trainer:
    """Persistent contrastive divergence (Tieleman 2008), whose chains live on between updates.

    It is `cd`, but with `num_chains` chains that start at random rows of the data and take one
    step of `sampler` before each update.
    """
    check_count("num_chains", num_chains)
    return _Contrastive(optimizer, sampler_or_gibbs(sampler), num_chains, centered, penalty)


class _ContrastiveState(struct.PyTreeNode):
    rbm: RBM
    optimizer: optax.OptState
    chains: Any  # the sampler's state; None for CD
    offsets: Offsets | None
    standard: Standard | None  # None without real-valued units

    @property
    def standard_rbm(self) -> RBM:
        return self.rbm if self.standard is None else self.standard.inward(self.rbm)


@dataclasses.dataclass(frozen=True)
class _Contrastive:
    optimizer: optax.GradientTransformation
    sampler: Sampler
    num_chains: int | None
    centered: bool
    penalty: Penalty | None

    def __post_init__(self) -> None:
        if not hasattr(self.optimizer, "update"):
            raise TypeError(
                f"optimizer is {self.optimizer!r}, but must be an optax optimiser, such as "
                "optax.adam(1e-3)."
            )

    @compiled("self")
    def init(self, key: Array, rbm: RBM, data: Array) -> _ContrastiveState:
        check_rbm(rbm)
        check_table("data", data.shape, rbm.visible.size)
        chains = None
        if self.num_chains is not None:
            row_key, sampler_key, fill_key = jax.random.split(key, 3)
            rows = jax.random.choice(row_key, data, (self.num_chains,)).astype(rbm.weights.dtype)
            rows = jnp.where(jnp.isnan(rows), scattered_start(fill_key, rbm, len(rows)), rows)
            chains = self.sampler.init(sampler_key, rbm, rows)
        offsets = Offsets.zeros(rbm) if self.centered else None
        standard = Standard.of(rbm, data, rescales=self.centered) if has_real_units(rbm) else None
        state = _ContrastiveState(rbm, (), chains, offsets, standard)
        return state.replace(optimizer=self.optimizer.init(state.standard_rbm))

    @compiled("self")
    def step(
        self,
        key: Array,
        state: _ContrastiveState,
        batch: Array,
        *,
        sample_weight: Array | None = None,
        observed: Array | None = None,
    ) -> tuple[_ContrastiveState, dict[str, Array]]:
        rbm, size = state.rbm, len(batch)
        check_table("batch", batch.shape, rbm.visible.size)
        check_shape("sample_weight", sample_weight, (size,), "one weight a row")
        check_shape("observed", observed, batch.shape, "one flag a cell")
        fill_key, start_key, chain_key = jax.random.split(key, 3)
        batch = batch.astype(rbm.weights.dtype)
        if observed is not None:
            batch = fill(fill_key, rbm, batch, observed)
        shares = _shares(batch, sample_weight)

        # The chains carry the batch's total share between them, however many they are. They move
        # first: reading them before the move would save a product, but costs nats on MNIST.
        if self.num_chains is None:
            chains, chain_shares = self.sampler.init(start_key, rbm, batch), shares
        else:
            chains = state.chains
            chain_shares = jnp.full(self.num_chains, shares.sum() / self.num_chains)
        chains, sampler_info = self.sampler.step(chain_key, rbm, chains)

        # Both phases go through each product together, the chains with negative shares.
        v = jnp.concatenate([batch, chains.v.astype(batch.dtype)])
        state, h = self._learn(state, v, shares, chain_shares)
        return state.replace(chains=None if self.num_chains is None else chains), {
            "hidden_activity": jnp.sum(shares * h[:size].mean(axis=1)),
            "sampler": sampler_info,
        }

    def _learn(
        self, state: _ContrastiveState, v: Array, shares: Array, chain_shares: Array
    ) -> tuple[_ContrastiveState, Array]:
        """Update the model from the batch and the chains in `v`. Also give their hidden means."""
        rbm, standard, size = state.standard_rbm, state.standard, len(shares)
        v = v if standard is None else standard.visible.standardize(v)
        field = fast_matmul(v, rbm.weights)
        h = rbm.hidden.mean(field)
        offsets = None if state.offsets is None else state.offsets.after(v[:size], h[:size], shares)
        gradient = _gradient(rbm, v, field, h, jnp.concatenate([shares, -chain_shares]), offsets)
        if self.penalty is not None:
            slope = _penalty_gradient(self.penalty, rbm, v[:size], offsets)
            gradient = optax.tree.add_scale(gradient, shares.sum(), slope)

        steps, optimizer = self.optimizer.update(gradient, state.optimizer, rbm)
        moved = apply_steps(rbm, steps, offsets)
        moved = moved if standard is None else standard.follow(state.rbm, rbm, moved)
        return state.replace(rbm=moved, optimizer=optimizer, offsets=offsets), h


def _shares(batch: Array, sample_weight: Array | None) -> Array:
    """Each row's share of the update. They add up to 1, or to 0 in a batch with no weight."""
    weight = (
        jnp.ones_like(batch[:, 0]) if sample_weight is None else sample_weight.astype(batch.dtype)
    )
    return weight / jnp.where(weight.any(), weight.sum(), 1)


def _gradient(
    rbm: RBM, v: Array, field: Array, h: Array, shares: Array, offsets: Offsets | None
) -> RBM:
    """The gradient of the sum of shares * F(v), given the hidden field and mean of each row."""
    below, above = centering_fields(rbm, offsets)

    def free_energy(visible: Units, hidden: Units) -> Array:
        """For centered layers, but for a term that their parameters do not change."""
        return jnp.sum(shares * (visible.energy(v) - hidden.cgf(field - above)))

    centered = shifted(rbm, below, above)
    visible, hidden = jax.grad(free_energy, argnums=(0, 1))(centered.visible, centered.hidden)
    left, right = (v, h) if offsets is None else (v - offsets.visible, h - offsets.hidden)
    return RBM(visible, hidden, fast_matmul(left.T, -shares[:, None] * right))


def _penalty_gradient(penalty: Penalty, rbm: RBM, batch: Array, offsets: Offsets | None) -> RBM:
    """Differentiate through the centering, or a penalty on the biases would miss its optimum."""
    extra: tuple[Array, ...] = ()
    try:
        inspect.signature(penalty).bind(rbm)
    except TypeError:
        extra = (batch,)
    no_steps = optax.tree.zeros_like(rbm)
    return jax.grad(lambda steps: penalty(apply_steps(rbm, steps, offsets), *extra))(no_steps)
