"""Ctrl-C and SIGTERM during a fit."""

import contextlib
import ctypes
import os
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any

from rbmjax._core.hosts import gathered, spans_processes


def sigterm_as_exit() -> contextlib.AbstractContextManager[None]:
    """Let SIGTERM unwind the stack, unless the program has a handler of its own."""

    def leave(number: int, _: Any) -> None:
        raise SystemExit(128 + number)

    is_free = signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    return _handled_by(leave, [signal.SIGTERM] if is_free else [])


@contextlib.contextmanager
def signals_held() -> Iterator[None]:
    """Deliver Ctrl-C and SIGTERM only after the block."""
    held: list[int] = []
    try:
        with _handled_by(lambda number, _: held.append(number), list(_python_handlers())):
            yield
    finally:
        for number in held:
            signal.raise_signal(number)


@contextlib.contextmanager
def signals_in_step() -> Iterator[Callable[[], None]]:
    """Among several processes, hold signals until the function given delivers them to all."""
    held: list[int] = []
    handlers = _python_handlers() if spans_processes() else {}

    def deliver() -> None:
        own = [held.pop() for _ in range(len(held))]
        for number in sorted(set().union(*gathered(own)) & handlers.keys()):
            handlers[number](number, None)

    with _handled_by(lambda number, _: held.append(number), list(handlers)):
        yield deliver


def _python_handlers() -> dict[int, Any]:
    handlers = {int(n): signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM)}
    return {number: handler for number, handler in handlers.items() if callable(handler)}


@contextlib.contextmanager
def _handled_by(handler: Callable[[int, Any], None], numbers: list[Any]) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()  # no other gets signals
    with contextlib.ExitStack() as stack:
        for number in numbers if is_main else ():
            if os.name == "posix":
                stack.enter_context(_native_handler_kept(number))
            stack.callback(signal.signal, number, signal.signal(number, handler))
        yield


@contextlib.contextmanager
def _native_handler_kept(number: int) -> Iterator[None]:
    """Python cannot see, and so cannot restore, a handler from C, such as jax.distributed's."""
    sigaction = ctypes.CDLL(None).sigaction
    saved = ctypes.create_string_buffer(512)  # more than any system's struct sigaction
    sigaction(number, None, saved)
    try:
        yield
    finally:
        sigaction(number, saved, None)
