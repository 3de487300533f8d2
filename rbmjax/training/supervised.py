"""The classification RBM's objectives (Larochelle, Mandel, Pascanu and Bengio 2012)."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array

from rbmjax._core.checks import check_count
from rbmjax.data.arrays import is_traced
from rbmjax.data.batch import Batch
from rbmjax.rbm.energies import hidden_mean
from rbmjax.rbm.labelled import Labelled, count_labels
from rbmjax.rbm.model import RBM
from rbmjax.sampling.gibbs import sampler_or_gibbs
from rbmjax.sampling.missing import fill
from rbmjax.sampling.protocol import Sampler
from rbmjax.training.base import TrainerBase
from rbmjax.training.contrastive import Contrastive
from rbmjax.training.descent import DescentState, Penalty
from rbmjax.training.protocol import Info, Trainer

_NEEDS_LABELS = (
    "This trainer needs an RBM with labels: the top of rj.init_dbn(..., num_labels=...). For the "
    "layers below it, pass one trainer a layer, such as [rj.pcd(...), this one]."
)


def discriminative(
    optimizer: optax.GradientTransformation,
    *,
    centered: bool = True,
    penalty: Penalty | None = None,
) -> Trainer:
    """A trainer for a labelled top RBM, which climbs the mean log p(y | x) by its exact gradient.

    It needs no chains, and learns nothing about p(x) or from rows without a label. The options are
    those of `cd`, and a step reports its `label_log_prob`.

    Args:
        optimizer: Any optax optimiser.
        centered: Whether to center the gradient, as in `cd`.
        penalty: A function that joins the loss, as in `cd`.

    Returns:
        A `Trainer`.

    Examples:
        >>> (rbm,) = rj.init_dbn(key, (3, 2), num_labels=2).layers
        >>> rows = np.hstack([np.eye(2, 3), np.eye(2)])  # each ends in its label
        >>> trainer = rj.discriminative(optax.adam(0.01))
        >>> _, info = trainer.step(key, trainer.init(key, rbm, rows), rows)
        >>> round(float(info['label_log_prob']), 3)
        -0.693
    """
    return Discriminative(optimizer, centered=centered, penalty=penalty)


def hybrid(
    optimizer: optax.GradientTransformation,
    *,
    generative_weight: float = 0.01,
    sampler: Sampler | None = None,
    num_chains: int | None = None,
    centered: bool = True,
    penalty: Penalty | None = None,
) -> Trainer:
    """A trainer for a labelled top RBM, which climbs log p(y | x) + generative_weight log p(x, y).

    The first term is a mean over the rows with a label, and the second over all rows. That one is
    trained as in `cd` or, given `num_chains`, as in `pcd`. A step reports its `label_log_prob`.

    Args:
        optimizer: Any optax optimiser.
        generative_weight: The factor of log p(x, y), above 0.
        sampler: The Markov chain; by default one Gibbs sweep a step.
        num_chains: Persistent chains, or None for contrastive divergence.
        centered: Whether to center the gradient, as in `cd`.
        penalty: A function that joins the loss, as in `cd`.

    Returns:
        A `Trainer`.

    Examples:
        >>> (rbm,) = rj.init_dbn(key, (3, 2), num_labels=2).layers
        >>> rows = np.hstack([np.eye(2, 3), np.eye(2)])  # each ends in its label
        >>> trainer = rj.hybrid(optax.adam(0.01), generative_weight=0.1)
        >>> _, info = trainer.step(key, trainer.init(key, rbm, rows), rows)
        >>> round(float(info['label_log_prob']), 3)
        -0.693
    """
    if is_traced(generative_weight):  # a trainer must be hashable, as a function is
        weight: Any = lambda: generative_weight  # noqa: E731
    elif 0 < generative_weight < math.inf:
        weight = float(generative_weight)
    else:
        raise ValueError(
            f"generative_weight is {generative_weight}, but must be above 0 and finite. For 0, use "
            "rj.discriminative."
        )
    if num_chains is not None:
        check_count("num_chains", num_chains)
    chains = sampler_or_gibbs(sampler)
    return Hybrid(optimizer, chains, num_chains, weight, centered=centered, penalty=penalty)


@dataclasses.dataclass(frozen=True)
class Discriminative(TrainerBase):
    def update(self, key: Array, state: DescentState, batch: Batch) -> tuple[DescentState, Info]:
        batch = state.checked(batch)
        batch = _imputed_without_labels(
            key, state, batch.replace(values=state.standard_v(batch.values))
        )
        state = state.centered_on(batch, hidden_mean(state.standard_rbm, batch.values))
        gradient, info = _label_gradient(state, batch)
        return self.descend(state, gradient, batch), info


@dataclasses.dataclass(frozen=True)
class Hybrid(Contrastive):
    generative_weight: float | Callable[[], Array]

    def objective_gradient(
        self, key: Array, state: DescentState, gradient: RBM, batch: Batch
    ) -> tuple[RBM, Info]:
        own, info = _label_gradient(state, _imputed_without_labels(key, state, batch))
        weight = self.generative_weight
        return optax.tree.add_scale(own, weight() if callable(weight) else weight, gradient), info


def is_supervised(trainer: object) -> bool:
    return isinstance(trainer, Discriminative | Hybrid)


def check_unsupervised(trainers: Iterable[object]) -> None:
    """For layers without labels, in which a categorical column could pass for them."""
    if any(map(is_supervised, trainers)):
        raise ValueError(_NEEDS_LABELS)


def _count_labels(rbm: RBM) -> int:
    if not count_labels(rbm):
        raise ValueError(_NEEDS_LABELS)
    return count_labels(rbm)


def _imputed_without_labels(key: Array, state: DescentState, batch: Batch) -> Batch:
    """Draw missing cells without a look at the label, or they would give it away."""
    v, observed = batch.values, batch.observed
    if observed is None:
        return batch
    is_feature = jnp.arange(v.shape[1]) < v.shape[1] - _count_labels(state.rbm)
    drawn = jax.lax.cond(
        (~is_feature | (observed != 0)).all(),
        lambda: jnp.zeros_like(v),
        lambda: fill(key, state.standard_rbm, v, is_feature & (observed != 0)),
    )
    return batch.replace(values=jnp.where(observed, v, drawn))


def _label_gradient(state: DescentState, batch: Batch) -> tuple[RBM, Info]:
    x, y = jnp.split(batch.values, [batch.values.shape[1] - _count_labels(state.rbm)], axis=1)
    if batch.observed is not None:  # a mean over the rows with a label
        batch = batch.replace(weight=batch.weight * (batch.observed[:, -1] != 0)).normalized(
            x.dtype
        )

    def loss(rbm: RBM) -> Array:
        log_p = jax.nn.log_softmax(Labelled.split(rbm).logits(x))
        return -jnp.sum(batch.weight[:, None] * y * log_p)

    value, gradient = state.value_and_gradient(loss)
    return gradient, {"label_log_prob": -value}
