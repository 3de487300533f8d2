"""Pictures of rows: data, samples, weights and hidden means."""

import math
from collections import Counter
from typing import Any

import numpy as np

from rbmjax import couplings
from rbmjax.couplings.convolution import Convolution
from rbmjax.data.arrays import ArrayInput, as_array
from rbmjax.data.comparable import comparable, without_holes
from rbmjax.plot.axes import GAP_COLOUR, Axes, axes_or_new, literal, pyplot
from rbmjax.rbm.family import as_model, unconditional, visible_of
from rbmjax.rbm.rescaling import unitless_weights
from rbmjax.tables.naming import names_of_states
from rbmjax.tables.table import Table

Shape = tuple[int, ...] | None

_MOST_ROWS, _MOST_NAMES = 2000, 40


def filters(model: Any, *, count: int = 64, shape: Shape = None, ax: Axes | None = None) -> Axes:
    """The weights of the `count` strongest units of the first hidden layer, each on its own scale.

    Red excites and blue inhibits. A convolution has a picture for each filter, in which three
    channels are drawn as colours around a grey of 0.

    Args:
        model: An RBM, a DBN or a DBM.
        count: The most units to show.
        shape: An image's `(height, width)`, as in `samples`.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> ax = rj.plot.filters(rj.init_rbm(key, 16, 2))
    """
    rbm = as_model(model).rbms[0]
    weights = np.asarray(couplings.receptive_fields(unitless_weights(rbm))).T
    weights = weights[np.argsort(-np.linalg.norm(weights, axis=1))[:count]]
    weights = weights / np.maximum(abs(weights).max(axis=1, keepdims=True), 1e-30)
    names = names_of_states(rbm.visible)
    if isinstance(rbm.visible, Table):
        shape = shape or (rbm.visible.size,)
    if isinstance(rbm.weights, Convolution):
        shape = shape or rbm.weights.filters.shape[:3]
        weights = (weights + 1) / 2 if shape[2:] == (3,) else weights
    colours = {"cmap": "RdBu_r", "vmin": -1, "vmax": 1}
    return _show_rows(axes_or_new(ax), weights, shape, None, "hidden unit", names, **colours)


def samples(
    rows: ArrayInput, *, shape: Shape = None, columns: int | None = None, ax: Axes | None = None
) -> Axes:
    """Rows as a grid of images, in which high values are dark.

    Args:
        rows: `(rows, pixels)`, `(rows, *shape)` or a DataFrame.
        shape: An image's `(height, width)` or `(height, width, channels)`, by default a square.
            Three channels are red, green and blue, from 0 to 1 or as uint8, and any other number
            stand side by side. Rows that make no square, or whose `shape` is `(pixels,)`, are drawn
            as a table.
        columns: Images across the grid.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> ax = rj.plot.samples(rj.datasets.digits().test[:20], columns=10)
    """
    given, ((rows,), names) = rows, comparable(rows=rows)
    if rows.ndim in (3, 4):
        rows, shape = rows.reshape(len(rows), -1), rows.shape[1:]
    elif names and len(names) != given.shape[1]:  # labels make no image
        shape = shape or (len(names),)
    rows = _table("rows", rows)
    if getattr(given, "dtype", None) == np.uint8 and len(shape or ()) == 3 and rows.max() > 1:
        rows = rows / 255
    return _show_rows(axes_or_new(ax), rows, shape, columns, "row", names, cmap="gray_r")


def chain(
    states: ArrayInput, *, count: int = 12, shape: Shape = None, ax: Axes | None = None
) -> Axes:
    """The states of chains, with time to the right.

    Each chain is a row of images. If the states are not images, the first chain is drawn whole.

    Args:
        states: `(steps, pixels)` or `(steps, chains, pixels)`.
        count: Evenly spaced images to show of each chain.
        shape: An image's `(height, width)`, as in `samples`.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> ax = rj.plot.chain(np.eye(16))
    """
    (states,), names = comparable(states=states)
    states = np.asarray(states, float)
    if states.ndim not in (2, 3) or not states.size:
        raise ValueError(f"states has shape {states.shape}, but expected (steps, chains, pixels).")
    states, ax = states.reshape(len(states), -1, states.shape[-1]), axes_or_new(ax)
    shape = _image_shape(states.shape[-1], shape)
    if shape is None:
        ax.imshow(states[:, 0].T, cmap="gray_r", aspect="auto", interpolation="nearest")
        ax.set(xlabel="step", ylabel="visible unit")
        _name_columns(ax.yaxis, names)
        return ax
    steps = np.unique(np.linspace(0, len(states) - 1, count).round().astype(int))
    frames = states[steps].swapaxes(0, 1).reshape(-1, states.shape[-1])
    samples(frames, shape=shape, columns=len(steps), ax=ax)
    ax.set_xticks(np.arange(len(steps)) * (shape[1] + 1) + (shape[1] + 1) / 2, map(str, steps))
    ax.set(xlabel="step", ylabel="chain")
    return ax


