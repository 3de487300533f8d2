"""What a training run leaves besides its model."""

import functools
from collections.abc import Sequence
from typing import Any, Self

import jax
import numpy as np
from flax import struct
from jax import Array

from rbmjax._core.printing import Brief, brief
from rbmjax.data.minibatches import Cursor
from rbmjax.sampling.ladder import Ladder


class DeepState(struct.PyTreeNode):
    """The state of a trainer that takes a whole DBN or DBM where others take an RBM."""

    parts: tuple[Any, ...]  # the states of the RBMs that make up the model, each with its `rbm`

    @property
    def model(self) -> Any:
        raise NotImplementedError


def parts_of(trainer_state: Any) -> tuple[Any, ...]:
    """The states that each hold an `rbm`: a deep state's parts, or else the state itself."""
    return trainer_state.parts if isinstance(trainer_state, DeepState) else (trainer_state,)


def with_parts(trainer_state: Any, parts: Sequence[Any]) -> Any:
    is_deep = isinstance(trainer_state, DeepState)
    return trainer_state.replace(parts=tuple(parts)) if is_deep else parts[0]


class TrainState(Brief):
    """Where a run stands: its step count, its trainer's state, and its place in the data."""

    step: Array
    trainer: Any
    cursor: Cursor

    @property
    def model(self) -> Any:
        return self.trainer.model if isinstance(self.trainer, DeepState) else self.trainer.rbm

    @property
    def ladder(self) -> Ladder | None:
        """The snapshots, wherever in its state the trainer keeps its sampler's."""
        nodes = jax.tree.leaves(self.trainer, is_leaf=lambda node: isinstance(node, Ladder))
        return next((node for node in nodes if isinstance(node, Ladder)), None)

    @property
    def rbms(self) -> tuple[Any, ...]:
        return tuple(part.rbm for part in parts_of(self.trainer))

    def with_rbms(self, rbms: Sequence[Any]) -> Self:
        """Of a built-in trainer."""
        parts = [x.replace(rbm=rbm) for x, rbm in zip(parts_of(self.trainer), rbms, strict=True)]
        return self.replace(trainer=with_parts(self.trainer, parts))

    @property
    def sampled_part(self) -> Any:
        """Of a built-in trainer with persistent chains: the state of the RBM that they run on."""
        return next(part for part in parts_of(self.trainer) if part.chains is not None)

    def with_sampled_part(self, **changes: Any) -> Self:
        parts = [x if x.chains is None else x.replace(**changes) for x in parts_of(self.trainer)]
        return self.replace(trainer=with_parts(self.trainer, parts))

    def _summary(self) -> str:
        return f"step={brief(self.step)}"


class _OnFirstUse:
    """A field that may be given as a function, for a value that is dear and seldom wanted."""

    def __set_name__(self, _: type, name: str) -> None:
        self._name = name

    def __get__(self, node: Any, _: type) -> Any:
        if node is not None and isinstance(value := vars(node)[self._name], functools.partial):
            self.__set__(node, value())
        return None if node is None else vars(node)[self._name]

    def __set__(self, node: Any, value: Any) -> None:
        vars(node)[self._name] = value


class History(Brief):
    """The record of a run.

    Attributes:
        metrics: A dict of arrays with one entry a record; for a DBN, one such dict a layer.
            `"step"` counts the updates so far, and a trainer's diagnostics are their means since
            the record before.
        state: After `train`, `dbn.up_down` or `dbm.train`, where the run ended. Pass it back to
            go on.
        settings: After `fit`, a dict of what it chose, such as `"precision"` and `"best_step"`;
            for a DBN, one such dict a layer.
        ladder: The `Ladder` of snapshots if the sampler was `trajectory_tempering`. After `fit`
            has found its chains stuck, one that is built when you first ask. Otherwise None. For a
            DBN, one of those a layer.
    """

    metrics: Any
    state: TrainState | None = None
    settings: Any = struct.field(pytree_node=False, default=None)
    ladder: Any = _OnFirstUse()

    def _summary(self) -> str:
        def of_layer(records: dict[str, Any]) -> str:
            if not len(records.get("step", ())):
                return "no records"
            last = (f"{name}={brief(x[-1])}" for name, x in records.items())
            return f"{len(records['step'])} records, ending at {', '.join(last)}"

        if isinstance(self.metrics, dict):
            return of_layer(self.metrics)
        return "".join(f"\n  layers[{i}]: {of_layer(x)}" for i, x in enumerate(self.metrics)) + "\n"


def appended(records: dict[str, np.ndarray], record: dict[str, Any]) -> dict[str, np.ndarray]:
    """A run that was resumed with another monitor has NaN where a metric was not taken."""
    count = len(records.get("step", ()))

    def column(name: str) -> np.ndarray:
        new = np.array([record[name] if name in record else records[name][0] * np.nan])
        old = records[name] if name in records else np.full((count, *new.shape[1:]), np.nan)
        return np.concatenate([old, new]) if count else new

    return {name: column(name) for name in records | record}


def by_layer(histories: Sequence[History]) -> History:
    """A stack's history, from those of its layers."""
    settings = tuple(history.settings for history in histories)
    return History(
        tuple(history.metrics for history in histories),
        settings=None if None in settings else settings,
        ladder=functools.partial(_ladders, histories),
    )


def _ladders(histories: Sequence[History]) -> tuple[Ladder | None, ...]:
    return tuple(history.ladder for history in histories)
