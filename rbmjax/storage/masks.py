"""Version 2 held masked weights as a whole matrix. Today they are `Edges`."""

import base64
import math
from typing import Any

import jax
import numpy as np

from rbmjax._core.constants import Constant
from rbmjax.couplings.edges import Edges
from rbmjax.storage.arrays import Arrays, name_of


def edges_from_masked(values: Any, packed_mask: str) -> Edges:
    """The mask is the base64 of its bits, row by row."""
    bits, sizes = np.frombuffer(base64.b64decode(packed_mask), np.uint8), values.shape[-2:]
    if len(bits) != math.ceil(math.prod(sizes) / 8):
        raise ValueError(f"The mask does not fit weights of shape {sizes}.")
    edges = np.argwhere(np.unpackbits(bits, count=math.prod(sizes)).reshape(sizes))
    return Edges(values[..., *edges.T], Constant(edges), sizes)


def as_matrices(tree: Any) -> Any:
    return jax.tree.map(lambda x: x.dense() if _is_edges(x) else x, tree, is_leaf=_is_edges)


def on_their_edges(template: Any, arrays: Arrays) -> Arrays:
    """A checkpoint's array for each `Edges` of the template.

    An optimiser's statistics of whole rows and columns have no place now, and start afresh.
    """
    found = {}
    for path, node in jax.tree.leaves_with_path(template, is_leaf=_is_edges):
        if _is_edges(node) and (name := f"{name_of(path)}.values") in arrays:
            if arrays[name].shape[-2:] == node.sizes:
                found[name] = arrays[name][..., *node.edges.T]
            elif arrays[name].shape != node.values.shape:
                found[name] = np.asarray(node.values)
    return found


def _is_edges(node: Any) -> bool:
    return isinstance(node, Edges)
