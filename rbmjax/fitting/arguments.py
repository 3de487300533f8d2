"""What `fit` checks before it trains."""

import math
import zlib
from numbers import Real
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax._core.checks import check_count, check_steps
from rbmjax._core.cures import cure, option
from rbmjax._core.hosts import check_same_everywhere, gathered, spans_processes
from rbmjax._core.memory import check_fits
from rbmjax._core.mesh import HIDDEN, check_hidden_size, count_shards
from rbmjax.data.batch import Batch, checked_weights
from rbmjax.data.context import checked_context
from rbmjax.data.labels import check_has_labels, check_one_a_row, checked_labels
from rbmjax.data.support import checked_table, checked_training_table, with_holes_marked
from rbmjax.fitting.defaults import Options
from rbmjax.rbm.family import Model, per_layer, visible_of
from rbmjax.rbm.init import SMALLER_MODEL
from rbmjax.rbm.trainable import Trainable
from rbmjax.storage import facts
from rbmjax.training.contrastive import chosen_trainer
from rbmjax.training.protocol import require_trainer
from rbmjax.training.supervised import check_unsupervised, is_supervised

# The model before and after an update, its gradient, and the snapshots to go back to.
_FEWEST_COPIES = 7
_SAME_CALL = "Each must make the same call."


def training_rows(model: Model, data: Any, sample_weight: Any, labels: Any, context: Any) -> Batch:
    table = checked_training_table(data, visible := visible_of(model))
    labels = checked_labels("labels", labels, model.num_labels)
    check_has_labels(labels, model.num_labels)
    weight = checked_weights(sample_weight, len(table))
    context = checked_context("context", context, model, table)
    return Batch(table, weight, labels=labels, context=context).check("data", visible.size)


def validation_rows(model: Model, valid: Any, labels: Any, context: Any) -> Batch | None:
    labels = checked_labels("valid_labels", labels, model.num_labels)
    if valid is None:
        if labels is not None:
            raise ValueError("valid_labels belong to the rows of valid, so pass those too.")
        return checked_context("valid_context", context, model, None)
    table = checked_table("valid", valid, visible_of(model), means=True, missing=True)
    table = with_holes_marked(table, visible_of(model))
    check_one_a_row("valid_labels", labels, len(table))
    context = checked_context("valid_context", context, model, table)
    return Batch(table, labels=labels, context=context)


def options_by_stage(call: facts.Call, options: Options) -> dict[int, Options]:
    trainables = call.model.trainables(call.first_layer, call.fine_tune)
    if trainables[min(trainables)].joint_trainer is None:
        each = _by_layer(options, len(call.model.rbms), max(trainables) + 1)
        check_unsupervised(x.trainer for x in each[call.first_layer : len(call.model.rbms) - 1])
    elif call.first_layer != 0 or any(map(_is_a_list, options)):
        raise ValueError(
            "A DBM, a CRBM or an untied DBN trains all its layers at once. Give it one "
            "trainer and one num_steps, learning_rate or weight_decay, and no first_layer."
        )
    else:
        each = [options]
    checked = {i: _checked(each[i], trainable) for i, trainable in trainables.items()}
    if any(is_supervised(x.trainer) for x in checked.values()) and _lacks_labels(call.valid):
        raise ValueError("This trainer is validated on its labels, so pass valid_labels too.")
    return checked


def check_size(model: Model) -> None:
    for rbm in model.rbms:
        check_hidden_size(rbm.hidden.size)
    count = sum(x.size for rbm in model.rbms for x in jax.tree.leaves(rbm.weights))
    what, dtype = f"Training {count:,} weights", model.rbms[0].dtype
    check_fits(what, _FEWEST_COPIES * count, dtype, SMALLER_MODEL, count_shards(HIDDEN))


def check_same_call(key: Array, model: Model, **options: Any) -> None:
    """In all processes. `options` are numbers or arrays of them."""
    if spans_processes():
        check_same_everywhere(
            _SAME_CALL,
            key=jax.random.key_data(key).tolist(),
            model=[f"{float(jnp.sum(abs(x))):.4g}" for x in jax.tree.leaves(model.parameters)],
            **{
                name: zlib.crc32(repr(np.ravel(x)[:1000].tolist()).encode())
                for name, x in options.items()
            },
        )


def check_same_stage(stage: facts.SavedStage) -> None:
    """Processes with other trainers would drift apart, each sure that the model is shared."""
    first, *others = gathered(facts.of_stage(stage) if spans_processes() else {})
    for index, theirs in enumerate(others, 1):
        for found in facts.differences(theirs, first).values():
            raise ValueError(
                f"Process 0 (here) and process {index} differ in {found}. {_SAME_CALL}"
            )


def _by_layer(options: Options, num_layers: int, num_stages: int) -> list[Options]:
    """One rate or one decay for all layers serves those that have no trainer of their own."""

    def per_stage(name: str, value: Any) -> tuple[Any, ...]:
        if _is_a_list(value) and len(value) == num_stages:
            return tuple(value)
        values = per_layer(num_layers, name, value)
        return (*values, values[-1])[:num_stages]

    each = [*map(Options, *(per_stage(*pair) for pair in options._asdict().items()))]
    if all(own.trainer is not None for own in each):
        return each
    shared = [x for x in ("learning_rate", "weight_decay") if not _is_a_list(getattr(options, x))]
    return [x if x.trainer is None else x._replace(**dict.fromkeys(shared)) for x in each]


def _checked(options: Options, trainable: Trainable) -> Options:
    if options.batch_size is not None:
        check_count("batch_size", options.batch_size)
    if options.num_steps is not None:
        check_steps("num_steps", options.num_steps)
    rate, decay = _as_float(options.learning_rate), _as_float(options.weight_decay)
    if options.trainer is not None:
        require_trainer(options.trainer)
        if (rate, decay) != (None, None):
            raise ValueError(
                "learning_rate and weight_decay set up fit's own trainer. Leave trainer out, or "
                "put them in it: "
                "rj.pcd(optax.adam(rate), penalty=lambda x: decay * rj.penalties.l2(x))."
            )
        if trainable.joint_trainer is not None:
            trainable.joint_trainer(
                chosen_trainer(options.trainer)
            )  # refused now, not stages later
    if rate is not None and not (isinstance(rate, float) and 0 < rate < math.inf):
        schedule = " For a schedule of your own, pass trainer=rj.pcd(optax.adam(schedule))."
        raise ValueError(
            f"{option('learning_rate')} is {rate!r}, but must be a number above 0, such as 0.01."
            + cure(schedule, in_flags="")
        )
    if decay is not None and not (isinstance(decay, float) and 0 <= decay < math.inf):
        raise ValueError(
            f"{option('weight_decay')} is {decay!r}, but must be 0 or more, such as 1e-4."
        )
    return options._replace(learning_rate=rate, weight_decay=decay)


def _as_float(x: Any) -> Any:
    return float(x) if isinstance(x, Real) or getattr(x, "shape", None) == () else x


def _is_a_list(value: Any) -> bool:
    """A NamedTuple is one value: a user's trainer may be one."""
    return type(value) in (tuple, list)


def _lacks_labels(valid: Batch | None) -> bool:
    return valid is not None and valid.labels is None
