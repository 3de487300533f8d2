"""A look at the training rows, from which `fit` chooses its defaults."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from rbmjax.data.batch import Batch
from rbmjax.data.source import Chunks, Source, find_cells, map_chunks
from rbmjax.data.support import is_unsupported
from rbmjax.units.parts import each_part
from rbmjax.units.protocol import Units
from rbmjax.units.scaling import binary_scales, is_real

_ROWS = 2048
_COMPONENTS, _DIRECTIONS, _ITERATIONS = 3, 13, 7
_MOST_PATTERNS, _MOST_PATTERNS_WITHOUT_REPEATS = 128, 64
_SMALLEST_SHARE, _SMALLEST_COUNT = 0.01, 5  # of a cluster; fewer are outliers, unless a quarter
# The best cut explains 0.64 of a Gaussian's variance, and 0.75 of a uniform distribution's.
_LEAST_EXPLAINED = 0.8
# Chains step easily across a gap as narrow as one column, or as two that are one-hot.
_LEAST_DISTANCE = 1.6


class Survey(NamedTuple):
    num_rows: int  # that the data stand for
    cluster_distance: float  # between the centres of clusters, or 0 if there are none
    num_far_patterns: int = 0  # if the data are a few that are each a cluster

    @property
    def is_clustered(self) -> bool:
        return self.cluster_distance > _LEAST_DISTANCE


def survey_rows(key: Array, units: Units, data: Batch) -> Survey:
    rows = np.asarray(data.sample(key, _ROWS).values, np.float32)
    rows = rows - np.fmax.reduce(rows)  # so that a constant column is 0, with no rounding
    cells = np.ma.masked_invalid(rows / np.asarray(binary_scales(units, rows)))
    rows = (cells - cells.mean(axis=0)).filled(0).astype(np.float32)
    # Holes stand at their column's mean, which draws clusters together.
    observed_fraction = max(cells.count(), 1) / cells.size
    distance = max(map(_distance_across_a_cut, _leading_components(rows))) / observed_fraction
    patterns = np.unique(rows, axis=0)
    has_repeats = 2 * len(patterns) <= len(rows)
    limit = _MOST_PATTERNS if has_repeats else _MOST_PATTERNS_WITHOUT_REPEATS
    has_few_patterns = len(patterns) <= limit and not is_real(units)
    gap = _distance_between_neighbours(patterns) if has_few_patterns else 0
    return Survey(
        num_rows=data.num_rows,
        cluster_distance=round(float(max(distance, gap)), 1),
        num_far_patterns=len(patterns) if gap > _LEAST_DISTANCE else 0,
    )


def has_means(units: Units, data: Source) -> bool:
    """Whether any cell lies between the units' states, as a grey level does."""

    def count(part: Units, cells: Any) -> int:
        return find_cells(cells, lambda x: is_unsupported(part, x), part)[0]

    def search(chunks: Chunks) -> bool:
        return any(count(*piece) for _, cells in chunks for piece in each_part(units, cells))

    return any(map_chunks(data, search, keep_sparse=True))


def _leading_components(centered: np.ndarray) -> np.ndarray:
    """By subspace iteration (Halko, Martinsson and Tropp 2011): scikit-learn is slow to import."""
    noise = np.random.default_rng(0).standard_normal((centered.shape[1], _DIRECTIONS), np.float32)
    basis = np.linalg.qr(centered @ noise).Q
    for _ in range(_ITERATIONS):
        basis = np.linalg.qr(centered @ np.linalg.qr(centered.T @ basis).Q).Q
    places, lengths, _ = np.linalg.svd(basis.T @ centered, full_matrices=False)
    return (basis @ places * lengths).T[:_COMPONENTS]


def _distance_across_a_cut(places: np.ndarray) -> float:
    """How far apart two tight groups of these centered values lie, or 0 if no cut leaves two."""
    places, count = np.sort(places).astype(np.float64), len(places)
    below = np.arange(1, count)
    balance = below * (count - below) / count**2
    distances = -np.cumsum(places)[:-1] / (count * balance)  # between the groups' means
    is_tight = balance * distances**2 > _LEAST_EXPLAINED * places.var()
    smallest = max(_SMALLEST_SHARE * count, min(_SMALLEST_COUNT, count / 4))
    is_large = np.minimum(below, count - below) >= smallest
    return float(distances.max(where=is_tight & is_large, initial=0))


def _distance_between_neighbours(patterns: np.ndarray) -> float:
    """Each of a few patterns is a cluster: the median distance from one to its nearest other."""
    from scipy.spatial.distance import cdist

    return float(np.median(np.sort(cdist(patterns, patterns))[:, :2].max(axis=1)))
