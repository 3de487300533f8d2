"""The `jit` that the public pure functions come with, and the kinds of array that they take.

A parameter's annotation says what it holds. `compiled` converts it from a list, an array or a
DataFrame before tracing, and makes the checks that need its values.
"""

import contextlib
import functools
import inspect
import typing
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, ParamSpec, TypeVar

import jax
import numpy as np
from flax import struct

from rbmjax._core.checks import check_count
from rbmjax._core.frames import Names
from rbmjax.data.arrays import as_array, as_mask, is_traced, refuse_missing, refuse_unmasked
from rbmjax.data.context import context_reader, refuse_holes
from rbmjax.data.labels import checked_labels
from rbmjax.data.support import check_clamped, check_whole_sites
from rbmjax.units.naming import names_for, names_of, with_names

_P = ParamSpec("_P")
_R = TypeVar("_R")


class _Call(NamedTuple):
    """What converting one argument needs to know of the others."""

    model: Any
    visible: Any  # with the names of the columns; None if the model is unsound
    rows: Any = None  # as they were given
    mask: Any = None
    weight: Any = None


def _numbers(name: str, x: Any, call: _Call) -> Any:
    return as_array(name, x)


def _rows(name: str, x: Any, call: _Call) -> Any:
    return as_array(name, x, call.visible)


def _states(name: str, x: Any, call: _Call) -> Any:
    refuse_missing(name, x := _clamped_rows(name, x, call))
    return x


def _start(name: str, x: Any, call: _Call) -> Any:
    return (_states if call.mask is None else _clamped_rows)(name, x, call)


def _clamped_rows(name: str, x: Any, call: _Call) -> Any:
    x = _rows(name, x, call)
    if call.mask is not None and call.visible is not None and not is_traced(x, call.mask):
        check_clamped(name, x, call.mask, call.visible)
    return x


def _training_rows(name: str, x: Any, call: _Call) -> Any:
    x = _rows(name, x, call)
    if call.mask is None:
        refuse_unmasked(name, x, call.weight)
    return x


def _context(name: str, x: Any, call: _Call) -> Any:
    refuse_holes(name, x := as_array(name, x, context_reader(call.model)))
    return x


def _labels(name: str, x: Any, call: _Call) -> Any:
    is_sound = hasattr(call.model, "num_labels")
    return checked_labels(name, x, call.model.num_labels) if is_sound else x


def _mask(name: str, x: Any, call: _Call) -> Any:
    mask = as_mask(name, x, call.visible, call.rows)
    if call.visible is not None:
        check_whole_sites(name, mask, call.visible)
    return mask


# Kinds that are converted alike have a word to tell them apart.
Numbers = Annotated[Any, _numbers]
RowWeights = Annotated[Any, _numbers, "weights"]
Rows = Annotated[Any, _rows]  # which may hold NaN
VisibleStates = Annotated[Any, _states]
HiddenStates = Annotated[Any, lambda name, x, _: _states(name, x, _Call(None, None))]
StartingStates = Annotated[Any, _start]  # which may be NaN where the mask leaves them free
TrainingRows = Annotated[Any, _training_rows]  # which give their names to the columns
FirstTrainingRows = Annotated[Any, _rows, "training"]  # the same, with NaN
CellMask = Annotated[Any, _mask]
Context = Annotated[Any, _context]
ClassLabels = Annotated[Any, _labels]
_ROW_KINDS = VisibleStates, StartingStates, TrainingRows


def compiled(
    *static: str, jit: Callable[..., Any] = jax.jit
) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """`jax.jit` with these static arguments, which first converts those of the kinds above.

    A `flax.struct` node whose leaves are all arrays is traced instead, so a sampler can hold some.
    `jit` may be one of those in `_core/compiling.py`.
    """

    def decorate(function: Callable[_P, _R]) -> Callable[_P, _R]:
        jitted = functools.cache(lambda names: jit(function, static_argnames=names))
        signature = inspect.signature(function)
        kinds = {name: x.annotation for name, x in signature.parameters.items()}
        kinds = {name: kind for name, kind in kinds.items() if typing.get_origin(kind) is Annotated}

        @functools.wraps(function)
        def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            bound = signature.bind(*args, **kwargs)
            visible, names = _convert(bound.arguments, kinds)
            for name in bound.arguments.keys() & static:
                if isinstance(value := bound.arguments[name], list):
                    bound.arguments[name] = tuple(value)
                elif isinstance(value, jax.Array | np.ndarray):
                    check_count(name, value)  # raises, and more clearly than jit would
            nodes = {name for name in static if _is_node_of_arrays(bound.arguments.get(name))}
            result = jitted(frozenset(static) - nodes)(*bound.args, **bound.kwargs)
            return result if visible is None else named_result(result, names)

        return call

    return decorate


def named_result(result: Any, names: Names | None) -> Any:
    """A model, a pair of a model and more, or a trainer's state, with these column names."""
    if type(result) is tuple and len(result) == 2:
        return named_result(result[0], names), result[1]
    visible = _visible_units(result)
    return result if visible is None else with_names(result, visible, names)


def _convert(arguments: dict[str, Any], kinds: dict[str, Any]) -> tuple[Any, Names | None]:
    """Convert them in place. Give the visible units of the model, and the names for the result."""
    given = {name: kinds[name] for name, x in arguments.items() if name in kinds and x is not None}

    def of_kind(*wanted: Any) -> Any:
        return next((arguments[name] for name, kind in given.items() if kind in wanted), None)

    pairs = ((x, _visible_units(x)) for x in arguments.values())
    model, visible = next((pair for pair in pairs if pair[1] is not None), (None, None))
    names = names_for(visible, of_kind(TrainingRows, FirstTrainingRows))
    call = _Call(
        model, with_names(visible, visible, names), of_kind(*_ROW_KINDS), None, of_kind(RowWeights)
    )
    for name, kind in sorted(given.items(), key=lambda pair: pair[1] is not CellMask):
        arguments[name] = kind.__metadata__[0](name, arguments[name], call)
        call = call._replace(mask=arguments[name]) if kind is CellMask else call
    # A caller's own jit would hand a traced model's names to the next model of its shape.
    return visible, None if names_of(visible) and is_traced(visible) else names


def _visible_units(x: Any) -> Any:
    """Those of a model or of a trainer's state. An unsound one is left for others to refuse."""
    if isinstance(x, struct.PyTreeNode) or hasattr(x, "_fields"):
        with contextlib.suppress(
            AttributeError, AssertionError, LookupError, TypeError, ValueError
        ):
            visible = getattr(x, "rbm", x).visible
            return visible if hasattr(visible, "cgf") and visible.size else None
    return None


def _is_node_of_arrays(x: object) -> bool:
    is_node = isinstance(x, struct.PyTreeNode)
    return is_node and all(hasattr(leaf, "shape") for leaf in jax.tree.leaves(x))
