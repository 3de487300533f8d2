"""Running chains to draw samples."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh

from rbmjax._checks import check_count
from rbmjax._compile import compiled
from rbmjax._data import ArrayInput
from rbmjax._memory import check_chains_fit, check_steps_fit
from rbmjax._mesh import by_rows, spread, takes_mesh
from rbmjax.rbm import RBM, check_rbm, sample_visible
from rbmjax.sampling.gibbs import check_clamp, sampler_or_gibbs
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
    start: ArrayInput = None,
    clamp: ArrayInput = None,
    mesh: Mesh | None = None,
) -> Array:
    """The ends of `num_samples` independent chains, of shape `(num_samples, visible)`.

    Each chain takes `num_steps` steps of `sampler`, by default one Gibbs sweep a step. It starts
    at `start`, which is one row for all or one for each, or else below random hidden units. Cells
    where `clamp` is True keep their value in `start`, and the others may be NaN there. The counts
    and the sampler are static. `mesh` splits the chains, and any second axis the hidden units.
    """
    check_rbm(rbm)
    check_count("num_samples", num_samples)
    check_steps_fit("num_steps", num_steps, least=0)
    check_chains_fit("num_samples", num_samples, rbm.weights)
    sampler, rbm = sampler_or_gibbs(sampler), spread(rbm)
    start_key, init_key, step_key = jax.random.split(key, 3)
    shape = (num_samples, rbm.visible.size)
    if start is None:
        if clamp is not None:
            raise ValueError("clamp holds cells at their values in start, so pass start too.")
        start = scattered_start(start_key, rbm, num_samples)
    elif start.shape not in (shape, shape[1:], (1, shape[1])):
        raise ValueError(
            f"start has shape {start.shape}, but expected {shape}, or {shape[1:]} for all chains."
        )
    elif clamp is not None:
        scattered = scattered_start(start_key, rbm, num_samples)
        check_clamp(clamp, scattered)
        start = jnp.where(jnp.isnan(start) & (clamp == 0), scattered, start.astype(scattered.dtype))

    def step(state: Any, key: Array) -> tuple[Any, None]:
        return spread(sampler.step(key, rbm, state, clamp=clamp)[0]), None

    state = sampler.init(init_key, rbm, jnp.broadcast_to(start.astype(rbm.weights.dtype), shape))
    state, _ = lax.scan(step, spread(state), jax.random.split(step_key, num_steps))
    return by_rows(state.v)


def scattered_start(key: Array, rbm: RBM, num_chains: int) -> Array:
    hidden_key, visible_key = jax.random.split(key)
    no_field = jnp.zeros((num_chains, rbm.hidden.size), rbm.weights.dtype)
    return sample_visible(visible_key, rbm, hot_end(rbm)[1].sample(hidden_key, no_field))
