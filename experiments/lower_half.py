"""Hide the lower half of binarized MNIST's test images, and fill it in with saved models."""

import argparse
from pathlib import Path
from typing import Any

import jax
import numpy as np

import rbmjax as rj

NUM_ROWS, NUM_CHAINS = 300, 10
# Each family's function, and its sweeps. A DBN's visit one unit at a time, so they cost far more.
IMPUTE: dict[type, Any] = {
    rj.RBM: (rj.impute, 500),
    rj.DBN: (rj.dbn.impute, 30),
    rj.DBM: (rj.dbm.impute, 500),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+", help="files, as from mnist_depth.py")
    test = rj.datasets.binarized_mnist().test
    truth = np.random.default_rng(0).permutation(test)[:NUM_ROWS]
    is_hidden = np.arange(784) >= 392
    holed, scores = np.where(is_hidden, np.nan, truth), []
    print(f"{'':24}Brier score   less the first's")
    for path in parser.parse_args().models:
        model = rj.load(path)
        impute, num_sweeps = IMPUTE[type(model)]
        means = impute(
            jax.random.key(0), model, holed, num_samples=NUM_CHAINS, num_steps=num_sweeps
        )
        scores.append(np.mean((np.asarray(means) - truth)[:, is_hidden] ** 2, axis=1))
        gap = scores[-1] - scores[0]
        stderr = gap.std(ddof=1) / np.sqrt(NUM_ROWS)
        print(
            f"{path.stem:24}{scores[-1].mean():11.4f}{gap.mean():10.4f} +/- {stderr:.4f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
