"""The loop on the host: each stage in turn, with its progress bar and its checkpoints."""

import sys
from collections.abc import Callable
from typing import Any

from rbmjax._core.hosts import is_leader, spans_processes
from rbmjax.fitting.checkpoint import Checkpointer
from rbmjax.fitting.request import check_same_stage
from rbmjax.fitting.run import Run
from rbmjax.fitting.stage import Stage


def train_stages(
    run: Run,
    checkpointer: Checkpointer | None,
    progress: bool | None,
    between_pieces: Callable[[], None] = lambda: None,
) -> None:
    """Run the stages to their end, to a divergence, or until the user's callback stops them."""
    try:
        for index, stage in run.each_stage():
            if checkpointer:
                checkpointer.enter(index, stage)
            if stage.is_done:
                continue
            check_same_stage(stage)
            stage.compile()  # or the progress bar would count that as training
            with _progress_bar(progress, run, index, stage) as bar:
                for length in stage.train():
                    if (score := stage.progress.score) is not None:
                        bar.set_postfix(valid=f"{score.valid:.2f}", refresh=False)
                    bar.total = stage.plan.num_steps
                    bar.update(length)
                    between_pieces()
                    if checkpointer:
                        checkpointer.save_if_due()
            if stage.has_diverged or run.watcher.has_stopped:
                return
            if checkpointer:
                checkpointer.save()
    except Exception:
        if spans_processes():  # the others may be gone, or elsewhere, and a save needs them all
            checkpointer = None
        raise
    finally:
        if checkpointer and not run.has_diverged:
            checkpointer.save()


def _progress_bar(progress: bool | None, run: Run, index: int, stage: Stage) -> Any:
    from tqdm import tqdm

    is_notebook = "ipykernel" in sys.modules
    if progress is None:
        progress = is_leader() and (is_notebook or sys.stderr.isatty())
    depth = len(run.start.rbms)
    place = f"layer {index + 1} of {depth}" if index < depth else run.name_of(index)
    return tqdm(
        desc=f"fit, {place}" if run.is_a_stack else "fit",
        total=stage.plan.num_steps,
        initial=stage.step,
        unit="step",
        file=sys.stdout if is_notebook else None,  # a notebook paints stderr as an error
        disable=not progress,
    )
