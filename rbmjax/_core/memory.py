"""Refusing at once what cannot fit, before the system kills the process for trying.

Each count is a lower bound, and is compared with the machine's memory and not a container's limit.
"""

from typing import Any

import jax
import numpy as np
import psutil
from jax.typing import DTypeLike

from rbmjax._core.checks import check_count, check_steps

_ALWAYS_FITS = 2**26  # bytes


def check_fits(
    what: str, count: int, dtype: DTypeLike, advice: str, shards: int | None = None
) -> None:
    """Require room for this many numbers, shared by `shards` devices: by default, all there are."""
    if jax.export.is_symbolic_dim(count):  # known only when the exported program is called
        return
    needed = int(count) * np.dtype(dtype).itemsize
    if needed < _ALWAYS_FITS:
        return
    shards = jax.device_count() if shards is None else shards
    if jax.default_backend() == "cpu":  # a process's devices share its memory
        shards = min(shards, jax.process_count())
    holders = "the device has" if shards == 1 else f"{shards} devices have"
    _require(what, needed, holders, shards * device_bytes(), advice)


def check_fits_on_host(what: str, count: int, dtype: DTypeLike, advice: str) -> None:
    _require(what, int(count) * np.dtype(dtype).itemsize, "the host has", host_bytes(), advice)


def check_layer_fits(count: int, dtype: DTypeLike) -> None:
    check_fits(f"A layer of {count:,} parameters", count, dtype, "Use fewer units.", shards=1)


def check_chains_fit(name: str, count: int, rbm: Any) -> None:
    if jax.export.is_symbolic_dim(count):
        return
    width = rbm.visible.size + rbm.hidden.size
    advice = f"Lower {name}, or split the chains over more devices."
    check_fits(f"{count:,} chains of {width:,} units", int(count) * width, rbm.dtype, advice)


def check_steps_fit(name: str, count: int, *, least: int = 1, width: int = 2) -> None:
    """Require a count for a scan that keeps `width` numbers a step: by default, a key."""
    check_count(name, count, least=least)
    check_fits(f"{name}={count:,}", int(count) * width, np.float32, f"Lower {name}.", shards=1)
    check_steps(name, count, least=least)


def device_bytes() -> int:
    stats = jax.local_devices()[0].memory_stats() or {}  # a CPU has none
    return stats.get("bytes_limit") or host_bytes()


def host_bytes() -> int:
    return psutil.virtual_memory().total


def _require(what: str, needed: int, holders: str, available: int, advice: str) -> None:
    if needed > available:
        raise MemoryError(
            f"{what} would need at least {_in_words(needed)} of memory, but {holders} "
            f"{_in_words(available)}. {advice}"
        )


def _in_words(count: float) -> str:
    power = min(int(np.log10(float(count))) // 3, 5)
    return f"{count / 1000**power:,.1f} {('bytes', 'kB', 'MB', 'GB', 'TB', 'PB')[power]}"
