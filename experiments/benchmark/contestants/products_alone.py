"""The two matrix products of a sweep, with no draws: the least that a sweep can cost."""

import jax
from jax import Array, lax
from work import AIS, SWEEP, Jobs, Work

from contestants import ours

about = ours.about

_UNROLLED = 20


def jobs(work: Work) -> Jobs:
    weights = work.parameters()[-1]
    # With a norm near 1, the states neither overflow nor fall to zeros, which run faster.
    weights = weights / (weights.std() * (work.visible**0.5 + work.hidden**0.5))
    arrays = jax.device_put((work.batches()[0], weights))

    @jax.jit(static_argnames="task")
    def products(v: Array, weights: Array, task: str) -> Array:
        def both(_: Array, v: Array) -> Array:
            return v @ weights @ weights.T

        with jax.default_matmul_precision("highest" if task == AIS else "default"):
            return lax.fori_loop(0, work.steps(task), both, v, unroll=_UNROLLED)

    return {x: lambda x=x: products(*arrays, x).block_until_ready() for x in (SWEEP, AIS)}  # type: ignore[misc]
