"""A DBM's true posterior, by Gibbs chains in which the data are clamped."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from rbmjax._core.compiling import jit
from rbmjax.data.arrays import ArrayInput
from rbmjax.data.support import checked_states
from rbmjax.dbm.inference import Posterior, data_field, fit_mean_field, free_layers, layer_field
from rbmjax.dbm.model import DBM, check_dbm
from rbmjax.inference import sums
from rbmjax.kernels.keys import split
from rbmjax.likelihood.estimate import Estimate
from rbmjax.rbm.model import in_one_dtype

_FieldOn = Callable[[int, list[Array]], Array]  # a layer, given the states of all

_MEAN_FIELD_STEPS = 10


def annealed_log_prob(
    key: Array,
    dbm: DBM,
    v: ArrayInput,
    *,
    log_z: ArrayLike,
    num_chains: int = 16,
    num_steps: int = 100,
) -> Estimate:
    """log p(v) by annealing the hidden layers, as `rj.score` does, with each row's error.

    The mean weight has no bias, so its log errs low. The counts are static.

    Args:
        key: A random key.
        dbm: The model.
        v: Visible states, of shape `(..., visible)`.
        log_z: As in `elbo`. Its own error is not in the result's.
        num_chains: Chains for each row.
        num_steps: The longest that they anneal.

    Returns:
        An `Estimate` whose arrays have shape `(...)`.

    Examples:
        >>> dbm = rj.init_dbm(key, (3, 2, 2))
        >>> estimate = rj.dbm.annealed_log_prob(key, dbm, [1, 0, 1], log_z=np.log(128))
        >>> round(float(estimate.value), 1)
        -2.1
    """
    check_dbm(dbm)
    v = checked_states("v", v, dbm.visible)
    return sums.annealed_log_prob(key, dbm, v, log_z, num_chains, num_steps)


def posterior_states(
    key: Array, dbm: DBM, q: Posterior, observed: Array | None, num_sweeps: int
) -> list[Array]:
    """A draw from mean field, after sweeps that take it towards the true posterior."""
    dbm, (start_key, sweep_key) = in_one_dtype(dbm), split(key)
    from_data = data_field(dbm, q.means[0], observed)

    def field_on(layer: int, states: list[Array]) -> Array:
        return layer_field(dbm, states, layer, from_data)

    def step(states: list[Array], key: Array) -> tuple[list[Array], None]:
        return _redrawn(key, dbm, states, observed, field_on), None

    first = _draw_mean_field(start_key, dbm, q, observed)
    return lax.scan(step, first, split(sweep_key, num_sweeps))[0]


@jit
def draw_even_layers(key: Array, dbm: DBM, v: Array, observed: Array | None) -> Array:
    """States for the visible layer of `as_rbm`: `v`, and draws from mean field of the rest."""
    q = fit_mean_field(dbm, v, observed, _MEAN_FIELD_STEPS)
    return jnp.hstack(_draw_mean_field(key, dbm, q, observed)[::2])


def _draw_mean_field(key: Array, dbm: DBM, q: Posterior, observed: Array | None) -> list[Array]:
    return _redrawn(key, dbm, q.means, observed, lambda layer, _: q.fields[layer])


def _redrawn(
    key: Array, dbm: DBM, states: list[Array], observed: Array | None, field_on: _FieldOn
) -> list[Array]:
    """The states, once all that is not observed has been drawn again, a layer at a time."""
    states, keys = list(states), split(key, len(dbm.units))
    for layer in free_layers(dbm, observed):
        x = dbm.units[layer].sample(keys[layer], field_on(layer, states))
        states[layer] = x if layer or observed is None else jnp.where(observed, states[0], x)
    return states
