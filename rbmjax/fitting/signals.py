"""Ctrl-C and SIGTERM during a fit."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any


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
    numbers = [n for n in (signal.SIGINT, signal.SIGTERM) if callable(signal.getsignal(n))]
    try:
        with _handled_by(lambda number, _: held.append(number), numbers):
            yield
    finally:
        for number in held:
            signal.raise_signal(number)


@contextlib.contextmanager
def _handled_by(handler: Callable[[int, Any], None], numbers: list[Any]) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()  # no other gets signals
    before = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, old in before.items():
            signal.signal(number, old)
