"""scikit-learn's inputs as arrays of few shapes, since each new shape takes seconds to compile."""

import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import scipy.sparse
from jax import Array
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import gen_batches
from sklearn.utils.validation import check_is_fitted, validate_data

from rbmjax._core.checks import check_rows
from rbmjax._core.memory import check_fits_on_host
from rbmjax._core.printing import warn
from rbmjax.data.batch import checked_weights
from rbmjax.tables.naming import with_names

_BLOCK = 256
_BLOCKS_IN_FLIGHT = 256  # enough that a device seldom waits for the host
_MOST_ROWS_TO_PAD = 4096
_ROWS_TO_WATCH = 1024
_LEAST_SPREAD = 0.03
_ROUNDING = 1e-6
_OVERSHOOT, _MOST_OUTLIERS = 0.5, 0.1
_MOST_CELLS_TO_COPY = 2**25


def validated(estimator: Any, X: Any, *y: Any, **options: Any) -> Any:
    check_rows("X", X)
    dtypes = np.float64, np.float32
    return validate_data(estimator, X, *y, accept_sparse="csr", dtype=dtypes, **options)


def dense(X: Any) -> np.ndarray:
    if not scipy.sparse.issparse(X):
        return X
    advice = "Pass a few rows at a time, as to partial_fit, or use rj.fit, which keeps them sparse."
    check_fits_on_host("X, made dense,", 2 * X.shape[0] * X.shape[1], X.dtype, advice)  # and a copy
    return X.toarray()


def training_rows(X: Any) -> np.ndarray:
    """Dense rows, without the rounding by which a scaler can overshoot [0, 1]."""
    X = dense(X)
    overshoot = max(-X.min(), X.max() - 1)
    return X.clip(0, 1) if X.max() > 0.5 and 0 < overshoot < _ROUNDING else X


def clipped(X: np.ndarray) -> np.ndarray:
    """Rows clipped to [0, 1], which a scaler overshoots on rows that it was not fitted to.

    Rows on another scale stay as they are, to be refused.
    """
    count = np.count_nonzero(abs(X - 0.5) > 0.5 + _OVERSHOOT)
    if count > max(_MOST_OUTLIERS * np.count_nonzero(X), 1):
        return X
    if count:
        warn(f"X is far outside [0, 1] in {count} of its cells, clipped for binary units.")
    return X.clip(0, 1)


def copies(sample_weight: Any, X: Any, most_rows: float = np.inf) -> tuple[Any, np.ndarray]:
    """The checked weights, and the rows to take, in which counts become copies if they are few."""
    weight, places = checked_weights(sample_weight, X.shape[0]), np.arange(X.shape[0])
    if weight is None or weight.dtype.kind != "i":
        return weight, places
    is_few = weight.sum() <= min(most_rows, _MOST_CELLS_TO_COPY / X.shape[1])
    return (None, places.repeat(weight)) if is_few else (weight, places)


def checked_rows(estimator: Any, X: Any) -> Any:
    """Rows for a fitted estimator."""
    check_is_fitted(estimator)
    return validated(estimator, X, reset=False)


def named(estimator: Any, model: Any) -> Any:
    """The model, with the names of the columns of a frame that the estimator was fitted on."""
    names = tuple(getattr(estimator, "feature_names_in_", ()))
    return with_names(model, model.visible, tuple(map(str, names)) or None)


def next_key(random_state: np.random.RandomState) -> Array:
    return jax.random.key(random_state.randint(2**31 - 1))


def padded(X: np.ndarray, weight: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
    """Short data, brought up to a power of two by rows of weight 0. Weights are proportions."""
    X, weight = X.astype(np.float32), None if weight is None else weight / weight.mean()
    if len(X) > _MOST_ROWS_TO_PAD:
        return X, weight
    length = max(1 << (len(X) - 1).bit_length(), _BLOCK)
    weight = np.ones(len(X)) if weight is None else weight
    return resized(X, length), np.pad(weight, (0, length - len(X)))


def resized(X: np.ndarray, length: int) -> np.ndarray:
    return np.resize(X, (length, X.shape[1]))


def in_blocks(function: Callable[[np.ndarray], Any], X: Any) -> np.ndarray:
    """`function` of the rows, in blocks of one shape, so that no result depends on other rows."""

    def of_block(start: int) -> Any:
        return function(resized(dense(X[start : start + _BLOCK]).astype(np.float32), _BLOCK))

    starts, results = range(0, X.shape[0], _BLOCK), []
    for group in gen_batches(len(starts), _BLOCKS_IN_FLIGHT):
        results += jax.device_get([*map(of_block, starts[group])])
    return np.concatenate(results)[: X.shape[0]]


def watched(num_rows: int) -> np.ndarray:
    """The rows on which a fit checks its result."""
    return np.random.default_rng(0).permutation(num_rows)[:_ROWS_TO_WATCH]


def warn_if_constant(what: str, rows: np.ndarray, results: np.ndarray, advice: str) -> None:
    if np.ptp(rows, axis=0).any() and results.std(axis=0).max() < _LEAST_SPREAD:
        message = f"The {what} are all but the same for every training row. {advice}"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
