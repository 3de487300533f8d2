"""Ctrl-C and SIGTERM during a fit."""

import contextlib
import itertools
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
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
    # jax.distributed then has a handler of its own, which Python could not put back.
    is_preemptible = jax.distributed.is_initialized() and jax.config.values[_SERVICE]
    exits_on_sigterm &= signal.getsignal(signal.SIGTERM) is signal.SIG_DFL

    def raise_if_interrupted() -> None:
        deliver()
        if exits_on_sigterm and is_preemptible and reached_preemption_sync_point(next(_POLLS)):
            _exit(signal.SIGTERM, None)

    with (
        _handled_by(_exit, [signal.SIGTERM] if exits_on_sigterm and not is_preemptible else []),
        signals_held() if spans_processes() else contextlib.nullcontext(lambda: None) as deliver,
    ):
        yield raise_if_interrupted


@contextlib.contextmanager
def signals_held() -> Iterator[Callable[[], None]]:
    """Until the block ends, or the function given delivers them to all processes."""
    held: list[int] = []
    handlers: dict[int, Any] = {x: signal.getsignal(x) for x in (signal.SIGINT, signal.SIGTERM)}
    handlers = {number: handler for number, handler in handlers.items() if callable(handler)}

    def deliver() -> None:
        own = [held.pop() for _ in range(len(held))]
        for number in sorted(set().union(*gathered(own)) & handlers.keys()):
            handlers[number](number, None)

    try:
        with _handled_by(lambda number, _: held.append(number), handlers):
            yield deliver
    finally:
        for number in held:
            signal.raise_signal(number)


@contextlib.contextmanager
def _handled_by(handler: Callable[[int, Any], None], numbers: Iterable[int]) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()  # no other gets signals
    with contextlib.ExitStack() as stack:
        for number in numbers if is_main else ():
            stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


def _exit(number: int, _: Any) -> None:
    raise SystemExit(128 + number)
