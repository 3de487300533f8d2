"""Jumps between the data's modes, which Gibbs sweeps would take too long to cross.

Some rows of data, with a hidden state drawn for each, give a mixture q(v) of the p(v | h). A chain
moves to a draw from q by the rule of an independence sampler (Hastings 1970), so it leaves p(v)
unchanged, whatever the rows. That is often where a few rows cover the data, and never in images.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from rbmjax import couplings
from rbmjax.kernels.draws import uniform
from rbmjax.kernels.keys import split
from rbmjax.rbm.model import RBM
from rbmjax.sampling.protocol import Sampler


def jump(key: Array, rbm: RBM, v: Array, rows: Array) -> tuple[Array, Array]:
    """The chains after one try each, and the chance that each try had."""
    hidden_key, choice_key, visible_key, test_key = split(key, 4)
    products, rows = couplings.products(rbm.weights), rows[: len(v)]
    fields = products.down(rbm.hidden.sample(hidden_key, products.up(rows)))
    choices = (len(rows) * uniform(choice_key, (len(v),), rbm.dtype)).astype(int)
    proposed = rbm.visible.sample(visible_key, fields[choices]).astype(v.dtype)

    both = jnp.vstack([v, proposed])  # their own energies are in both p and q, and cancel
    log_q = jax.nn.logsumexp(couplings.up(fields.T, both) - rbm.visible.cgf(fields), axis=1)
    here, there = jnp.split(rbm.hidden.cgf(products.up(both)) - log_q, 2)
    chances = jnp.exp(jnp.minimum(there - here, 0))
    moves = uniform(test_key, chances.shape, rbm.dtype) < chances
    return jnp.where(moves[:, None], proposed, v), chances


@dataclasses.dataclass(frozen=True)
class Jumping:
    """`inner`, before each step of which a trainer lets the chains `jump` by way of its batch."""

    inner: Sampler

    @property
    def compute_dtype(self) -> jnp.dtype | None:
        return getattr(self.inner, "compute_dtype", None)

    def init(self, key: Array, rbm: RBM, v: Array) -> Any:
        return self.inner.init(key, rbm, v)

    def step(self, key: Array, rbm: RBM, state: Any, *, clamp: Array | None = None) -> Any:
        return self.inner.step(key, rbm, state, clamp=clamp)
