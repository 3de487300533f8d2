"""The picture that the demo and the MNIST recipe draw."""

from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure

import rbmjax as rj

_SIDE = 8


def draw_overview(key: jax.Array, dbn: rj.DBN, data: np.ndarray, path: Path) -> None:
    """Write rows of square images, the first layer's filters and the DBN's samples side by side."""
    row_key, sample_key = jax.random.split(key)
    rows = data[jax.random.choice(row_key, len(data), (_SIDE**2,), replace=False)]
    figure = Figure(figsize=(12, 4.4), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    samples = rj.dbn.sample(sample_key, dbn, num_samples=_SIDE**2, num_steps=5000)
    rj.plot.samples(rows, ax=left).set_title("data")
    rj.plot.filters(dbn, ax=middle).set_title("first-layer filters (red excites, blue inhibits)")
    rj.plot.samples(samples, ax=right).set_title("samples from the DBN")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)
