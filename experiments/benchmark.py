"""Time rbmjax beside scikit-learn's BernoulliRBM, in turns, on the same work."""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import sklearn
from sklearn.neural_network import BernoulliRBM

import rbmjax as rj

VISIBLE, HIDDEN, ROWS = 784, 500, 128
STEPS = 200
RATE = 0.01
PEER = "scikit-learn"

Job = Callable[[], Any]


def jobs() -> dict[tuple[str, str], Job]:
    """For each task and contestant, a call that takes STEPS steps."""
    # scikit-learn is at its fastest when it is given float32.
    data = (np.random.default_rng(0).random((STEPS * ROWS, VISIBLE)) < 0.13).astype(np.float32)
    peer = BernoulliRBM(HIDDEN, learning_rate=RATE, batch_size=ROWS, n_iter=1, random_state=0)
    peer.fit(data)
    key, rows = jax.random.key(0), jnp.asarray(data)
    biases = rj.Bernoulli(peer.intercept_visible_), rj.Bernoulli(peer.intercept_hidden_)
    rbm = jax.device_put(rj.RBM(*biases, peer.components_.T))

    def peer_sweeps() -> None:
        v = data[:ROWS]
        for _ in range(STEPS):
            v = peer.gibbs(v)

    def sweeps(sampler: rj.Sampler) -> Job:
        start = rows[:ROWS]
        return lambda: rj.sample(
            key, rbm, num_samples=ROWS, num_steps=STEPS, sampler=sampler, start=start
        )

    def updates(sampler: rj.Sampler) -> Job:
        trainer = rj.pcd(optax.sgd(RATE), sampler=sampler, num_chains=ROWS, centered=False)
        return lambda: rj.train(key, rbm, rows, trainer=trainer, num_steps=STEPS, batch_size=ROWS)

    samplers = {f"rbmjax {name}": rj.gibbs(compute_dtype=name) for name in ("float32", "bfloat16")}
    return {
        ("Gibbs sweep", PEER): peer_sweeps,
        **{("Gibbs sweep", name): sweeps(sampler) for name, sampler in samplers.items()},
        ("PCD-1 update", PEER): lambda: peer.fit(data),
        **{("PCD-1 update", name): updates(sampler) for name, sampler in samplers.items()},
    }


def seconds(job: Job) -> float:
    time.sleep(0.3)  # BLAS threads spin on after a NumPy call, and would slow the next job
    started = time.perf_counter()
    jax.block_until_ready(job())
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=11, help="timings of each job")
    options = parser.parse_args()

    work = jobs()
    first = {name: seconds(job) for name, job in work.items()}
    rounds = [{name: seconds(job) for name, job in work.items()} for _ in range(options.rounds)]
    times = {name: [timings[name] for timings in rounds] for name in work}

    print(f"{VISIBLE} x {HIDDEN}, {ROWS} rows, on {jax.devices()[0].device_kind}; ", end="")
    print(f"jax {jax.__version__}, scikit-learn {sklearn.__version__}\n")
    print(f"{'':32}{'ms a step':>10}{'range':>16}{'speed-up':>10}{'compile':>10}")
    for (task, name), each in times.items():
        median, ms = statistics.median(each), 1000 / STEPS
        line = f"{task:14}{name:18}{median * ms:10.2f}{min(each) * ms:8.2f} to{max(each) * ms:5.2f}"
        if name != PEER:
            speed_up = statistics.median(times[task, PEER]) / median
            line += f"{speed_up:9.1f}x{first[task, name] - median:8.1f} s"
        print(line)


if __name__ == "__main__":
    main()
