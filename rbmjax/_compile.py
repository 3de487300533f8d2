"""The `jit` that the public pure functions come with."""

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax
import numpy as np
from flax.struct import PyTreeNode

from rbmjax._checks import check_count
from rbmjax._data import as_array

_P = ParamSpec("_P")
_R = TypeVar("_R")

# Throughout the library, an argument with one of these names is an array.
_ARRAYS = frozenset(
    {"v", "h", "data", "batch", "start", "clamp", "sample_weight", "observed", "trace"}
)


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
            for name, value in bound.arguments.items():
                if name in _ARRAYS and value is not None:
                    bound.arguments[name] = as_array(name, value)
                elif name in static and isinstance(value, list):
                    bound.arguments[name] = tuple(value)
                elif name in static and isinstance(value, jax.Array | np.ndarray):
                    check_count(name, value)  # raises, and more clearly than jit would
            nodes = {name for name in static if _is_node_of_arrays(bound.arguments.get(name))}
            return jitted(frozenset(static) - nodes)(*bound.args, **bound.kwargs)

        return call

    return decorate


def _is_node_of_arrays(x: object) -> bool:
    return isinstance(x, PyTreeNode) and all(hasattr(leaf, "shape") for leaf in jax.tree.leaves(x))
