"""Reading checkpoints of earlier format versions. The numbers here never change."""

import functools
import math
import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from rbmjax import couplings
from rbmjax.couplings.edges import Edges
from rbmjax.rbm.model import RBM
from rbmjax.storage import facts
from rbmjax.storage.arrays import Arrays
from rbmjax.storage.facts import Call, Facts, SavedStage
from rbmjax.storage.masks import as_matrices
from rbmjax.training.descent import Descent
from rbmjax.units.scaling import is_recoded

_RENAMED_IN_3 = {
    r"^(stages\.\d+\.)best_ladder\.": r"\1best.ladder.",
    r"^(stages\.\d+\.)highest\.": r"\1best.score.",
    r"^(stages\.\d+\.)(last_good\.|num_restarts$)": r"\1backtracking.\2",
    r"\.chains\.cells\.(centres|scales)$": r".chains.regions.\1",
    r"\.chains\.of_cell$": ".chains.of_region",
}
_ADDED_IN_3 = (
    ".backtracking.highest.",
    ".backtracking.num_falls",
    ".hyperparams.least_pull",
    ".patience.",
    ".pace.",
    ".is_jumping",
    ".is_stuck",
)
_PATIENCE_BEFORE_3, _STALLS_THAT_END_A_RUN = 5, 5
_ADDED_IN_2 = (".corrections.", ".num_restarts")


def migrated(
    manifest: dict[str, Any], arrays: Arrays, call: Call, ours: Facts
) -> tuple[dict[str, Any], Arrays]:
    """As today's version would hold them, but for what the two functions below mend."""
    version = manifest["format_version"]
    if version == 1:
        manifest = _manifest_of_version_1(manifest, call, ours)
    if version < 3:
        is_rbm = isinstance(call.model.parameters, RBM)  # it was held as a DBN of one layer
        renamed = _RENAMED_IN_3 | ({r"^start\.layers\.0\.": "start."} if is_rbm else {})
        for old, new in (renamed | _of_tempering(manifest)).items():
            arrays = {re.sub(old, new, name): x for name, x in arrays.items()}
        manifest = manifest | {
            part: _with_old_adam(manifest, part) for part in ("stages", "defaults")
        }
        manifest = _with_edges(manifest, call.model.parameters, ours)
    return manifest, arrays


def _with_edges(manifest: dict[str, Any], start: Any, ours: Facts) -> dict[str, Any]:
    """A mask was known by its matrix of weights."""
    old, new = map(facts.of_parameters, (as_matrices(start), start))
    known = {
        part: [new if facts.agree(x, old) else x for x in manifest[part]]
        for part in ("given", "returned")
    }
    kind = "the kind of weights"
    return manifest | known | {"call": manifest["call"] | {kind: ours[kind]}}


def _of_tempering(manifest: dict[str, Any]) -> dict[str, str]:
    """Where the default trainer tempered, it chained a second transformation after Adam."""
    return {
        rf"^(stages\.{i}\..*\.optimizer(\.inner_state\.1)?)\.0\.(\d\.)": r"\1.\3"
        for i, stage in manifest["stages"].items()
        if stage.get("sampler") == "trajectory_tempering"
    }


def _with_old_adam(manifest: dict[str, Any], part: str) -> dict[str, Any]:
    """The default trainer had momentum, and a plain decay."""
    settings = {"momentum": 0.9, "least_pull": None}
    return {
        i: x | (settings if "num_sweeps" in manifest["stages"][i] else {})
        for i, x in manifest[part].items()
    }


def comparable_facts(version: int, stage: SavedStage, ours: Facts, saved: Facts) -> Facts:
    """Those of a stage that this version compared, as it worked them out."""
    if version > 1:
        has_masks = version == 2 and isinstance(stage.first_rbm.weights, Edges)
        return facts.of_stage(stage, as_matrices(stage.first_rbm)) if has_masks else ours
    if isinstance(stage.trainer, Descent):
        first, *later = _probe(stage.trainer.optimizer, stage.first_rbm, ours["num_steps"]).tolist()
        ours = ours | {"the optimizer's first steps": first, "the optimizer's later steps": later}
    return {name: ours.get(name) for name in saved}


