"""Noticing that a run has begun to diverge, at the cost of a few updates."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from rbmjax._core.compiling import low_effort_jit
from rbmjax.kernels.keys import split
from rbmjax.rbm.energies import free_energy, hidden_field, visible_field
from rbmjax.rbm.model import RBM
from rbmjax.sampling.chains import random_start
from rbmjax.units.matching import match
from rbmjax.units.parts import log_conditional

NUM_ROWS = 256
_CHAINS, _SWEEPS = 64, 10


@low_effort_jit
def gain_upper_bound(key: Array, rbm: RBM, rows: Array) -> Array:
    """A stochastic upper bound on the rows' mean log-likelihood, less that of independent units.

    For a draw v from p(v | h), at any h, exp(-F(v)) / p(v | h) has the mean Z. So the log of a mean
    of those is rarely far above log Z. The h come from short chains, from rows and from noise.
    """
    start_key, step_key = split(key)
    rows = rows.astype(rbm.dtype)

    def sweep(v: Array, keys: Array) -> tuple[Array, Array]:
        field = visible_field(rbm, rbm.hidden.sample(keys[0], hidden_field(rbm, v)))
        v = rbm.visible.sample(keys[1], field)
        return v, -free_energy(rbm, v) - log_conditional(rbm.visible, v, field)

    starts = jnp.vstack([rows[:_CHAINS], random_start(start_key, rbm, _CHAINS)])
    _, log_weights = lax.scan(sweep, starts, split(step_key, (_SWEEPS, 2)))
    log_z = jax.nn.logsumexp(log_weights, b=1 / log_weights.size)
    independent = log_conditional(match(rbm.visible, rows), rows, jnp.zeros_like(rows))
    return jnp.mean(-free_energy(rbm, rows) - independent) - log_z
