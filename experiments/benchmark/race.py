"""The likelihood on binarized MNIST of `fit`'s defaults, and of each peer in the same time.

A peer runs at three rates, and the validation rows choose among them.
"""

import argparse
import subprocess
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np

import rbmjax as rj

HIDDEN = 500
# The sweeps of an update, and rates around the one that did best in longer runs.
PEERS = {"rbms": (5, (0.015, 0.03, 0.06)), "scikit-learn": (1, (0.005, 0.01, 0.02))}


def train_peer(python: str, rbm: rj.RBM, rows: np.ndarray, *settings: object) -> tuple[rj.RBM, int]:
    """The peer starts from our parameters, which suit the data better than its own zeros."""
    visible, hidden, weights = jax.tree.leaves(rbm)
    with tempfile.TemporaryDirectory() as folder:
        start = Path(folder, "start.npz")
        np.savez(start, rows=rows, visible=visible, hidden=hidden, weights=weights)
        script = Path(__file__).with_name("race_peer.py")
        subprocess.run([python, script, folder, *map(str, settings)], check=True)
        with np.load(Path(folder, "end.npz")) as end:
            visible, hidden, weights, count = end.values()
    return rj.RBM(rj.Bernoulli(visible), rj.Bernoulli(hidden), weights), int(count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", default=".venv-peers/bin/python", help="the peers' Python")
    python, data = parser.parse_args().peers, rj.datasets.binarized_mnist()
    init_key, train_key, score_key = jax.random.split(jax.random.key(0), 3)

    def scored(rbm: rj.RBM, rows: np.ndarray, **effort: Any) -> rj.Report:
        with warnings.catch_warnings(action="ignore"):  # the report prints them
            return rj.evaluate(score_key, rbm, rows, train=data.train, **effort)

    start = rj.init_rbm(init_key, data.train.shape[1], HIDDEN, data=data.train)
    started = time.perf_counter()
    ours, _ = rj.fit(train_key, start, data.train, valid=data.valid)
    seconds = time.perf_counter() - started
    print(f"rbmjax, in {seconds:.0f} s\n{scored(ours, data.test)}", flush=True)

    for name, (sweeps, rates) in PEERS.items():
        trials = []
        for rate in rates:
            rbm, count = train_peer(python, start, data.train, name, sweeps, rate, seconds)
            on_valid = scored(rbm, data.valid, num_steps=3000, two_sided=False).log_likelihood
            print(f"{name}, {count} updates at {rate}: {on_valid:.2f} on validation rows")
            trials.append((on_valid, rbm))
        print(f"{name}\n{scored(max(trials, key=lambda x: x[0])[1], data.test)}", flush=True)


if __name__ == "__main__":
    main()
