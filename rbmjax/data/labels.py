"""Class labels as users give them: a whole number a row, with -1 or NaN for none."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array
from jax.typing import DTypeLike

from rbmjax._core.checks import check_shape
from rbmjax._core.printing import cut
from rbmjax.data.arrays import is_traced


class Labels(struct.PyTreeNode):
    codes: Array
    count: int = struct.field(pytree_node=False)
    are_complete: bool = struct.field(pytree_node=False)  # so that none is ever drawn

    def one_hots(self, dtype: DTypeLike) -> Array:
        """Zeros for a row without a label, and NaN for a traced code that is out of range."""
        codes = self.codes[..., None]
        is_sound = (codes >= -1) & (codes < self.count) & (codes % 1 == 0)
        return jnp.where(is_sound, codes == jnp.arange(self.count), jnp.nan).astype(dtype)

    def allowed(self, dtype: DTypeLike) -> Array:
        """`one_hots`, but with ones for a row without a label."""
        return self.one_hots(dtype) + (self.codes == -1)[..., None]

    def at(self, rows: Any) -> "Labels":
        return self.replace(codes=self.codes[rows])


def checked_labels(name: str, labels: Any, count: int) -> Labels | None:
    """`labels` for a model with `count` classes. Traced values cannot be checked."""
    if labels is None or isinstance(labels, Labels):
        return labels
    if not count:
        raise ValueError(
            f"{name} were given, but the model has no label units. Make it with "
            "rj.init_dbn(..., num_labels=...), or call rj.dbn.add_labels."
        )
    if is_traced(labels):
        # In floats, since an unsigned type would wrap -1 round.
        return Labels(jnp.nan_to_num(jnp.float32(labels), nan=-1), count, are_complete=False)
    rule = f"Use whole numbers from 0 to {count - 1}, and -1 or NaN for a row without a label."
    if np.ma.is_masked(labels):
        raise ValueError(f"{name} has masked entries. {rule}")
    try:
        codes = np.asarray(labels, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{name} are not numbers ({cut(error)}). {rule} np.unique({name}, return_inverse=True) "
            "gives such codes."
        ) from error
    codes = np.where(np.isnan(codes), -1, codes)
    bad = np.flatnonzero(~np.isin(codes, np.arange(-1, count)))
    if bad.size:
        raise ValueError(
            f"{name} is out of range in {bad.size} of its rows; the first is "
            f"{codes.flat[bad[0]]:g} at row {bad[0]}. {rule}"
        )
    return Labels(jax.device_put(codes.astype(np.int32)), count, bool((codes >= 0).all()))


def check_one_a_row(name: str, labels: Labels | None, num_rows: int) -> None:
    meaning = "one class number a row, not a one-hot, and -1 for a row without a label"
    check_shape(name, None if labels is None else labels.codes, (num_rows,), meaning)


def check_has_labels(labels: Labels | None, num_labels: int) -> None:
    if num_labels and labels is None:
        raise ValueError(
            f"The model has {num_labels} labels, so pass labels: one for each row, and -1 for "
            "a row without one."
        )
