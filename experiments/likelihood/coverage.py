"""How often two of AIS's standard errors cover the exact log Z, and how often a miss is silent."""

import argparse
import warnings
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

import rbmjax as rj


def models(key: jax.Array) -> Iterator[tuple[str, rj.RBM, np.ndarray]]:
    """Models whose Z is known, each with some rows to score."""
    keys = iter(jax.random.split(key, 8))
    digits = rj.datasets.digits().train
    for hidden in (8, 16):
        rbm = rj.init_rbm(next(keys), 64, hidden, data=digits)
        yield f"digits, 64 x {hidden}", rj.fit(next(keys), rbm, digits)[0], digits
    for scale in (0.5, 2):
        rbm = rj.init_rbm(next(keys), 40, 16)
        rbm = rbm.replace(weights=scale * rbm.weights / rbm.weights.std())
        rows = np.asarray(rj.exact_sample(next(keys), rbm, num_samples=1000))
        yield f"random, 40 x 16, weights {scale}", rbm, rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)  # they are counted instead
    model_key, *keys = jax.random.split(jax.random.key(0), 1 + options.seeds)

    print(f"{'':32}{'steps':>6}{'covered':>9}{'warned':>8}{'silent miss':>13}{'worst':>8}")
    for name, rbm, rows in models(model_key):
        truth = float(rj.exact_log_partition(rbm))
        for steps in (10, 30, 100, 300, 1000):
            effort: dict[str, Any] = {"num_steps": steps, "max_steps": steps, "force_ais": True}
            reports = [rj.evaluate(key, rbm, rows, **effort) for key in keys]
            errors = np.array([abs(r.log_z - truth) for r in reports])
            covered = errors <= [2 * r.stderr for r in reports]
            warned = np.array([bool(r.warnings) for r in reports])
            silent = ~covered & ~warned
            print(
                f"{name:32}{steps:6}{covered.mean():9.1%}{warned.mean():8.1%}{silent.mean():13.1%}"
                f"{errors.max():8.3f}"
            )


if __name__ == "__main__":
    main()
