"""An RBM's log f(v) = -F(v), with the cells that are NaN summed out."""

import functools

import jax
import jax.numpy as jnp
from jax import Array

from rbmjax._core.linalg import precise_matmul
from rbmjax._core.mesh import shard
from rbmjax.likelihood.ais import anneal
from rbmjax.rbm.energies import hidden_field, visible_field
from rbmjax.rbm.model import RBM
from rbmjax.sampling.path import AnnealingPath
from rbmjax.units.parts import log_marginal, site_cgfs, site_of_each_column


@jax.jit
def sum_over_hidden_states(rbm: RBM, rows: Array, states: Array, log_prior: Array) -> Array:
    """log of the sum over these states h of prior(h) p(a row's observed cells | h)."""
    observed, fields = ~jnp.isnan(rows), visible_field(rbm, states)
    rows = jnp.where(observed, rows, 0).astype(fields.dtype)
    # With p(x | field) = p(x | origin) exp((field - origin).x - G(field) + G(origin)) at each site,
    # all pairs of a row and a state come from two products.
    origin = fields.mean(axis=0)
    sites = site_of_each_column(rbm.visible)
    is_counted = observed[:, sites.searchsorted(range(sites[-1] + 1))]
    gains = site_cgfs(rbm.visible, fields) - site_cgfs(rbm.visible, origin)
    pairs = precise_matmul(rows, (fields - origin).T) - precise_matmul(is_counted, gains.T)
    return jax.nn.logsumexp(pairs + log_prior, 1) + log_marginal(
        rbm.visible, rows, origin, observed
    )


@functools.partial(jax.jit, static_argnums=(4, 5))
def clamped_ais(
    key: Array, rbm: RBM, rows: Array, means: Array, num_chains: int, num_steps: int
) -> Array:
    """Log weights of shape `(rows, num_chains)`, whose weights have the mean f(observed cells).

    A row's chains start from independent layers, under the fields that the row gives them once the
    columns' `means` stand in its holes. The weights' product takes over from those fields.
    """
    rbm, ts = shard(rbm), jnp.linspace(0, 1, num_steps + 1, dtype=rbm.dtype)

    def of_row(keys: Array, row: Array) -> Array:
        observed, no_field = ~jnp.isnan(row), jnp.zeros((num_chains, len(row)), rbm.dtype)
        above = hidden_field(rbm, jnp.where(observed, row, means))
        below = jnp.where(observed, 0, visible_field(rbm, rbm.hidden.mean(above)))
        path = AnnealingPath(rbm.visible.shifted(below), rbm.hidden.shifted(above), rbm)
        v = jnp.where(observed, row, path.visible.sample(keys[0], no_field))
        first_log_z = path.first_log_z + log_marginal(path.visible, v, no_field, observed)
        return first_log_z + anneal(keys[1], path, v, ts, observed)[1]

    return shard(jax.vmap(of_row)(jax.random.split(key, (len(rows), 2)), rows.astype(rbm.dtype)))
