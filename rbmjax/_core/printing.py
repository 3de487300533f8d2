"""How models and reports print, and how problems reach the user."""

import contextlib
import dataclasses
import inspect
import itertools
import os
import traceback
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
from flax import struct

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"
_LONGEST_TEXT = 200


def some(items: Iterable[Any], most: int = 8) -> str:
    """A list for a message, of bounded length however many and long the items are."""
    items = list(items)
    rest = f", and {len(items) - most:,} more" if len(items) > most else ""
    return f"[{', '.join(cut(repr(x)) for x in items[:most])}{rest}]"


def cut(text: object) -> str:
    """The start of what a message quotes, which may be a whole list or a line of a file."""
    whole = str(text)
    return whole if len(whole) <= _LONGEST_TEXT else f"{whole[:_LONGEST_TEXT]}..."


def as_lines(facts: dict[str, str], problems: Iterable[str]) -> str:
    pairs = [*facts.items(), *(("warning", problem) for problem in problems)]
    return "\n".join(f"{name:16}{text}" for name, text in pairs)


def warn_all(problems: Iterable[str]) -> tuple[str, ...]:
    """The problems, once each has been raised as a warning at the user's call."""
    problems = tuple(problems)
    for problem in problems:
        warn(problem)
    return problems


def warn(message: str) -> None:
    """Warn at the user's call, however deep in the package this is."""
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    ours = itertools.takewhile(lambda frame: frame.f_code.co_filename.startswith(_PACKAGE), frames)
    warnings.warn(message, stacklevel=len(list(ours)) + 1)


def brief(node: Any) -> str:
    """A pytree's repr, with each array of several numbers cut down to its type and shape."""
    if hasattr(node, "shape") and hasattr(node, "dtype"):
        # A traced number, or a key, has no item.
        with contextlib.suppress(AttributeError, NotImplementedError, TypeError):
            if not node.shape:
                return f"{node.item():.6g}"
        return f"{node.dtype}{list(node.shape)}"
    if isinstance(node, dict):
        return f"{{{', '.join(f'{key!r}: {brief(value)}' for key, value in node.items())}}}"
    if type(node) in (tuple, list):
        return f"({', '.join(map(brief, node))})"
    return f"{node:.6g}" if isinstance(node, float) else repr(node)


class Brief(struct.PyTreeNode):
    """A `flax.struct` node that prints briefly."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**{"repr": False} | options)

    def __repr__(self) -> str:
        try:
            inside = self._summary()
        except (AttributeError, LookupError, TypeError, ValueError):  # such as a batch of models
            inside = Brief._summary(self)
        return f"{type(self).__name__}({inside})"

    def _summary(self) -> str:
        names = [field.name for field in dataclasses.fields(self) if field.repr]
        return ", ".join(f"{name}={brief(getattr(self, name))}" for name in names)


class OfItsKind(Brief):
    """A node that JAX cannot take for one of another class.

    JAX 0.10 compares dataclass nodes without their class, so `jit` now and then runs code that it
    compiled for one type on another with arrays of the same shapes. A static field parts them.
    """

    _kind: str = struct.field(pytree_node=False, default="", kw_only=True, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_kind", type(self).__name__)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _kind=type(self).__name__)


def model_summary(model: Any, layers: Iterable[str]) -> str:
    arrays = jax.tree.leaves(model)
    return f"{', '.join(layers)}; {sum(x.size for x in arrays):,} {arrays[0].dtype} parameters"
