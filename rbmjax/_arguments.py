"""The arguments of the public pure functions: conversion, and the checks that need no tracing."""

import contextlib
from collections.abc import Collection
from typing import Any

import numpy as np

from rbmjax._data import as_array, as_mask, is_traced, refuse_missing, refuse_unmasked
from rbmjax._frames import Names
from rbmjax._labels import checked_labels
from rbmjax.units.naming import names_for, names_of, with_names
from rbmjax.units.support import check_clamped, check_whole_sites

# Throughout the library, an argument with one of these names is an array.
_VISIBLE_ROWS, _VISIBLE_MASKS = {"v", "data", "batch", "start"}, {"clamp", "observed"}
_ARRAYS = _VISIBLE_ROWS | _VISIBLE_MASKS | {"h", "sample_weight", "trace"}


def prepare(arguments: dict[str, Any], parameters: Collection[str]) -> tuple[Any, Names | None]:
    """Make arrays of them, in place. Give the model's visible units, and its columns' names."""
    visible = _visible_units(arguments)
    names = names_for(visible, arguments.get("data", arguments.get("batch")))
    # A caller's own jit would hand a traced model's names to the next model of its shape.
    kept = None if names_of(visible) and is_traced(visible) else names
    visible = with_names(visible, visible, names)
    rows = next((x for name, x in arguments.items() if name in _VISIBLE_ROWS), None)
    for name, value in arguments.items():
        if name in _ARRAYS and value is not None:
            arguments[name] = _array_for(name, value, visible, rows)
        elif name == "labels" and hasattr(arguments.get("dbn"), "num_labels"):
            arguments[name] = checked_labels(name, value, arguments["dbn"].num_labels)
    _check_missing(arguments, parameters, visible)
    return visible, kept


def named_result(result: Any, names: Names | None) -> Any:
    """A model, a pair of a model and more, or a trainer's state, with these names."""
    if type(result) is tuple and len(result) == 2:
        return named_result(result[0], names), result[1]
    visible = _visible_units({"rbm": getattr(result, "rbm", result)})
    return result if visible is None else with_names(result, visible, names)


def _array_for(name: str, value: Any, visible: Any, rows: Any) -> Any:
    if name not in _VISIBLE_MASKS or visible is None:
        return as_array(name, value, visible if name in _VISIBLE_ROWS else None)
    mask = as_mask(name, value, visible, rows)
    check_whole_sites(name, mask, visible)
    return mask


def _check_missing(arguments: dict[str, Any], parameters: Collection[str], visible: Any) -> None:
    """Refuse a NaN that would spread. An array on a device is not waited for, unless clamped."""
    clamp = arguments.get("clamp")
    lacks_a_mask = "observed" in parameters and arguments.get("observed") is None
    for name, x in arguments.items():
        if name in ("v", "start") and clamp is not None and x is not None:
            if visible is not None and not is_traced(x, clamp):
                check_clamped(name, x, clamp, visible)
            if name == "start":  # which is drawn where it is NaN and free
                continue
        if not isinstance(x, np.ndarray):
            continue
        if name in ("v", "h", "start"):
            refuse_missing(name, x)
        elif name in ("data", "batch") and lacks_a_mask:
            refuse_unmasked(name, x, arguments.get("sample_weight"))


def _visible_units(arguments: dict[str, Any]) -> Any:
    """Those of the model among the arguments. A wrong model is left for the function to refuse."""
    models = (arguments[name] for name in ("rbm", "dbn", "dbm") if name in arguments)
    with contextlib.suppress(AttributeError, AssertionError, LookupError, TypeError, ValueError):
        visible = (next(models, None) or arguments["state"].rbm).visible
        return visible if hasattr(visible, "cgf") and visible.size else None
    return None