def hidden_activity(
    model: Any, rows: ArrayInput, *, depth: int = 1, ax: Axes | None = None
) -> Axes:
    """The means of hidden layer `depth` for each row, with the units in order of activity.

    A unit whose stripe is even does the same for every row, and so tells nothing.

    Args:
        model: An RBM, a DBN or a DBM.
        rows: `(rows, visible)`.
        depth: The hidden layer, counted from 1.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> ax = rj.plot.hidden_activity(rj.init_rbm(key, 3, 2), np.eye(3))
    """
    view = unconditional(as_model(model))
    rows = without_holes(_some(_table("rows", as_array("rows", rows, visible_of(view)))))
    table, ax = _table("rows", view.hidden_means(rows, depth)), axes_or_new(ax)
    table = table[:, np.argsort(table.mean(axis=0))]
    limits = {"vmin": min(table.min(), 0), "vmax": max(table.max(), 1)}
    image = ax.imshow(table, cmap="gray_r", aspect="auto", interpolation="nearest", **limits)
    ax.figure.colorbar(image, ax=ax, label="mean")
    ax.set(xlabel="hidden unit, least active first", ylabel="row")
    ax.locator_params(integer=True)
    return ax


def projection(
    data: ArrayInput,
    samples: ArrayInput,
    *,
    components: tuple[int, int] = (0, 1),
    ax: Axes | None = None,
) -> Axes:
    """Data and samples on two of the data's principal components, to show missed clusters.

    Args:
        data: `(rows, columns)`, or a DataFrame. If it has labels, its numbers are standardized.
        samples: Rows with the same columns.
        components: Which two, counted from 0.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> digits = rj.datasets.digits()
        >>> ax = rj.plot.projection(digits.train, digits.test)
    """
    from sklearn.decomposition import PCA

    tables = [*map(_table, ("data", "samples"), comparable(data=data, samples=samples).arrays)]
    if tables[0].shape[1] != tables[1].shape[1]:
        raise ValueError(f"data and samples have unlike shapes: {[x.shape for x in tables]}.")
    tables = [without_holes(_some(x)) for x in tables]
    pca, ax = PCA(max(components) + 1, random_state=0).fit(tables[0]), axes_or_new(ax)
    for name, table, colour in zip(("data", "samples"), tables, ("0.55", "C3"), strict=True):
        x, y = pca.transform(table)[:, components].T
        ax.scatter(x, y, s=8, color=colour, alpha=0.5, linewidths=0, label=name)
    x_name, y_name = (
        f"component {i + 1} ({pca.explained_variance_ratio_[i]:.0%} of variance)"
        for i in components
    )
    ax.set(xlabel=x_name, ylabel=y_name)
    ax.legend(markerscale=2)
    return ax


def _table(name: str, rows: ArrayInput) -> np.ndarray:
    table = np.atleast_2d(np.asarray(as_array(name, rows), float))
    if table.ndim != 2 or not table.size:
        raise ValueError(f"{name} has shape {table.shape}, but expected (rows, columns).")
    return table


def _some(rows: np.ndarray) -> np.ndarray:
    return rows[np.sort(np.random.default_rng(0).permutation(len(rows))[:_MOST_ROWS])]


def _name_columns(axis: Any, names: Any, **style: Any) -> None:
    """One tick in the middle of each name's run of columns."""
    if names and len(runs := Counter(names)) <= _MOST_NAMES:
        widths = np.array([*runs.values()])
        axis.set_ticks(widths.cumsum() - (widths + 1) / 2, map(literal, runs), **style)
        axis.set_label_text("")


def _image_shape(size: int, shape: Shape) -> Shape:
    if shape is None:
        side = math.isqrt(size)
        return (side, side) if side**2 == size and side > 3 else None
    if len(shape) > 3 or math.prod(shape) != size:
        raise ValueError(f"shape is {shape}, but must be the height and width of {size} pixels.")
    return shape if len(shape) > 1 else None


def _show_rows(
    ax: Axes,
    rows: np.ndarray,
    shape: Shape,
    columns: int | None,
    row_name: str,
    names: Any,
    **colours: Any,
) -> Axes:
    colours["cmap"] = pyplot.get_cmap(colours["cmap"]).with_extremes(bad=GAP_COLOUR)
    shape = _image_shape(rows.shape[1], shape)
    if shape is None:
        ax.imshow(rows, aspect="auto", interpolation="nearest", **colours)
        ax.set(xlabel="visible unit", ylabel=row_name)
        ax.locator_params(integer=True)
        _name_columns(ax.xaxis, names, rotation=90)
        return ax
    columns = columns or math.ceil(math.sqrt(len(rows)))
    images = rows.reshape(len(rows), *shape[:2], -1)
    if images.shape[3] != 3:
        images = images.swapaxes(2, 3).reshape(len(rows), shape[0], -1, 1)
    gaps: dict[str, Any] = {"constant_values": np.nan}
    tiles = np.pad(images, [(0, -len(rows) % columns), (1, 0), (1, 0), (0, 0)], **gaps)
    grid = np.vstack([np.hstack(line) for line in tiles.reshape(-1, columns, *tiles.shape[1:])])
    grid = np.pad(grid, [(0, 1), (0, 1), (0, 0)], **gaps)
    if grid.shape[2] == 3:
        grid = np.where(np.isnan(grid), colours["cmap"].get_bad()[:3], grid.clip(0, 1))
    ax.imshow(grid, interpolation="nearest", **colours)
    ax.set(xticks=[], yticks=[], frame_on=False)
    return ax
