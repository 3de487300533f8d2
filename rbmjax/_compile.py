"""The `jit` that the public pure functions come with."""

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np
from flax.struct import PyTreeNode

from rbmjax._checks import check_count
from rbmjax._data import as_array, is_labelled
from rbmjax._labels import checked_labels
from rbmjax.units.support import check_whole_sites

_P = ParamSpec("_P")
_R = TypeVar("_R")

# Throughout the library, an argument with one of these names is an array.
_VISIBLE_ROWS, _VISIBLE_MASKS = {"v", "data", "batch", "start"}, {"clamp", "observed"}
_ARRAYS = _VISIBLE_ROWS | _VISIBLE_MASKS | {"h", "sample_weight", "trace"}


def compiled(*static: str) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """`jax.jit` with these static arguments, which also takes lists and DataFrames as arrays.

    A `flax.struct` node whose leaves are all arrays is traced instead, so a sampler can hold some.
    """

    def decorate(function: Callable[_P, _R]) -> Callable[_P, _R]:
        jitted = functools.cache(lambda names: jax.jit(function, static_argnames=names))
        signature = inspect.signature(function)

        @functools.wraps(function)
        def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            bound = signature.bind(*args, **kwargs)
            visible = _visible_units(bound.arguments)
            for name, value in bound.arguments.items():
                if name in _ARRAYS and value is not None:
                    bound.arguments[name] = _array_for(name, value, visible)
                elif name == "labels" and hasattr(bound.arguments.get("dbn"), "num_labels"):
                    count = bound.arguments["dbn"].num_labels
                    bound.arguments[name] = checked_labels(name, value, count)
                elif name in static and isinstance(value, list):
                    bound.arguments[name] = tuple(value)
                elif name in static and isinstance(value, jax.Array | np.ndarray):
                    check_count(name, value)  # raises, and more clearly than jit would
            nodes = {name for name in static if _is_node_of_arrays(bound.arguments.get(name))}
            return jitted(frozenset(static) - nodes)(*bound.args, **bound.kwargs)

        return call

    return decorate


def _array_for(name: str, value: Any, visible: Any) -> Any:
    if name not in _VISIBLE_MASKS or not hasattr(visible, "cgf"):
        return as_array(name, value, visible if name in _VISIBLE_ROWS else None)
    mask = as_array(name, value[visible.names] if is_labelled(value, visible) else value)
    check_whole_sites(name, mask, visible)
    return mask


def _visible_units(arguments: dict[str, Any]) -> Any:
    """Those of the model among the arguments. A wrong model is left for the function to refuse."""
    models = (arguments[name] for name in ("rbm", "dbn", "dbm") if name in arguments)
    with contextlib.suppress(AttributeError, AssertionError, LookupError, TypeError, ValueError):
        return (next(models, None) or arguments["state"].rbm).visible
    return None


def _is_node_of_arrays(x: object) -> bool:
    return isinstance(x, PyTreeNode) and all(hasattr(leaf, "shape") for leaf in jax.tree.leaves(x))
