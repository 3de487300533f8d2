"""thrml, a JAX sampler for any graph. It takes an RBM as spins, with an edge for each weight."""

import itertools
from importlib import metadata

import jax
import jax.numpy as jnp
from thrml import Block, SamplingSchedule, SpinNode, sample_states
from thrml.models import IsingEBM, IsingSamplingProgram
from work import SWEEP, Jobs, Work

_MOST_EDGES = 10**6  # it builds its graph in Python, and gathers a state for each edge and chain


def about() -> str:
    return f"thrml {metadata.version('thrml')} on {jax.default_backend()}"


def jobs(work: Work) -> Jobs:
    if work.categories > 1 or SWEEP not in work.tasks or work.visible * work.hidden > _MOST_EDGES:
        return {}
    a, b, weights = work.parameters()
    biases = jnp.concatenate([a / 2 + weights.sum(axis=1) / 4, b / 2 + weights.sum(axis=0) / 4])
    visible, hidden = ([SpinNode() for _ in bias] for bias in (a, b))
    edges = list(itertools.product(visible, hidden))
    model = IsingEBM(visible + hidden, edges, biases, jnp.ravel(weights / 4), jnp.array(1.0))
    blocks = [Block(hidden), Block(visible)]
    program = IsingSamplingProgram(model, blocks, [])
    schedule = SamplingSchedule(work.steps(SWEEP), n_samples=1, steps_per_sample=1)

    @jax.jit
    @jax.vmap
    def sweeps(key: jax.Array, v: jax.Array) -> jax.Array:
        start = [jnp.zeros(work.hidden, bool), v]
        return sample_states(key, program, schedule, start, [], blocks[1:])[0][0]

    keys, v = jax.random.split(jax.random.key(0), work.rows), jnp.array(work.batches()[0], bool)
    return {SWEEP: lambda: jax.block_until_ready(sweeps(keys, v))}
