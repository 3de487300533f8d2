"""Whether samples resemble held-out data, and whether they copy the training rows."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rbmjax._core.checks import check_table
from rbmjax._core.printing import as_lines, warn_all
from rbmjax.data.arrays import ArrayInput, refuse_cells
from rbmjax.data.comparable import comparable, without_holes
from rbmjax.data.source import row_chunks
from rbmjax.tables.frames import Names, is_frame

_MOST_ERROR_OVER_NOISE = 3.0
_FALSE_ALARM_RATE = 1e-3
_COLUMNS_SHOWN = 8


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class SampleReport:
    """Samples beside held-out rows.

    Attributes:
        mean_error: The root mean square difference between their columns' means.
        mean_noise: What that would be for two sets of these sizes from one distribution.
        covariance_error: The same for the covariances.
        covariance_noise: The same for the covariances.
        sample_distances: Each sample's squared distance to its nearest training row, which for
            binary rows counts the cells that differ. None without `train`.
        held_out_distances: The same for each held-out row.
        warnings: What tells the samples from new data, in plain words.
        column_distances: For frames, each column's Kolmogorov-Smirnov distance by its name; for
            labels, the largest difference in one's share. None for arrays.
    """

    mean_error: float
    mean_noise: float
    covariance_error: float
    covariance_noise: float
    sample_distances: np.ndarray | None
    held_out_distances: np.ndarray | None
    warnings: tuple[str, ...]
    column_distances: dict[Any, float] | None = None

    def __repr__(self) -> str:
        facts = {
            "means": f"off by {self.mean_error:.4f}; chance gives {self.mean_noise:.4f}",
            "covariances": (
                f"off by {self.covariance_error:.4f}; chance gives {self.covariance_noise:.4f}"
            ),
        }
        if self.column_distances:
            name, distance = max(self.column_distances.items(), key=lambda pair: pair[1])
            facts["worst column"] = f"{name}, at a Kolmogorov-Smirnov distance of {distance:.3f}"
        if self.sample_distances is not None and self.held_out_distances is not None:
            facts["nearest row"] = (
                f"{self.sample_distances.mean():.2f} from a sample, "
                f"{self.held_out_distances.mean():.2f} from a held-out row"
            )
        return as_lines(facts, self.warnings)


def check_samples(
    samples: ArrayInput, held_out: ArrayInput, *, train: ArrayInput = None
) -> SampleReport:
    """Compare first and second moments with held-out rows and, given `train`, look for copying.

    It warns when moments are off by three times what chance gives, and when samples lie nearer to
    the training rows than held-out rows do (a one-sided Mann-Whitney test at 0.001). Both assume
    independent rows, such as one sample from each chain.

    DataFrames may have labels and holes, and each of their columns is also tested alone. If any
    column has labels, those with numbers are standardized.

    Args:
        samples: The model's rows, of shape `(rows, columns)`.
        held_out: Rows of the data that it did not train on.
        train: Those that it did.

    Returns:
        A `SampleReport`.

    Examples:
        >>> samples, held_out = np.random.default_rng(0).integers(0, 2, (2, 500, 3))
        >>> rj.diagnostics.check_samples(samples, held_out).warnings
        ()
    """
    tables = {"samples": samples, "held_out": held_out, "train": train}
    tables = {name: x for name, x in tables.items() if x is not None}
    arrays, names = comparable(**tables)
    for (name, given), rows in zip(tables.items(), arrays, strict=True):
        _check(name, rows, arrays[0].shape[-1:], may_have_holes=is_frame(given))
    near, far = (_nearest(rows, arrays[2]) if arrays[2:] else None for rows in arrays[:2])
    means, covariances = map(_difference, *map(_moments, arrays[:2]))
    columns = _column_distances(names, *arrays[:2]) if names else {}
    problems = [
        *_moment_problems(means=means, covariances=covariances),
        *_column_problems(columns),
        *_copying_problems(near, far, *arrays),
    ]
    distances = {name: distance for name, (distance, _) in columns.items()} or None
    return SampleReport(*means, *covariances, near, far, warn_all(problems), distances)


class _Moment(NamedTuple):
    value: np.ndarray
    variance: np.ndarray  # of the value, from the choice of rows


def _moments(rows: np.ndarray) -> tuple[_Moment, _Moment]:
    """Each from the rows that have its cells."""
    covariance, fourth, count = np.zeros((3, rows.shape[1], rows.shape[1]))
    mean = np.nansum(rows, axis=0, dtype=np.float64) / np.maximum((rows == rows).sum(axis=0), 1)
    for chunk in row_chunks(rows):
        centered, is_known = np.nan_to_num(rows[chunk] - mean), 1.0 * (rows[chunk] == rows[chunk])
        covariance += centered.T @ centered
        fourth += (centered**2).T @ centered**2
        count += len(centered) if is_known.all() else is_known.T @ is_known
    count = np.maximum(count, 1)
    covariance, fourth = covariance / count, fourth / count
    return (
        _Moment(mean, np.diag(covariance / count)),
        _Moment(covariance, np.maximum(fourth - covariance**2, 0) / count),
    )


def _column_distances(names: Names, *tables: np.ndarray) -> dict[Any, tuple[float, float]]:
    """Each named column's Kolmogorov-Smirnov distance, and its p-value among all of them."""
    from scipy.stats import ks_2samp

    found: dict[Any, tuple[float, float]] = {}
    for name, *pair in zip(names, *(table.T for table in tables), strict=True):
        if min(map(len, pair := [x[x == x] for x in pair])) > 1:
            test = ks_2samp(*pair, method="asymp")
            own = float(test.statistic), test.pvalue * len(names)
            found[name] = max(found.get(name, own), own)
    return found


