"""The DBN as a `Model`. An RBM is the DBN of one layer."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax._core.compiling import jit, low_effort_jit
from rbmjax.data.batch import Batch
from rbmjax.data.source import has_missing
from rbmjax.dbn import defaults, passes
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
from rbmjax.kernels.keys import split_keys
from rbmjax.likelihood.clamped import ClampedRBM
from rbmjax.likelihood.estimate import log_mean
from rbmjax.rbm.family import Model, as_model
from rbmjax.rbm.labelled import Labelled
from rbmjax.rbm.model import RBM, check_rbm
from rbmjax.rbm.target import Target
from rbmjax.rbm.trainable import Defaults, Trainable
from rbmjax.sampling.missing import fill
from rbmjax.training.decay import directed_slopes, undirected_slopes

_DRAWS_OF_MISSING_CELLS, _DRAWS_IN_FINE_TUNING = 4, 10

_log_mean = low_effort_jit(log_mean)


@dataclasses.dataclass(frozen=True)
class DBNModel:
    dbn: DBN
    is_one_rbm: bool = False
    is_reweighted: bool = False  # whether the bound uses importance weights
    context_size = 0

    @property
    def parameters(self) -> RBM | DBN:
        return self.undirected if self.is_one_rbm else self.dbn

    @property
    def rbms(self) -> Sequence[RBM]:
        return downward(self.dbn)

    @property
    def undirected(self) -> RBM:
        return self.dbn.layers[-1]

    @property
    def num_labels(self) -> int:
        return self.dbn.num_labels

    def describe(self) -> str:
        kind = "stack" if self.dbn.recognition is None else "untied stack"
        return f"{kind} of {', '.join(describe_layers(self.dbn))}"

    def with_parameters(self, parameters: Any) -> Self:
        return dataclasses.replace(self, dbn=DBN((parameters,)) if self.is_one_rbm else parameters)

    def map_first_rbm(self, function: Callable[[RBM], RBM]) -> Self:
        dbn = self.dbn
        if dbn.num_labels and len(dbn.layers) == 1:
            top = Labelled.split(dbn.layers[0])
            dbn = dbn.replace(layers=(top._replace(rbm=function(top.rbm)).joined(),))
        else:
            p, q = (x and (function(x[0]), *x[1:]) for x in (dbn.layers, dbn.recognition))
            dbn = dbn.replace(layers=p, recognition=q)
        return dataclasses.replace(self, dbn=dbn)

    def trainables(self, first_layer: int, fine_tune: bool | None) -> dict[int, Trainable]:
        depth = len(self.rbms)
        fine_tune = fine_tune and depth > 1
        if not self._is_stacked(first_layer):
            return {0: self._by_wake_sleep() if fine_tune else self._by_up_down()}
        check_first_layer(self.dbn, first_layer)
        layers = {index: self._layer(index) for index in range(first_layer, depth)}
        if not fine_tune:
            return layers
        return {i: _as_a_start(x) for i, x in layers.items()} | {depth: self._by_wake_sleep()}

    def with_trained(self, first_layer: int, results: Sequence[Any]) -> Self:
        if results and isinstance(results[-1], DBN):
            return self.with_parameters(results[-1])
        if not self._is_stacked(first_layer):
            return self
        return dataclasses.replace(self, dbn=with_layers(self.dbn, first_layer, results))

    def to_undirected(self, key: Array, rows: Any) -> Array:
        *lower, _ = layers = upward(self.dbn)
        if has_missing(rows):
            key, fill_key = split_keys(key)
            rows = fill(fill_key, layers[0], rows, rows == rows)
        if self.num_labels:
            key, label_key = split_keys(key)
        if upward_pass := pass_through(lower):
            rows = upward_pass(key, rows, None)
        return _with_drawn_labels(label_key, self.undirected, rows) if self.num_labels else rows

    def from_undirected(self, key: Array, x: Array) -> Array:
        *lower, _ = self.dbn.layers
        x = x[:, : x.shape[1] - self.num_labels]
        return passes.draw_down(split_keys(key, len(lower)), lower, x)[0] if lower else x

    def hidden_means(self, rows: Any, depth: int) -> Array:
        return passes.encode(self.dbn, rows, depth=depth)

    def label_log_prob(self, key: Array, rows: Any) -> Array:
        if has_missing(rows):
            rows = fill(key, upward(self.dbn)[0], rows, ~jnp.isnan(rows))
        return passes.label_log_prob(self.dbn, rows)

    def variational_bound(self, key: Array, rows: Any, num_draws: int) -> list[Array]:
        has_holes = has_missing(rows)
        keys = split_keys(key, 1 if len(self.rbms) == 1 and not has_holes else 2)
        count = _DRAWS_IN_FINE_TUNING if self.is_reweighted else _DRAWS_OF_MISSING_CELLS
        weigh, dbn = observed_log_weights if has_holes else log_weights, self.dbn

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
        return ClampedDBN.of(self.dbn, row)

    def _is_stacked(self, first_layer: int) -> bool:
        return self.dbn.recognition is None or first_layer != 0

    def _by_up_down(self) -> Trainable:
        whole = Trainable(untie(self.dbn), self.undirected, DBNModel, _top)
        return whole._replace(joint_trainer=UpDown, defaults=defaults.UP_DOWN)

    def _by_wake_sleep(self) -> Trainable:
        return self._by_up_down()._replace(
            to_model=functools.partial(DBNModel, is_reweighted=True),
            joint_trainer=WakeSleep,
            defaults=defaults.WAKE_SLEEP,
            decay_slopes=_slopes_of_all_layers,
            is_fine_tuning=True,
        )

    def _layer(self, index: int) -> Trainable:
        """One RBM, which trains on what those below make of the data."""
        dbn, is_top = self.dbn, index == len(self.rbms) - 1

        def on_top(rbm: RBM) -> DBNModel:
            q = dbn.recognition and dbn.recognition[:index]
            so_far = DBN((*dbn.layers[:index], rbm), q, dbn.num_labels if is_top else 0)
            return DBNModel(so_far, self.is_one_rbm)

        def slopes(key: Array, state: Any, rows: Batch) -> list[Array]:
            return [undirected_slopes(state.rbm, on_top(state.rbm).to_undirected(key, rows.values))]

        return Trainable(
            dbn.layers[index],
            dbn.layers[index],
            on_top,
            upward_pass=pass_through(upward(dbn)[:index]),
            defaults=defaults.UPPER_LAYER if index else Defaults(),
            decay_slopes=slopes,
            is_a_layer=not self.is_one_rbm,
        )


@as_model.register
def _(dbn: DBN) -> Model:
    check_dbn(dbn)
    return DBNModel(dbn)


@as_model.register
def _(rbm: RBM) -> Model:
    check_rbm(rbm, "model")
    return DBNModel(DBN((rbm,)), is_one_rbm=True)


def _as_a_start(layer: Trainable) -> Trainable:
    brief = layer.defaults._replace(most_steps=defaults.STEPS_BEFORE_FINE_TUNING)
    return layer._replace(defaults=brief)


def _top(dbn: DBN) -> RBM:
    return dbn.layers[-1]


def _slopes_of_all_layers(key: Array, state: Any, rows: Batch) -> list[Array]:
    """Those of p, at draws from the posterior."""
    *lower, top = (dbn := state.model).layers
    states = _posterior_draws(key, dbn, rows.values)
    return [*map(directed_slopes, lower, states, states[1:]), undirected_slopes(top, states[-1])]


def _posterior_draws(key: Array, dbn: DBN, rows: Any) -> list[Array]:
    (fill_key, draw_key, label_key), observed = split_keys(key, 3), None
    if has_missing(rows):
        observed = ~np.isnan(rows)
        rows = fill(fill_key, upward(dbn)[0], rows, observed)
    *lower, x = resampled_states(draw_key, dbn, rows, NUM_SAMPLES, observed)[0]
    return [*lower, _with_drawn_labels(label_key, dbn.layers[-1], x) if dbn.num_labels else x]


@jit
def _with_drawn_labels(key: Array, top: RBM, x: Array) -> Array:
    return Labelled.split(top).completed(key, x)
