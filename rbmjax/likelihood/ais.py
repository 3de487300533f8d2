"""Annealed importance sampling, forwards and in reverse."""

import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh

from rbmjax import couplings
from rbmjax._core.checks import check_count, check_table
from rbmjax._core.memory import check_chains_fit, check_steps_fit
from rbmjax._core.mesh import by_rows, shard, takes_mesh
from rbmjax.data.arguments import Rows, compiled
from rbmjax.data.arrays import ArrayInput
from rbmjax.data.support import checked_states
from rbmjax.kernels.keys import split
from rbmjax.kernels.primitive import with_kernel
from rbmjax.likelihood.estimate import Estimate, log_mean
from rbmjax.rbm.energies import free_energy
from rbmjax.rbm.model import RBM, check_rbm, in_one_dtype, transpose
from rbmjax.rbm.native import can_run, run_chains
from rbmjax.rbm.sweep import Conditionals, sweep
from rbmjax.sampling.chains import chain_ends
from rbmjax.sampling.path import AnnealingPath, overdispersed
from rbmjax.units.matching import match
from rbmjax.units.one_hot import OneHotUnits
from rbmjax.units.parts import each_part

_PILOT_CHAINS = 256
_PILOT_SWEEPS = 500


@takes_mesh
@compiled("num_chains", "num_steps")
def ais(
    key: Array,
    rbm: RBM,
    *,
    num_chains: int = 128,
    num_steps: int = 10_000,
    data: Rows = None,
    mesh: Mesh | None = None,
) -> Estimate:
    """Estimate log Z by annealed importance sampling (Salakhutdinov and Murray 2008).

    The chains follow f_t = exp(-(1 - t) E_0 - t E) from t = 0 to 1. E_0 has independent units with
    the moments of `data` or else of a short run of the model's own chains. Then log Z = log Z_0 +
    logmeanexp(log weights).

    The estimate errs low, which flatters a likelihood, and its error bar cannot see a mode that no
    chain found. Distrust it when `ess` is small. The counts are static. `data` is not checked:
    values out of range give NaN.

    Args:
        key: A random key.
        rbm: The model.
        num_chains: Independent chains.
        num_steps: Steps of annealing.
        data: Rows whose moments the chains start from, of shape `(rows, visible)`.
        mesh: It splits the chains, as in `sample`.

    Returns:
        An `Estimate` of log Z, with its `value`, `stderr` and `ess`.

    Examples:
        >>> rbm = rj.RBM(rj.Bernoulli.init(3), rj.Bernoulli.init(2), jnp.zeros((3, 2)))
        >>> estimate = rj.ais(key, rbm, num_steps=100, data=np.eye(3))
        >>> round(float(estimate.value / np.log(2)), 1)
        5.0
    """
    path_key, start_key, step_key = split(key, 3)
    path, ts = _plan_anneal(path_key, rbm, data, num_steps)
    _check_chains(rbm, num_chains, 1)
    v = path.visible.sample(start_key, jnp.zeros((num_chains, rbm.visible.size), ts.dtype))
    return log_mean(path.first_log_z + anneal(step_key, path, v, ts)[1])


@takes_mesh
def reverse_ais(
    key: Array,
    rbm: RBM,
    v: ArrayInput,
    *,
    num_chains: int = 8,
    num_steps: int = 10_000,
    data: Rows = None,
    mesh: Mesh | None = None,
) -> Estimate:
    """Estimate log p(v) by annealing back from each row (Burda, Grosse and Salakhutdinov 2015).

    log p(v) = -F(v) - log Z_0 + logmeanexp(log weights), along the path of `ais` from t = 1 to 0.

    It is a stochastic lower bound for the distribution in which AIS's chains end, not for the RBM,
    so a short anneal can overshoot. Agreement with `ais` is the evidence that both are right. The
    counts are static.

    Args:
        key: A random key.
        rbm: The model.
        v: Visible states, of shape `(..., visible)`.
        num_chains: Chains for each row.
        num_steps: Steps of annealing.
        data: As in `ais`.
        mesh: It splits the chains, as in `sample`.

    Returns:
        An `Estimate` of log p(v), whose fields have shape `(...)`.

    Examples:
        >>> rbm = rj.RBM(rj.Bernoulli.init(3), rj.Bernoulli.init(2), jnp.zeros((3, 2)))
        >>> estimate = rj.reverse_ais(key, rbm, [1, 0, 1], num_steps=1000, data=np.eye(3))
        >>> round(float(np.exp(-estimate.value)), 0)
        8.0
    """
    check_rbm(rbm)
    return _reverse_ais(key, rbm, checked_states("v", v, rbm.visible), num_chains, num_steps, data)


