"""What a training run leaves besides its model."""

from typing import Any

from flax import struct
from jax import Array

from rbmjax.training.batches import Cursor


class TrainState(struct.PyTreeNode):
    """Where a run stands: its step count, its trainer's state, and its place in the data."""

    step: Array
    trainer: Any
    cursor: Cursor


class History(struct.PyTreeNode):
    """The record of a run.

    Attributes:
        metrics: A dict of arrays with one entry a record; for a DBN, one such dict a layer.
            `"step"` counts the updates so far, and a trainer's diagnostics are their means since
            the record before.
        state: After `train`, where the run ended. Pass it back to go on.
        settings: After `fit`, a dict of what it chose, such as `"precision"` and `"best_step"`;
            for a DBN, one such dict a layer.
    """

    metrics: Any
    state: TrainState | None = None
    settings: Any = struct.field(pytree_node=False, default=None)
