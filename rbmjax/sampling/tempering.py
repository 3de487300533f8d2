"""Parallel tempering, on a sequence of inverse temperatures."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import DTypeLike

from rbmjax import couplings
from rbmjax._core.checks import check_count
from rbmjax._core.memory import check_steps_fit
from rbmjax.data.arguments import CellMask, VisibleStates, compiled
from rbmjax.data.arrays import ArrayInput, as_array, is_traced
from rbmjax.kernels.keys import split
from rbmjax.rbm.model import RBM, check_rbm, in_one_dtype
from rbmjax.rbm.sweep import Conditionals, product_dtype, sweep_dtype
from rbmjax.sampling.chains import random_start
from rbmjax.sampling.exchange import Replicas, Rungs, exchange, from_rung
from rbmjax.sampling.gibbs import checked_compute_dtype
from rbmjax.sampling.path import AnnealingPath, hot_end
from rbmjax.sampling.protocol import Sampler

_NUM_REPLICAS = 10
_TUNING_ROUNDS = 6


def parallel_tempering(
    *,
    num_replicas: int | None = None,
    num_sweeps: int = 1,
    ladder: ArrayInput = None,
    compute_dtype: DTypeLike | None = None,
) -> Sampler:
    """A sampler that crosses between modes by way of hotter copies of the model.

    Each chain has a replica at each inverse temperature t, with p_t(v, h) proportional to
    exp(-t E). A step offers neighbours i and j a swap, which they take with probability
    min(1, f_i(v_j) f_j(v_i) / f_i(v_i) f_j(v_j)), where f_t(v) sums exp(-t E) over h. Then every
    replica makes `num_sweeps` Gibbs sweeps (Desjardins et al. 2010).

    A step reports `swap_rates`, one for each pair from the hot end up, and `round_trips`, the share
    of chains that have just received a state from the hot end.

    Args:
        num_replicas: The number of evenly spaced values of t from 0 to 1; by default 10.
        num_sweeps: Gibbs sweeps a step.
        ladder: Values of t to use instead, rising to 1. `tune_ladder` finds good ones.
        compute_dtype: As for `gibbs`.

    Returns:
        A `Sampler`.

    Examples:
        >>> rbm, sampler = rj.init_rbm(key, 3, 2), rj.parallel_tempering(num_replicas=4)
        >>> rj.sample(key, rbm, num_samples=4, num_steps=10, sampler=sampler).shape
        (4, 3)
    """
    check_steps_fit("num_sweeps", num_sweeps)
    if ladder is None:
        num_replicas = _NUM_REPLICAS if num_replicas is None else num_replicas
        check_count("num_replicas", num_replicas, least=2)
        ladder = np.linspace(0, 1, num_replicas)
    ladder = _checked_ladder(ladder, num_replicas)
    return _ParallelTempering(ladder, num_sweeps, checked_compute_dtype(compute_dtype))


@compiled("num_replicas", "num_chains", "num_steps")
def tune_ladder(
    key: Array,
    rbm: RBM,
    *,
    num_replicas: int = _NUM_REPLICAS,
    num_chains: int = 32,
    num_steps: int = 200,
) -> Array:
    """A `ladder` for `parallel_tempering` on which all pairs swap about equally often.

    Each of six rounds runs `num_steps` steps, and spaces the rungs evenly along the running sum of
    the rejection rates (Syed, Bouchard-Cote, Deligiannidis and Doucet 2022). The counts are static.

    Args:
        key: A random key.
        rbm: The model.
        num_replicas: The number of temperatures.
        num_chains: Independent chains.
        num_steps: Steps a round.

    Returns:
        Inverse temperatures that rise from 0 to 1, of shape `(num_replicas,)`.

    Examples:
        >>> rj.tune_ladder(key, rj.init_rbm(key, 3, 2), num_replicas=2).tolist()
        [0.0, 1.0]
    """
    check_rbm(rbm)
    check_count("num_replicas", num_replicas, least=2)
    check_count("num_chains", num_chains)
    check_steps_fit("num_steps", num_steps)
    rbm = in_one_dtype(rbm)
    start_key, step_key = split(key)
    even = jnp.linspace(0, 1, num_replicas, dtype=rbm.dtype)

    def tune(carry: tuple[Array, Replicas], keys: Array) -> tuple[tuple[Array, Replicas], None]:
        betas, replicas = carry
        rungs = _rungs(rbm, betas, None)

        def step(replicas: Replicas, key: Array) -> tuple[Replicas, Array]:
            replicas, _, info = exchange(key, rungs, replicas, 1, None)
            return replicas, info["swap_rates"]

        replicas, rates = lax.scan(step, replicas, keys)
        # The small extra keeps rungs apart where no swap is ever rejected.
        barrier = jnp.cumulative_sum(1.001 - rates.mean(axis=0), include_initial=True)
        return (jnp.interp(even * barrier[-1], barrier, betas).at[-1].set(1), replicas), None

    replicas = Replicas.start(rbm, random_start(start_key, rbm, num_chains), num_replicas)
    keys = split(step_key, (_TUNING_ROUNDS, num_steps))
    return lax.scan(tune, (even, replicas), keys)[0][0]


@dataclasses.dataclass(frozen=True)
class _ParallelTempering:
    ladder: tuple[float, ...]
    num_sweeps: int
    compute_dtype: jnp.dtype | None

    @compiled("self")
    def init(self, key: Array, rbm: RBM, v: VisibleStates) -> Replicas:
        return Replicas.start(rbm, v, len(self.ladder))

    @compiled("self")
    def step(
        self, key: Array, rbm: RBM, state: Replicas, *, clamp: CellMask = None
    ) -> tuple[Replicas, dict[str, Array]]:
        rungs = _rungs(rbm, jnp.array(self.ladder, rbm.dtype), self.compute_dtype)
        state, _, info = exchange(key, rungs, state, self.num_sweeps, clamp)
        return state, info


def _rungs(rbm: RBM, betas: Array, compute_dtype: jnp.dtype | None) -> Rungs:
    # The product that decides swaps is precise, unless the model is that of rounded weights.
    dtype = product_dtype(rbm, compute_dtype)
    is_rounded = sweep_dtype(rbm, compute_dtype) != rbm.dtype
    products = couplings.products(rbm.weights, dtype if is_rounded else None)
    return Rungs(
        (*jax.vmap(AnnealingPath(*hot_end(rbm), rbm).units_at)(betas), betas),
        lambda rung: Conditionals(rung[0], rung[1], rbm.weights, rung[2], dtype),
        # The rungs share their weights, so one product serves every shift.
        lambda v, shift: betas[:, None, None] * from_rung(products.up(v), shift),
    )


def _checked_ladder(ladder: ArrayInput, num_replicas: int | None) -> tuple[float, ...]:
    if is_traced(ladder):
        raise TypeError("ladder is traced, but a sampler is static. Build it outside jax.jit.")
    t = np.asarray(as_array("ladder", ladder), np.float64)
    if t.ndim != 1 or len(t) < 2 or not (t[0] >= 0 and (np.diff(t) > 0).all() and t[-1] == 1):
        raise ValueError(
            f"ladder is {t}, but must be two or more inverse temperatures in rising order, from "
            "0 or more up to exactly 1, such as [0, 0.5, 1]."
        )
    if num_replicas not in (None, len(t)):
        raise ValueError(
            f"num_replicas is {num_replicas}, but ladder has {len(t)} rungs. Pass only the ladder."
        )
    return tuple(t.tolist())
