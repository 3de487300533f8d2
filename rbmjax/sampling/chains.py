"""Plain Markov chains."""

import jax.numpy as jnp
from jax import Array

from rbmjax._core.checks import check_count
from rbmjax._core.memory import check_chains_fit, check_steps_fit
from rbmjax._core.mesh import by_rows, shard
from rbmjax.data.arguments import compiled
from rbmjax.kernels.keys import split
from rbmjax.rbm.energies import sample_visible
from rbmjax.rbm.model import RBM
from rbmjax.sampling.gibbs import check_clamp, sampler_or_gibbs, take_steps
from rbmjax.sampling.path import hot_end
from rbmjax.sampling.protocol import Sampler


@compiled("num_chains", "num_steps", "sampler")
def chain_ends(
    key: Array,
    rbm: RBM,
    num_chains: int,
    num_steps: int,
    sampler: Sampler | None = None,
    start: Array | None = None,
    clamp: Array | None = None,
) -> Array:
    """Where independent chains end. `start` may be NaN at the cells that `clamp` leaves free."""
    sampler, rbm = sampler_or_gibbs(sampler), shard(rbm)
    start_key, init_key, step_key = split(key, 3)
    drawn = random_start(start_key, rbm, num_chains)
    if start is not None and clamp is not None:
        start = jnp.where(jnp.isnan(start) & (clamp == 0), drawn, start.astype(drawn.dtype))
    state = sampler.init(init_key, rbm, drawn if start is None else start.astype(rbm.dtype))
    return by_rows(take_steps(sampler, split(step_key, num_steps), rbm, state, clamp).v)


def check_sampling(num_samples: int, num_steps: int, *rbms: RBM) -> None:
    check_count("num_samples", num_samples)
    check_steps_fit("num_steps", num_steps, least=0)
    for rbm in rbms:
        check_chains_fit("num_samples", num_samples, rbm)


def checked_start(
    start: Array | None, clamp: Array | None, num_samples: int, size: int
) -> Array | None:
    """`start`, with a row for each chain."""
    shape = (num_samples, size)
    if clamp is not None:
        check_has_start(start)
    if start is None:
        return None
    if start.shape not in (shape, shape[1:], (1, size)):
        raise ValueError(
            f"start has shape {start.shape}, but expected {shape}, or {shape[1:]} for all chains."
        )
    start = jnp.broadcast_to(start, shape)
    if clamp is not None:
        check_clamp(clamp, start)
    return start


def check_has_start(start: Array | None) -> None:
    if start is None:
        raise ValueError("clamp holds cells at their values in start, so pass start too.")


def random_start(key: Array, rbm: RBM, num_chains: int) -> Array:
    hidden_key, visible_key = split(key)
    no_field = jnp.zeros((num_chains, rbm.hidden.size), rbm.dtype)
    return sample_visible(visible_key, rbm, hot_end(rbm)[1].sample(hidden_key, no_field))
