"""The user's own view of a fit: a monitor that adds to each record, and a callback that gets it."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from rbmjax._core.hosts import gathered, to_host
from rbmjax.training.loop import Monitor

Callback = Callable[[Any, dict[str, Any]], Any]


class Watcher:
    def __init__(self, monitor: Monitor | None = None, callback: Callback | None = None) -> None:
        for name, function in {"monitor": monitor, "callback": callback}.items():
            if function is not None and not callable(function):
                raise TypeError(f"{name} is a {type(function).__name__}, but must be a function.")
        self._monitor = None if monitor is None else jax.jit(monitor)
        self._callback = callback
        self.stage, self.has_stopped = 0, False

    def metrics(self, model: Any) -> dict[str, np.ndarray]:
        found = {} if self._monitor is None else self._monitor(model)
        if not isinstance(found, dict) or not all(
            isinstance(name, str) and isinstance(x, jax.Array) for name, x in found.items()
        ):
            raise TypeError("monitor must return a dict from names to arrays, as in {'norm': x}.")
        return {name: to_host(x) for name, x in found.items()}

    def report(self, model: Any, record: dict[str, Any]) -> None:
        if self._callback is None:
            return
        plain = {name: x if np.ndim(x) else np.asarray(x).item() for name, x in record.items()}
        answer = self._callback(model, {"stage": self.stage} | plain)
        # A logger's own result, such as a count of characters, must not end the run.
        is_flag = answer is True or (getattr(answer, "dtype", None) == "bool" and not answer.ndim)
        self.has_stopped = any(gathered(is_flag and bool(answer)))
