"""Spreading work over a mesh: rows and chains along its first axis, hidden units along a second.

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
    """Put the keyword argument `mesh` in force for the call. `function` need not look at it."""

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


def spread(tree: _T) -> _T:
    """Split a tree's `weights` by hidden unit and its samplers' states by chain. Copy the rest."""
    return tree if mesh_in_force() is None else _spread(tree)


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
def _spread(tree: Any) -> Any:
    def place(chains: tuple[int, ...] | None, path: Any, x: Any) -> Any:
        if _holds_chains(x) and chains is None:
            return jax.tree.map_with_path(functools.partial(place, x.v.shape), x)
        axes: list[str | None] = [None] * x.ndim
        if jax.tree_util.GetAttrKey("weights") in path and x.ndim >= 2:
            axes[-1] = None if x.shape[-1] % count_shards(HIDDEN) else HIDDEN
        elif x.shape[-2:] == chains:
            axes[-2] = ROWS
        return lax.with_sharding_constraint(x, sharding(*axes))

    return jax.tree.map_with_path(functools.partial(place, None), tree, is_leaf=_holds_chains)


def _holds_chains(node: Any) -> bool:
    """Whether this is a sampler's state. Some optimisers have a `v` too, but theirs is a model."""
    return hasattr(getattr(node, "v", None), "shape")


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