def completed(version: int, arrays: Arrays, fresh: Arrays) -> Arrays:
    """With all that a `fresh` stage has. What it has gained since that version starts afresh."""
    added = (_ADDED_IN_3 if version < 3 else ()) + (_ADDED_IN_2 if version < 2 else ())
    found = {name: x for name, x in fresh.items() if any(part in name for part in added)}
    for name in fresh.keys() - found.keys() if version == 1 else ():
        old = name.replace(".backtracking.last_good.", ".state.")
        # Up-down on clustered data had a weight decay around its optimisers.
        wrapped = old.replace(".optimizer.", ".optimizer.inner_state.1.")
        if old in arrays or wrapped in arrays:
            found[name] = arrays[old if old in arrays else wrapped]
    return _with_rules_of_version_3(arrays | found, fresh) if version < 3 else arrays


def _with_rules_of_version_3(arrays: Arrays, fresh: Arrays) -> Arrays:
    """The average starts at the model, and a run that had stopped for overfitting stays so."""
    found = {name: x for name, x in fresh.items() if ".best.score." in name and name not in arrays}
    for name in fresh:
        stage, _, rest = name.partition(".average.")
        if rest == "step":
            found[name] = arrays[f"{stage}.state.step"]
        elif rest:
            _, index, path = rest.split(".", 2)
            places = (f"{stage}.state.trainer{x}.rbm.{path}" for x in ("", f".parts.{index}"))
            found.update((name, arrays[x]) for x in places if x in arrays)
        count = arrays.get(name.replace(".patience.num_stalls", ".overfit_records"), 0)
        if name.endswith(".patience.num_stalls") and count >= _PATIENCE_BEFORE_3:
            found[name] = np.array(_STALLS_THAT_END_A_RUN)
    return arrays | found


def _manifest_of_version_1(manifest: dict[str, Any], call: Call, ours: Facts) -> dict[str, Any]:
    saved, given, weight = manifest["call"], manifest["given"], call.data.weight
    if any(saved[name] != ours[name] for name in ("the model", "first_layer")):
        return manifest  # of another run, which is refused next
    scaled = np.ones(len(call.data.values)) if weight is None else weight / weight.mean()
    if saved["sample_weight"] == facts.summary(scaled):
        saved = saved | {"sample_weight": ours["sample_weight"]}
    if _starts_elsewhere(call):
        given = [*given, facts.of_parameters(call.model.parameters)]
    defaults = {i: _defaults(stage, call, int(i)) for i, stage in manifest["stages"].items()}
    return manifest | {"call": saved, "given": given, "defaults": defaults}


def _starts_elsewhere(call: Call) -> bool:
    """Whether `init_rbm` makes another model than in version 1: for spins, or from counted rows."""
    has_spins = any(is_recoded(rbm.visible) or is_recoded(rbm.hidden) for rbm in call.model.rbms)
    return has_spins or call.data.has_counts


def _defaults(stage: Facts, call: Call, index: int) -> dict[str, Any]:
    """The settings that version 1 chose. It did not note which, so its rules must tell."""
    rbm = call.model.trainables(call.first_layer, call.fine_tune)[index].rbm
    weight, size = call.data.weight, math.prod(rbm.weights.shape)
    num_rows = len(call.data.values) if weight is None else np.count_nonzero(weight)
    wanted = max(int(400 * (num_rows / stage["batch_size"])), 3_000)
    length = min(wanted, max(2 * 10**9 // size, 20_000), 100_000)
    if stage.get("sampler") == "trajectory_tempering":
        length = min(2 * wanted, 20_000)
    chosen = {"batch_size": 128, "num_steps": length}
    kept = {name: value for name, value in stage.items() if chosen.get(name, value) == value}
    return kept | {"num_replicas": 16}


@functools.partial(jax.jit, static_argnums=0)
def _probe(optimizer: optax.GradientTransformation, rbm: RBM, num_steps: int) -> Array:
    def distance(count: Array) -> Array:
        def at_count(x: Array) -> Array:
            return count.astype(x.dtype) if x.dtype == jnp.int32 and not x.shape else x

        def step(moments: Any, slope: Array) -> tuple[Any, Array]:
            slopes, parameters = (optax.tree.full_like(rbm, x) for x in (slope, 100))
            steps, moments = optimizer.update(slopes, jax.tree.map(at_count, moments), parameters)
            return moments, abs(couplings.dense(steps.weights)).mean()

        return jax.lax.scan(step, optimizer.init(rbm), jnp.array([0.3, 0.01, 0.1]))[1].sum()

    return jax.lax.map(distance, jnp.arange(5) * (num_steps // 5))
