"""Weights that are shared under a group of permutations of the visible units."""

import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from rbmjax._core.checks import check_indices
from rbmjax._core.constants import Constant
from rbmjax._core.registry import register_type
from rbmjax.couplings.base import Couplings, Weights


@register_type
class Symmetric(Couplings):
    """Each member p of the group has a run of hidden units, whose weights are `filters[p]`."""

    filters: Array  # (visible, hidden units in a run)
    group: Constant = struct.field(pytree_node=False, repr=False)  # (members, visible)

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.filters.shape[:-1], len(self.group.array) * self.filters.shape[-1]

    def dense(self) -> Array:
        self._check_matrix_fits()
        return jnp.asarray(self.filters)[self.group.array.T].reshape(self.shape)

    def scaled(self, visible: Array, hidden: Array) -> Weights:
        """Units that the group exchanges share their parameters, and so their factors."""
        return self.replace(
            filters=visible[:, None] * self.filters * hidden[: self.filters.shape[1]]
        )

    def _receptive_fields(self) -> Array:
        return self.filters


def check_group(symmetries: np.ndarray, size: int) -> None:
    if symmetries.shape[1:] != (size,) or not len(symmetries):
        raise ValueError(
            f"symmetries has shape {symmetries.shape}, but expected (g, {size}): a permutation of "
            "the visible units in each row."
        )
    check_indices("symmetries", symmetries)
    for row in np.flatnonzero((np.sort(symmetries) != np.arange(size)).any(axis=1))[:1]:
        raise ValueError(
            f"symmetries[{row}] is no permutation. Give it each of 0 to {size - 1} just once."
        )
    members = np.ascontiguousarray(symmetries, np.int32)
    row_of: dict[bytes, int] = {}
    for row, member in enumerate(members):
        if (first := row_of.setdefault(member.tobytes(), row)) != row:
            raise ValueError(
                f"symmetries[{first}] and symmetries[{row}] are the same, but a group has each "
                "member once. Drop the duplicates, as np.unique(symmetries, axis=0) does."
            )
    identity = row_of.get(np.arange(size, dtype=np.int32).tobytes())
    if identity is None:
        raise ValueError(
            f"symmetries is no group, since it lacks the identity. Add the row np.arange({size})."
        )
    _check_closed(members, row_of, identity)


def _check_closed(members: np.ndarray, row_of: dict[bytes, int], identity: int) -> None:
    """It is enough to multiply by generators, each of which at least doubles what they reach."""
    reached, tables = {identity}, []
    while others := set(range(len(members))) - reached:
        generator = min(others)
        products = [row_of.get(x.tobytes(), -1) for x in members[:, members[generator]]]
        if -1 in products:
            raise ValueError(
                f"symmetries is no group: the product symmetries[{products.index(-1)}]"
                f"[symmetries[{generator}]] is not among its rows. Add every product of two rows."
            )
        tables.append(products)
        newest = reached
        while newest := {table[row] for table in tables for row in newest} - reached:
            reached = reached | newest