def _difference(ours: _Moment, theirs: _Moment) -> tuple[float, float]:
    squares = (ours.value - theirs.value) ** 2, ours.variance + theirs.variance
    error, noise = np.sqrt([square.mean() for square in squares]).tolist()
    return error, noise


def _nearest(rows: np.ndarray, train: np.ndarray) -> np.ndarray:
    from sklearn.metrics import pairwise_distances_argmin_min

    means = without_holes(train.astype(np.float32)).mean(axis=0)
    pair = (np.where(x != x, means, x.astype(np.float32)) for x in (rows, train))
    return pairwise_distances_argmin_min(*pair, metric="sqeuclidean")[1]


def _moment_problems(**differences: tuple[float, float]) -> Iterator[str]:
    for name, (error, noise) in differences.items():
        if error > _MOST_ERROR_OVER_NOISE * noise:
            yield (
                f"The samples' {name} are off by {error:.4f}, where chance gives {noise:.4f}. "
                "Either the model fits badly or its chains have not mixed: see check_chains."
            )


def _column_problems(columns: dict[Any, tuple[float, float]]) -> Iterator[str]:
    if unlike := [name for name, (_, p) in columns.items() if p < _FALSE_ALARM_RATE]:
        yield (
            f"In the columns {unlike[:_COLUMNS_SHOWN]}, the samples are distributed unlike the "
            "held-out rows. rj.plot.marginals shows how."
        )


def _copying_problems(
    near: np.ndarray | None, far: np.ndarray | None, *tables: np.ndarray
) -> Iterator[str]:
    from scipy.stats import mannwhitneyu

    if near is None or far is None:
        return
    samples, held_out, train = tables
    # A filled hole moves a row away from all others, so the samples get the same holes.
    holes = (held_out != held_out)[np.arange(len(samples)) * len(held_out) // len(samples)]
    if holes.any():
        near = _nearest(np.where(holes, np.nan, samples), train)
    if mannwhitneyu(near, far, alternative="less").pvalue < _FALSE_ALARM_RATE:
        yield (
            f"Samples lie nearer to the training rows than held-out rows do ({near.mean():.2f} "
            f"against {far.mean():.2f}), so the model may be memorising. Fit with valid, with "
            "more weight decay or with fewer hidden units."
        )


def _check(name: str, rows: np.ndarray, width: tuple[int, ...], may_have_holes: bool) -> None:
    if rows.ndim == 2 and rows.shape[1:] != width:
        raise ValueError(
            f"{name} has {rows.shape[1]} columns, but samples has {width[0]}. Pass rows alike."
        )
    check_table(name, rows.shape, rows.shape[-1] if rows.ndim else 1)
    if len(rows) < 2:
        raise ValueError(f"{name} has one row, but moments need at least two. Pass more.")
    if may_have_holes:
        refuse_cells(name, rows, np.isinf, "infinite", "Drop their rows.")
    else:
        advice = "Drop their rows or, if they are holes, pass a DataFrame."
        refuse_cells(name, rows, lambda x: ~np.isfinite(x), "NaN or infinite", advice)
