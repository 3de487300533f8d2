"""Pictures along a sequence: a hidden unit's weights as letters, and pairs of sites in contact."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from rbmjax._core.checks import check_count
from rbmjax.analysis.gauge import zero_sum_gauge
from rbmjax.data.arrays import ArrayInput, as_array
from rbmjax.plot.axes import GAP_COLOUR, Axes, axes_or_new, literal
from rbmjax.rbm.family import as_model
from rbmjax.units.parts import site_of_each_column

# Amino acids by their chemistry: acidic, basic, polar, aromatic, cysteine, and the rest.
_COLOURS = {"DE": "C3", "KRH": "C0", "STNQ": "C2", "FWY": "C4", "C": "C1", "AVILMGP": "0.2"}
_THINNEST = 0.005  # of the largest weight; a flatter letter is only a line


def logo(model: Any, unit: int, *, letters: Sequence[str], ax: Axes | None = None) -> Axes:
    """One hidden unit's weights in the zero-sum gauge, as a stack of letters at each site.

    A letter's height is its weight. Those above the line excite the unit, and those below inhibit.

    Args:
        model: An RBM, a DBN or a DBM over categorical sites.
        unit: Its place in the first hidden layer.
        letters: One for each category, such as an alignment's `letters`.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> ax = rj.plot.logo(rj.init_rbm(key, rj.Categorical.init(6, 4), 2), 0, letters="ACGT")
    """
    rbm = as_model(model).rbms[0]
    widths = set(np.bincount(site_of_each_column(rbm.visible)).tolist())
    if widths != {len(letters)} or len(letters) < 2:
        raise ValueError(
            f"There are {len(letters)} letters, but the sites have {sorted(widths)} columns. "
            "A logo needs categorical sites, and a letter for each category."
        )
    if not -rbm.hidden.size <= unit < rbm.hidden.size:
        raise ValueError(f"unit is {unit}, but must be from 0 to {rbm.hidden.size - 1}.")
    weights = np.asarray(zero_sum_gauge(rbm).weights)[:, unit].reshape(-1, len(letters))
    ax, least, colours = axes_or_new(ax), _THINNEST * abs(weights).max(), _colours_of(letters)
    for site, own in enumerate(weights, 1):
        ends = {True: 0.0, False: 0.0}  # of the stacks above and below the line
        for index in np.argsort(abs(own)):
            start = ends[is_above := bool(own[index] > 0)]
            ends[is_above] += own[index]
            if abs(own[index]) > least:
                bottom = min(start, ends[is_above])
                _draw_letter(ax, letters[index], site, bottom, abs(own[index]), colours[index])
    height = 1.05 * weights.clip(0).sum(axis=1).max() or 1
    ax.axhline(0, color="0.5", linewidth=0.5)
    ax.set(xlim=(0.5, len(weights) + 0.5), ylim=(-height, height), xlabel="site", ylabel="weight")
    ax.locator_params(axis="x", integer=True)
    return ax


def contacts(
    scores: ArrayInput,
    *,
    truth: ArrayInput = None,
    count: int | None = None,
    min_separation: int = 5,
    ax: Axes | None = None,
) -> Axes:
    """A contact map: the pairs of sites with the highest scores, counted from 1.

    Args:
        scores: `(sites, sites)`, as from `rj.contact_scores`.
        truth: Of the same shape, and True at known contacts, in either triangle or both. They are
            shaded, and a prediction outside them is red.
        count: Pairs to show; by default as many as there are sites.
        min_separation: The least distance along the sequence. Nearer sites touch in any fold.
        ax: The axes to draw on; by default those of a new figure.

    Returns:
        The axes.

    Examples:
        >>> ax = rj.plot.contacts(np.eye(12)[::-1], truth=np.eye(12, dtype=bool)[::-1], count=4)
        >>> ax.get_title()
        '4 of the top 4 pairs are contacts'
    """
    scores = np.asarray(as_array("scores", scores), float)
    if scores.ndim != 2 or len(scores) != scores.shape[1]:
        raise ValueError(f"scores has shape {scores.shape}, but expected (sites, sites).")
    is_contact = np.zeros(scores.shape, bool) if truth is None else np.asarray(truth)
    if is_contact.shape != scores.shape or not np.isin(is_contact, (0, 1)).all():
        raise ValueError(
            f"truth must be True or False for each pair, in the shape {scores.shape}. For "
            "distances in angstroms, pass distances < 8."
        )
    check_count("count", count := len(scores) if count is None else count)
    check_count("min_separation", min_separation)
    is_contact, end = np.logical_or(is_contact, is_contact.T), len(scores) + 0.5
    pairs = np.array(np.triu_indices(len(scores), min_separation))
    i, j = pairs[:, np.argsort(-scores[tuple(pairs)])[:count]]
    ax, is_wrong = axes_or_new(ax), ~is_contact[i, j] & (truth is not None)
    ax.scatter(np.r_[j, i] + 1, np.r_[i, j] + 1, s=8, c=np.where(np.tile(is_wrong, 2), "C3", "C0"))
    shade = np.where(is_contact, float(GAP_COLOUR), 1)
    ax.imshow(shade, cmap="gray", vmin=0, vmax=1, extent=(0.5, end, end, 0.5))
    if truth is not None:
        ax.set_title(f"{np.sum(~is_wrong)} of the top {len(i)} pairs are contacts")
    ax.set(xlabel="site", ylabel="site")
    return ax


def _colours_of(letters: Sequence[str]) -> list[str]:
    by_chemistry = {letter: colour for group, colour in _COLOURS.items() for letter in group}
    is_protein = by_chemistry.keys() <= set(letters)
    colours = (
        by_chemistry if is_protein else {x: f"C{i}" for i, x in enumerate(letters) if x != "-"}
    )
    return [colours.get(letter, "0.7") for letter in letters]


def _draw_letter(ax: Axes, text: str, x: float, bottom: float, height: float, colour: str) -> None:
    from matplotlib import font_manager, patches, textpath, transforms

    font = font_manager.FontProperties(family="DejaVu Sans Mono", weight="bold")
    outline = textpath.TextPath((0, 0), literal(text), prop=font)
    box = transforms.Bbox.from_bounds(x - 0.45, bottom, 0.9, height)
    fitted = transforms.BboxTransform(outline.get_extents(), box).transform_path(outline)
    ax.add_artist(patches.PathPatch(fitted, color=colour, linewidth=0))
