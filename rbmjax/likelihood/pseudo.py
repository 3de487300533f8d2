"""The pseudo-likelihood, which needs no partition function."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from rbmjax import couplings
from rbmjax._core.linalg import precise_matmul
from rbmjax.data.arrays import ArrayInput
from rbmjax.data.support import checked_states
from rbmjax.rbm.energies import hidden_field
from rbmjax.rbm.model import RBM, check_rbm


def pseudo_log_likelihood(rbm: RBM, v: ArrayInput) -> Array:
    """The sum over all sites i of log p(v_i | the other sites) (Besag 1975).

    It is deterministic, and costs a free energy for each value of each site. It cannot see whether
    distant modes have the right weights.

    Args:
        rbm: The model.
        v: Visible states, of shape `(..., visible)`.

    Returns:
        One value a row, of shape `(...)`.

    Examples:
        >>> rbm = rj.RBM(rj.Bernoulli.init(3), rj.Bernoulli.init(2), jnp.zeros((3, 2)))
        >>> round(float(rj.pseudo_log_likelihood(rbm, [1, 0, 1]) / np.log(2)), 3)
        -3.0
    """
    check_rbm(rbm)
    if rbm.visible.sites is None:
        raise ValueError("A pseudo-likelihood needs visible units with finitely many states.")
    return _sum_over_sites(rbm, checked_states("v", v, rbm.visible))


def map_site_changes(function: Callable[[Array], Array], rbm: RBM, v: Array) -> Array:
    """`function` of the change in log p for each of a site's values, with the sites on axis 0."""
    field, matrix = hidden_field(rbm, v), couplings.dense(rbm.weights)
    v = v.astype(field.dtype)
    log_f = rbm.hidden.cgf(field) - rbm.visible.energy(v)

    def change_with(column: Array, value: Array) -> Array:
        """Once the site that starts at `column` is set to `value`."""
        change = value - lax.dynamic_slice_in_dim(v, column, len(value), axis=-1)
        weights = lax.dynamic_slice_in_dim(matrix, column, len(value))
        changed = lax.dynamic_update_slice_in_dim(
            v, jnp.broadcast_to(value, change.shape), column, axis=-1
        )
        new = rbm.hidden.cgf(field + precise_matmul(change, weights)) - rbm.visible.energy(changed)
        return jnp.where(change.any(axis=-1), new - log_f, 0 * log_f)

    def of_site(values: Array, column: Array) -> Array:
        return function(lax.map(functools.partial(change_with, column), values))

    results, first_column = [], 0
    for run in rbm.visible.sites or ():
        width, values = run.values.shape[1], jnp.asarray(run.values, v.dtype)
        columns = first_column + width * jnp.arange(run.number)
        results.append(lax.map(functools.partial(of_site, values), columns))
        first_column += width * run.number
    return jnp.concatenate(results)


@jax.jit
def _sum_over_sites(rbm: RBM, v: Array) -> Array:
    return -map_site_changes(functools.partial(jax.nn.logsumexp, axis=0), rbm, v).sum(axis=0)
