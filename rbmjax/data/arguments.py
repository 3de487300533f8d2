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
import jax.numpy as jnp
import numpy as np
from flax import struct

from rbmjax._core import compiling
from rbmjax._core.checks import check_count
from rbmjax.data.arrays import as_array, as_mask, is_traced, refuse_missing, refuse_unmasked
from rbmjax.data.context import context_reader, refuse_holes
from rbmjax.data.labels import checked_labels
from rbmjax.data.support import check_clamped, check_whole_sites
from rbmjax.tables.naming import names_for, with_names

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
    *static: str, jit: Callable[..., Any] = compiling.jit
) -> Callable[[Callable[_P, _R]], Callable[_P, _R]]:
    """`jax.jit` with these static arguments, which first converts those of the kinds above.

    A `flax.struct` node whose leaves are all arrays is traced instead, so a sampler can hold some.
    `jit` may be `low_effort_jit`.
    """

    def decorate(function: Callable[_P, _R]) -> Callable[_P, _R]:
        jitted = functools.cache(lambda names: jit(function, static_argnames=names))
        signature = inspect.signature(function)
        kinds = {name: x.annotation for name, x in signature.parameters.items()}
        kinds = {name: kind for name, kind in kinds.items() if typing.get_origin(kind) is Annotated}

        @functools.wraps(function)
        def call(*args: _P.args, **kwargs: _P.kwargs) -> _R:
            bound = signature.bind(*args, **kwargs)
            _convert(bound.arguments, kinds)
            for name in bound.arguments.keys() & static:
                if isinstance(value := bound.arguments[name], list):
                    bound.arguments[name] = tuple(value)
                elif isinstance(value, jax.Array | np.ndarray):
                    check_count(name, value)  # raises, and more clearly than jit would
            nodes = {name for name in static if _is_node_of_arrays(bound.arguments.get(name))}
            for name in (bound.arguments.keys() & static) - nodes:
                _check_hashable(name, bound.arguments[name])
            return jitted(frozenset(static) - nodes)(*bound.args, **bound.kwargs)

        return call

    return decorate


def _convert(arguments: dict[str, Any], kinds: dict[str, Any]) -> None:
    """Convert them in place. A model without names takes those of a frame that it trains on."""
    given = {name: kinds[name] for name, x in arguments.items() if name in kinds and x is not None}

    def of_kind(*wanted: Any) -> Any:
        return next((arguments[name] for name, kind in given.items() if kind in wanted), None)

    place = next((name for name, x in arguments.items() if _visible_units(x) is not None), "")
    model = arguments.get(place)
    visible = _visible_units(model)
    names = names_for(visible, of_kind(TrainingRows, FirstTrainingRows))
    if names and _may_take_names(model):
        arguments[place] = with_names(model, visible, names)
    call = _Call(
        model, with_names(visible, visible, names), of_kind(*_ROW_KINDS), None, of_kind(RowWeights)
    )
    for name, kind in sorted(given.items(), key=lambda pair: pair[1] is not CellMask):
        arguments[name] = kind.__metadata__[0](name, arguments[name], call)
        call = call._replace(mask=arguments[name]) if kind is CellMask else call


def _may_take_names(model: Any) -> bool:
    """Not a trainer's state, which has copies of the model, nor what may be the carry of a scan."""
    # Under jit and scan, but not under vmap and grad, even an operation on constants is traced.
    return hasattr(model, "visible") and not (is_traced(model) and is_traced(jnp.negative(0)))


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


def _check_hashable(name: str, x: object) -> None:
    try:
        hash(x)
    except TypeError as error:
        if not any(hasattr(item, "step") for item in (x if type(x) is tuple else [x])):
            return  # jit's own message will do
        raise TypeError(
            f"{name} cannot be hashed ({error}), so it cannot be static. If a trainer or a sampler "
            "holds an array, or a number that varies under vmap or jit, derive its class from "
            "flax.struct.PyTreeNode, and declare each field that is no array with "
            "struct.field(pytree_node=False). Otherwise make it a frozen dataclass."
        ) from error
