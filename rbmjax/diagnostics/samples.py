"""Whether samples resemble held-out data, and whether they copy the training rows."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rbmjax._core.checks import check_table
from rbmjax._core.printing import as_lines, warn_all
from rbmjax.data.arrays import ArrayInput, as_array, refuse_cells
from rbmjax.data.source import row_chunks
from rbmjax.units.naming import reader_for

_MOST_ERROR_OVER_NOISE = 3.0
_FALSE_ALARM_RATE = 1e-3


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
    """

    mean_error: float
    mean_noise: float
    covariance_error: float
    covariance_noise: float
    sample_distances: np.ndarray | None
    held_out_distances: np.ndarray | None
    warnings: tuple[str, ...]

    def __repr__(self) -> str:
        facts = {
            "means": f"off by {self.mean_error:.4f}; chance gives {self.mean_noise:.4f}",
            "covariances": (
                f"off by {self.covariance_error:.4f}; chance gives {self.covariance_noise:.4f}"
            ),
        }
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
    reader = reader_for(samples, train, held_out)
    samples = _checked("samples", as_array("samples", samples, reader), None)
    held_out = _checked("held_out", as_array("held_out", held_out, reader), samples.shape[1])
    near = far = None
    if train is not None:
        train = _checked("train", as_array("train", train, reader), samples.shape[1])
        near, far = _nearest(samples, train), _nearest(held_out, train)
    means, covariances = map(_difference, _moments(samples), _moments(held_out))
    problems = [
        *_moment_problems(means=means, covariances=covariances),
        *_copying_problems(near, far),
    ]
    return SampleReport(*means, *covariances, near, far, warn_all(problems))


class _Moment(NamedTuple):
    value: np.ndarray
    variance: np.ndarray  # of the value, from the choice of rows


def _moments(rows: np.ndarray) -> tuple[_Moment, _Moment]:
    count, mean = len(rows), rows.mean(axis=0, dtype=np.float64)
    covariance, fourth = np.zeros((2, len(mean), len(mean)))
    for chunk in row_chunks(rows):
        centered = rows[chunk] - mean
        covariance += centered.T @ centered / count
        fourth += (centered**2).T @ centered**2 / count
    return (
        _Moment(mean, np.diag(covariance) / count),
        _Moment(covariance, np.maximum(fourth - covariance**2, 0) / count),
    )


def _difference(ours: _Moment, theirs: _Moment) -> tuple[float, float]:
    squares = (ours.value - theirs.value) ** 2, ours.variance + theirs.variance
    error, noise = np.sqrt([square.mean() for square in squares]).tolist()
    return error, noise


def _nearest(rows: np.ndarray, train: np.ndarray) -> np.ndarray:
    from sklearn.metrics import pairwise_distances_argmin_min

    pair = rows.astype(np.float32), train.astype(np.float32)
    return pairwise_distances_argmin_min(*pair, metric="sqeuclidean")[1]


def _moment_problems(**differences: tuple[float, float]) -> Iterator[str]:
    for name, (error, noise) in differences.items():
        if error > _MOST_ERROR_OVER_NOISE * noise:
            yield (
                f"The samples' {name} are off by {error:.4f}, where chance gives {noise:.4f}. "
                "Either the model fits badly or its chains have not mixed: see check_chains."
            )


def _copying_problems(near: np.ndarray | None, far: np.ndarray | None) -> Iterator[str]:
    from scipy.stats import mannwhitneyu

    if near is None or far is None:
        return
    if mannwhitneyu(near, far, alternative="less").pvalue < _FALSE_ALARM_RATE:
        yield (
            f"Samples lie nearer to the training rows than held-out rows do ({near.mean():.2f} "
            f"against {far.mean():.2f}), so the model may be memorising. Fit with valid, with "
            "more weight decay or with fewer hidden units."
        )


def _checked(name: str, rows: ArrayInput, width: int | None) -> np.ndarray:
    rows = np.asarray(rows)
    if rows.ndim == 2 and width not in (None, rows.shape[1]):
        raise ValueError(
            f"{name} has {rows.shape[1]} columns, but samples has {width}. Pass rows of one kind."
        )
    check_table(name, rows.shape, rows.shape[-1] if rows.ndim else 1)
    if len(rows) < 2:
        raise ValueError(f"{name} has one row, but moments need at least two. Pass more.")
    refuse_cells(name, rows, lambda x: ~np.isfinite(x), "NaN or infinite", "Drop their rows.")
    return rows
