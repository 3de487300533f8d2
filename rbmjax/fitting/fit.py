"""`fit`: checked data in, a trained model out."""

import contextlib
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from jax import Array
from jax.sharding import Mesh

from rbmjax._arguments import named_result
from rbmjax._data import ArrayInput, check_finite_model, check_untraced
from rbmjax._families import as_deep, depth
from rbmjax._frames import Names
from rbmjax._hosts import is_leader, spans_processes
from rbmjax._mesh import off_the_mesh, takes_mesh
from rbmjax._reports import warn
from rbmjax.dbm.model import DBM
from rbmjax.dbn.model import DBN
from rbmjax.fitting.cautions import lower_the_rate, warn_if_poor, warn_if_restarted, warn_if_trained
from rbmjax.fitting.checkpoint import Keeper
from rbmjax.fitting.course import Course
from rbmjax.fitting.defaults import Options
from rbmjax.fitting.request import check_request, check_same_stage
from rbmjax.fitting.rows import Rows
from rbmjax.fitting.signals import signals_in_step, sigterm_as_exit
from rbmjax.fitting.stage import Stage
from rbmjax.fitting.store import locked_store
from rbmjax.rbm import RBM
from rbmjax.training.history import History
from rbmjax.training.protocol import Trainer
from rbmjax.units.naming import names_for, with_names

_Model = TypeVar("_Model", RBM, DBN, DBM)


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
    sample_weight: ArrayInput = None,
    draw_states: bool = True,
    first_layer: int = 0,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_seconds: float = 30,
    progress: bool | None = None,
    mesh: Mesh | None = None,
) -> tuple[_Model, History]:
    """Train any model. `history.settings` tells what the defaults were.

    A DBN trains layer by layer or, once it is untied, by up-down. A DBM trains all layers at once.
    After Ctrl-C it warns and returns the model so far. It also warns if training ends worse than
    independent units.

    Args:
        data: `(rows, visible)`, as an array, list, DataFrame or SciPy sparse matrix. NaN marks a
            missing cell. Large or memory-mapped data go to the device a few batches at a time. A
            model that is fitted on a DataFrame reads later ones by their columns' names.
        trainer: One for all layers, or one for each. By default centered PCD with Adam, which
            on clustered data uses trajectory tempering and leaves a `history.ladder`.
        num_steps: Updates: one count for all layers, or one for each.
        batch_size: Rows an update.
        learning_rate: The highest rate of the default trainer's Adam: one for all layers, or one
            for each. If training starts to diverge, that trainer goes back to its last good model
            and carries on at a third of the rate.
        weight_decay: Likewise, the factor of half the sum of squared weights in its loss. One that
            you give stays as it is.
        valid: Held-out rows. With them, the result is the model that scored best along the way,
            the default weight decay adapts, and a run of default length stops if it overfits.
        labels: `(rows,)`, for a DBN with labels; -1 for a row without one.
        valid_labels: Those of `valid`, which then count in its score.
        sample_weight: `(rows,)`. If all are whole numbers, a row of weight 2 counts as two rows.
            Otherwise only their proportions count.
        draw_states: Whether each batch draws states from values between them, such as a 0 or a 1
            from a grey level. If not, the trainer gets those values as they are.
        first_layer: A DBN's layers below this one stay as they are.
        checkpoint: A folder in which to save the run as it goes, at its end, and on Ctrl-C or
            SIGTERM. The same call then resumes it, and ends where an unbroken run would.
        checkpoint_seconds: The time between saves.
        progress: Whether to show a bar with the time left; by default in a terminal or a notebook.
        mesh: Devices to train on. Its first axis splits each batch and the chains, and any second
            axis the hidden units. If it spans processes, each makes the same call.

    Raises:
        DivergenceError: If a parameter becomes NaN or infinite, under a trainer that you passed or
            after eight cuts of the default one's rate. It carries the last good model.
    """
    check_untraced(
        "fit",
        "rj.train, or rj.greedy_stack for a DBN",
        key,
        model,
        data,
        valid,
        labels,
        sample_weight,
        learning_rate,
        weight_decay,
    )
    deep = as_deep(model)
    check_request(
        key,
        deep,
        num_steps=num_steps,
        batch_size=batch_size,
        learning_rate=learning_rate,
        weight_decay=weight_decay,
        valid=valid is None,
        labels=labels,
        valid_labels=valid_labels,
        sample_weight=sample_weight,
        draw_states=draw_states,
        first_layer=first_layer,
        checkpoint=checkpoint is None,
    )
    check_finite_model(deep)
    names = names_for(deep.visible, data)
    deep = with_names(deep, deep.visible, names)
    rows = Rows.checked(deep, data, sample_weight, labels, valid, valid_labels)
    options = Options(trainer, num_steps, batch_size, learning_rate, weight_decay)  # type: ignore[arg-type]
    course = Course(key, deep, rows, first_layer, options, draw_states)
    with contextlib.ExitStack() as stack:
        keeper = None
        if checkpoint is not None:
            store = stack.enter_context(locked_store(checkpoint))
            keeper = Keeper(store, key, course, checkpoint_seconds)
            stack.enter_context(sigterm_as_exit())
        between_pieces = stack.enter_context(signals_in_step())
        warn_if_trained(course)
        try:
            run_course(course, keeper, progress, between_pieces)
            if course.has_diverged:
                raise DivergenceError(
                    f"Training diverged {_where(course)}: the next update made parameters NaN or "
                    f"infinite. {lower_the_rate(course)}. This error's .model is the last good "
                    "model.",
                    *_result(model, course, names),
                )
            warn_if_restarted(course)
            warn_if_poor(course)
            between_pieces()
        except KeyboardInterrupt:
            with contextlib.suppress(KeyboardInterrupt):  # a second one skips the judging
                for stage in course.stages.values():
                    stage.record()
            warn(f"fit was interrupted {_where(course)}, and returns the model so far.")
    return _result(model, course, names)


