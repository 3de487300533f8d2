"""A look at the training rows, from which `fit` chooses its defaults."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array

from rbmjax.evaluation.scores import some_rows

_ROWS = 2048
_COMPONENTS = 3
_MOST_PATTERNS = 128
# The best cut explains 0.64 of a Gaussian's variance, and 0.75 of a uniform distribution's.
_LEAST_EXPLAINED = 0.8
# Chains step easily across a gap as narrow as one column, or as two that are one-hot.
_LEAST_SQUARED_GAP = 2.5


class Survey(NamedTuple):
    num_rows: int  # that have weight
    has_few_patterns: bool
    is_clustered: bool


def survey_rows(key: Array, data: Any, weight: np.ndarray | None) -> Survey:
    rows = np.asarray(some_rows(key, data, weight, _ROWS), np.float32)
    return Survey(
        num_rows=len(data) if weight is None else int((weight > 0).sum()),
        has_few_patterns=len({row.tobytes() for row in rows}) <= _MOST_PATTERNS,
        is_clustered=any(map(_falls_in_two, _leading_components(rows))),
    )


def _leading_components(rows: np.ndarray) -> np.ndarray:
    from sklearn.utils.extmath import randomized_svd

    places, lengths, _ = randomized_svd(rows - rows.mean(axis=0), _COMPONENTS, random_state=0)
    return (places * lengths).T


def _falls_in_two(places: np.ndarray) -> bool:
    """Whether some cut of these centered values leaves two tight groups, far apart."""
    places, count = np.sort(places).astype(np.float64), len(places)
    below = np.arange(1, count)
    balance = below * (count - below) / count**2
    squared_gap = (np.cumsum(places)[:-1] / (count * balance)) ** 2  # between the groups' means
    is_tight = balance * squared_gap > _LEAST_EXPLAINED * places.var()
    return bool(np.any(is_tight & (squared_gap > _LEAST_SQUARED_GAP)))
