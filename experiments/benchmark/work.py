"""The work that every contestant does. It needs only NumPy, so both environments can load it."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

ROWS, RATE = 128, 0.01
SWEEP, PCD_1, PCD_10 = "Gibbs sweep", "PCD-1 update", "PCD-10 update"
CD_1 = "CD-1 update"
AIS, EXACT = "AIS step", "exact log Z"

_SWEEPS_A_STEP = {SWEEP: 1, PCD_1: 2, PCD_10: 10, AIS: 1, CD_1: 2}
_MOST_SWEEPS, _MULTIPLICATIONS, _FEWEST_STEPS = 2000, 128 * 10**8, 5
_ACCELERATOR_LEAD = 250
BATCHES = 16
_MODELS = Path(__file__).parents[2] / "runs" / "speed" / "models"

Jobs = dict[str, Callable[[], Any]]  # by task; each call takes `work.steps(task)` steps


class Work(NamedTuple):
    visible: int
    hidden: int
    tasks: tuple[str, ...] = (SWEEP, PCD_1, PCD_10, AIS)
    trained_on: str | None = None  # None for random weights and rows
    categories: int = 1  # of a visible site; 1 for binary units
    is_accelerated: bool = False
    filter_side: int = 0  # of a convolution over a square image, which has `hidden` maps
    rows: int = ROWS  # in a batch, and as many chains

    @property
    def name(self) -> str:
        if side := self.filter_side:
            return f"{self.hidden} filters, {side} x {side}"
        name = f"{self.visible} x {self.hidden}, {self.trained_on or 'random'}"
        return name if self.rows == ROWS else f"{name}, {self.rows:,} chains"

    @property
    def rate(self) -> float:
        """A shared weight's gradient is a sum over the image."""
        return RATE / self.visible if self.filter_side else RATE

    @property
    def image_shape(self) -> tuple[int, int]:
        return math.isqrt(self.visible), math.isqrt(self.visible)

    @property
    def file(self) -> Path:
        """Where `models.py` leaves a trained model."""
        return _MODELS / f"{self.trained_on}_{self.hidden}.npz"

    def steps(self, task: str) -> int:
        """Enough that starting a job, which takes milliseconds, does not count."""
        if task == EXACT:
            return 1
        products = self.rows * self.visible * self.hidden * max(self.filter_side**2, 1)
        budget = _MULTIPLICATIONS * (_ACCELERATOR_LEAD if self.is_accelerated else 1)
        sweeps = min(budget // products, _MOST_SWEEPS)
        return max(sweeps // _SWEEPS_A_STEP[task], _FEWEST_STEPS)

    def batches(self) -> np.ndarray:
        """Real rows, or as sparse as MNIST's, in float32, which the peers are fastest on."""
        if self.trained_on:
            return np.load(self.file)["batches"].astype(np.float32)
        count = max(BATCHES * ROWS // self.rows, 2)
        draws = np.random.default_rng(0).random((count, self.rows, self.visible))
        return (draws < 0.13).astype(np.float32)

    def parameters(self) -> tuple[np.ndarray, ...]:
        """The visible bias, the hidden bias and the weights."""
        if self.trained_on:
            names = "visible_bias", "hidden_bias", "weights"
            return tuple(np.ascontiguousarray(np.load(self.file)[x], np.float32) for x in names)
        inputs = (self.filter_side, self.filter_side, 1) if self.filter_side else (self.visible,)
        weights = 0.1 * np.random.default_rng(1).normal(size=(*inputs, self.hidden))
        arrays = np.full(inputs[-1], -2), np.zeros(self.hidden), weights
        return tuple(x.astype(np.float32) for x in arrays)


MNIST = Work(784, 500, trained_on="MNIST")
SPARSE = Work(784, 4000, (SWEEP, PCD_10), "MNIST sparse")
PROTEIN = Work(112 * 21, 200, (SWEEP, PCD_10), "PF00072", categories=21)
ON_A_CPU = (
    MNIST,
    Work(784, 4000, (SWEEP, PCD_10), "MNIST"),
    SPARSE,
    PROTEIN,
    Work(64, 16),
    Work(784, 500),
    Work(4096, 2048),
    Work(784, 20, (EXACT,)),
    Work(784, 32, (SWEEP, CD_1), filter_side=7),
)
ON_AN_ACCELERATOR = (Work(784, 500), Work(4096, 2048, rows=8192), Work(784, 24, (EXACT,)))
WORKS = (*ON_A_CPU, *ON_AN_ACCELERATOR)
