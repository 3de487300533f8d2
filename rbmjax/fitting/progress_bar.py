"""The bar that shows a stage's steps, its validation score and the time left."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from rbmjax._core.hosts import is_leader
from rbmjax.fitting.stages import Stages


@contextlib.contextmanager
def progress_bar(stages: Stages, index: int, is_shown: bool | None) -> Iterator[Callable[[], None]]:
    """Gives the function that brings it up to date."""
    from tqdm import tqdm

    loop, depth = stages.loops[index], len(stages.call.model.rbms)
    is_notebook, shown_step = "ipykernel" in sys.modules, loop.step
    if is_shown is None:
        is_shown = is_leader() and (is_notebook or sys.stderr.isatty())
    place = f"layer {index + 1} of {depth}" if index < depth else stages.name_of(index)

    def refresh() -> None:
        nonlocal shown_step
        for name, scores in loop.progress.records.items():
            if name.startswith("valid_"):
                bar.set_postfix(valid=f"{scores[-1]:.2f}", refresh=False)
        change, shown_step = loop.step - shown_step, loop.step
        if change:
            bar.update(change)

    with tqdm(
        desc=f"fit, {place}" if stages.is_a_stack else "fit",
        total=loop.num_steps,
        initial=shown_step,
        unit="step",
        file=sys.stdout if is_notebook else None,  # a notebook paints stderr as an error
        disable=not is_shown,
    ) as bar:
        yield refresh
