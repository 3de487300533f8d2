"""What a trainer must offer."""

from typing import Any, Protocol

from jax import Array

from rbmjax.data.arguments import CellMask, Context, RowWeights, TrainingRows, compiled
from rbmjax.data.batch import Batch
from rbmjax.rbm.model import RBM

Info = dict[str, Any]


class Trainer(Protocol):
    """A rule that improves an RBM one batch at a time.

    A trainer is a static argument, so it is immutable and hashable. Its state is a pytree whose
    `rbm` is the model.
    """

    def init(self, key: Array, rbm: RBM, data: Array) -> Any:
        """The state before the first update. `data` is the training rows, or a sample of them."""

    def step(
        self,
        key: Array,
        state: Any,
        batch: Array,
        *,
        sample_weight: Array | None = None,
        observed: Array | None = None,
    ) -> tuple[Any, Any]:
        """The state after one update, and a dict of diagnostics for the history.

        `batch` has shape `(rows, visible)`, and so has `observed`, which is False at missing
        cells. A row of weight 2 counts as two rows of the batch.
        """


class BatchTrainer:
    """A built-in trainer, which gets the keywords of `Trainer.step` as one `Batch`."""

    @compiled("self")
    def step(
        self,
        key: Array,
        state: Any,
        batch: TrainingRows,
        *,
        sample_weight: RowWeights = None,
        observed: CellMask = None,
        context: Context = None,
    ) -> tuple[Any, Info]:
        return self.update(key, state, Batch(batch, sample_weight, observed, context=context))

    def update(self, key: Array, state: Any, batch: Batch) -> tuple[Any, Info]:
        raise NotImplementedError


def require_trainer(trainer: object) -> None:
    if not hasattr(trainer, "step"):
        raise TypeError(
            f"trainer is a {type(trainer).__name__}, but must be a Trainer. Wrap an optax "
            "optimiser in one: trainer=rj.pcd(optimizer)."
        )
