"""Time Gibbs sweeps of a square lattice, beside thrml, or watch the memory that `fit` takes on one.

The lattice is periodic. Its black sites are the visible spins and its white ones the hidden.
"""

import argparse
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

COUPLING, NUM_SWEEPS = 0.3, 50


def checkerboard(side: int) -> np.ndarray:
    """Each site's index is among those of its colour."""
    index, is_black = (
        np.arange(side**2).reshape(side, side) // 2,
        np.indices((side, side)).sum(0) % 2,
    )
    shifts = [(step, axis) for step in (1, -1) for axis in (0, 1)]
    pairs = [np.dstack([index, np.roll(index, *shift)])[is_black == 1] for shift in shifts]
    return np.stack(pairs, axis=1).reshape(-1, 2)


def ours(side: int, num_chains: int) -> Callable[[], Any]:
    import rbmjax as rj

    key, spins = jax.random.key(0), rj.Spin.init(side**2 // 2)
    like = rj.init_rbm(key, spins, spins, edges=checkerboard(side))
    rbm = rj.RBM(spins, spins, jax.tree.map(lambda x: jnp.full_like(x, COUPLING), like.weights))
    start = jnp.ones((num_chains, spins.size))
    return lambda: rj.sample(key, rbm, num_samples=num_chains, num_steps=NUM_SWEEPS, start=start)


def thrml(side: int, num_chains: int) -> Callable[[], Any]:
    from thrml import Block, SamplingSchedule, SpinNode, sample_states
    from thrml.models import IsingEBM, IsingSamplingProgram

    visible, hidden = ([SpinNode() for _ in range(side**2 // 2)] for _ in range(2))
    edges = [(visible[i], hidden[j]) for i, j in checkerboard(side)]
    weights = jnp.full(len(edges), COUPLING)
    model = IsingEBM(visible + hidden, edges, jnp.zeros(side**2), weights, jnp.array(1.0))
    blocks = [Block(hidden), Block(visible)]
    program = IsingSamplingProgram(model, blocks, [])
    schedule = SamplingSchedule(NUM_SWEEPS, n_samples=1, steps_per_sample=1)

    @jax.jit
    @jax.vmap
    def sweeps(key: jax.Array) -> jax.Array:
        start = [jnp.ones(len(visible), bool)] * 2
        return 2 * sample_states(key, program, schedule, start, [], blocks[1:])[0][0] - 1

    keys = jax.random.split(jax.random.key(0), num_chains)
    return lambda: sweeps(keys)


def time_sweeps(name: str, side: int, num_chains: int) -> None:
    job, seconds = {"ours": ours, "thrml": thrml}[name](side, num_chains), []
    for _ in range(4):
        started = time.perf_counter()
        ends = jax.block_until_ready(job())
        seconds.append(time.perf_counter() - started)
    # Neighbours along a row of one colour, by which the two can be seen to sample alike.
    correlation = float(jnp.mean(ends * jnp.roll(ends, 1, axis=1)))
    each = 1000 * statistics.median(seconds[1:]) / NUM_SWEEPS
    print(f"{name}, {num_chains} chains: {each:.2f} ms a sweep; correlation {correlation:.3f}")


def watch_fit(side: int) -> None:
    """Every pixel is visible, and has a hidden unit that sees it and its four neighbours."""
    import rbmjax as rj

    rng, index = np.random.default_rng(0), np.arange(side**2).reshape(side, side)
    near = [np.roll(index, shift, (0, 1)) for shift in [(0, 0), (0, 1), (1, 0), (0, -1), (-1, 0)]]
    edges = np.vstack([np.dstack([x, index]).reshape(-1, 2) for x in near])
    coarse = rng.integers(2, size=(128, side // 4, side // 4), dtype=np.uint8)
    rows = coarse.repeat(4, axis=1).repeat(4, axis=2).reshape(len(coarse), -1)
    started, key = time.perf_counter(), jax.random.key(0)
    rj.fit(key, rj.init_rbm(key, side**2, side**2, data=rows, edges=edges), rows, num_steps=100)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    print(f"{len(edges):,} edges: {time.perf_counter() - started:.0f} s, and {peak / 1e6:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["ours", "thrml", "fit"])
    parser.add_argument("--side", type=int, default=256)
    parser.add_argument("--chains", type=int, nargs="+", default=[1, 16, 128])
    parser.add_argument("--peers", help="a Python that has peers.txt, to time thrml in turn")
    options = parser.parse_args()
    if options.task == "fit":
        watch_fit(options.side)
        return
    for count in options.chains:
        time_sweeps(options.task, options.side, count)
        if options.peers:
            own = [f"--side={options.side}", f"--chains={count}"]
            subprocess.run([options.peers, __file__, "thrml", *own], check=True)


if __name__ == "__main__":
    main()
