"""`jax.jit` for programs that take far longer to optimise than to run."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import jax
from jax.extend.core import get_opaque_trace_state

_R = TypeVar("_R")

# Level 1 runs as fast as XLA's default of 3, and compiles in three quarters of the time.
_USUAL_EFFORT, _LOW_EFFORT = ({"xla_backend_optimization_level": level} for level in (1, 0))
if jax.__version_info__ < (0, 11):  # its older emitters take half as long
    _LOW_EFFORT["xla_cpu_use_fusion_emitters"] = False
_MOST_WORK = 2**18  # elements, over which unoptimised code takes about 25 ms


def count_elements(*args: Any, **kwargs: Any) -> int:
    return sum(math.prod(getattr(x, "shape", ())) for x in jax.tree.leaves((args, kwargs)))


def low_effort_jit(
    function: Callable[..., _R],
    *,
    static_argnames: Iterable[str] = (),
    work: Callable[..., float] = count_elements,
) -> Callable[..., _R]:
    """`jax.jit`, but on a CPU a little work is not optimised, and so compiles in a third the time.

    `work` takes the function's arguments. No timing bears on the choice, so a run repeats exactly.
    """
    plain, usual, low = (
        jax.jit(function, static_argnames=static_argnames, compiler_options=options)
        for options in (None, _USUAL_EFFORT, _LOW_EFFORT)
    )

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> _R:
        if not _is_outermost_on_a_cpu():
            return plain(*args, **kwargs)
        return (low if work(*args, **kwargs) <= _MOST_WORK else usual)(*args, **kwargs)

    return call


def jit(function: Callable[..., _R], *, static_argnames: Iterable[str] = ()) -> Callable[..., _R]:
    """`jax.jit`, which on a CPU skips the optimisations that buy nothing."""
    return low_effort_jit(function, static_argnames=static_argnames, work=lambda *_, **__: math.inf)


def _is_outermost_on_a_cpu() -> bool:
    """JAX refuses compiler options under another trace, even if every argument is concrete."""
    with jax.core.eval_context():
        untraced = get_opaque_trace_state()
    return get_opaque_trace_state() == untraced and jax.default_backend() == "cpu"
