"""The base class of unit types."""

import dataclasses
from typing import NamedTuple

import numpy as np
from flax import struct

from rbmjax._core.frames import Names
from rbmjax._core.printing import Brief


class ColumnNames(NamedTuple):
    """No names equal any names, so a model and its fit to a frame are trees of one structure."""

    labels: Names | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ColumnNames) and (
            None in (self.labels, other.labels) or self.labels == other.labels
        )

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return 0


@dataclasses.dataclass(frozen=True)
class ModeCentres:
    """All are equal, so that they neither part trees nor make anything compile anew."""

    rows: np.ndarray | None = dataclasses.field(default=None, compare=False, repr=False)
    checksum: int = dataclasses.field(default=0, compare=False, repr=False)  # of their units


class UnitsBase(Brief):
    """A `flax.struct` node that JAX cannot take for one of another class.

    JAX 0.10 compares dataclass nodes without their class, so `jit` now and then runs code that it
    compiled for one type on another with arrays of the same shapes. A static field parts them.
    """

    _kind: str = struct.field(pytree_node=False, default="", kw_only=True, repr=False)
    _names: ColumnNames = struct.field(
        pytree_node=False, default=ColumnNames(), kw_only=True, repr=False
    )
    _centres: ModeCentres = struct.field(
        pytree_node=False, default=ModeCentres(), kw_only=True, repr=False
    )

    def __post_init__(self) -> None:
        object.__setattr__(self, "_kind", type(self).__name__)
