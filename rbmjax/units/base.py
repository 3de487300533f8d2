"""The base class of unit types."""

from flax import struct

from rbmjax._reports import Brief


class UnitsBase(Brief):
    """A `flax.struct` node that JAX cannot take for one of another class.

    JAX 0.10 compares dataclass nodes without their class, so `jit` now and then runs code that it
    compiled for one type on another with arrays of the same shapes. A static field parts them.
    """

    _kind: str = struct.field(pytree_node=False, default="", kw_only=True, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_kind", type(self).__name__)
