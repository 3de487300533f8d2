"""Keeping in step the processes of a mesh that spans several. All must make each call here."""

import contextlib
import json
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from rbmjax._core.mesh import mesh_in_force


def spans_processes() -> bool:
    mesh = mesh_in_force()
    return mesh is not None and mesh.is_multi_process


def is_leader() -> bool:
    return not spans_processes() or jax.process_index() == 0


def gathered(value: Any) -> list[Any]:
    """Each process's value, which must be of a kind that JSON can hold."""
    if not spans_processes():
        return [value]
    text = json.dumps(value, default=lambda x: x.tolist()).encode()
    longest = int(multihost_utils.process_allgather(np.int32(len(text))).max())
    padded = text.ljust(16 ** -(-longest.bit_length() // 4))  # each new length would compile
    texts = multihost_utils.process_allgather(np.frombuffer(padded, np.uint8))
    return [json.loads(text.tobytes()) for text in texts]


def to_host(x: Any) -> np.ndarray:
    """A whole array, even if other processes hold parts of it."""
    if isinstance(x, jax.Array) and not (x.is_fully_addressable or x.is_fully_replicated):
        return multihost_utils.process_allgather(x, tiled=True)
    return np.asarray(x)


def check_same_everywhere(advice: str, **facts: Any) -> None:
    first, *others = gathered(facts)
    for index, theirs in enumerate(others, 1):
        for name in facts:
            if theirs[name] != first[name]:
                raise ValueError(f"Processes 0 and {index} differ in their {name}. {advice}")


@contextlib.contextmanager
def failing_together() -> Iterator[None]:
    """Raise on every process if one does, since the others would wait for it."""
    try:
        yield
    except Exception as error:
        gathered(f"{type(error).__name__}: {error}")
        raise
    for index, message in enumerate(gathered(None)):
        if message:
            raise RuntimeError(f"Process {index} failed with {message}")
