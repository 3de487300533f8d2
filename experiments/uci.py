"""Fit an RBM with 200 hidden units to each of some binary tables, with no option but `valid`.

Each file is an .npz with the arrays train, valid and test. A second run reuses finished models.
"""

import argparse
import time
from pathlib import Path

import jax
import numpy as np

import rbmjax as rj

HIDDEN = 200


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, default=Path("runs/uci"), help="the output folder")
    parser.add_argument("--split", choices=["valid", "test"], default="test", help="rows to score")
    options = parser.parse_args()
    init_key, fit_key, score_key = jax.random.split(jax.random.key(0), 3)

    for file in options.files:
        with np.load(file) as arrays:
            train, valid, rows = (arrays[split] for split in ("train", "valid", options.split))
        path = options.out / f"{file.stem}.safetensors"
        print(f"\n{file.stem}", flush=True)
        if not path.exists():
            started = time.perf_counter()
            rbm = rj.init_rbm(init_key, train.shape[1], HIDDEN, data=train)
            rbm, history = rj.fit(fit_key, rbm, train, valid=valid)
            print(f"fitted in {time.perf_counter() - started:.0f} s with {history.settings}")
            rj.save(path, rbm)
        print(rj.evaluate(score_key, rj.load(path), rows, train=train, two_sided=True), flush=True)


if __name__ == "__main__":
    main()
