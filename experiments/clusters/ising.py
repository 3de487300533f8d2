"""Fit 4,000 exact samples of a 6 x 6 Ising model at T = 2.6, and compare the samples' physics."""

import argparse
import itertools
from typing import Any

import jax
import numpy as np

import rbmjax as rj

SIDE, TEMPERATURE, HIDDEN, ROWS, SAMPLES = 6, 2.6, 36, 4000, 40_000
VARIANTS: dict[str, dict[str, Any]] = {
    "no options": {},
    "30,000 steps": {"num_steps": 30_000},
    "no decay": {"weight_decay": 0},
    "both": {"num_steps": 30_000, "weight_decay": 0},
}


def exact_lattices(rng: np.random.Generator, count: int) -> np.ndarray:
    """Line by line, from powers of the transfer matrix. The edges are periodic."""
    lines = np.array([*itertools.product([-1, 1], repeat=SIDE)])
    within = np.sum(lines * np.roll(lines, 1, axis=1), axis=1)
    transfer = np.exp((lines @ lines.T + within) / TEMPERATURE)

    def draw(weights: np.ndarray) -> np.ndarray:
        return np.argmax(np.log(weights) + rng.gumbel(size=(count, len(lines))), axis=1)

    drawn = [draw(np.linalg.matrix_power(transfer, SIDE).diagonal())]
    for left in range(SIDE - 1, 0, -1):
        drawn.append(draw(transfer[drawn[-1]] * np.linalg.matrix_power(transfer, left).T[drawn[0]]))
    return lines[np.transpose(drawn)].reshape(count, -1).astype(np.float32)


def physics(rows: Any) -> str:
    spins = np.reshape(np.asarray(rows), (-1, SIDE, SIDE))
    energy = -np.mean(spins * (np.roll(spins, 1, 1) + np.roll(spins, 1, 2)), axis=(1, 2))
    ground = 100 * (energy == -2)
    means = [(x.mean(), x.std(ddof=1) / len(x) ** 0.5) for x in (energy, ground)]
    return "{:8.3f} +/- {:.3f}{:8.2f} +/- {:.2f}".format(*means[0], *means[1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    for seed in range(parser.parse_args().seeds):
        rows = exact_lattices(np.random.default_rng(seed), ROWS)
        print(f"seed {seed:<19} energy a spin  ground states, %\n{'the data':22}{physics(rows)}")
        init_key, fit_key, sample_key = jax.random.split(jax.random.key(seed), 3)
        start = rj.init_rbm(init_key, rj.Spin.init(SIDE**2), HIDDEN, data=rows)
        for name, options in VARIANTS.items():
            rbm, _ = rj.fit(fit_key, start, rows, progress=False, **options)
            samples = rj.generate(sample_key, rbm, num_samples=SAMPLES)
            print(f"{name:22}{physics(samples)}", flush=True)


if __name__ == "__main__":
    main()
