"""Where a model's modes lie, as `fit` found them. Its visible units carry that, like their names.

The centres only tell chains where to start, so a model is the same distribution without them.
"""

import zlib
from typing import Any, TypeVar

import jax
import numpy as np

from rbmjax._core.hosts import to_host
from rbmjax.units.base import ModeCentres, UnitsBase

_Tree = TypeVar("_Tree")


def centres_of(units: Any) -> np.ndarray | None:
    """Means of the data's cells, of shape `(cells, size)`, unless the units have changed since.

    That check also drops any that a compiled function hands on from an earlier call.
    """
    if not isinstance(units, UnitsBase) or units._centres.rows is None:
        return None
    return units._centres.rows if units._centres.checksum == _checksum(units) else None


def with_centres(tree: _Tree, visible: Any, rows: np.ndarray | None) -> _Tree:
    """The tree with these centres on its node `visible`."""
    if rows is None or not isinstance(visible, UnitsBase):
        return tree
    marked = visible.replace(_centres=ModeCentres(rows, _checksum(visible)))
    return jax.tree.map(
        lambda node: marked if node is visible else node, tree, is_leaf=lambda node: node is visible
    )


def _checksum(units: Any) -> int:
    arrays = (to_host(x).astype(np.float32).tobytes() for x in jax.tree.leaves(units))
    return zlib.crc32(b"".join(arrays))
