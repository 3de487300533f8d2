"""The names of the columns that a model was fitted on, which its visible units carry."""

from typing import Any, TypeVar

import jax

from rbmjax._core.frames import Names, column_names
from rbmjax.units.base import ColumnNames, UnitsBase
from rbmjax.units.concat import Concat

_Tree = TypeVar("_Tree")


def names_of(units: Any) -> Names | None:
    return units._names.labels if isinstance(units, UnitsBase) else None


def names_for(units: Any, data: Any) -> Names | None:
    """The units' own names or, if they have none, those of a frame that they are to train on."""
    if not isinstance(units, UnitsBase) or hasattr(units, "columns"):  # a Table has its own
        return None
    found = names_of(units) or column_names(data)
    return found if found and len(found) == units.size else None  # type: ignore[attr-defined]


def reader_for(*tables: Any) -> UnitsBase:
    """A stand-in for units, with which `as_array` puts frames in the order of the first."""
    return UnitsBase(_names=ColumnNames(next(filter(None, map(column_names, tables)), None)))


def with_names(tree: _Tree, visible: Any, names: Names | None) -> _Tree:
    """The tree with these names on its node `visible`, and with none on any other units.

    A compiled function gives back the names of whichever call it was traced for, so all that
    return a model end here.
    """
    if names is None and names_of(visible) is None:
        return tree

    def is_a_layer(node: Any) -> bool:
        return node is visible or (isinstance(node, UnitsBase) and not isinstance(node, Concat))

    def named(node: Any) -> Any:
        own = ColumnNames(names if node is visible else None)
        return node.replace(_names=own) if is_a_layer(node) else node

    return jax.tree.map(named, tree, is_leaf=is_a_layer)
