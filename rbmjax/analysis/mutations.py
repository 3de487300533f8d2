"""What each change of a single site does to a row's probability."""

import jax
import jax.numpy as jnp
from jax import Array

from rbmjax.data.arrays import ArrayInput
from rbmjax.data.support import checked_states
from rbmjax.likelihood.pseudo import map_site_changes
from rbmjax.rbm.model import RBM, check_rbm


def mutation_effects(rbm: RBM, v: ArrayInput) -> Array:
    """log p(v with one site changed) - log p(v), for every value of every site.

    It is exact, since log Z cancels.

    Args:
        rbm: The model, whose visible units must have finitely many states.
        v: Visible states, of shape `(..., visible)`.

    Returns:
        An array of shape `(..., sites, values)`, which is 0 at the value that a site has. Values
        go in the order of the categories, or from the lower to the higher. A site with fewer than
        the others ends in NaN.

    Examples:
        >>> visible = rj.Bernoulli(jnp.array([2.0, 0.5]))
        >>> rbm = rj.RBM(visible, rj.Bernoulli.init(1), jnp.zeros((2, 1)))
        >>> rj.mutation_effects(rbm, [1, 0]).round(2).tolist()
        [[-2.0, 0.0], [0.0, 0.5]]
    """
    check_rbm(rbm)
    if rbm.visible.sites is None:
        raise ValueError("Mutations need visible units with finitely many states.")
    return _effects(rbm, checked_states("v", v, rbm.visible))


@jax.jit
def _effects(rbm: RBM, v: Array) -> Array:
    most = max(len(run.values) for run in rbm.visible.sites or ())

    def padded(changes: Array) -> Array:
        margins = [(0, most - len(changes)), *[(0, 0)] * (changes.ndim - 1)]
        return jnp.pad(changes, margins, constant_values=jnp.nan)

    return jnp.moveaxis(map_site_changes(padded, rbm, v), (0, 1), (-2, -1))
