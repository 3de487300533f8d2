"""orbax's handler of arrays, made to fail quietly. It is apart since orbax is slow to import."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from orbax.checkpoint import type_handlers


class _OneByOne(type_handlers.NumpyHandler):
    """Each array has an event loop to itself.

    In a shared one, the first failure closes the loop, and every other array prints a traceback.
    """

    async def serialize(self, values: Sequence[Any], infos: Sequence[Any], args: Any = None) -> Any:
        write = super().serialize

        async def written(index: int) -> None:
            own = slice(index, index + 1)
            for future in await write(values[own], infos[own], args and args[own]):
                future.result()

        background = ThreadPoolExecutor(1)
        future = background.submit(_each, written, len(infos))
        background.shutdown(wait=False)
        return [future]

    async def deserialize(self, infos: Sequence[Any], args: Any = None) -> Any:
        read = super().deserialize

        async def array(index: int) -> np.ndarray:
            own = slice(index, index + 1)
            return (await read(infos[own], args and args[own]))[0]

        return _each(array, len(infos))


def _each(task: Any, count: int) -> list[Any]:
    """Nothing is still under way when an error reaches the caller."""
    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(asyncio.run, task(index)) for index in range(count)]
    return [future.result() for future in futures]


HANDLERS = type_handlers.create_type_handler_registry(
    (np.ndarray, _OneByOne()), *((x, type_handlers.get_type_handler(x)) for x in (str, jax.Array))
)
