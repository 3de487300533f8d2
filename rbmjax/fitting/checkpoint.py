"""Saving a fit as it goes, and taking it up again."""

import time
from typing import Any

import jax
import numpy as np
from jax import Array

from rbmjax._core.hosts import check_same_everywhere, failing_together, gathered, is_leader, to_host
from rbmjax.fitting import fingerprint, version_1
from rbmjax.fitting.run import Run
from rbmjax.fitting.stage import Stage
from rbmjax.fitting.store import Arrays, Store
from rbmjax.rbm.family import visible_of
from rbmjax.tables.table import Table

_MOST_DIFFERENCES = 8
_FOR_TABLES = (
    " If an earlier release made its Table, make this one with version=2 and, if that had only "
    "Gaussian numbers, with kinds='gaussian' too."
)


class Checkpointer:
    """Puts `run` where the store's newest checkpoint left it, and saves it when asked."""

    def __init__(self, store: Store, key: Array, run: Run, seconds: float) -> None:
        self._store, self._run, self._seconds = store, run, seconds
        self._call = fingerprint.facts_of_call(key, run)
        self._stages: dict[int, fingerprint.Facts] = {}
        self._given = [fingerprint.facts_of_parameters(run.start.parameters)]  # by each call so far
        with failing_together():
            found = store.read_newest()
        check_same_everywhere(
            "Pass a folder that all of them can read.", checkpoint=found and found[0]["returned"]
        )
        if found:
            self._resume(*found)
        self._saved, self._saved_at = self._position(), time.monotonic()

    def enter(self, index: int, stage: Stage) -> None:
        """Note a stage's settings, before its first step."""
        if not stage.is_done:
            self._store.check_writable()
        if index not in self._stages:
            self._stages[index] = fingerprint.facts_of_stage(stage)

    def save_if_due(self) -> None:
        if any(gathered(time.monotonic() - self._saved_at >= self._seconds)):
            self.save()

    def save(self) -> None:
        if self._position() == self._saved:
            return
        run, stages = self._run, {i: self._run.stages[i] for i in self._stages}
        # A notebook's cell passes back the model that the interrupted call returned.
        best = [stage.progress.best.model for stage in stages.values()]
        models = run.model, run.start.with_trained(run.first_layer, best)
        for index, stage in stages.items():
            if stage.plan.is_default:  # its sampler may have changed
                self._stages[index] = fingerprint.facts_of_stage(stage)
        manifest = {
            "call": self._call,
            "stages": {str(index): facts for index, facts in self._stages.items()},
            "defaults": {str(index): stage.first_plan.defaults for index, stage in stages.items()},
            "metrics": {str(index): [*stage.progress.records] for index, stage in stages.items()},
            "given": self._given,
            "returned": [fingerprint.facts_of_parameters(model.parameters) for model in models],
        }
        progress = {str(index): stage.progress for index, stage in stages.items()}
        arrays = _flatten({"start": run.start.parameters, "stages": progress})
        if any(gathered(is_leader() and self._store.write(manifest, arrays))):
            self._saved = self._position()
        self._saved_at = time.monotonic()

    def _position(self) -> list[tuple[int, int, bool]]:
        stages = [stage for stage in self._run.stages.values() if stage.step]
        return [(stage.step, stage.progress.num_restarts, stage.is_done) for stage in stages]

    def _resume(self, manifest: dict[str, Any], arrays: Arrays) -> None:
        run = self._run
        if manifest["format_version"] == 1:
            manifest = version_1.migrated_manifest(manifest, run, self._call)
        is_returned = any(fingerprint.agree(x, self._given[0]) for x in manifest["returned"])
        if is_returned and manifest["call"]["the model"] != self._call["the model"]:
            raise ValueError(
                f"The run in {self._store.folder} has untied its model since it began. To resume "
                "it, pass the model that it began with, not the one that it returned."
            )
        self._refuse(*fingerprint.differences(manifest["call"], self._call).values())
        if any(fingerprint.agree(known, self._given[0]) for known in manifest["given"]):
            self._given = manifest["given"]
        elif is_returned:
            self._given += manifest["given"]
        else:
            self._refuse("the model's parameters: they are not those that it began or stopped at")
        if not set(map(int, manifest["stages"])) <= run.plans.keys():
            self._refuse("fine_tune: True there, but False here")
        run.start = run.start.with_parameters(self._filled(run.start.parameters, "start", arrays))
        for index, defaults in manifest["defaults"].items():
            run.adopt(int(index), defaults, manifest["stages"][index]["num_steps"])
        for _, (index, stage) in zip(manifest["stages"], run.each_stage(), strict=False):
            self._check_stage(manifest, index, stage)
            prefix, names = f"stages.{index}", manifest["metrics"][str(index)]
            if manifest["format_version"] == 1:
                arrays = version_1.migrated_arrays(arrays, _flatten({prefix: stage.progress}))
            records = {name: arrays[f"{prefix}.records.{name.replace('/', '.')}"] for name in names}
            stage.progress = self._filled(stage.progress, prefix, arrays)._replace(records=records)

    def _check_stage(self, manifest: dict[str, Any], index: int, stage: Stage) -> None:
        saved = manifest["stages"][str(index)]
        ours = self._stages[index] = fingerprint.facts_of_stage(stage)
        if manifest["format_version"] == 1:
            ours = version_1.facts_of_stage(stage, saved)
        found = fingerprint.differences(saved, ours)
        if str(index + 1) not in manifest["stages"] and stage.plan.num_steps > saved["num_steps"]:
            found = {x: found[x] for x in found if not fingerprint.follows_num_steps(x, stage)}
        where = f" in {self._run.name_of(index)}" if len(self._run.plans) > 1 else ""
        self._refuse(*(difference + where for difference in found.values()))

    def _filled(self, template: Any, prefix: str, arrays: Arrays) -> Any:
        def leaf(path: Any, like: Any) -> Any:
            name, shape = f"{prefix}.{_name(path)}", np.shape(_as_numbers(like))
            if 0 in shape:
                return like
            if name not in arrays or arrays[name].shape != shape:
                self._refuse(f"the trainer's state: it has no {name} of shape {shape}")
            if not hasattr(like, "shape"):
                return arrays[name].item()
            found = _placed_like(_as_numbers(like), arrays[name])
            if _is_key(like):
                return jax.random.wrap_key_data(found, impl=jax.random.key_impl(like))
            return found

        return jax.tree.map_with_path(leaf, template)

    def _refuse(self, *differences: str) -> None:
        if differences:
            rest = len(differences) - _MOST_DIFFERENCES
            shown = [*differences[:_MOST_DIFFERENCES], *[f"and {rest} more"] * (rest > 0)]
            raise ValueError(
                f"The checkpoint in {self._store.folder} is from another run. It differs in "
                f"{'; '.join(shown)}. Repeat that run's call, in which only the num_steps of "
                "the last layer begun may grow, or pass another folder."
                + _FOR_TABLES
                * isinstance(visible_of(self._run.start), Table)
            )


def _flatten(tree: Any) -> Arrays:
    """Each array, by its path. orbax cannot hold an empty one, and need not."""
    arrays = {
        _name(path): to_host(_as_numbers(leaf)) for path, leaf in jax.tree.leaves_with_path(tree)
    }
    return {name: x for name, x in arrays.items() if x.size}


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".").replace("/", ".")


def _as_numbers(leaf: Any) -> Any:
    return jax.random.key_data(leaf) if _is_key(leaf) else leaf


def _placed_like(like: Any, x: np.ndarray) -> Array:
    if getattr(like, "committed", False):
        return jax.make_array_from_callback(x.shape, like.sharding, x.__getitem__, x.dtype)
    return jax.device_put(x)


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
