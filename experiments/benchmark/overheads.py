"""Time what surrounds the arithmetic: importing, compiling, `fit`'s host loop, and a sweep."""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax
from work import ROWS, Work

import rbmjax as rj

KEY = jax.random.key(0)
IMPORT = """
import time, jax, optax, flax.struct
started = time.perf_counter()
import rbmjax
print(time.perf_counter() - started)
"""


def seconds(job: Callable[[], Any]) -> float:
    started = time.perf_counter()
    jax.block_until_ready(job())
    return time.perf_counter() - started


def in_turns(jobs: dict[str, Callable[[], Any]], rounds: int = 3) -> None:
    for name, job in jobs.items():
        print(f"{name}, with compilation: {seconds(job):.2f} s", flush=True)
    turns = [[seconds(job) for job in jobs.values()] for _ in range(rounds)]
    for name, *later in zip(jobs, *turns, strict=True):
        print(f"{name}: {statistics.median(later):.2f} s", flush=True)


def importing() -> None:
    times = [float(subprocess.check_output([sys.executable, "-c", IMPORT])) for _ in range(9)]
    print(f"import rbmjax, after jax, optax and flax.struct: {statistics.median(times):.2f} s")


def compiling(rows: np.ndarray) -> None:
    options: dict[str, Any] = {"trainer": rj.pcd(optax.adam(1e-3)), "num_steps": 10_000}
    stack = jax.jit(lambda *arguments: rj.greedy_stack(*arguments, batch_size=ROWS, **options))
    dbn = rj.init_dbn(KEY, (784, 500, 500, 2000), data=rows)
    elapsed = seconds(lambda: stack.lower(KEY, dbn, rows).compile())
    print(f"compiling a stack of 784-500-500-2000: {elapsed:.1f} s")


def fitting(rows: np.ndarray) -> None:
    rbm = rj.init_rbm(KEY, 784, 500, data=rows)
    trainer = rj.pcd(optax.adam(1e-3), sampler=rj.gibbs(num_sweeps=5))
    options: dict[str, Any] = {"trainer": trainer, "num_steps": 2000, "batch_size": ROWS}
    in_turns(
        {
            "2,000 updates by train": lambda: rj.train(KEY, rbm, rows, **options),
            "the same by fit": lambda: rj.fit(KEY, rbm, rows, progress=False, **options),
        }
    )


def sweeping(rows: np.ndarray) -> None:
    @jax.jit
    def train(key: jax.Array, rate: jax.Array, decay: jax.Array) -> rj.RBM:
        init_key, key = jax.random.split(key)
        optimizer = optax.adam(optax.cosine_decay_schedule(rate, 2000))
        trainer = rj.pcd(optimizer, num_chains=32, penalty=lambda m: decay * rj.penalties.l2(m))
        rbm = rj.init_rbm(init_key, 64, 16, data=rows)
        return rj.train(key, rbm, rows, trainer=trainer, num_steps=2000, batch_size=32)[0]

    grid = np.meshgrid(np.geomspace(0.003, 0.1, 8), np.geomspace(1e-4, 3e-3, 4))
    settings: Any = jax.random.split(KEY, 32), *(axis.ravel() for axis in grid)
    in_turns(
        {
            "32 models in a loop": lambda: list(map(train, *settings)),
            "the same in one vmap": lambda: jax.vmap(train)(*settings),
        }
    )


def fitting_by_default() -> None:
    """On binarized MNIST, beside a bare scan of as many updates with the same sampler."""
    data = rj.datasets.binarized_mnist()
    rbm, adam = rj.init_rbm(KEY, 784, 500, data=data.train), optax.adam(1e-3)
    settings: dict[str, Any] = {}

    def fit() -> rj.RBM:
        trained, history = rj.fit(KEY, rbm, data.train, valid=data.valid, progress=False)
        settings.update(history.settings, steps_taken=int(history.metrics["step"][-1]))
        return trained

    def train() -> rj.RBM:
        sampler = rj.gibbs(num_sweeps=settings["num_sweeps"], compute_dtype=settings["precision"])
        options = {"num_steps": settings["steps_taken"], "batch_size": settings["batch_size"]}
        return rj.train(KEY, rbm, data.train, trainer=rj.pcd(adam, sampler=sampler), **options)[0]

    in_turns({"a default fit": fit, "as many updates by train": train}, rounds=1)
    print(settings)


def main() -> None:
    rows = np.resize(Work(784, 500).batches().astype(np.uint8), (50_000, 784))
    parts = {
        "import": importing,
        "compile": lambda: compiling(rows),
        "fit": lambda: fitting(rows),
        "vmap": lambda: sweeping(rj.datasets.digits().train),
        "mnist": fitting_by_default,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="by default, all")
    for name in parser.parse_args().only:
        parts[name]()


if __name__ == "__main__":
    main()