def run_course(
    course: Course,
    keeper: Keeper | None,
    progress: bool | None,
    between_pieces: Callable[[], None] = lambda: None,
) -> None:
    """Run the stages to their end, or to a divergence."""
    try:
        for index, stage in course.each_stage():
            if keeper:
                keeper.enter(index, stage)
            if stage.is_done:
                continue
            check_same_stage(stage)
            stage.compile()  # or the progress bar would count that as training
            with _progress_bar(progress, course, index, stage) as bar:
                for length in stage.train():
                    if (score := stage.progress.score) is not None:
                        bar.set_postfix(valid=f"{score.valid:.2f}", refresh=False)
                    bar.update(length)
                    between_pieces()
                    if keeper:
                        keeper.save_if_due()
            if stage.has_diverged:
                return
            if keeper:
                keeper.save()
    except Exception:
        if spans_processes():  # the others may be gone, or elsewhere, and a save needs them all
            keeper = None
        raise
    finally:
        if keeper and not course.has_diverged:
            keeper.save()


def _result(model: RBM | DBN | DBM, course: Course, names: Names | None) -> tuple[Any, History]:
    if not isinstance(model, RBM):
        pair: tuple[Any, History] = course.model, course.history
    elif stage := course.stages.get(0):
        pair = stage.model, stage.history
    else:
        pair = model, History({}, settings={})
    return named_result(off_the_mesh(pair), names)


def _where(course: Course) -> str:
    index = max(course.stages, default=min(course.plans))
    place = f"after {course.stages[index].step if course.stages else 0} steps"
    return f"{place} of layers[{index}]" if _is_a_stack(course) else place


def _is_a_stack(course: Course) -> bool:
    return course.is_layered and depth(course.start) > 1


def _progress_bar(progress: bool | None, course: Course, index: int, stage: Stage) -> Any:
    from tqdm import tqdm

    is_notebook = "ipykernel" in sys.modules
    if progress is None:
        progress = is_leader() and (is_notebook or sys.stderr.isatty())
    return tqdm(
        desc=f"fit, layer {index + 1} of {depth(course.start)}" if _is_a_stack(course) else "fit",
        total=stage.plan.num_steps,
        initial=stage.step,
        unit="step",
        file=sys.stdout if is_notebook else None,  # a notebook paints stderr as an error
        disable=not progress,
    )
