"""The partition function, added up along a ladder of snapshots."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from rbmjax._core.checks import check_count
from rbmjax._core.memory import check_chains_fit, check_steps_fit
from rbmjax.data.arguments import compiled
from rbmjax.kernels.keys import split
from rbmjax.likelihood.estimate import Estimate
from rbmjax.rbm.model import RBM
from rbmjax.sampling.chains import random_start
from rbmjax.sampling.exchange import Replicas, exchange
from rbmjax.sampling.ladder import Ladder, check_ladder, snapshot_rungs, with_last_rung
from rbmjax.sampling.path import uncoupled_log_partition

_Carry = tuple[Replicas, Array]


@compiled("num_chains", "num_steps")
def ladder_log_partition(
    key: Array, rbm: RBM, ladder: Ladder, *, num_chains: int = 128, num_steps: int = 2000
) -> Estimate:
    """Estimate log Z by trajectory tempering on `history.ladder` (Bereux et al. 2025).

    log Z = log Z_0 + the sum over neighbours of log(Z_upper / Z_lower), where each ratio is
    E_lower[sqrt(f_upper / f_lower)] / E_upper[sqrt(f_lower / f_upper)] and f = exp(-F).

    It can find clusters that AIS misses, but its error bar holds only if the ladder mixes, which
    `check_chains` tests. The first half of the run is a warm-up, and `ess` counts the chains' worth
    of states that came from the hot end during it, up to `num_chains`. The counts are static.

    Args:
        key: A random key.
        rbm: The model.
        ladder: The snapshots from the model's own training.
        num_chains: Independent chains.
        num_steps: Steps of trajectory tempering.

    Returns:
        An `Estimate` of log Z.

    Examples:
        >>> rbm = rj.RBM(rj.Bernoulli.init(3), rj.Bernoulli.init(2), jnp.zeros((3, 2)))
        >>> sampler = rj.trajectory_tempering(num_replicas=3)
        >>> ladder = sampler.init(key, rbm, np.eye(3)).ladder  # after fit, history.ladder
        >>> round(float(jnp.exp(rj.ladder_log_partition(key, rbm, ladder, num_steps=10).value)))
        32
    """
    check_ladder(ladder, rbm)
    check_count("num_chains", num_chains, least=2)
    check_steps_fit("num_steps", num_steps, least=2)
    ladder = with_last_rung(ladder, rbm)
    rungs, num_rungs = snapshot_rungs(ladder), len(ladder.steps)
    check_chains_fit("num_chains", int(num_chains) * num_rungs, rbm)
    start_key, warm_key, step_key = split(key, 3)

    def step(carry: _Carry, key: Array) -> tuple[_Carry, Array]:
        replicas, comparison, info = exchange(key, rungs, carry[0], 1, None)
        return (replicas, jnp.logaddexp(carry[1], jnp.stack(comparison) / 2)), info["round_trips"]

    def half_run(key: Array, replicas: Replicas) -> tuple[_Carry, Array]:
        nothing = jnp.full((2, num_rungs - 1, num_chains), -jnp.inf, rbm.dtype)
        return lax.scan(step, (replicas, nothing), split(key, num_steps // 2))

    start = random_start(start_key, ladder.rung(0), num_chains)
    (replicas, _), round_trips = half_run(warm_key, Replicas.start(rbm, start, num_rungs))
    (_, log_sums), _ = half_run(step_key, replicas)
    above, below = jax.nn.logsumexp(log_sums, axis=2)
    # The delta method, over chains, since only they are independent.
    influence = jnp.subtract(*jax.nn.softmax(log_sums, axis=2).sum(axis=1))
    return Estimate(
        value=uncoupled_log_partition(ladder.rung(0)) + jnp.sum(above - below),
        stderr=jnp.sqrt(num_chains * influence.var(ddof=1)),
        ess=num_chains * jnp.minimum(round_trips.sum() / num_rungs, 1),
    )
