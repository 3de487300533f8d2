"""The DBM as a `Model`."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

from jax import Array

from rbmjax.data.source import has_missing
from rbmjax.dbm import inference
from rbmjax.dbm.model import DBM, as_rbm, check_dbm
from rbmjax.dbm.posterior import draw_even_layers
from rbmjax.dbm.training import Joint, sampled_joint
from rbmjax.likelihood.asking import Rows, ask
from rbmjax.likelihood.clamped import ClampedRBM
from rbmjax.likelihood.question import Question
from rbmjax.rbm.family import Model, as_model
from rbmjax.rbm.model import RBM
from rbmjax.rbm.target import Target
from rbmjax.rbm.trainable import Trainable
from rbmjax.units.parts import describe

_FOR_A_BOUND = Question(num_steps=25, num_sweeps=150, spare_work=0, has_few_modes=True)


@dataclasses.dataclass(frozen=True)
class DBMModel:
    parameters: DBM
    samples_posterior: bool = False  # for the bound, in place of mean field
    num_labels = context_size = 0

    @property
    def rbms(self) -> Sequence[RBM]:
        dbm = self.parameters
        return [*map(RBM, dbm.units, dbm.units[1:], dbm.weights)]

    @property
    def undirected(self) -> RBM:
        return as_rbm(self.parameters)

    def describe(self) -> str:
        return f"DBM of {', '.join(map(describe, self.parameters.units))}"

    def with_parameters(self, parameters: DBM) -> Self:
        return dataclasses.replace(self, parameters=parameters)

    def map_first_rbm(self, function: Callable[[RBM], RBM]) -> Self:
        dbm, rbm = self.parameters, function(self.rbms[0])
        units, weights = (rbm.visible, rbm.hidden, *dbm.units[2:]), (rbm.weights, *dbm.weights[1:])
        return self.with_parameters(DBM(units, weights))

    def trainables(self, first_layer: int, fine_tune: bool | None) -> dict[int, Trainable]:
        # By mean field, the top layer would die.
        dbm, fine_tune = self.parameters, (fine_tune is None or fine_tune) and len(self.rbms) > 1
        whole = Trainable(
            dbm,
            as_rbm(dbm),
            functools.partial(DBMModel, samples_posterior=fine_tune),
            as_rbm,
            joint_trainer=sampled_joint if fine_tune else Joint,
            num_given=dbm.visible.size,
            is_fine_tuning=fine_tune,
        )
        return {0: whole}

    def with_trained(self, first_layer: int, results: Sequence[Any]) -> Self:
        return self.with_parameters(results[0]) if results else self

    def to_undirected(self, key: Array, rows: Any) -> Array:
        return draw_even_layers(key, self.parameters, rows, _observed(rows))

    def from_undirected(self, key: Array, x: Array) -> Array:
        return x[:, : self.parameters.visible.size]

    def hidden_means(self, rows: Any, depth: int) -> Array:
        if not 1 <= depth <= len(self.rbms):
            raise ValueError(f"depth is {depth}, but must be from 1 to {len(self.rbms)}.")
        return inference.mean_field(self.parameters, rows)[depth - 1]

    def variational_bound(self, key: Array, rows: Any, num_draws: int) -> list[Array]:
        if self.samples_posterior:
            answer = ask(key, self.parameters, Rows(rows), _FOR_A_BOUND)
            return [answer.log_sum + answer.stderr, answer.log_sum - answer.stderr]
        num_steps = inference.MEAN_FIELD_STEPS
        return [inference.best_bound(key, self.parameters, rows, _observed(rows), 1, num_steps)]

    def target(self, row: Array | None) -> Target:
        return ClampedRBM.of(self.undirected, row)


@as_model.register
def _(dbm: DBM) -> Model:
    check_dbm(dbm)
    return DBMModel(dbm)


def _observed(rows: Any) -> Any:
    return rows == rows if has_missing(rows) else None
