"""A user's function of the context, with its parameters as plain arrays."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from rbmjax._core.printing import Brief
from rbmjax._core.registry import register_type


@register_type
class Encoder(Brief):
    """From one row of context to features. A file holds the `parameters`, but no code."""

    parameters: tuple[Array, ...]
    _rebuild: Callable[[Sequence[Array]], Any] | None = struct.field(
        pytree_node=False, default=None, repr=False, metadata={"is_saved": False}
    )

    @property
    def function(self) -> Any:
        """What the user gave, with the present parameters."""
        if self._rebuild is None:
            raise ValueError(
                "This CRBM came from a file, which holds its encoder's parameters but not its "
                "code. Build that encoder again, and call rj.crbm.with_encoder(crbm, encoder)."
            )
        return self._rebuild(self.parameters)

    def __call__(self, context: Array) -> Array:
        return self.function(context)


def as_encoder(function: Any) -> Encoder:
    """Of a Flax NNX module, its `Param`s are trained, and of any other pytree its float arrays."""
    if not callable(function):
        raise TypeError(
            f"encoder is a {type(function).__name__}, but must be a function of one row of "
            "context: a Flax NNX module, or jax.tree_util.Partial(apply, parameters)."
        )
    nnx = sys.modules.get("flax.nnx")  # slow to import, and no module exists without it
    if not (nnx and isinstance(function, nnx.Module)):
        return Encoder(*_float_arrays(function))
    graph, trained, others = nnx.split(function, nnx.Param, ...)
    parameters, rebuild = _float_arrays(trained)
    return Encoder(parameters, functools.partial(_merged, graph, others, rebuild))


def _float_arrays(tree: Any) -> tuple[tuple[Array, ...], Callable[[Sequence[Array]], Any]]:
    """Those of a pytree, and a function that puts others in their place."""
    leaves, structure = jax.tree.flatten(tree)
    places = [i for i, x in enumerate(leaves) if _is_float_array(x)]
    rebuild = functools.partial(_replaced, structure, leaves, places)  # a closure would not pickle
    return tuple(jnp.asarray(leaves[i]) for i in places), rebuild


def _replaced(structure: Any, leaves: list[Any], places: list[int], arrays: Sequence[Array]) -> Any:
    own = dict(zip(places, arrays, strict=True))
    return jax.tree.unflatten(structure, [own.get(i, x) for i, x in enumerate(leaves)])


def _merged(graph: Any, others: Any, rebuild: Callable[..., Any], arrays: Sequence[Array]) -> Any:
    from rbmjax._core.nnx import nnx

    return nnx.merge(graph, rebuild(arrays), others, copy=True)


def _is_float_array(x: Any) -> bool:
    return hasattr(x, "shape") and jnp.issubdtype(x.dtype, jnp.floating)
