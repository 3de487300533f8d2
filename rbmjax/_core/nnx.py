"""Flax NNX, under any JAX that we support.

Up to Flax 0.12.12, NNX imports a private table of pytree types that JAX 0.12.2 no longer has. It
only asks whether a type is in the table, so JAX's public test stands in during the import.
"""

from typing import Any

import jax
from jax._src import tree_util

__all__ = ["nnx", "values_of"]


class _PytreeTypes:
    def __contains__(self, kind: type) -> bool:
        return jax.tree_util.is_tree_node(kind)


_table = vars(tree_util).setdefault("_registry", _PytreeTypes())
try:
    from flax import nnx  # noqa: TID251
finally:
    if isinstance(_table, _PytreeTypes):
        del vars(tree_util)["_registry"]


def values_of(tree: object) -> Any:
    return jax.tree.map(lambda x: x[...], tree, is_leaf=lambda x: isinstance(x, nnx.Variable))