@compiled("num_chains", "num_steps")
def _reverse_ais(
    key: Array, rbm: RBM, v: Array, num_chains: int, num_steps: int, data: Rows
) -> Estimate:
    _check_chains(rbm, num_chains, v.size // rbm.visible.size)
    path_key, step_key = split(key)
    path, ts = _plan_anneal(path_key, rbm, data, num_steps)
    starts = jnp.tile(v.astype(ts.dtype).reshape(-1, rbm.visible.size), (num_chains, 1))
    # Forwards a chain ends with a move at t = 1, so in reverse it starts with one.
    _, log_weights = anneal(step_key, path, starts, jnp.append(ts, ts[-1])[::-1])
    log_weights = log_weights.reshape(num_chains, *v.shape[:-1])
    return log_mean(log_weights - free_energy(path.rbm, v) - path.first_log_z)


def _check_chains(rbm: RBM, num_chains: int, num_rows: int) -> None:
    check_count("num_chains", num_chains, least=2)
    check_chains_fit("num_chains", int(num_chains) * num_rows, rbm)


def _plan_anneal(
    key: Array, rbm: RBM, data: Array | None, num_steps: int
) -> tuple[AnnealingPath, Array]:
    """The path to the model, and values of t that slow down towards it, where chains mix worst."""
    check_rbm(rbm)
    check_steps_fit("num_steps", num_steps, width=5)  # two keys, and t
    rbm = shard(in_one_dtype(rbm))
    if data is None:
        data = chain_ends(key, rbm, _PILOT_CHAINS, _PILOT_SWEEPS)
    check_table("data", data.shape, rbm.visible.size)
    ts = 1 - jnp.linspace(1, 0, num_steps + 1, dtype=rbm.dtype) ** 2
    visible = match(rbm.visible, data)
    return AnnealingPath(visible, overdispersed(transpose(rbm), visible), rbm), ts


def anneal(
    key: Array, path: AnnealingPath, v: Array, ts: Array, clamp: Array | None = None
) -> tuple[Array, Array]:
    """The ends and log weights of chains that go from the rows of `v` through these t."""
    keys, rbm = split(key, (len(ts) - 1, 2)), path.rbm
    if v.dtype == ts.dtype == rbm.dtype and can_run(keys, path.ends, rbm.weights, v):
        return with_kernel(_native_anneal, _anneal, keys, path, v, ts, clamp)
    return _anneal(keys, path, v, ts, clamp)


def _anneal(
    keys: Array, path: AnnealingPath, v: Array, ts: Array, clamp: Array | None
) -> tuple[Array, Array]:
    weights = path.rbm.weights
    products = couplings.products(weights)

    def log_f(t: Array, v: Array, field: Array) -> Array:
        visible, hidden = path.units_at(t)
        return hidden.cgf(t * field) - visible.energy(v)

    def step(carry: tuple[Array, Array], inputs: tuple) -> tuple[tuple[Array, Array], None]:
        (v, log_weights), (keys, before, t) = carry, inputs
        field = products.up(v)  # serves both the weight and the move
        log_weights += log_f(t, v, field) - log_f(before, v, field)
        v = sweep(keys, Conditionals(*path.units_at(t), weights, t), products, v, clamp, t * field)
        return by_rows((v, log_weights)), None

    (v, log_weights), _ = lax.scan(step, (v, jnp.zeros_like(v[:, 0])), (keys, ts[:-1], ts[1:]))
    return v, shard(log_weights)


def _native_anneal(
    keys: Array, path: AnnealingPath, v: Array, ts: Array, clamp: Array | None
) -> tuple[Array, Array]:
    v, log_weights = run_chains(keys, path.ends, couplings.dense(path.rbm.weights), ts, v, clamp)

    def cost_of_breaches(t: Array) -> Array | float:
        """Held cells may break a one-hot rule, and the kernel knows only the linear energy."""
        parts = each_part(path.units_at(t)[0], v)
        return sum(part._cost_of_breaches(x) for part, x in parts if isinstance(part, OneHotUnits))

    return v, log_weights + cost_of_breaches(ts[0]) - cost_of_breaches(ts[-1])
