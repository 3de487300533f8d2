"""Contrastive divergence, with fresh chains or persistent ones."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import Array

from rbmjax._core.checks import check_count
from rbmjax._core.memory import check_chains_fit
from rbmjax.data.arguments import FirstTrainingRows, compiled
from rbmjax.data.batch import Batch
from rbmjax.kernels.keys import split
from rbmjax.rbm.model import RBM
from rbmjax.sampling.chains import random_start
from rbmjax.sampling.gibbs import gibbs, sampler_or_gibbs
from rbmjax.sampling.jumps import Jumping, jump
from rbmjax.sampling.protocol import Sampler
from rbmjax.sampling.strata import Strata, Stratified
from rbmjax.training.base import TrainerBase, completed
from rbmjax.training.descent import DescentState, Penalty
from rbmjax.training.phases import contrast_gradient
from rbmjax.training.protocol import Info, Trainer

_SWEEPS_IN_A_DEEP_MODEL = 5


def cd(
    optimizer: optax.GradientTransformation,
    *,
    sampler: Sampler | None = None,
    centered: bool = True,
    penalty: Penalty | None = None,
) -> Trainer:
    """Contrastive divergence (Hinton 2002), whose chains start at each batch.

    The optimiser descends mean F(batch) - mean F(chains) + penalty: the positive phase less the
    negative one.

    Args:
        optimizer: Any optax optimiser.
        sampler: One step of it takes the chains from the batch: `gibbs(num_sweeps=k)` gives CD-k,
            and the default is CD-1.
        centered: Whether to measure activities from their running means (Melchior, Fischer and
            Wiskott 2016). The optimiser and the penalty then see real-valued units standardized.
            False gives the textbook rule.
        penalty: A function of the RBM, or of the RBM and the batch, that joins the loss.

    Returns:
        A `Trainer`.

    Examples:
        >>> trainer = rj.cd(optax.sgd(0.1), sampler=rj.gibbs(num_sweeps=10))  # CD-10
        >>> state = trainer.init(key, rj.init_rbm(key, 3, 2), np.eye(3))
        >>> state, info = trainer.step(key, state, np.eye(3))
        >>> sorted(info)
        ['hidden_activity', 'sampler']
    """
    return Contrastive(
        optimizer, sampler_or_gibbs(sampler), None, centered=centered, penalty=penalty
    )


def pcd(
    optimizer: optax.GradientTransformation,
    *,
    sampler: Sampler | None = None,
    num_chains: int = 128,
    centered: bool = True,
    penalty: Penalty | None = None,
) -> Trainer:
    """Persistent contrastive divergence (Tieleman 2008), whose chains live on between updates.

    It is `cd`, but with `num_chains` chains that start at random rows of the data and take one step
    of `sampler` before each update.

    Args:
        optimizer: Any optax optimiser.
        sampler: The Markov chain; by default one Gibbs sweep a step.
        num_chains: Persistent chains.
        centered: Whether to center the gradient, as in `cd`.
        penalty: A function that joins the loss, as in `cd`.

    Returns:
        A `Trainer`.

    Examples:
        >>> trainer = rj.pcd(optax.adam(0.01), num_chains=8)
        >>> trainer.init(key, rj.init_rbm(key, 3, 2), np.eye(3)).chains.v.shape
        (8, 3)
    """
    check_count("num_chains", num_chains)
    sampler = sampler_or_gibbs(sampler)
    return Contrastive(optimizer, sampler, num_chains, centered=centered, penalty=penalty)


@dataclasses.dataclass(frozen=True)
class Contrastive(TrainerBase):
    sampler: Sampler
    num_chains: int | None  # None for chains that start at each batch

    @compiled("self")
    def init(self, key: Array, rbm: RBM, data: FirstTrainingRows) -> DescentState:
        state = self.start(rbm, data)
        if self.num_chains is None:
            return state
        check_chains_fit("num_chains", self.num_chains, rbm)
        row_key, sampler_key, fill_key = split(key, 3)
        if not isinstance(self.sampler, Stratified):  # which cuts all the rows into strata
            data = jax.random.choice(row_key, data, (self.num_chains,))
        rows = data.astype(rbm.dtype)
        rows = jnp.where(jnp.isnan(rows), random_start(fill_key, rbm, len(rows)), rows)
        return state.replace(chains=self.sampler.init(sampler_key, rbm, rows))

    def update(self, key: Array, state: DescentState, batch: Batch) -> tuple[DescentState, Info]:
        return self.update_with_samples(key, state, batch)[:2]

    def update_with_samples(
        self, key: Array, state: DescentState, batch: Batch
    ) -> tuple[DescentState, Info, Array]:
        """An update, and the rows of its negative phase."""
        fill_key, start_key, chain_key, own_key = split(key, 4)
        positive = completed(fill_key, state, batch)

        # The chains weigh as much as the batch, however many they are. They move first: reading
        # them before the move would save a product, but costs nats on MNIST.
        if self.num_chains is None:
            chains = self.sampler.init(start_key, state.rbm, positive.values)
            chain_weight = positive.weight
        else:
            chains = state.chains
            chain_weight = jnp.full(self.num_chains, positive.weight.sum() / self.num_chains)
        if isinstance(self.sampler, Jumping):
            chains = chains.replace(v=jump(start_key, state.rbm, chains.v, positive.values)[0])
        chains, sampler_info = self.sampler.step(chain_key, state.rbm, chains)
        if isinstance(chains, Strata):
            chains, chain_weight = chains.matched_to(positive)
        state = state.replace(chains=None if self.num_chains is None else chains)
        negative = Batch(chains.v.astype(state.rbm.dtype), chain_weight)

        dtype = getattr(self.sampler, "compute_dtype", None)
        state, gradient, positive, h = contrast_gradient(state, positive, negative, dtype)
        gradient, info = self.objective_gradient(own_key, state, gradient, positive)
        activity = jnp.sum(positive.weight * h.mean(axis=1))
        info |= {"hidden_activity": activity, "sampler": sampler_info}
        return self.descend(state, gradient, positive), info, negative.values

    def objective_gradient(
        self, key: Array, state: DescentState, gradient: RBM, batch: Batch
    ) -> tuple[RBM, Info]:
        """The gradient of the whole objective, from that of the likelihood."""
        return gradient, {}


def chosen_trainer(
    trainer: object,
    optimizer: optax.GradientTransformation | None = None,
    make: Callable[..., Trainer] = pcd,
) -> Contrastive:
    """The trainer of a deep model's undirected part: `trainer`, or one made from `optimizer`."""
    if (optimizer is None) == (trainer is None):
        raise TypeError("Pass an optimizer, such as optax.adam(1e-3), or a trainer, but not both.")
    if trainer is None:
        trainer = make(optimizer, sampler=gibbs(num_sweeps=_SWEEPS_IN_A_DEEP_MODEL))
    if not isinstance(trainer, Contrastive):
        raise TypeError(
            f"trainer is a {type(trainer).__name__}, but training all layers at once needs the "
            "optimiser and the chains of one trainer from rj.cd, rj.pcd or, "
            "with labels, rj.hybrid."
        )
    return trainer
