"""An RBM's log f(v) = -F(v), with the cells that are NaN summed out."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from rbmjax._linalg import precise_matmul
from rbmjax._mesh import by_rows, spread
from rbmjax.rbm import RBM, hidden_field, visible_field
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
    """Log weights of shape `(num_chains, rows)`, whose weights have the mean f(observed cells).

    A row's chains start from independent layers, under the fields that the row gives them once the
    columns' `means` stand in its holes. The weights' product takes over from those fields.
    """
    rbm, rows = spread(rbm), jnp.tile(rows.astype(rbm.weights.dtype), (num_chains, 1))
    observed = ~jnp.isnan(rows)
    first_above = hidden_field(rbm, jnp.where(observed, rows, means))
    first_below = visible_field(rbm, rbm.hidden.mean(first_above))

    def draw(key: Array, field: Array) -> Array:
        return jnp.where(observed, rows, rbm.visible.sample(key, field))

    def step(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        (v, log_weights), keys = carry, jax.random.split(jax.random.fold_in(step_key, index))
        before, t = ((index + jnp.arange(2)) / num_steps).astype(v.dtype)
        change = hidden_field(rbm, v) - first_above
        above = first_above + t * change
        log_weights += rbm.hidden.cgf(above) - rbm.hidden.cgf(first_above + before * change)
        log_weights -= (t - before) * jnp.sum(jnp.where(observed, 0, first_below * v), axis=1)
        below = visible_field(rbm, rbm.hidden.sample(keys[0], above))
        return by_rows((draw(keys[1], (1 - t) * first_below + t * below), log_weights))

    start_key, step_key = jax.random.split(key)
    v, free_field = draw(start_key, first_below), jnp.where(observed, 0, first_below)
    first_log_z = rbm.hidden.cgf(first_above) + rbm.visible.cgf(free_field)
    first_log_z += log_marginal(rbm.visible, v, free_field, observed)
    _, log_weights = lax.fori_loop(0, num_steps, step, (v, first_log_z))
    return spread(log_weights.reshape(num_chains, -1))
