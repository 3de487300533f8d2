"""Rows, with whatever goes with them."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.typing import DTypeLike

from rbmjax._core.checks import MOST_ROWS, check_shape, check_table
from rbmjax._core.random import systematic_draws
from rbmjax.data.arrays import as_array, is_traced
from rbmjax.data.labels import Labels, check_one_a_row
from rbmjax.data.source import sample_size
from rbmjax.kernels.keys import numpy_generator


class Batch(struct.PyTreeNode):
    """One update's rows, or a whole table. Public functions build it from their keywords."""

    values: Any  # (rows, columns): an array or, on the host, a `Source`, in which NaN is missing
    weight: Any = None  # (rows,); ints on the host count copies, and all others are proportions
    observed: Any = None  # False at missing cells
    labels: Labels | None = None
    context: Any = None  # (rows, its own columns), held as the values are

    def check(self, name: str, size: int) -> Self:
        check_table(name, self.values.shape, size)
        check_shape("sample_weight", self.weight, self.values.shape[:1], "one weight a row")
        check_shape("observed", self.observed, self.values.shape, "one flag a cell")
        check_one_a_row("labels", self.labels, len(self.values))
        return self

    @property
    def has_counts(self) -> bool:
        return isinstance(self.weight, np.ndarray) and self.weight.dtype.kind == "i"

    @property
    def num_rows(self) -> int:
        """The number of rows that a table on the host stands for."""
        if self.weight is None:
            return len(self.values)
        return int(self.weight.sum() if self.has_counts else np.count_nonzero(self.weight))

    def normalized(self, dtype: DTypeLike) -> Self:
        """In this type, with weights that add up to 1, or to 0 if no row has any."""
        values = self.values.astype(dtype)
        weight = jnp.ones(len(values), dtype) if self.weight is None else self.weight.astype(dtype)
        return self.replace(values=values, weight=weight / jnp.where(weight.any(), weight.sum(), 1))

    def with_label_columns(self) -> Self:
        """With the labels' one-hots appended. A row without a label has missing cells there."""
        if self.labels is None:
            return self
        values, observed = self.values, self.observed
        one_hots = self.labels.one_hots(jnp.result_type(values, jnp.float32))
        if observed is not None or not self.labels.are_complete:
            observed = jnp.ones(values.shape, bool) if observed is None else observed != 0
            is_known = jnp.broadcast_to(self.labels.codes[:, None] != -1, one_hots.shape)
            observed = jnp.hstack([observed, is_known])
        return self.replace(values=jnp.hstack([values, one_hots]), observed=observed, labels=None)

    def sample(self, key: Array, limit: int) -> "Batch":
        """Of a table on the host: all rows if they are few, or else `limit`, drawn by weight."""
        width = self.values.shape[1] + (0 if self.context is None else self.context.shape[1])
        places = self.some_places(key, sample_size(limit, width))
        return Batch(
            self.values[places],
            labels=self.labels and self.labels.at(places),
            context=None if self.context is None else self.context[places],
        )

    def some_places(self, key: Array, limit: int) -> np.ndarray:
        """Those of the rows that `sample` takes. Only its weight repeats a row."""
        rng = numpy_generator(key)
        weight, total = self.weight, self.num_rows
        if weight is None or self.has_counts:
            places = np.arange(total) if total <= limit else rng.choice(total, limit, replace=False)
            return places if weight is None else np.searchsorted(weight.cumsum(), places, "right")
        # Systematic resampling in a random order, with points enough for the lightest row.
        order = rng.permutation(np.flatnonzero(weight))
        count = min(round(weight.sum() / max(weight[order].min(), 1 / MOST_ROWS)), limit)
        return order[systematic_draws(weight[order], count, rng.random())]


def checked_weights(sample_weight: Any, num_rows: int) -> Any:
    """None if they change nothing, ints if they are counts, or else floats with a mean of 1."""
    if sample_weight is None or is_traced(sample_weight):
        return sample_weight
    weight: Any = np.asarray(as_array("sample_weight", sample_weight), np.float64)
    check_shape("sample_weight", weight, (num_rows,), "one weight a row")
    bad = np.flatnonzero(~np.isfinite(weight) | (weight < 0))
    if bad.size:
        raise ValueError(
            f"sample_weight is negative, NaN or infinite in {bad.size} of its rows; the first is "
            f"{weight[bad[0]]} at row {bad[0]}. Use finite weights of 0 or more."
        )
    if not weight.any():
        raise ValueError("sample_weight is zero in every row. Give at least one row some weight.")
    if not (weight % 1).any():
        if weight.sum() > MOST_ROWS:
            raise ValueError(
                f"sample_weight holds whole numbers, which count copies of rows. They add up to "
                f"{weight.sum():.4g}, but the limit is 2^30. For only their proportions to count, "
                "divide them by their sum."
            )
        return None if (weight == 1).all() else weight.astype(np.int64)
    return weight / weight.mean() if np.ptp(weight) else None
