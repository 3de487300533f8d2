"""Sharding work over a mesh: rows and chains along its first axis, hidden units along a second.

A public function puts its `mesh` in force, and the code under it marks the arrays to split. The
compiler does the rest. With no mesh in force, every mark is a no-op.
"""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

_P = ParamSpec("_P")
_T = TypeVar("_T")

ROWS, HIDDEN = "rows", "hidden"

# Part of the key of every jit's cache. Unlike jax.set_mesh, it can be set under a trace.
_IN_FORCE = jax.make_user_context(None)


def takes_mesh(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Put the keyword argument `mesh` in force. `function` need not read it."""

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        if (mesh := kwargs.pop("mesh", None)) is None:
            return function(*args, **kwargs)
        is_set = not jax.sharding.get_abstract_mesh().empty  # and its axes would clash with ours
        with _IN_FORCE(_checked(mesh)), jax.set_mesh(None) if is_set else contextlib.nullcontext():
            args, kwargs = jax.tree.map(_on_the_mesh, (args, kwargs))
            return function(*args, **kwargs)

    return call


def mesh_in_force() -> Mesh | None:
    return _IN_FORCE.value


def count_shards(axis: str) -> int:
    mesh = mesh_in_force()
    return 1 if mesh is None else mesh.shape[axis]


def sharding(*axes: str | None) -> NamedSharding:
    return NamedSharding(_IN_FORCE.value, PartitionSpec(*axes))


def check_hidden_size(size: int) -> None:
    if size % (count := count_shards(HIDDEN)):
        raise ValueError(
            f"The mesh's second axis has {count} devices, which cannot share {size} hidden units "
            f"evenly. Make each hidden layer a multiple of {count}, or reshape the mesh."
        )


def by_rows(tree: _T) -> _T:
    """Split each array along its first axis."""
    return tree if mesh_in_force() is None else lax.with_sharding_constraint(tree, sharding(ROWS))


def by_hidden_units(tree: _T) -> _T:
    """Split each matrix along its last axis, if that divides evenly."""

    def place(x: Array) -> Array:
        is_split = x.ndim >= 2 and not x.shape[-1] % count_shards(HIDDEN)
        return _constrained(x, -1, HIDDEN) if is_split else _constrained(x)

    return jax.tree.map(place, tree)


def by_chains(state: _T) -> _T:
    """Split a sampler's state by chain: each array that ends in the shape of its `v`."""
    if mesh_in_force() is None or state is None:
        return state
    shape = getattr(getattr(state, "v", state), "shape", None)  # a user's rule may keep anything

    def place(node: Any) -> Any:
        is_chains = not _shards_itself(node) and jnp.shape(node)[-2:] == shape
        return _constrained(node, -2, ROWS) if is_chains else _shard(node)

    return jax.tree.map(place, state, is_leaf=lambda x: x is not state and _shards_itself(x))


def shard(tree: _T) -> _T:
    """Let each node with a method `_sharded` split itself. Copy all else to every device."""
    return tree if mesh_in_force() is None else _shard(tree)


def interleaved_rows(first: Array, second: Array) -> tuple[Array, Callable[[Array], Array]]:
    """The rows of both, in an order that leaves each on its device, and a way back to `first`'s."""
    groups = math.gcd(count_shards(ROWS), len(first), len(second))

    def grouped(x: Array) -> Array:
        return x.reshape(groups, -1, *x.shape[1:])

    def of_first(x: Array) -> Array:
        return grouped(x)[:, : len(first) // groups].reshape(-1, *x.shape[1:])

    both = jnp.concatenate([grouped(first), grouped(second)], axis=1)
    return by_rows(both.reshape(-1, *first.shape[1:])), of_first


def off_the_mesh(tree: _T) -> _T:
    """Arrays that every device has whole become plain ones, which a process can use alone."""

    def plain(x: Any) -> Any:
        is_copied = isinstance(x, Array) and x.is_fully_replicated
        return jnp.asarray(np.asarray(x)) if is_copied else x

    return tree if mesh_in_force() is None else jax.tree.map(plain, tree)


@jax.jit
def _shard(tree: Any) -> Any:
    def place(node: Any) -> Any:
        return node._sharded() if _shards_itself(node) else _constrained(node)

    return jax.tree.map(place, tree, is_leaf=_shards_itself)


def _shards_itself(node: Any) -> bool:
    return hasattr(node, "_sharded")


def _constrained(x: Array, axis: int = 0, name: str | None = None) -> Array:
    axes = [name if index == axis % x.ndim else None for index in range(x.ndim)]
    return lax.with_sharding_constraint(x, sharding(*axes))


def _checked(mesh: Any) -> Mesh:
    """The same devices under our names, on axes whose shardings the compiler may infer."""
    if not isinstance(mesh, Mesh) or mesh.devices.ndim not in (1, 2):
        raise TypeError(
            f"mesh is {mesh!r}, but must be a jax.sharding.Mesh with an axis for rows and, if "
            "wanted, a second for hidden units: jax.make_mesh((jax.device_count(),), ('rows',))."
        )
    processes = {device.process_index for device in mesh.devices.flat}
    if processes != {jax.process_index()} and len(processes) != jax.process_count():
        raise ValueError(
            f"mesh has devices of the processes {sorted(processes)}. Build it from those of every "
            "process, jax.devices(), or of this one alone, jax.local_devices()."
        )
    return _inferring(mesh.devices.reshape(len(mesh.devices), -1), (ROWS, HIDDEN))


def _inferring(devices: np.ndarray, names: Any) -> Mesh:
    return Mesh(devices, names, axis_types=(AxisType.Auto,) * len(names))


def _on_the_mesh(x: Any) -> Any:
    """An array that is bound to other devices, or to explicit axes, could not meet ours."""
    if isinstance(x, jax.core.Tracer):
        if AxisType.Explicit in jax.typeof(x).sharding.mesh.axis_types:
            raise ValueError(
                "A traced argument lies on a mesh with explicit axes, but rbmjax leaves shardings "
                "to the compiler. Make that mesh with jax.sharding.Mesh(devices, names)."
            )
        return x
    if not isinstance(x, Array) or not x.committed:
        return x
    old: Any = x.sharding
    devices = list(_IN_FORCE.value.devices.flat)
    is_split = isinstance(old, NamedSharding) and not x.is_fully_replicated
    if is_split and list(old.mesh.devices.flat) == devices:
        mesh = _inferring(old.mesh.devices, old.mesh.axis_names)
        return jax.device_put(x, NamedSharding(mesh, old.spec))
    return jax.device_put(x, sharding())
