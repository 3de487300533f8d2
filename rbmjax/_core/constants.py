"""An array of indices that can be a static field, where no optimiser or gradient sees it."""

import hashlib
from typing import Any

import numpy as np


class Constant:
    """It is hashed once, so `jit` finds its program in a time that does not grow with the array."""

    def __init__(self, indices: Any) -> None:
        self.array = np.array(indices, np.int32, order="C")
        self.array.flags.writeable = False
        self._digest = hashlib.sha256(self.array.tobytes()).hexdigest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Constant) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(self._digest)

    def __repr__(self) -> str:
        return f"int32{list(self.array.shape)} with hash {self._digest[:32]}"
