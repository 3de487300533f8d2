"""How well the chains follow the model: whether they lag, and whether they have stuck."""

import functools
from typing import NamedTuple

import numpy as np
from jax import Array, lax

from rbmjax._core.compiling import low_effort_jit
from rbmjax._core.hosts import to_host
from rbmjax._core.mesh import shard
from rbmjax.kernels.keys import numpy_generator, split
from rbmjax.likelihood.modes import work_around_sweeps
from rbmjax.rbm.energies import free_energy
from rbmjax.rbm.model import RBM
from rbmjax.rbm.sweep import Conditionals, product_dtype, sweeps
from rbmjax.sampling.jumps import jump
from rbmjax.units.protocol import Units
from rbmjax.units.scaling import binary_scales

STEPS_TO_FORGET, _SWEEPS_TO_SETTLE = 30, 50
_MOST_MEMORY = 0.12  # of the data's variance
_LEAST_JUMPS, _TRIES = 0.005, 8  # the first is for one try
_SHARE_TO_REDRAW = 1 / 4


class DataMoments(NamedTuple):
    mean: np.ndarray
    scales: np.ndarray  # by which every column varies like a coin
    variance: float


class Probe(NamedTuple):
    """What the chains do while the model stands still."""

    settled: np.ndarray
    lag: float  # the fall in their free energy, over its standard deviation
    can_jump: bool


def moments_of(units: Units, rows: np.ndarray, num_given: int | None) -> DataMoments:
    """Any columns beyond the given ones are inferred, and their mean moves as the model learns."""
    scales, rows = to_host(binary_scales(units, rows))[:num_given], rows[:, :num_given]
    return DataMoments(rows.mean(axis=0), scales, float(np.sum((rows / scales).var(axis=0))))


def probe(key: Array, rbm: RBM, chains: Array, rows: np.ndarray) -> Probe:
    settled, before, after, chances = map(to_host, _settle(key, rbm, chains, rows))
    with np.errstate(all="ignore"):  # a diverged model gives NaN
        lag = abs(before.mean() - after.mean()) / max(before.std(), after.std(), 1)
    return Probe(settled, float(lag), bool(chances.mean() > _LEAST_JUMPS))


def have_stuck(data: DataMoments, before: np.ndarray, after: np.ndarray) -> bool:
    """Whether chains remember where they were, or have all left the data's mean together."""
    old, new = ((x[:, : len(data.mean)] - data.mean) / data.scales for x in (before, after))
    offset = old.mean(axis=0)
    overlaps = np.sum((old - offset) * new, axis=1)
    memory = overlaps.mean() - overlaps.std() / np.sqrt(len(old)) + offset @ offset
    return bool(memory > _MOST_MEMORY * data.variance > 0)


def redrawn(key: Array, chains: np.ndarray, states: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """With some moved to the annealer's states, so that the gradient meets any mode it found."""
    rng = numpy_generator(key)
    is_moved = rng.random((len(chains), 1)) < _SHARE_TO_REDRAW
    return np.where(is_moved, rng.choice(states, len(chains), p=chances / chances.sum()), chains)


@functools.partial(low_effort_jit, work=work_around_sweeps)
def _settle(key: Array, rbm: RBM, chains: Array, rows: Array) -> tuple[Array, ...]:
    sweep_key, jump_key = split(key)
    conditionals = Conditionals(rbm.visible, rbm.hidden, rbm.weights, dtype=product_dtype(rbm))
    settled = sweeps(split(sweep_key, (_SWEEPS_TO_SETTLE, 2)), conditionals, chains, None)
    rows = rows.astype(rbm.dtype)
    chances = lax.map(lambda key: jump(key, rbm, settled, rows)[1], split(jump_key, _TRIES))
    return shard((settled, free_energy(rbm, chains), free_energy(rbm, settled), chances))
