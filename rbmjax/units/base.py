"""The base class of unit types."""

import functools
from collections.abc import Callable
from typing import Any

from flax import struct

from rbmjax._core.printing import OfItsKind

_GIVE_UNITS = "matched", "shifted", "blended", "sharpened", "rescaled"


class UnitsBase(OfItsKind):
    """The base class of unit types: a `flax.struct` node that keeps its columns' names."""

    # A tag that goes wherever the units go. Only `tables/naming.py` knows what it holds.
    _names: Any = struct.field(pytree_node=False, default=None, kw_only=True, repr=False)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in vars(cls).keys() & _GIVE_UNITS:
            setattr(cls, name, _keeping_names(getattr(cls, name)))

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # Old pickles wrap the names, and may hold training rows, which must not be written again.
        object.__setattr__(self, "_names", getattr(self._names, "labels", self._names))
        vars(self).pop("_centres", None)


def _keeping_names(method: Callable[..., Any]) -> Callable[..., Any]:
    """A type's author need not know of the names, so a method may call the bare constructor."""

    @functools.wraps(method)
    def call(self: UnitsBase, *args: Any, **kwargs: Any) -> Any:
        units = method(self, *args, **kwargs)
        return units.replace(_names=self._names) if self._names else units

    return call
