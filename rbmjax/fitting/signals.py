"""Ctrl-C and SIGTERM during a fit."""

import contextlib
import itertools
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

import jax
from jax.experimental.multihost_utils import reached_preemption_sync_point

from rbmjax._core.hosts import gathered, spans_processes

_SERVICE = "jax_enable_preemption_service"
_POLLS = itertools.count()  # JAX wants them numbered, for as long as the process lives


@contextlib.contextmanager
def interruptions(*, exits_on_sigterm: bool) -> Iterator[Callable[[], None]]:
    """SIGTERM unwinds the stack, unless the program handles it itself.

    Several processes must stop at one step, so there a signal waits for the function given.
    """
    held: set[int] = set()
    # jax.distributed then has a handler of its own, which Python could not put back.
    is_preemptible = jax.distributed.is_initialized() and jax.config.values[_SERVICE]

    def handle(number: int, _: Any) -> None:
        held.add(number)
        if not spans_processes():
            raise_any()

    def raise_any() -> None:
        if exits_on_sigterm and is_preemptible and reached_preemption_sync_point(next(_POLLS)):
            held.add(signal.SIGTERM)
        numbers = set().union(*gathered([held.pop() for _ in range(len(held))]))
        if signal.SIGTERM in numbers:
            raise SystemExit(128 + signal.SIGTERM)
        if numbers:
            raise KeyboardInterrupt

    defaults: dict[int, Any] = {}
    if spans_processes():
        defaults[signal.SIGINT] = signal.default_int_handler
    if exits_on_sigterm and not is_preemptible:
        defaults[signal.SIGTERM] = signal.SIG_DFL
    is_main = threading.current_thread() is threading.main_thread()  # no other gets signals
    with contextlib.ExitStack() as stack:
        for number, default in defaults.items():
            if is_main and signal.getsignal(number) is default:
                stack.callback(signal.signal, number, signal.signal(number, handle))
        yield raise_any
