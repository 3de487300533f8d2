"""Notice that the chains have stuck in the data's clusters."""

from typing import NamedTuple

import numpy as np

from rbmjax._core.hosts import to_host
from rbmjax.fitting.defaults import Settings
from rbmjax.rbm.trainable import Trainable
from rbmjax.training.history import TrainState
from rbmjax.units.scaling import binary_scales

_FEWEST_STEPS = 500  # of a run that is worth watching
STEPS_TO_FORGET = 30
_MOST_MEMORY = 0.12  # of the data's variance


class DataMoments(NamedTuple):
    mean: np.ndarray
    scales: np.ndarray  # by which every column varies like a coin
    variance: float


def init(trainable: Trainable, settings: Settings, start: TrainState) -> DataMoments | None:
    """None if strata would be no cure: with labels, setting their odds moves the classifier."""
    has_plain_chains = settings.get("sampler") == "gibbs" and settings["num_chains"]
    if not has_plain_chains or trainable.has_labels or settings["num_steps"] < _FEWEST_STEPS:
        return None
    rows, count = to_host(start.sampled_part.chains.v), trainable.num_given
    scales = to_host(binary_scales(start.sampled_part.rbm.visible, rows))
    return moments_of(rows[:, :count], scales[:count])


def moments_of(rows: np.ndarray, scales: np.ndarray) -> DataMoments:
    return DataMoments(rows.mean(axis=0), scales, float(np.sum((rows / scales).var(axis=0))))


def have_stuck(data: DataMoments, before: np.ndarray, after: np.ndarray) -> bool:
    """Whether chains remember where they were, or have all left the data's mean together.

    Any columns beyond the data's are inferred, and their mean moves as the model learns.
    """
    old, new = ((x[:, : len(data.mean)] - data.mean) / data.scales for x in (before, after))
    offset = old.mean(axis=0)
    overlaps = np.sum((old - offset) * new, axis=1)
    memory = overlaps.mean() - overlaps.std() / np.sqrt(len(old)) + offset @ offset
    return bool(memory > _MOST_MEMORY * data.variance > 0)
