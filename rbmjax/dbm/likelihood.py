"""A DBM's partition function, and its likelihood by enumeration."""

import math

import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh

from rbmjax import couplings
from rbmjax._core.checks import check_table
from rbmjax._core.compiling import jit
from rbmjax._core.mesh import takes_mesh
from rbmjax.data.arguments import Rows, compiled
from rbmjax.data.arrays import ArrayInput
from rbmjax.data.support import checked_states
from rbmjax.dbm.inference import MEAN_FIELD_STEPS, fit_mean_field
from rbmjax.dbm.model import DBM, as_rbm, check_dbm
from rbmjax.kernels.keys import split
from rbmjax.likelihood import ais as annealing
from rbmjax.likelihood import exact
from rbmjax.likelihood.estimate import Estimate
from rbmjax.rbm.model import transpose


@compiled()
def exact_log_partition(dbm: DBM) -> Array:
    """log Z, summed over the odd layers or the even ones, whichever have at most 2^30 states.

    Args:
        dbm: The model.

    Returns:
        A scalar, in nats.

    Examples:
        >>> round(float(rj.dbm.exact_log_partition(rj.init_dbm(key, (3, 2, 2))) / np.log(2)))
        7
    """
    _check_size(dbm, "Estimate log Z with rj.dbm.ais")
    return exact.exact_log_partition(as_rbm(dbm))


def exact_log_prob(dbm: DBM, v: ArrayInput) -> Array:
    """log p(v), summed over every hidden state.

    The limit is that of `exact_log_partition`. Each row costs such a sum over the hidden layers.

    Args:
        dbm: The model.
        v: Visible states, of shape `(..., visible)`.

    Returns:
        One value a row, of shape `(...)`.

    Examples:
        >>> round(float(rj.dbm.exact_log_prob(rj.init_dbm(key, (3, 2, 2)), [1, 0, 1])), 1)
        -2.1
    """
    _check_size(dbm, "Use rj.dbm.elbo")
    return _exact_log_prob(dbm, checked_states("v", v, dbm.visible))


@takes_mesh
@compiled("num_chains", "num_steps")
def ais(
    key: Array,
    dbm: DBM,
    *,
    num_chains: int = 128,
    num_steps: int = 10_000,
    data: Rows = None,
    mesh: Mesh | None = None,
) -> Estimate:
    """Estimate log Z as `rj.ais` does, over the odd layers, with the even ones summed out.

    Args:
        key: A random key.
        dbm: The model.
        num_chains: Independent chains.
        num_steps: Steps of annealing.
        data: `(rows, visible)`. The chains start from what mean field makes of it.
        mesh: Devices to split the work over, as in `fit`.

    Returns:
        An `Estimate` of log Z.

    Examples:
        >>> estimate = rj.dbm.ais(key, rj.init_dbm(key, (3, 2, 2)), num_steps=100)
        >>> round(float(estimate.value / np.log(2)))
        7
    """
    draw_key, ais_key = split(key)
    rbm = transpose(as_rbm(dbm))
    if data is not None:
        check_table("data", data.shape, dbm.visible.size)
        fields = fit_mean_field(dbm, data, ~jnp.isnan(data), MEAN_FIELD_STEPS).fields[1::2]
        data = rbm.visible.sample(draw_key, jnp.concatenate(fields, axis=-1))
    return annealing.ais(ais_key, rbm, num_chains=num_chains, num_steps=num_steps, data=data)


def _check_size(dbm: DBM, advice: str) -> None:
    check_dbm(dbm)
    if exact.partition_cost(as_rbm(dbm)) == math.inf:
        raise ValueError(
            f"A DBM of widths {tuple(units.size for units in dbm.units)} is too large for an exact "
            "sum: its odd layers have more than 2^30 states together, and so have its even ones. "
            f"{advice}, or let rj.evaluate choose."
        )


@jit
def _exact_log_prob(dbm: DBM, v: Array) -> Array:
    first, *others = dbm.units[1:]

    def log_posterior_mass(field: Array) -> Array:
        """Given v, the hidden layers are a DBM of their own."""
        if not others:
            return first.cgf(field)
        shifted = first.shifted(field)
        # `shifted` may add a constant to the energy, which its CGF shows.
        constant = first.cgf(field) - shifted.cgf(jnp.zeros_like(field))
        return constant + exact_log_partition(DBM((shifted, *others), dbm.weights[1:]))

    fields = couplings.up(dbm.weights[0], v)
    masses = lax.map(log_posterior_mass, fields.reshape(-1, first.size)).reshape(v.shape[:-1])
    return masses - dbm.visible.energy(v.astype(fields.dtype)) - exact_log_partition(dbm)
