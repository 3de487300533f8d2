"""A pytree as named arrays, and back."""

import zlib
from typing import Any

import jax
import numpy as np
from jax import Array

from rbmjax._core.hosts import to_host

Arrays = dict[str, np.ndarray]


def flattened(tree: Any) -> Arrays:
    """Each array that is not empty, by its path."""
    pairs = (
        (name_of(path), to_host(_as_numbers(x))) for path, x in jax.tree.leaves_with_path(tree)
    )
    return {name: np.asarray(x, order="C") for name, x in pairs if x.size}


def filled(template: Any, prefix: str, arrays: Arrays) -> Any:
    """The template with these arrays, on its own devices. A `LookupError` names one that lacks."""

    def leaf(path: Any, like: Any) -> Any:
        name, shape = f"{prefix}.{name_of(path)}", np.shape(_as_numbers(like))
        if 0 in shape:
            return like
        if name not in arrays or arrays[name].shape != shape:
            raise LookupError(f"it has no {name} of shape {shape}")
        if not hasattr(like, "shape"):
            return arrays[name].item()
        found = _placed_like(_as_numbers(like), arrays[name])
        if _is_key(like):
            return jax.random.wrap_key_data(found, impl=jax.random.key_impl(like))
        return found

    return jax.tree.map_with_path(leaf, template)


def checksum(text: str, arrays: Arrays) -> str:
    crc = zlib.crc32(text.encode())
    for name in sorted(arrays):
        crc = zlib.crc32(f"{name} {arrays[name].dtype}".encode() + arrays[name].tobytes(), crc)
    return f"{crc:08x}"


def name_of(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".").replace("/", ".")


def _as_numbers(leaf: Any) -> Any:
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf


def _placed_like(like: Any, x: np.ndarray) -> Array:
    if getattr(like, "committed", False):
        return jax.make_array_from_callback(x.shape, like.sharding, x.__getitem__, x.dtype)
    return jax.device_put(x)


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
