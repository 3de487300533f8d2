"""The one-hot groups that the command finds, and rows that have holes in only part of one."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jax import Array

import rbmjax as rj
from rbmjax.units.parts import each_part


def found_in(rows: np.ndarray) -> rj.Units | None:
    """Units for binary rows that have any groups."""
    if not ((rows == 0) | (rows == 1) | (rows != rows)).all():
        return None
    units = rj.find_one_hots(rows)
    return None if isinstance(units, rj.Bernoulli) else units


def has_groups(units: rj.Units) -> bool:
    return any(getattr(part, "_is_lenient", False) for (part,) in each_part(units))


def by_whole_groups(units: rj.Units, rows: np.ndarray) -> np.ndarray:
    """A model takes a group as known or as missing. A 1 settles it, and so does one last hole."""
    rows = rows.astype(np.result_type(rows, np.float32))
    for part, cells in _groups(units, rows):
        is_hole, has_one = np.isnan(cells), (cells == 1).any(axis=2, keepdims=True)
        is_forced = (is_hole.sum(axis=2, keepdims=True) == 1) & isinstance(part, rj.Categorical)
        is_open = is_hole.any(axis=2, keepdims=True) & ~(has_one | is_forced)
        cells[...] = np.where(is_open, np.nan, np.where(is_hole, ~has_one, cells))
    return rows


def for_given(units: rj.Units, given: np.ndarray) -> np.ndarray:
    whole = by_whole_groups(units, given)
    if np.any(np.isnan(whole) & (given == 0)):
        raise ValueError("--given has only 0s in a one-hot group. Give the column that is 1 there.")
    return whole


def imputed(key: Array, model: Any, units: rj.Units, rows: np.ndarray) -> tuple[np.ndarray, Any]:
    """The means, and each row's log-probability of the 0s in groups that count as missing.

    Both are exact if a row has one such group. With more, they count as independent.
    """
    whole = by_whole_groups(units, rows)
    means, log_p = np.array(rj.impute(key, model, whole)), np.zeros(len(rows))
    for _, chances, is_zero in _groups(units, means, np.isnan(whole) & (rows == 0)):
        left = np.maximum(1 - np.sum(chances * is_zero, axis=2, keepdims=True), 1e-12)
        chances[...] = np.minimum(chances * ~is_zero / left, 1)
        log_p += np.log(left).sum(axis=(1, 2))
    return means, log_p


def log_prob_of_zeros(key: Array, model: Any, units: rj.Units, rows: np.ndarray) -> np.ndarray:
    """What a score of `by_whole_groups` leaves out."""
    has_zeros = np.any(np.isnan(by_whole_groups(units, rows)) & (rows == 0))
    return imputed(key, model, units, rows)[1] if has_zeros else np.zeros(len(rows))


def likeliest(units: rj.Units, means: np.ndarray) -> np.ndarray:
    """The 0s and 1s that a table's holes get. They keep each group's rule."""
    states = means.round()
    for _, cells, chances in _groups(units, states, means):
        is_unsure = ((chances > 0) & (chances < 1)).any(axis=2, keepdims=True)
        options = np.dstack([chances, 1 - chances.sum(axis=2)])
        best = options.argmax(axis=2)[..., None] == np.arange(cells.shape[2])
        cells[...] = np.where(is_unsure, best, cells)
    return states


def drawn(key: Array, model: Any, units: rj.Units, rows: np.ndarray, seed: int) -> np.ndarray:
    """One draw. A group that comes out against its known 0s is drawn from its means instead."""
    whole = by_whole_groups(units, rows)
    draws = np.array(rj.impute(key, model, whole, draws=True, num_samples=1)[0])
    if (is_wrong := (draws == 1) & (rows == 0)).any():
        means, rng = imputed(key, model, units, rows)[0], np.random.default_rng(seed)
        for _, cells, chances, wrong in _groups(units, draws, means, is_wrong):
            chosen = np.sum(chances.cumsum(axis=2) < rng.random((*cells.shape[:2], 1)), axis=2)
            again = chosen[..., None] == np.arange(cells.shape[2])
            cells[...] = np.where(wrong.any(axis=2, keepdims=True), again, cells)
    return draws


def _groups(units: rj.Units, *arrays: np.ndarray) -> Iterator[tuple[Any, ...]]:
    """Each part that has groups, with views of its cells, of shape `(rows, groups, columns)`."""
    for part, *own in each_part(units, *arrays):
        if has_groups(part):
            yield part, *(x.reshape(len(x), *part.bias.shape) for x in own)
