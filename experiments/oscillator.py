"""Forecast a noisy oscillator that switches between two frequencies, beside an autoregression."""

import jax
import numpy as np
from scipy import stats

import rbmjax as rj
from rbmjax.nn import nnx

ORDER, SEEDS = 4, 3
FREQUENCIES, DAMPING, NOISE, SWITCHING = (0.25, 0.9), 0.97, 0.1, 0.02


def series(rng: np.random.Generator, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Frames of one column, and their contexts."""
    regimes, x = np.cumsum(rng.random(length) < SWITCHING) % 2, [0.0, 0.0]
    for frequency in np.take(FREQUENCIES, regimes):
        x.append(rng.normal(2 * DAMPING * np.cos(frequency) * x[-1] - DAMPING**2 * x[-2], NOISE))
    frames = np.array(x[2:], np.float32)[:, None]
    return frames, rj.crbm.past_frames(frames, [length], order=ORDER)


def scores(seed: int) -> dict[str, float]:
    """The log-likelihood of a test frame under each model."""
    rng, keys = np.random.default_rng(100 + seed), jax.random.split(jax.random.key(seed), 4)
    (train, past), (valid, valid_past), (test, test_past) = (
        series(rng, length) for length in (10_000, 3000, 10_000)
    )
    slopes = np.linalg.lstsq(past, train)[0]
    errors = stats.norm(0, (train - past @ slopes).std())
    found = {"autoregression": errors.logpdf(test - test_past @ slopes).mean()}
    network = nnx.Sequential(nnx.Linear(ORDER, 64, rngs=nnx.Rngs(keys[0])), nnx.tanh)
    for name, encoder in {"linear CRBM": None, "CRBM with an encoder": network}.items():
        start = rj.init_crbm(keys[1], rj.Gaussian.init(1), 8, ORDER, data=train, encoder=encoder)
        crbm, _ = rj.fit(keys[2], start, train, context=past, valid=valid, valid_context=valid_past)
        found[name] = rj.evaluate(keys[3], crbm, test, context=test_past).log_likelihood
    return found


if __name__ == "__main__":
    for seed in range(SEEDS):
        print(", ".join(f"{name} {value:.3f}" for name, value in scores(seed).items()), flush=True)
