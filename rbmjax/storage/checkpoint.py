"""Saving a fit as it goes, and taking it up again."""

import contextlib
import time
from collections.abc import Iterable, Iterator
from typing import Any

from rbmjax._core.cures import cure
from rbmjax._core.hosts import check_same_everywhere, failing_together, gathered, is_leader
from rbmjax.rbm.family import Model, visible_of
from rbmjax.storage import facts, masks, migrations
from rbmjax.storage.arrays import filled, flattened
from rbmjax.storage.facts import Call, Facts, SavedStage
from rbmjax.storage.folder import Folder, locked_folder
from rbmjax.tables.table import Table

_MOST_DIFFERENCES = 8


class Checkpoint:
    """The run in a folder, which must be that of this call, or a new one if there is none.

    Attributes:
        call: With any default that has changed as it was for that run.
        start: The model that the run began with.
        defaults: The settings that `fit` chose, for each stage that had begun.
    """

    def __init__(self, folder: Folder, call: Call, seconds: float) -> None:
        self._folder, self._call, self._seconds = folder, facts.of_call(call), seconds
        self.call, self.start, self._saved_at = call, call.model, time.monotonic()
        self.defaults: dict[int, dict[str, Any]] = {}
        self._given = [facts.of_parameters(call.model.parameters)]  # by each call so far
        self._first_facts: dict[int, Facts] = {}
        self._saved: dict[int, Any] = {}  # each stage's progress, as it was last saved or resumed
        with failing_together():
            found = folder.read_newest()
        check_same_everywhere(
            "Pass a folder that all of them can read.", checkpoint=found and found[0]["returned"]
        )
        if found:
            self._manifest, self._arrays = migrations.migrated(*found, call, self._call)
            if call.fine_tune is None and "fine_tune" not in self._manifest["stages"].get("0", ()):
                self.call = call._replace(fine_tune=False)
            self._check_call(call)
            self.start = call.model.with_parameters(self._filled(call.model.parameters, "start"))
            self.defaults = {int(i): x for i, x in self._manifest["defaults"].items()}
            self._steps = {i: int(self._arrays[f"stages.{i}.state.step"]) for i in self.defaults}

    def _is_lengthened(self, index: int, num_steps: int) -> bool:
        """A default length was only a limit, so any count beyond the step reached is longer."""
        saved = self._manifest["stages"][str(index)]["num_steps"]
        is_a_limit = "num_steps" in self.defaults[index] and num_steps != saved
        return num_steps > (self._steps[index] if is_a_limit else saved)

    def has_outdated_scores(self, index: int, num_steps: int) -> bool:
        """Before version 3 they came from plain AIS, which flatters a model with a far mode."""
        if index not in self.defaults:
            return False
        return self._manifest["format_version"] < 3 or self._is_lengthened(index, num_steps)

    def resume(self, index: int, stage: SavedStage, where: str) -> Any:
        """The saved progress of a stage that has yet to take a step, or else its own."""
        self._first_facts[index], progress = facts.of_stage(stage), stage.progress
        if index in self.defaults:
            self._check_stage(index, stage, where)
            prefix, version = f"stages.{index}", self._manifest["format_version"]
            fresh = flattened({prefix: progress})
            self._arrays = migrations.completed(version, self._arrays, fresh)
            records = {
                name: self._arrays[f"{prefix}.records.{name.replace('/', '.')}"]
                for name in self._manifest["metrics"][str(index)]
            }
            progress = self._filled(progress, prefix)._replace(records=records)
        if index == max(self.defaults, default=index):
            self._arrays = {}  # all have been read
        self._saved[index] = progress
        return progress

    def check_writable(self) -> None:
        if not self._folder.is_writable:
            raise PermissionError(
                f"{self._folder.path} is read-only, and holds no run that has finished this call. "
                "Copy it to where you can write, and pass the copy as checkpoint."
            )

    def is_due(self) -> bool:
        return any(gathered(time.monotonic() - self._saved_at >= self._seconds))

    def save(self, stages: dict[int, SavedStage], returned: Iterable[Model]) -> None:
        """If any stage has moved. A later call may start from one of the `returned` models."""
        if all(stage.progress is self._saved[i] for i, stage in stages.items()):
            return
        manifest = {
            "call": self._call,
            # The default trainer's sampler may have changed.
            "stages": {
                i: facts.of_stage(x) if x.trainer is None else self._first_facts[i]
                for i, x in stages.items()
            },
            "defaults": {
                i: {name: value for name, value in x.settings.items() if name not in x.given}
                for i, x in stages.items()
            },
            "metrics": {i: [*x.progress.records] for i, x in stages.items()},
            "given": self._given,
            "returned": [facts.of_parameters(model.parameters) for model in returned],
        }
        progress = {i: x.progress for i, x in stages.items()}
        arrays = flattened({"start": self.start.parameters, "stages": progress})
        if any(gathered(is_leader() and self._folder.write(manifest, arrays))):
            self._saved = progress
        self._saved_at = time.monotonic()

    def _check_call(self, call: Call) -> None:
        manifest, (ours,) = self._manifest, self._given
        is_returned = any(facts.agree(x, ours) for x in manifest["returned"])
        if is_returned and manifest["call"]["the model"] != self._call["the model"]:
            raise ValueError(
                f"The run in {self._folder.path} has untied its model since it began. To resume "
                "it, pass the model that it began with, not the one that it returned."
            )
        self._refuse(*facts.differences(manifest["call"], self._call).values())
        is_given = any(facts.agree(x, ours) for x in manifest["given"])
        if not (is_given or is_returned):
            self._refuse("the model's parameters: they are not those that it began or stopped at")
        self._given = manifest["given"] if is_given else [ours, *manifest["given"]]
        trainables = call.model.trainables(call.first_layer, call.fine_tune)
        if not set(map(int, manifest["stages"])) <= trainables.keys():
            self._refuse("fine_tune: True there, but False here")

    def _check_stage(self, index: int, stage: SavedStage, where: str) -> None:
        saved, version = self._manifest["stages"][str(index)], self._manifest["format_version"]
        ours = migrations.comparable_facts(version, stage, self._first_facts[index], saved)
        found = facts.differences(saved, ours)
        if index == max(self.defaults) and self._is_lengthened(index, stage.settings["num_steps"]):
            found = {x: found[x] for x in found if not facts.follows_num_steps(x)}
        self._refuse(*(difference + where for difference in found.values()))

    def _filled(self, template: Any, prefix: str) -> Any:
        if self._manifest["format_version"] < 3:
            self._arrays |= masks.on_their_edges({prefix: template}, self._arrays)
        try:
            return filled(template, prefix, self._arrays)
        except LookupError as error:
            self._refuse(f"the trainer's state: {error}")

    def _refuse(self, *differences: str) -> None:
        if not differences:
            return
        rest = len(differences) - _MOST_DIFFERENCES
        shown = [*differences[:_MOST_DIFFERENCES], *[f"and {rest} more"] * (rest > 0)]
        for_tables = cure(
            " If an earlier release made its Table, make this one with version=2 and, if that had "
            "only Gaussian numbers, with kinds='gaussian' too.",
            in_flags=" If an earlier release began it, pass --table-version 2 and, if that had "
            "only Gaussian numbers, --kind gaussian too.",
        )
        raise ValueError(
            f"The checkpoint in {self._folder.path} is from another run. It differs in "
            f"{'; '.join(shown)}. Repeat that run's call, in which only the num_steps of the last "
            "layer begun may grow, or pass another folder."
            + (for_tables if isinstance(visible_of(self.start), Table) else "")
        )


def model_in(path: Any) -> str | None:
    """The description of the model that the run in this folder trains, if there is one."""
    if path is None:
        return None
    with locked_folder(path) as folder, failing_together():
        found = folder.read_newest()
    return found and found[0]["call"]["the model"]


@contextlib.contextmanager
def opened_checkpoint(path: Any, call: Call, seconds: float) -> Iterator[Checkpoint | None]:
    if path is None:
        yield None
    else:
        with locked_folder(path) as folder:
            yield Checkpoint(folder, call, seconds)
