"""The names of the columns that a model was fitted on, which its visible units carry."""

from typing import Any, TypeVar

import jax

from rbmjax.tables.frames import Names, column_names
from rbmjax.units.base import UnitsBase

_Tree = TypeVar("_Tree")


def names_of(units: Any) -> Names | None:
    return units._names if isinstance(units, UnitsBase) else None


def names_of_states(units: Any) -> Any:
    """A name for each column of a state, if there are any. A `Table` repeats its own."""
    return getattr(units, "names", names_of(units))


def names_for(units: Any, data: Any) -> Names | None:
    """The units' own names or, if they have none, those of a frame that they are to train on."""
    if not isinstance(units, UnitsBase) or hasattr(units, "columns"):  # a Table has its own
        return None
    found = names_of(units) or column_names(data)
    return found if found and len(found) == units.size else None  # type: ignore[attr-defined]


def reader_for(*tables: Any) -> UnitsBase:
    """A stand-in for units, with which `as_array` puts frames in the order of the first."""
    return UnitsBase(_names=next(filter(None, map(column_names, tables)), None))


def with_names(tree: _Tree, visible: Any, names: Names | None) -> _Tree:
    """The tree with these names on its node `visible`."""
    if names == names_of(visible):
        return tree
    named = visible.replace(_names=names)
    return jax.tree.map(
        lambda node: named if node is visible else node, tree, is_leaf=lambda node: node is visible
    )


def without_names(tree: _Tree) -> _Tree:
    def bare(node: Any) -> Any:
        return without_names(node.replace(_names=None)) if names_of(node) else node

    return jax.tree.map(bare, tree, is_leaf=lambda node: bool(names_of(node)))


def named_like(tree: _Tree, other: Any) -> _Tree:
    """The tree in the structure of `other`, if the two differ in nothing but their names."""
    ours, theirs = (jax.tree.structure(without_names(x)) for x in (tree, other))
    if ours != theirs:  # type: ignore[operator]
        return tree
    return jax.tree.unflatten(jax.tree.structure(other), jax.tree.leaves(tree))
