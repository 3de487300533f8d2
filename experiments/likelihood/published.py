"""Score published RBMs on binarized MNIST.

Each file is an .npz with the arrays weights, visible_bias and hidden_bias.
"""

import argparse
import time
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np

import rbmjax as rj

RUNS: dict[str, dict[str, Any]] = {
    "no options": {},
    "annealed for 300 steps": {"num_steps": 300, "max_steps": 300},
    "annealed for 5,000 steps": {"num_steps": 5000, "max_steps": 5000},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # the reports print them
    data, key = rj.datasets.binarized_mnist(), jax.random.key(0)

    for file in options.files:
        with np.load(file) as arrays:
            visible, hidden = (
                rj.Bernoulli(arrays[f"{side}_bias"]) for side in ("visible", "hidden")
            )
            rbm = rj.RBM(visible, hidden, arrays["weights"])
        for name, run in RUNS.items():
            started = time.perf_counter()
            report = rj.evaluate(key, rbm, data.test, train=data.train, force_ais=bool(run), **run)
            seconds = time.perf_counter() - started
            print(f"\n{file.stem}: {name} ({seconds:.0f} s)\n{report}", flush=True)


if __name__ == "__main__":
    main()
