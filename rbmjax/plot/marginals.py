"""Each column's samples beside its data."""

import math
from typing import Any

import numpy as np

from rbmjax.data.arrays import ArrayInput
from rbmjax.data.comparable import aligned_frames, holds_labels
from rbmjax.plot.axes import Axes, literal, pyplot

_MOST_COLUMNS, _MOST_BARS, _NUM_BINS = 36, 12, 20
_STYLES: dict[str, dict[str, Any]] = {
    "data": {"color": "0.75", "fill": True},
    "samples": {"edgecolor": "C3", "fill": False},
}


def marginals(data: ArrayInput, samples: ArrayInput, *, ax: Axes | None = None) -> Axes:
    """For each column, the share of the data and of the samples at each label or in each bin.

    A histogram leaves out the outer 0.5% at either end, so that no outlier squeezes the rest.

    Args:
        data: A DataFrame or `(rows, columns)`, with at most 36 columns. Holes are left out.
        samples: Rows with the same columns, such as a `Table` decodes.
        ax: The axes to divide among the columns; by default those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> data, samples = np.random.default_rng(0).normal(size=(2, 500, 3))
        >>> ax = rj.plot.marginals(data, samples)
    """
    frames = aligned_frames(data=data, samples=samples)
    if not 0 < (count := frames[0].shape[1]) <= _MOST_COLUMNS:
        raise ValueError(f"data has {count} columns. Pass 1 to {_MOST_COLUMNS} at a time.")
    across = math.ceil(math.sqrt(count))
    down = math.ceil(count / across)
    if ax is None:
        ax = pyplot.subplots(figsize=(3.2 * across, 2.5 * down), layout="constrained")[1]
    ax.set_axis_off()
    for i, name in enumerate(frames[0]):
        left, top = (i % across + 0.14) / across, 1 - (i // across + 0.76) / down
        panel = ax.inset_axes((left, top, 0.82 / across, 0.62 / down))
        _draw(panel, [frame[name].dropna() for frame in frames])
        panel.set_title(literal(name), size="medium")
        panel.tick_params(labelsize="x-small")
    ax.child_axes[0].legend(fontsize="x-small")  # type: ignore[attr-defined]
    return ax


def _draw(ax: Axes, columns: list[Any]) -> None:
    import pandas as pd

    both = pd.concat(columns)
    if holds_labels(both) or both.nunique() <= _MOST_BARS:
        levels = both.value_counts().index[:_MOST_BARS]
        levels = levels if both.dtype == object else levels.sort_values()
        for series, (name, style) in zip(columns, _STYLES.items(), strict=True):
            shares = series.value_counts(normalize=True).reindex(levels, fill_value=0)
            ax.bar(range(len(levels)), shares, label=name, **style)
        texts = [literal(f"{x:g}" if isinstance(x, float) else x) for x in levels]
        is_long = sum(map(len, texts)) > 24
        ax.set_xticks(range(len(levels)), texts, rotation=25 * is_long)
        return
    values = np.unique(both.astype(float))
    low, high = np.quantile(both.astype(float), [0.005, 0.995], method="nearest")
    # Bins hold equally many of a rounded column's possible values.
    step = np.diff(values).min()
    width = step * math.ceil((high - low + step) / _NUM_BINS / step)
    edges = np.arange(low - step / 2, high + width, width)
    for series, (name, style) in zip(columns, _STYLES.items(), strict=True):
        shares = np.histogram(series.astype(float), edges)[0] / max(len(series), 1)
        ax.stairs(shares, edges, label=name, **style)
    ax.locator_params("x", nbins=5)
