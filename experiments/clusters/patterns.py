"""Fit mixtures of far clusters with no options, and compare the samples' shares with the data's.

The control is plain PCD with the same chains, sweeps and first rate, for the longest default run.
"""

import argparse
import time
from typing import Any

import jax
import numpy as np

import rbmjax as rj
from experiments.recipe import plain_pcd

ROWS, COLUMNS, HIDDEN, FLIPS, SAMPLES = 2000, 100, 64, 0.1, 20_000
SHARES = {2: [70, 30], 3: [70, 25, 5], 12: [30, 20, 12, 10, 7, 5, 4, 3, 3, 2, 2, 2]}


def mixture(seed: int, shares: list[int], missing: float) -> tuple[np.ndarray, np.ndarray]:
    """Random patterns, and noisy copies of them in exactly these percentages."""
    rng = np.random.default_rng(seed)
    patterns = rng.random((len(shares), COLUMNS)) < 0.5
    copies = np.repeat(patterns, np.multiply(shares, ROWS // 100), axis=0)
    rows = copies ^ (rng.random(copies.shape) < FLIPS)
    return patterns, np.where(rng.random(rows.shape) < missing, np.nan, rows).astype(np.float32)


def worst_share(samples: Any, patterns: np.ndarray, shares: list[int]) -> float:
    """The largest error in points. A sample that is near no pattern counts towards none."""
    distances = np.abs(np.asarray(samples)[:, None] - patterns).mean(axis=2)
    return np.abs(100 * (distances < 2.5 * FLIPS).mean(axis=0) - shares).max()


def trial(seed: int, shares: list[int], missing: float) -> list[float]:
    """The worst share and the seconds of the default, and then of the control."""
    patterns, rows = mixture(seed, shares, missing)
    init_key, fit_key, sample_key = jax.random.split(jax.random.key(seed), 3)
    start, figures = rj.init_rbm(init_key, COLUMNS, HIDDEN, data=rows), []
    for is_control in (False, True):
        options = plain_pcd(start, rows) if is_control else {}
        started = time.process_time()
        rbm, _ = rj.fit(fit_key, start, rows, progress=False, **options)
        seconds = time.process_time() - started
        samples = rj.generate(sample_key, rbm, num_samples=SAMPLES)
        figures += [worst_share(samples, patterns, shares), seconds]
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds = range(parser.parse_args().seeds)
    print("clusters  missing  seed  worst share  seconds  the control's worst  seconds")
    for count, shares in SHARES.items():
        for missing in (0, 0.2):
            for seed in seeds:
                figures = "{:13.1f}{:9.0f}{:21.1f}{:9.0f}".format(*trial(seed, shares, missing))
                print(f"{count:8}{missing:9.0%}{seed:6}{figures}", flush=True)


if __name__ == "__main__":
    main()
