"""`fit`: checked data in, a trained model out."""

import collections
import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from jax import Array
from jax.sharding import Mesh

from rbmjax._core.hosts import spans_processes
from rbmjax._core.mesh import off_the_mesh, takes_mesh
from rbmjax._core.printing import warn
from rbmjax.data.arrays import ArrayInput, check_finite_model, check_untraced
from rbmjax.data.context import with_names_of
from rbmjax.data.entries import Unstored
from rbmjax.data.support import has_means
from rbmjax.fitting import arguments, holes
from rbmjax.fitting.defaults import Options
from rbmjax.fitting.progress_bar import progress_bar
from rbmjax.fitting.signals import interruptions, signals_held
from rbmjax.fitting.stages import Stages, prepared, saved_form
from rbmjax.fitting.warnings import cure_for_divergence, warn_if_tempered_late, warn_of_the_outcome
from rbmjax.fitting.watcher import Callback, Watcher
from rbmjax.inference.arguments import unstored_as_for
from rbmjax.rbm.family import as_model, visible_of
from rbmjax.storage.checkpoint import model_in, opened_checkpoint
from rbmjax.storage.facts import Call
from rbmjax.tables.naming import names_for, with_names
from rbmjax.training.history import History
from rbmjax.training.loop import Monitor
from rbmjax.training.protocol import Trainer

_Model = TypeVar("_Model")


class DivergenceError(FloatingPointError):
    """Training made a parameter NaN or infinite. `model` and `history` hold what came before."""

    def __init__(self, message: str, model: Any = None, history: History | None = None) -> None:
        super().__init__(message)
        self.model, self.history = model, history


@takes_mesh
def fit(
    key: Array,
    model: _Model,
    data: ArrayInput,
    *,
    trainer: Trainer | Sequence[Trainer | None] | None = None,
    num_steps: int | Sequence[int | None] | None = None,
    batch_size: int | None = None,
    learning_rate: float | Sequence[float | None] | None = None,
    weight_decay: float | Sequence[float | None] | None = None,
    valid: ArrayInput = None,
    labels: ArrayInput = None,
    valid_labels: ArrayInput = None,
    context: ArrayInput = None,
    valid_context: ArrayInput = None,
    sample_weight: ArrayInput = None,
    unstored: Unstored = None,
    draw_states: bool = True,
    first_layer: int = 0,
    fine_tune: bool | None = None,
    monitor: Monitor | None = None,
    callback: Callback | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_seconds: float = 30,
    progress: bool | None = None,
    mesh: Mesh | None = None,
) -> tuple[_Model, History]:
    """Train any model. `history.settings` tells what the defaults were.

    A DBN trains layer by layer or, once it is untied, by up-down. A DBM trains all layers at once.
    After Ctrl-C it warns and returns the model so far. It also warns if training ends worse than
    independent units, or leaves a DBN worse than its first layer alone.

    Args:
        key: A random key.
        model: The RBM, DBN, DBM or CRBM to start from.
        data: `(rows, visible)`, as an array, list, DataFrame or SciPy sparse matrix. NaN marks a
            missing cell. Large or memory-mapped data go to the device a few batches at a time. A
            model that is fitted on a DataFrame reads later ones by their columns' names.
        trainer: One for all layers, or one for each. By default centered PCD with Adam, whose
            chains jump, or are stratified, where the data form clusters. With labels,
            its objective is that of `hybrid`, with a `generative_weight` of 1. A convolutional or
            conditional RBM trains by CD.
        num_steps: Updates: one count for all layers, or one for each. By default a run ends when
            its score has stopped rising.
        batch_size: Rows an update.
        learning_rate: The highest rate of the default trainer's Adam: one for all layers, or one
            for each. It falls if the chains lag or the score swings, and after a deep fall the
            run goes back to its last good model.
        weight_decay: Likewise, the factor of half the sum of squared weights in its loss. One that
            you give stays as it is.
        valid: Held-out rows. With them the default weight decay adapts, and they take the place of
            training rows in choosing the model to return and when to end. They have no weights,
            so they should look like the training rows after weighting.
        labels: `(rows,)`, for a DBN with labels; -1 for a row without one.
        valid_labels: Those of `valid`, which then count in its score.
        context: `(rows, context_size)`, for a CRBM, in any form that `data` may have.
        valid_context: That of `valid`.
        sample_weight: `(rows,)`. If all are whole numbers, a row of weight 2 counts as two rows.
            Otherwise only their proportions count.
        unstored: `"zero"` or `"missing"`: what the cells are that sparse `data` and `valid` do not
            store. By default they are zeros, but to a `RowwiseRBM`, which `fit` may make of a new
            RBM if most cells are missing.
        draw_states: Whether each batch draws states from values between them, such as a 0 or a 1
            from a grey level. As they are, such values vary less than the chains do, which leaves
            the weights too small.
        first_layer: Stacking leaves a DBN's layers below this one as they are.
        fine_tune: Whether a DBN then trains all its layers, even those, by `dbn.wake_sleep`. One
            that is untied skips the stacking, unless `first_layer` is above 0. This stage has the
            top layer's options, unless those that are given for each layer have one more entry. It
            is the last in the history. A DBM's one stage climbs the likelihood by clamped chains
            unless this is False, and then the mean-field bound. An RBM trains alike either way.
        monitor: A pure function from the model to a dict of arrays, which join each record. While
            a DBN is stacked, it gets the layers so far.
        callback: Called as `callback(model, record)` after each record, with a dict of its values
            and the `stage`, counted from 0. If it returns True, `fit` returns the model so far.
            A step can come twice, if the run goes back.
        checkpoint: A folder in which to save the run as it goes, at its end, and on Ctrl-C or
            SIGTERM. The same call then resumes it, and ends where an unbroken run would.
        checkpoint_seconds: The time between saves.
        progress: Whether to show a bar with the time left; by default in a terminal or a notebook.
        mesh: Devices to train on. Its first axis splits each batch and the chains, and any second
            axis the hidden units. If it spans processes, each makes the same call.

    Returns:
        The trained model, of the family that was given, and its `History`. With `valid`, a stage
        that gains nothing leaves the model as it was, and has a `best_step` of 0. The layers that
        an interrupted run never reached are as they were given.

    Raises:
        DivergenceError: If a parameter becomes NaN or infinite, under a trainer that you passed or
            after eight cuts of the default one's rate. It carries the last good model.

    Examples:
        >>> rows = np.repeat([[0, 0, 0], [1, 1, 1]], 50, axis=0)
        >>> rbm, history = rj.fit(key, rj.init_rbm(key, 3, 2, data=rows), rows)
        >>> round(float(rj.evaluate(key, rbm, rows).log_likelihood), 1)
        -0.7
    """
    arrays = data, valid, labels, context, valid_context, sample_weight, learning_rate, weight_decay
    check_untraced("fit", "rj.train, or rj.greedy_stack for a DBN", key, model, *arrays)
    view, watcher = as_model(model), Watcher(monitor, callback)
    options = Options(trainer, num_steps, batch_size, learning_rate, weight_decay)  # type: ignore[arg-type]
    arguments.check_size(view)
    arguments.check_same_call(
        key,
        view,
        **options._replace(trainer=None)._asdict(),
        valid=valid is None,
        labels=labels,
        valid_labels=valid_labels,
        sample_weight=sample_weight,
        unstored=unstored,
        draw_states=draw_states,
        first_layer=first_layer,
        fine_tune=fine_tune,
        checkpoint=checkpoint is None,
    )
    check_finite_model(model)
    visible = visible_of(view)
    view = view.with_parameters(with_names(model, visible, names_for(visible, data)))
    view = with_names_of(context, view)
    data, valid = (unstored_as_for(view, *x, unstored) for x in [("data", data), ("valid", valid)])
    rows = arguments.training_rows(view, data, sample_weight, labels, context)
    held_out = arguments.validation_rows(view, valid, valid_labels, valid_context)
    draws_states = draw_states and has_means(visible, rows.values)
    view = prepared(view, rows, first_layer)
    call = Call(key, view, rows, held_out, first_layer, fine_tune, draws_states)
    by_stage = arguments.options_by_stage(call, options)
    if holes.may_be_rowwise(call, by_stage[min(by_stage)]):
        try:
            begun_as = model_in(checkpoint)
            call, by_stage[0] = holes.with_holes_settled(call, by_stage[0], _trial, begun_as)
        except KeyboardInterrupt:
            warn("fit was interrupted in its trials, and returns the model that it was given.")
            return model, History({}, settings={})

    with (
        opened_checkpoint(checkpoint, call, checkpoint_seconds) as saved,
        interruptions(exits_on_sigterm=saved is not None) as raise_if_interrupted,
    ):
        stages = Stages(saved.call if saved else call, by_stage, watcher, saved)
        try:
            with _saving(stages):
                _train(stages, progress, raise_if_interrupted)
            if watcher.has_stopped:
                stages.loops[max(stages.loops)].record_the_rest()
            warn_of_the_outcome(stages)
            raise_if_interrupted()
        except KeyboardInterrupt:
            with contextlib.suppress(KeyboardInterrupt):  # a second one skips the validation
                for loop in stages.loops.values():
                    loop.record_the_rest()
            warn(f"fit was interrupted {_where(stages)}, and returns the model so far.")
    return _result(stages)


