"""Running chains to draw samples."""

import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh

from rbmjax._core.checks import check_count
from rbmjax._core.memory import check_chains_fit, check_steps_fit
from rbmjax._core.mesh import by_rows, shard, takes_mesh
from rbmjax.data.arguments import CellMask, StartingStates, compiled
from rbmjax.kernels.keys import fold_in, split
from rbmjax.rbm.energies import sample_visible
from rbmjax.rbm.model import RBM, check_rbm
from rbmjax.sampling.gibbs import check_clamp, gibbs_step, sampler_or_gibbs, take_steps
from rbmjax.sampling.path import hot_end
from rbmjax.sampling.protocol import Sampler


@takes_mesh
@compiled("num_samples", "num_steps", "sampler")
def sample(
    key: Array,
    rbm: RBM,
    *,
    num_samples: int,
    num_steps: int = 1000,
    sampler: Sampler | None = None,
    start: StartingStates = None,
    clamp: CellMask = None,
    mesh: Mesh | None = None,
) -> Array:
    """Draw from p(v) by independent Markov chains. The counts and the sampler are static.

    Args:
        key: A random key.
        rbm: The model.
        num_samples: The number of chains.
        num_steps: Steps of `sampler` that each takes.
        sampler: The Markov chain; by default one Gibbs sweep a step.
        start: `(visible,)` for all chains, or `(num_samples, visible)`. By default they start below
            random hidden units.
        clamp: True at the cells that keep their value in `start`. The others may be NaN there.
        mesh: It splits the chains, and any second axis the hidden units.

    Returns:
        The chains' last states, of shape `(num_samples, visible)`.

    Examples:
        >>> rj.sample(key, rj.init_rbm(key, 3, 2), num_samples=4, num_steps=10).shape
        (4, 3)
    """
    check_rbm(rbm)
    check_count("num_samples", num_samples)
    check_steps_fit("num_steps", num_steps, least=0)
    check_chains_fit("num_samples", num_samples, rbm)
    sampler, rbm = sampler_or_gibbs(sampler), shard(rbm)
    start_key, init_key, step_key = split(key, 3)
    start = checked_start(start, clamp, num_samples, rbm.visible.size)
    drawn = random_start(start_key, rbm, num_samples)
    if start is not None and clamp is not None:
        start = jnp.where(jnp.isnan(start) & (clamp == 0), drawn, start.astype(drawn.dtype))
    state = sampler.init(init_key, rbm, drawn if start is None else start.astype(rbm.dtype))
    return by_rows(take_steps(sampler, split(step_key, num_steps), rbm, state, clamp).v)


def mean_states(key: Array, rbm: RBM, v: Array, num_sweeps: int) -> Array:
    """Each Gibbs chain's mean over this many sweeps, after as many to warm up."""

    def sweep(index: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        v = gibbs_step(fold_in(key, index), rbm, carry[0])
        return v, carry[1] + (index >= num_sweeps) * (v - start) / num_sweeps

    start = v.astype(rbm.dtype)
    return shard(start + lax.fori_loop(0, 2 * num_sweeps, sweep, (start, 0 * start))[1])


def checked_start(
    start: Array | None, clamp: Array | None, num_samples: int, size: int
) -> Array | None:
    """`start`, with a row for each chain."""
    shape = (num_samples, size)
    if start is None:
        if clamp is not None:
            raise ValueError("clamp holds cells at their values in start, so pass start too.")
        return None
    if start.shape not in (shape, shape[1:], (1, size)):
        raise ValueError(
            f"start has shape {start.shape}, but expected {shape}, or {shape[1:]} for all chains."
        )
    start = jnp.broadcast_to(start, shape)
    if clamp is not None:
        check_clamp(clamp, start)
    return start


def random_start(key: Array, rbm: RBM, num_chains: int) -> Array:
    hidden_key, visible_key = split(key)
    no_field = jnp.zeros((num_chains, rbm.hidden.size), rbm.dtype)
    return sample_visible(visible_key, rbm, hot_end(rbm)[1].sample(hidden_key, no_field))
