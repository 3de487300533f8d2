"""The DBM as a `Model`."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax.data.source import has_missing
from rbmjax.dbm import inference, likelihood
from rbmjax.dbm.model import DBM, as_rbm, check_dbm
from rbmjax.dbm.posterior import annealed_log_weights
from rbmjax.dbm.training import Joint, sampled_joint
from rbmjax.likelihood.estimate import Estimate, log_mean
from rbmjax.rbm.energies import sample_hidden
from rbmjax.rbm.family import Model, Part, as_model
from rbmjax.rbm.model import RBM
from rbmjax.units.parts import describe

_STEPS_FOR_A_BOUND, _CHAINS_FOR_AN_ESTIMATE = 25, 10


@dataclasses.dataclass(frozen=True)
class DBMModel:
    parameters: DBM
    samples_posterior: bool = False  # in training and in the bound, in place of mean field
    num_labels = context_size = 0

    @property
    def unwrapped(self) -> DBM:
        return self.parameters

    @property
    def rbms(self) -> Sequence[RBM]:
        dbm = self.parameters
        return [*map(RBM, dbm.units, dbm.units[1:], dbm.weights)]

    @property
    def undirected(self) -> RBM:
        return likelihood.odd_first(self.parameters)

    def describe(self) -> str:
        return f"DBM of {', '.join(map(describe, self.parameters.units))}"

    def with_parameters(self, parameters: DBM) -> Model:
        return dataclasses.replace(self, parameters=parameters)

    def with_fine_tuning(self) -> Model:
        return dataclasses.replace(self, samples_posterior=len(self.rbms) > 1)

    def map_first_rbm(self, function: Callable[[RBM], RBM]) -> Model:
        dbm, rbm = self.parameters, function(self.rbms[0])
        units, weights = (rbm.visible, rbm.hidden, *dbm.units[2:]), (rbm.weights, *dbm.weights[1:])
        return self.with_parameters(DBM(units, weights))

    def parts(self, first_layer: int) -> dict[int, Part]:
        dbm = self.parameters
        part = Part(dbm, as_rbm(dbm), self.with_parameters, as_rbm, num_given=dbm.visible.size)
        if self.samples_posterior:
            return {0: part._replace(joint_trainer=sampled_joint, method="clamped chains")}
        return {0: part._replace(joint_trainer=Joint, method="mean field")}

    def with_trained(self, first_layer: int, results: Sequence[Any]) -> Model:
        return self.with_parameters(results[0]) if results else self

    def to_undirected(self, key: Array, rows: Any) -> Array:
        return likelihood.draw_odd_layers(key, self.parameters, rows, _observed(rows))

    def from_undirected(self, key: Array, x: Array) -> Array:
        return sample_hidden(key, self.undirected, x)[:, : self.parameters.visible.size]

    def hidden_means(self, rows: Any, depth: int) -> Array:
        if not 1 <= depth <= len(self.rbms):
            raise ValueError(f"depth is {depth}, but must be from 1 to {len(self.rbms)}.")
        return inference.mean_field(self.parameters, rows)[depth - 1]

    def label_log_prob(self, key: Array, rows: Any) -> Array:
        return jnp.zeros((len(rows), 0))

    def variational_bound(self, key: Array, rows: Any, num_draws: int) -> list[Array]:
        if self.samples_posterior:
            return [*self._annealed(key, rows, 2, _STEPS_FOR_A_BOUND)]
        num_steps = inference.MEAN_FIELD_STEPS
        return [inference.best_bound(key, self.parameters, rows, _observed(rows), 1, num_steps)]

    def importance_estimate(self, key: Array, rows: Any, num_draws: int) -> Estimate:
        num_steps = max(num_draws // _CHAINS_FOR_AN_ESTIMATE, 1)
        return log_mean(self._annealed(key, rows, _CHAINS_FOR_AN_ESTIMATE, num_steps))

    def exact_log_prob(self, rows: Any) -> Array:
        return likelihood.exact_log_prob(self.parameters, rows)

    def enumeration_cost(self, num_rows: int) -> float:
        return likelihood.enumeration_cost(self.parameters, num_rows)

    def split_at_first_hidden(self) -> tuple[RBM, None]:
        return as_rbm(self.parameters), None

    def _annealed(self, key: Array, rows: Any, num_chains: int, num_steps: int) -> Array:
        dbm = self.parameters
        return annealed_log_weights(key, dbm, rows, _observed(rows), num_chains, num_steps)


@as_model.register
def _(dbm: DBM) -> Model:
    check_dbm(dbm)
    return DBMModel(dbm)


def _observed(rows: Any) -> Any:
    return ~np.isnan(rows) if has_missing(rows) else None
