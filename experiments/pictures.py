"""The picture that the demo and the MNIST recipe draw."""

import math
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
    samples = np.asarray(rj.dbn.sample(sample_key, dbn, num_samples=_SIDE**2, num_steps=5000))
    filters = np.asarray(dbn.layers[0].weights).T[: _SIDE**2]
    filters = filters / np.abs(filters).max(axis=1, keepdims=True)

    figure = Figure(figsize=(12, 4.4), layout="constrained")
    panels = [
        ("data", rows, "gray_r", 0),
        ("first-layer filters (red excites, blue inhibits)", filters, "RdBu_r", -1),
        ("samples from the DBN", samples, "gray_r", 0),
    ]
    for axes, (title, images, colours, least) in zip(figure.subplots(1, 3), panels, strict=True):
        axes.imshow(_tile(images), cmap=colours, vmin=least, vmax=1, interpolation="nearest")
        axes.set(title=title, xticks=[], yticks=[])
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=100)


def _tile(images: np.ndarray) -> np.ndarray:
    """As many flat square images as fill a square, with a gap around each."""
    count, side = math.isqrt(len(images)), math.isqrt(images.shape[1])
    grid = images[: count**2].astype(float).reshape(count, count, side, side)
    grid = np.pad(grid, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=np.nan)
    return grid.transpose(0, 2, 1, 3).reshape(count * (side + 2), -1)
