"""The DBN as a `Model`. An RBM is the DBN of one layer."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax._core.compiling import low_effort_jit
from rbmjax._core.random import split_keys
from rbmjax.data.source import has_missing
from rbmjax.dbn import passes
from rbmjax.dbn.bounds import log_weights, observed_log_weights, resampled_states
from rbmjax.dbn.building import untie
from rbmjax.dbn.clamped import ClampedDBN
from rbmjax.dbn.model import (
    DBN,
    check_dbn,
    check_first_layer,
    describe_layers,
    downward,
    upward,
    with_layers,
)
from rbmjax.dbn.stacking import pass_through
from rbmjax.dbn.trainers import NUM_SAMPLES, UpDown, WakeSleep
from rbmjax.likelihood.clamped import ClampedRBM
from rbmjax.likelihood.estimate import log_mean
from rbmjax.rbm.family import Model, Part, as_model
from rbmjax.rbm.labelled import Labelled
from rbmjax.rbm.model import RBM, check_rbm
from rbmjax.rbm.target import Target
from rbmjax.sampling.missing import fill

_DRAWS_OF_MISSING_CELLS, _DRAWS_IN_FINE_TUNING = 4, 10

_log_mean = low_effort_jit(log_mean)


@dataclasses.dataclass(frozen=True)
class DBNModel:
    parameters: DBN
    is_one_rbm: bool = False
    is_reweighted: bool = False  # whether training ends in wake-sleep, and the bound uses weights
    context_size = 0

    @property
    def unwrapped(self) -> RBM | DBN:
        return self.undirected if self.is_one_rbm else self.parameters

    @property
    def rbms(self) -> Sequence[RBM]:
        return downward(self.parameters)

    @property
    def undirected(self) -> RBM:
        return self.parameters.layers[-1]

    @property
    def num_labels(self) -> int:
        return self.parameters.num_labels

    def describe(self) -> str:
        kind = "stack" if self.parameters.recognition is None else "untied stack"
        return f"{kind} of {', '.join(describe_layers(self.parameters))}"

    def with_parameters(self, parameters: DBN) -> Model:
        return dataclasses.replace(self, parameters=parameters)

    def with_fine_tuning(self) -> Model:
        return dataclasses.replace(self, is_reweighted=len(self.rbms) > 1)

    def map_first_rbm(self, function: Callable[[RBM], RBM]) -> Model:
        dbn = self.parameters
        if dbn.num_labels and len(dbn.layers) == 1:
            top = Labelled.split(dbn.layers[0])
            return DBNModel(dbn.replace(layers=(top._replace(rbm=function(top.rbm)).joined(),)))
        p, q = (rbms and (function(rbms[0]), *rbms[1:]) for rbms in (dbn.layers, dbn.recognition))
        return self.with_parameters(dbn.replace(layers=p, recognition=q))

    def parts(self, first_layer: int) -> dict[int, Part]:
        if not self._is_stacked(first_layer):
            return {0: self._whole()}
        check_first_layer(self.parameters, first_layer)
        layers = {index: self._layer(index) for index in range(first_layer, len(self.rbms))}
        return layers | {len(self.rbms): self._whole()} if self.is_reweighted else layers

    def with_trained(self, first_layer: int, results: Sequence[Any]) -> Model:
        if results and isinstance(results[-1], DBN):
            return self.with_parameters(results[-1])
        if not self._is_stacked(first_layer):
            return self
        return self.with_parameters(with_layers(self.parameters, first_layer, results))

    def to_undirected(self, key: Array, rows: Any) -> Array:
        *lower, _ = layers = upward(self.parameters)
        if has_missing(rows):
            key, fill_key = split_keys(key)
            rows = fill(fill_key, layers[0], rows, rows == rows)
        if self.num_labels:
            key, label_key = split_keys(key)
        if upward_pass := pass_through(lower):
            rows = upward_pass(key, rows, None)
        return _with_drawn_labels(label_key, self.undirected, rows) if self.num_labels else rows

    def from_undirected(self, key: Array, x: Array) -> Array:
        *lower, _ = self.parameters.layers
        x = x[:, : x.shape[1] - self.num_labels]
        return passes.draw_down(split_keys(key, len(lower)), lower, x)[0] if lower else x

    def hidden_means(self, rows: Any, depth: int) -> Array:
        return passes.encode(self.parameters, rows, depth=depth)

    def label_log_prob(self, key: Array, rows: Any) -> Array:
        if has_missing(rows):
            rows = fill(key, upward(self.parameters)[0], rows, ~jnp.isnan(rows))
        return passes.label_log_prob(self.parameters, rows)

    def variational_bound(self, key: Array, rows: Any, num_draws: int) -> list[Array]:
        has_holes = has_missing(rows)
        keys = split_keys(key, 1 if len(self.rbms) == 1 and not has_holes else 2)
        count = _DRAWS_IN_FINE_TUNING if self.is_reweighted else _DRAWS_OF_MISSING_CELLS
        weigh, dbn = observed_log_weights if has_holes else log_weights, self.parameters

        def estimate(key: Array) -> Array:
            if self.is_reweighted:
                return _log_mean(weigh(key, dbn, rows, count)).value
            if not has_holes:
                return log_weights(key, dbn, rows, num_draws // 2).mean(0)
            # A whole row has the same bound whatever the others are.
            of_holed = _log_mean(weigh(key, dbn, rows, count)).value
            of_whole = log_weights(key, dbn, jnp.nan_to_num(rows), num_draws // 2).mean(0)
            return jnp.where(jnp.isnan(rows).any(axis=1), of_holed, of_whole)

        return [*map(estimate, keys)]

    def target(self, row: Array | None) -> Target:
        if row is None or len(self.rbms) == 1:
            return ClampedRBM.of(self.undirected, row)
        return ClampedDBN.of(self.parameters, row)

    def _is_stacked(self, first_layer: int) -> bool:
        return self.parameters.recognition is None or first_layer != 0

    def _whole(self) -> Part:
        """All layers at once, with q untied."""
        part = Part(untie(self.parameters), self.undirected, self.with_parameters, _top)
        if not self.is_reweighted:
            return part._replace(joint_trainer=UpDown, method="up-down")
        return part._replace(
            joint_trainer=WakeSleep, method="wake-sleep", posterior_draws=_posterior_draws
        )

    def _layer(self, index: int) -> Part:
        """One RBM, which trains on what those below make of the data."""
        dbn, is_top = self.parameters, index == len(self.rbms) - 1

        def on_top(rbm: RBM) -> Model:
            q = dbn.recognition and dbn.recognition[:index]
            so_far = DBN((*dbn.layers[:index], rbm), q, dbn.num_labels if is_top else 0)
            return DBNModel(so_far, self.is_one_rbm)

        rbm, below = dbn.layers[index], pass_through(upward(dbn)[:index])
        part = Part(rbm, rbm, on_top, upward_pass=below, is_a_layer=not self.is_one_rbm)
        return part._replace(takes_labels=is_top, method="upper rbm" if index else "rbm")


@as_model.register
def _(dbn: DBN) -> Model:
    check_dbn(dbn)
    return DBNModel(dbn)


@as_model.register
def _(rbm: RBM) -> Model:
    check_rbm(rbm, "model")
    return DBNModel(DBN((rbm,)), is_one_rbm=True)


def _top(dbn: DBN) -> RBM:
    return dbn.layers[-1]


def _posterior_draws(key: Array, dbn: DBN, rows: Any) -> list[Array]:
    (fill_key, draw_key, label_key), observed = split_keys(key, 3), None
    if has_missing(rows):
        observed = ~np.isnan(rows)
        rows = fill(fill_key, upward(dbn)[0], rows, observed)
    *lower, x = resampled_states(draw_key, dbn, rows, NUM_SAMPLES, observed)[0]
    return [*lower, _with_drawn_labels(label_key, dbn.layers[-1], x) if dbn.num_labels else x]


@jax.jit
def _with_drawn_labels(key: Array, top: RBM, x: Array) -> Array:
    return Labelled.split(top).completed(key, x)
