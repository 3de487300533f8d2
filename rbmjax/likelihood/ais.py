"""Annealed importance sampling."""

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array, lax

from rbmjax._checks import check_count, check_table
from rbmjax._compile import compiled
from rbmjax._data import ArrayInput
from rbmjax._linalg import precise_matmul
from rbmjax.rbm import RBM, check_rbm, in_one_dtype
from rbmjax.sampling.chains import sample
from rbmjax.units.matching import match, neutral
from rbmjax.units.protocol import Units

_PILOT_CHAINS = 256
_PILOT_SWEEPS = 500


class Estimate(struct.PyTreeNode):
    """A Monte Carlo estimate, its standard error, and the effective number of chains behind it."""

    value: Array
    stderr: Array
    ess: Array


@compiled("num_chains", "num_steps")
def ais(
    key: Array,
    rbm: RBM,
    *,
    num_chains: int = 128,
    num_steps: int = 10_000,
    data: ArrayInput = None,
) -> Estimate:
    """Estimate log Z by annealed importance sampling (Salakhutdinov and Murray 2008).

    The chains follow f_t = exp(-(1 - t) E_0 - t E) from t = 0 to 1. E_0 has independent units with
    the moments of `data`, of shape `(rows, visible)`, or else of a short run of the model's own
    chains. Then log Z = log Z_0 + logmeanexp(log weights).

    The estimate errs low, which flatters a likelihood, and its error bar cannot see a mode that
    no chain found. Distrust it when `ess` is small. The counts are static. `data` is not
    checked: values out of range give NaN.
    """
    check_rbm(rbm)
    check_count("num_chains", num_chains, least=2)
    check_count("num_steps", num_steps)
    rbm = in_one_dtype(rbm)
    pilot_key, start_key, step_key = jax.random.split(key, 3)
    if data is None:
        data = sample(pilot_key, rbm, num_samples=_PILOT_CHAINS, num_steps=_PILOT_SWEEPS)
    check_table("data", data.shape, rbm.visible.size)
    base_visible, base_hidden = match(rbm.visible, data), neutral(rbm.hidden)
    dtype = rbm.weights.dtype

    def units_at(t: Array) -> tuple[Units, Units]:
        return base_visible.blended(rbm.visible, t), base_hidden.blended(rbm.hidden, t)

    def log_f(t: Array, v: Array, field: Array) -> Array:
        visible, hidden = units_at(t)
        return hidden.cgf(t * field) - visible.energy(v)

    def step(carry: tuple[Array, Array], inputs: tuple) -> tuple[tuple[Array, Array], None]:
        (v, log_weights), (keys, before, t) = carry, inputs
        field = precise_matmul(v, rbm.weights)  # serves both the weight and the move
        log_weights += log_f(t, v, field) - log_f(before, v, field)
        visible, hidden = units_at(t)
        h = hidden.sample(keys[0], t * field)
        v = visible.sample(keys[1], t * precise_matmul(h, rbm.weights.T))
        return (v, log_weights), None

    no_field = jnp.zeros((num_chains, rbm.visible.size), dtype)
    log_z0 = base_visible.cgf(no_field[0]) + base_hidden.cgf(jnp.zeros(rbm.hidden.size, dtype))
    start = base_visible.sample(start_key, no_field), jnp.zeros(num_chains, dtype)
    ts = _schedule(jnp.linspace(0, 1, num_steps + 1, dtype=dtype))
    keys = jax.random.split(step_key, (num_steps, 2))
    (_, log_weights), _ = lax.scan(step, start, (keys, ts[:-1], ts[1:]))
    return _log_mean(log_z0 + log_weights)


def _schedule(progress: Array) -> Array:
    """Slow down towards the model, where chains mix worst."""
    return 1 - (1 - progress) ** 2


def _log_mean(log_weights: Array) -> Estimate:
    count = len(log_weights)
    relative = count * jax.nn.softmax(log_weights)
    return Estimate(
        value=jax.nn.logsumexp(log_weights, b=1 / count),
        stderr=jnp.sqrt(jnp.var(relative, ddof=1) / count),  # the delta method
        ess=count / jnp.mean(relative**2),
    )
