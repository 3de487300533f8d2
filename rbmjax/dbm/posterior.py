"""A DBM's true posterior, by Gibbs chains in which the data are clamped."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from rbmjax._core.checks import check_count
from rbmjax._core.memory import check_fits, check_steps_fit
from rbmjax.data.arguments import compiled
from rbmjax.data.arrays import ArrayInput
from rbmjax.data.support import checked_states
from rbmjax.dbm.inference import (
    Posterior,
    data_field,
    fit_mean_field,
    free_layers,
    layer_field,
    log_weight,
)
from rbmjax.dbm.model import DBM, check_dbm
from rbmjax.kernels.keys import split
from rbmjax.likelihood.estimate import Estimate, log_mean
from rbmjax.rbm.model import in_one_dtype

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
    """log p(v) by annealed importance sampling, from mean field to p(v, h).

    Use it where `elbo` is loose, as it is once the hidden layers depend strongly on each other. The
    mean weight has no bias, so its log errs low. The counts are static.

    Args:
        key: A random key.
        dbm: The model.
        v: Visible states, of shape `(..., visible)`.
        log_z: As in `elbo`. Its own error is not in the result's.
        num_chains: Chains for each row.
        num_steps: Steps of the anneal, each a Gibbs sweep of the hidden layers.

    Returns:
        An `Estimate` whose arrays have shape `(...)`.

    Examples:
        >>> dbm = rj.init_dbm(key, (3, 2, 2))
        >>> estimate = rj.dbm.annealed_log_prob(key, dbm, [1, 0, 1], log_z=np.log(128))
        >>> round(float(estimate.value), 1), round(float(estimate.ess))
        (-2.1, 16)
    """
    check_dbm(dbm)
    check_count("num_chains", num_chains, least=2)
    v = checked_states("v", v, dbm.visible)
    estimate = log_mean(annealed_log_weights(key, dbm, v, None, num_chains, num_steps))
    return estimate.replace(value=estimate.value - log_z)


@compiled("num_chains", "num_steps")
def annealed_log_weights(
    key: Array, dbm: DBM, v: Array, observed: Array | None, num_chains: int, num_steps: int
) -> Array:
    """For each chain, the log of an unbiased estimate of Z p(the observed cells)."""
    check_steps_fit("num_steps", num_steps)
    dbm = in_one_dtype(dbm)
    q = fit_mean_field(dbm, v, observed, _MEAN_FIELD_STEPS)
    dtype, cells = q.means[0].dtype, int(num_chains) * sum(x.size for x in q.means)
    check_fits("The chains of these rows", cells, dtype, "Lower num_chains, or pass fewer rows.")
    from_data = data_field(dbm, v, observed)
    bound = log_weight(dbm, q.fields, q.means, observed)  # a sum of gains over it rounds less

    def step(chains: Any, key_and_t: tuple[Array, Array]) -> tuple[Any, None]:
        (states, gain), (key, t) = chains, key_and_t
        gain += log_weight(dbm, q.fields, states, observed) - bound
        return (_sweep(key, dbm, states, observed, from_data, q.fields, t), gain), None

    start_key, step_key = split(key)
    ts = jnp.arange(1, num_steps + 1, dtype=dtype) / num_steps
    start = draw_mean_field(start_key, dbm, q, observed, (num_chains,))
    chains = start, jnp.zeros((num_chains, *bound.shape), dtype)
    (_, gain), _ = lax.scan(step, chains, (split(step_key, num_steps), ts))
    return bound + gain / num_steps


def posterior_states(
    key: Array, dbm: DBM, q: Posterior, observed: Array | None, num_sweeps: int
) -> list[Array]:
    """A draw from mean field, after sweeps that take it towards the true posterior."""
    dbm, (start_key, sweep_key) = in_one_dtype(dbm), split(key)
    from_data = data_field(dbm, q.means[0], observed)

    def step(states: list[Array], key: Array) -> tuple[list[Array], None]:
        return _sweep(key, dbm, states, observed, from_data, q.fields, 1), None

    return lax.scan(
        step, draw_mean_field(start_key, dbm, q, observed), split(sweep_key, num_sweeps)
    )[0]


def draw_mean_field(
    key: Array, dbm: DBM, q: Posterior, observed: Array | None, shape: tuple[int, ...] = ()
) -> list[Array]:
    """Each layer's state under q, with `shape` draws for each row."""
    states, keys = list(q.means), split(key, len(dbm.units))
    for layer in free_layers(dbm, observed):
        field = jnp.broadcast_to(q.fields[layer], (*shape, *q.fields[layer].shape))
        states[layer] = _redrawn(keys[layer], dbm, states, layer, field, observed)
    return states


def _sweep(
    key: Array,
    dbm: DBM,
    states: Sequence[Array],
    observed: Array | None,
    from_data: Array | None,
    fields_of_q: Sequence[Array],
    t: ArrayLike,
) -> list[Array]:
    """A Gibbs sweep in q(h | v)^(1 - t) p(v, h)^t, which only blends the fields of the two."""
    states, keys = list(states), split(key, len(dbm.units))
    for layer in free_layers(dbm, observed):
        field = t * layer_field(dbm, states, layer, from_data) + (1 - t) * fields_of_q[layer]
        states[layer] = _redrawn(keys[layer], dbm, states, layer, field, observed)
    return states


def _redrawn(
    key: Array, dbm: DBM, states: Sequence[Array], layer: int, field: Array, observed: Array | None
) -> Array:
    drawn = dbm.units[layer].sample(key, field)
    return drawn if layer or observed is None else jnp.where(observed, states[0], drawn)
