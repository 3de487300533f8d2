"""`fit`: checked data in, a trained model out."""

import contextlib
import sys
import warnings
from collections.abc import Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax._data import ArrayInput, check_finite_model, checked_weights, has_missing
from rbmjax.dbn.model import DBN, as_dbn, check_first_layer, per_layer
from rbmjax.fitting.defaults import make_plan
from rbmjax.fitting.judge import Judge, Score
from rbmjax.fitting.layer import LayerFit
from rbmjax.fitting.survey import survey_rows
from rbmjax.rbm import RBM, rescale, unitless_weights
from rbmjax.training.history import History, by_layer
from rbmjax.training.protocol import Trainer
from rbmjax.units.matching import match
from rbmjax.units.parts import each_part
from rbmjax.units.scaling import Scaling, is_real
from rbmjax.units.support import checked_table, checked_training_table

_Model = TypeVar("_Model", RBM, DBN)

# On data with nothing to learn, a sound fit ends a little below independent units.
_SLACK_SHARE, _SLACK_NATS = 0.01, 0.05
# Binary units have a variance of at most 1/4, so weaker weights cannot hold two modes.
_WEIGHT_NORM_FOR_MODES = 4


class DivergenceError(FloatingPointError):
    """Training made a parameter NaN or infinite. `model` and `history` hold what came before."""

    def __init__(self, message: str, model: Any = None, history: History | None = None) -> None:
        super().__init__(message)
        self.model, self.history = model, history


def fit(
    key: Array,
    model: _Model,
    data: ArrayInput,
    *,
    trainer: Trainer | Sequence[Trainer | None] | None = None,
    num_steps: int | Sequence[int | None] | None = None,
    batch_size: int | None = None,
    valid: ArrayInput = None,
    sample_weight: ArrayInput = None,
    first_layer: int = 0,
    progress: bool | None = None,
) -> tuple[_Model, History]:
    """Train an RBM, or a DBN layer by layer. `history.settings` tells what the defaults were.

    After Ctrl-C it warns and returns the model so far. It also warns if training ends worse than
    independent units.

    Args:
        data: `(rows, visible)`, as an array, list or DataFrame. NaN marks a missing cell.
        trainer: One for all layers, or one for each. By default centered PCD with Adam, which
            on clustered data uses trajectory tempering and leaves a `history.ladder`.
        num_steps: Updates: one count for all layers, or one for each.
        batch_size: Rows an update.
        valid: Held-out rows. With them, the result is the model that scored best along the way,
            the default weight decay adapts, and a run of default length stops if it overfits.
        sample_weight: `(rows,)`. A row of weight 2 counts as two rows.
        first_layer: A DBN's layers below this one stay as they are.
        progress: Whether to show a bar with the time left; by default in a terminal or a notebook.

    Raises:
        DivergenceError: If a parameter becomes NaN or infinite. It carries the last good model.
    """
    dbn = as_dbn(model)
    check_finite_model(dbn)
    check_first_layer(dbn, first_layer)
    layers = list(jax.tree.map(jnp.asarray, dbn).layers)
    visible = layers[0].visible
    data = checked_training_table(data, visible)
    if valid is not None:
        valid = checked_table("valid", valid, visible, means=True, missing=True)
    weight = checked_weights(sample_weight, len(data))
    judge_key, *layer_keys, survey_key = jax.random.split(key, len(layers) + 2)
    survey = survey_rows(survey_key, visible, data, weight)
    trainers, lengths = per_layer(dbn, "trainer", trainer), per_layer(dbn, "num_steps", num_steps)
    plans = {
        i: make_plan(layers[i], i, survey, trainers[i], lengths[i], batch_size)
        for i in range(first_layer, len(layers))
    }

    if 0 in plans and is_real(visible):
        layers[0] = _in_the_units_of(data, weight, layers[0])
    if 0 in plans and plans[0].is_tempered:
        _warn_if_trained(layers[0])

    fits: dict[int, LayerFit] = {}
    index = first_layer
    try:
        judge = Judge(judge_key, visible, data, weight, valid)
        observed = ~np.isnan(data) if has_missing(data) else None
        data, weight, observed = jax.device_put((data, weight, observed))
        for index, plan in plans.items():
            stack = layers[: index + 1]
            fits[index] = LayerFit(layer_keys[index], stack, data, weight, observed, plan, judge)
            with _progress_bar(progress, index, len(layers), plan.num_steps) as bar:
                is_finite = fits[index].train(bar)
            if not is_finite:
                fits[index].retreat()
                raise DivergenceError(
                    f"Training diverged {_where(model, fits, index)}: the next update made "
                    "parameters NaN or infinite. Lower the learning rate. This error's .model is "
                    "the last good model.",
                    *_result(model, fits),
                )
            layers[index] = fits[index].model
        _warn_if_poor(fits[index].final_score(), judge.score_units(match(visible, data, weight)))
    except KeyboardInterrupt:
        if index in fits:
            with contextlib.suppress(KeyboardInterrupt):  # a second one skips the judging
                fits[index].record()
        warnings.warn(
            f"fit was interrupted {_where(model, fits, index)}, and returns the model so far.",
            stacklevel=2,
        )
    return _result(model, fits)


def _result(model: RBM | DBN, fits: dict[int, LayerFit]) -> tuple[Any, History]:
    layers, histories = zip(
        *(
            (fits[i].model, fits[i].history) if i in fits else (rbm, History({}, settings={}))
            for i, rbm in enumerate(as_dbn(model).layers)
        ),
        strict=True,
    )
    if isinstance(model, RBM):
        return layers[0], histories[0]
    return model.replace(layers=layers), by_layer(histories)


def _where(model: RBM | DBN, fits: dict[int, LayerFit], index: int) -> str:
    place = f"after {fits[index].step if index in fits else 0} steps"
    return place if isinstance(model, RBM) else f"{place} of layers[{index}]"


def _in_the_units_of(data: Any, weight: Any, rbm: RBM) -> RBM:
    """Real units that were made without data stand for standardized columns."""
    real_parts = [part for (part,) in each_part(rbm.visible) if is_real(part)]
    if any(parameter.any() for parameter in jax.tree.leaves(real_parts)):
        return rbm
    return rescale(rbm, Scaling.of(match(rbm.visible, data, weight)), Scaling.of(rbm.hidden))


def _warn_if_trained(rbm: RBM) -> None:
    if jnp.linalg.norm(unitless_weights(rbm), 2) > _WEIGHT_NORM_FOR_MODES:
        warnings.warn(
            "The data are clustered and the model is already trained, so the ladder will lack the "
            "early snapshots that link its clusters, and their weights may come out wrong. Start "
            "from a new model with a larger num_steps, or pass the result and its ladder to "
            "rj.diagnostics.check_chains.",
            stacklevel=3,
        )


def _warn_if_poor(score: Score, independent: float) -> None:
    slack = 2 * score.stderr + _SLACK_SHARE * abs(independent) + _SLACK_NATS
    if not score.train >= independent - slack:
        warnings.warn(
            f"Training ended worse than independent units: {score.train:.2f} nats a training row "
            f"against {independent:.2f}. Lower the learning rate, or raise num_steps or the "
            "sampler's sweeps.",
            stacklevel=3,
        )


def _progress_bar(progress: bool | None, index: int, num_layers: int, num_steps: int) -> Any:
    from tqdm import tqdm

    if progress is None:
        progress = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(
        desc="fit" if num_layers == 1 else f"fit, layer {index + 1} of {num_layers}",
        total=num_steps,
        unit="step",
        disable=not progress,
    )