def _trial(call: Call, options: Options) -> Any:
    """The parameters after a run that nobody watches."""
    stages = Stages(call, {0: options}, Watcher(), None)
    for _, loop in stages:
        collections.deque(loop.run(), maxlen=0)
    return stages.model.parameters


def _train(stages: Stages, progress: bool | None, raise_if_interrupted: Callable[[], None]) -> None:
    """Run the stages to their end, or until the user's callback stops them."""
    for index, loop in stages:
        if loop.is_done:
            continue
        warn_if_tempered_late(index, loop)
        arguments.check_same_stage(saved_form(loop))
        loop.advance(0)  # or the bar would count compiling as training
        stages.watcher.stage = index
        with progress_bar(stages, index, progress) as refresh:
            for _ in loop.run():
                refresh()
                raise_if_interrupted()
                stages.save(only_if_due=True)
        if loop.has_diverged:
            raise DivergenceError(
                f"Training diverged {_where(stages)}: the next update made parameters NaN or "
                f"infinite. {cure_for_divergence(stages, loop)}. This error's .model is the last "
                "good model.",
                *_result(stages),
            )
        if stages.watcher.has_stopped:
            return
        stages.save()


@contextlib.contextmanager
def _saving(stages: Stages) -> Iterator[None]:
    """At the end, whatever brings it. But a save needs all processes, which an error may part."""
    may_save = True
    try:
        yield
    except Exception:
        may_save = not spans_processes()
        raise
    finally:
        if may_save:
            with signals_held():
                stages.save()


def _result(stages: Stages) -> tuple[Any, History]:
    return off_the_mesh((stages.model.parameters, stages.history))


def _where(stages: Stages) -> str:
    index = max(stages.loops, default=min(stages.options))
    place = f"after {stages.loops[index].step if stages.loops else 0} steps"
    return f"{place} of {stages.name_of(index)}" if stages.is_a_stack else place
