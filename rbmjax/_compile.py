"""The `jit` that the public pure functions come with."""

import functools
import inspect
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax
import numpy as np
from flax.struct import PyTreeNode

from rbmjax._arguments import named_result, prepare
from rbmjax._checks import check_count

_P = ParamSpec("_P")
_R = TypeVar("_R")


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
            visible, names = prepare(bound.arguments, signature.parameters)
            for name, value in bound.arguments.items():
                if name in static and isinstance(value, list):
                    bound.arguments[name] = tuple(value)
                elif name in static and isinstance(value, jax.Array | np.ndarray):
                    check_count(name, value)  # raises, and more clearly than jit would
            nodes = {name for name in static if _is_node_of_arrays(bound.arguments.get(name))}
            result = jitted(frozenset(static) - nodes)(*bound.args, **bound.kwargs)
            return result if visible is None else named_result(result, names)

        return call

    return decorate


def _is_node_of_arrays(x: object) -> bool:
    return isinstance(x, PyTreeNode) and all(hasattr(leaf, "shape") for leaf in jax.tree.leaves(x))
