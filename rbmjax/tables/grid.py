"""The grid that a column's numbers lie on, and round numbers that stand in for single rows'."""

import math
from typing import Any, NamedTuple

import numpy as np

_MOST_DECIMALS = 9
_FEWEST_LEVELS_FOR_ANY_STEP = 6  # fewer share an odd one by chance


class Grid(NamedTuple):
    """The numbers `offset + k * step`, or all numbers if the step is 0."""

    step: float = 0
    offset: float = 0
    decimals: int | None = None

    def nearest(self, x: Any) -> Any:
        if self.step:
            x = self.offset + np.round((x - self.offset) / self.step) * self.step
        return x if self.decimals is None else np.round(x, self.decimals)

    def roundest(self, low: float, high: float) -> float:
        """Its number between these two that takes the fewest digits."""
        if low < high:
            top = math.ceil(math.log10(max(abs(low), abs(high))))
            for unit in (x * 10.0**power for power in range(top, top - 17, -1) for x in (1, 0.5)):
                middle = float(f"{round((low + high) / 2 / unit) * unit:.15g}")
                if low <= middle <= high:
                    return float(self.nearest(middle))
        return float(self.nearest(low))


def grid_of(levels: np.ndarray, num_bytes: int, round_number: int = 1000) -> Grid:
    """The coarsest for these distinct values. If they are few, its step divides `round_number`."""
    decimals = _decimals(levels, num_bytes)
    if decimals is None:
        return Grid()
    whole = np.round(levels * 10**decimals).astype(np.int64)
    if len(levels) >= _FEWEST_LEVELS_FOR_ANY_STEP:
        step = np.gcd.reduce(np.diff(whole))
    else:
        step = np.gcd.reduce(whole, initial=round_number if len(levels) > 1 or decimals else 1)
    return Grid(int(step) / 10**decimals, int(whole[0] % step) / 10**decimals, decimals)


def _decimals(levels: np.ndarray, num_bytes: int) -> int | None:
    """The fewest that write every value, if its type could hold finer ones."""
    error = np.finfo(f"f{num_bytes}").eps * abs(levels)
    if not (levels % 1).any():
        return 0 if abs(levels).max() < 2**53 else None
    for count in range(1, _MOST_DECIMALS + 1):
        slack = np.minimum(2 * error, 10.0**-count / 4)  # arithmetic leaves a last bit off
        if (abs(levels.round(count) - levels) <= slack).all() and error.max() < 10.0**-count / 2:
            return count
    return None
