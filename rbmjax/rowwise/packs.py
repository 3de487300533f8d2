"""Batches of entries. Each *pack* holds those of some whole rows, as one row of numbers."""

from typing import Any, NamedTuple, Self

import numpy as np

from rbmjax.data.entries import Entries

_FIELDS = 3  # before an entry's values


class Pack(NamedTuple):
    """With an entry on each first axis. Those that only pad it have no weight."""

    rows: Any  # counted from the pack's first
    sites: Any
    weight: Any
    values: Any

    @classmethod
    def of(cls, numbers: Any, width: int) -> Self:
        fields = numbers.reshape(-1, _FIELDS + width)
        rows, sites = fields[:, :2].astype(int).T
        return cls(rows, sites, fields[:, 2], fields[:, _FIELDS:])


def packed(entries: Entries, weight: np.ndarray, batch_size: int, dtype: Any) -> np.ndarray:
    """Packs of about `batch_size` rows in a random order, with about as many entries each.

    `weight` has one for each row. They are scaled so that a pack's sum is a mean over rows.
    """
    rows, order = np.unique(entries.rows, return_inverse=True)
    order = np.random.default_rng(0).permutation(len(rows))[order]
    entries, order = entries.at(np.argsort(order, kind="stable")), np.sort(order)
    row_starts = np.searchsorted(order, order)
    size = -(-len(order) // -(-len(rows) // batch_size))
    pack = np.unique(row_starts // size, return_inverse=True)[1]
    first = np.searchsorted(pack, pack)
    weights = weight[entries.rows] * (pack[-1] + 1) / weight.sum()
    fields = np.column_stack([order - order[first], entries.sites, weights, entries.values])
    places = np.arange(len(pack)) - first
    packs = np.tile(fields[:1].astype(dtype), (pack[-1] + 1, places.max() + 1, 1))
    packs[..., 0], packs[..., 2] = packs.shape[1] - 1, 0  # a row that only a full pack can have
    packs[pack, places] = fields
    return packs.reshape(len(packs), -1)
