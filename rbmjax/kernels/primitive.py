"""A JAX function with a kernel that may stand in for it.

The choice is made as late as lowering, so one traced program serves every device. Derivatives are
always those of the definition.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.extend.mlir import ir
from jax.interpreters import ad, batching, mlir

from rbmjax._core.mesh import mesh_in_force
from rbmjax.kernels.library import library

_Flat = Callable[..., Sequence[Array]]
_OPTIONS, _TYPED_FFI = "mhlo.backend_config", 4

# For comparing the two paths in one process. It is part of the key of every jit's cache.
use_kernels = jax.make_user_context(True)


def kernels_take(*arguments: Any) -> bool:
    """Whether there are kernels, and these arrays have fixed shapes and lie on no mesh.

    Ask this before comparing sizes, which a symbolic shape of `jax.export` does not allow.
    """
    if not use_kernels.value or mesh_in_force() is not None or library() is None:
        return False
    types = [jax.typeof(x) for x in jax.tree.leaves(arguments)]
    meshes = [jax.sharding.get_abstract_mesh(), *(x.sharding.mesh for x in types)]
    is_symbolic = any(jax.export.is_symbolic_dim(length) for x in types for length in x.shape)
    return not is_symbolic and all(mesh.empty for mesh in meshes)


def with_kernel(kernel: Callable[..., Any], definition: Callable[..., Any], *arguments: Any) -> Any:
    """`definition(*arguments)`, or on one CPU `kernel(*arguments)`, which must give the same.

    The definition is traced only if it is needed, so the caller checks the shapes that a kernel
    takes on trust. Neither function may close over a traced value.
    """
    leaves, structure = jax.tree.flatten(arguments)
    traced, like = jax.make_jaxpr(kernel, return_shape=True)(*arguments)
    precision = jax.default_matmul_precision.value

    def flat_definition(*leaves: Array) -> Sequence[Array]:
        with jax.default_matmul_precision(precision):
            return jax.tree.leaves(definition(*jax.tree.unflatten(structure, leaves)))

    results = _choice.bind(
        *leaves,
        kernel=lambda *leaves: jaxpr_as_fun(traced)(*leaves),
        definition=flat_definition,
        types=tuple(traced.out_avals),
    )
    return jax.tree.unflatten(jax.tree.structure(like), results)


def call(handler: str, like: Any, *operands: Any, **attributes: Any) -> Any:
    """Under `vmap`, a handler gets leading axes, of size 1 in the operands that are not mapped."""
    return jax.ffi.ffi_call(handler, like, vmap_method="expand_dims")(*operands, **attributes)


def _define(*leaves: Array, kernel: _Flat, definition: _Flat, types: Any) -> Sequence[Array]:
    return definition(*leaves)


def _lower_for_a_cpu(context: Any, *leaves: Any, kernel: _Flat, definition: _Flat, **_: Any) -> Any:
    """The compiler cannot split a kernel among devices, and an exported program cannot hold one."""
    module = context.module_context
    is_split = getattr(module.axis_context, "num_devices", None) != 1
    chosen = definition if is_split or module.lowering_parameters.for_export else kernel
    results = mlir.lower_fun(chosen)(context, *leaves)
    for operation in ir.InsertionPoint.current.block:
        _mark_as_typed(operation)
    return results


def _mark_as_typed(operation: Any) -> None:
    """Move a call's options from where JAX 0.10 leaves them to StableHLO's own place for them.

    In some large programs XLA loses the former, and then finds no handler for the call.
    """
    attributes = operation.attributes
    if operation.name == "stablehlo.custom_call" and _OPTIONS in attributes:
        attributes["backend_config"] = attributes[_OPTIONS]
        attributes["api_version"] = ir.IntegerAttr.get(ir.IntegerType.get_signless(32), _TYPED_FFI)
        del attributes[_OPTIONS]


def _jvp(primals: Sequence[Array], tangents: Sequence[Any], **parameters: Any) -> tuple[Any, Any]:
    moving = {i: x for i, x in enumerate(tangents) if not isinstance(x, ad.Zero)}

    def of_moving(own: dict[int, Array]) -> Sequence[Array]:
        return parameters["definition"](*(own.get(i, x) for i, x in enumerate(primals)))

    _, slopes = jax.jvp(of_moving, ({i: primals[i] for i in moving},), (moving,))
    return _choice.bind(*primals, **parameters), slopes


def _batch(
    axis: Any, leaves: Sequence[Array], axes: Sequence[int | None], *, types: Any, **functions: Any
) -> tuple[Any, Any]:
    if all(place is None for place in axes):
        return _choice.bind(*leaves, types=types, **functions), [None] * len(types)
    mapped = {name: jax.vmap(function, tuple(axes)) for name, function in functions.items()}
    types = tuple(jax.core.ShapedArray((axis.size, *x.shape), x.dtype) for x in types)
    return _choice.bind(*leaves, types=types, **mapped), [0] * len(types)


_choice = Primitive("rbmjax_kernel")
_choice.multiple_results = True
_choice.def_impl(_define)
_choice.def_abstract_eval(lambda *_, types, **__: types)
mlir.register_lowering(_choice, mlir.lower_fun(_define))
mlir.register_lowering(_choice, _lower_for_a_cpu, platform="cpu")
ad.primitive_jvps[_choice] = _jvp
batching.fancy_primitive_batchers[_choice] = _batch
