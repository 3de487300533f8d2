"""The `RowwiseRBM` as a `Model`."""

import dataclasses
from typing import Any

from jax import Array

from rbmjax._core.checks import check_shape
from rbmjax.dbn.family import DBNModel
from rbmjax.dbn.model import DBN
from rbmjax.rbm.family import Model, as_model
from rbmjax.rbm.model import RBM, check_rbm
from rbmjax.rbm.rowwise import RowwiseRBM, rbm_of_row
from rbmjax.rbm.trainable import Defaults, Trainable
from rbmjax.rowwise.training import Rowwise
from rbmjax.training.contrastive import Contrastive

DESCRIPTION = "rowwise RBM of"
LEARNING_RATE = 0.03


@dataclasses.dataclass(frozen=True)
class Plan:
    """What `fit` has found out from the entries."""

    pull: float
    num_steps: int
    weight_decay: float

    def __call__(self, inner: Contrastive) -> Rowwise:
        return Rowwise(inner, self.pull)


@dataclasses.dataclass(frozen=True)
class RowwiseModel(DBNModel):
    plan: Plan = Plan(0, 1, 0)

    def describe(self) -> str:
        return super().describe().replace("stack of", DESCRIPTION)

    def trainables(self, first_layer: int, fine_tune: bool | None) -> dict[int, Trainable]:
        planned = {"num_steps": self.plan.num_steps, "weight_decay": self.plan.weight_decay}
        settings = planned | {"batch_size": 1, "num_chains": None, "learning_rate": LEARNING_RATE}
        defaults = Defaults(decay_is_a_penalty=True, settings=settings)
        whole = Trainable(self.undirected, self.undirected, self.with_parameters)
        return {0: whole._replace(joint_trainer=self.plan, defaults=defaults)}

    @staticmethod
    def given(parameters: Any, context: Array) -> RBM:
        """Each row has its own log Z, as if its holes were a context."""
        return rbm_of_row(parameters, context)


@as_model.register
def _(model: RowwiseRBM) -> Model:
    check_rbm(model, "model")
    check_shape("model.stand_ins", model.stand_ins, (model.visible.size,), "one a column")
    return RowwiseModel(DBN((model,)), is_one_rbm=True)
