"""`jax.jit` for programs that take far longer to optimise than to run."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import jax
from jax.extend.core import get_opaque_trace_state

_R = TypeVar("_R")

_LOW_EFFORT = {"xla_backend_optimization_level": 0}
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
    optimised = jax.jit(function, static_argnames=static_argnames)
    unoptimised = jax.jit(function, static_argnames=static_argnames, compiler_options=_LOW_EFFORT)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> _R:
        is_brief = _is_outermost_on_a_cpu() and work(*args, **kwargs) <= _MOST_WORK
        return (unoptimised if is_brief else optimised)(*args, **kwargs)

    return call


def _is_outermost_on_a_cpu() -> bool:
    """JAX refuses compiler options under another trace, even if every argument is concrete."""
    with jax.core.eval_context():
        untraced = get_opaque_trace_state()
    return get_opaque_trace_state() == untraced and jax.default_backend() == "cpu"
