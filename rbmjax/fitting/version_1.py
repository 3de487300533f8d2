"""Reading checkpoints of format version 1. Its numbers are that release's, and never change."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from rbmjax import couplings
from rbmjax.fitting import fingerprint
from rbmjax.fitting.fingerprint import Facts
from rbmjax.fitting.run import Run
from rbmjax.fitting.stage import Stage
from rbmjax.fitting.store import Arrays
from rbmjax.rbm.model import RBM
from rbmjax.training.descent import Descent
from rbmjax.training.history import parts_of
from rbmjax.units.scaling import is_recoded

_ADDED_SINCE = (".corrections.", ".num_restarts", ".highest_gain", ".diverged_records")


def migrated_manifest(manifest: dict[str, Any], run: Run, call: Facts) -> dict[str, Any]:
    """The manifest as version 2 would hold it, but for the facts of its stages."""
    stages, saved = manifest["stages"].items(), manifest["call"]
    if any(saved[name] != call[name] for name in ("the model", "first_layer")):
        return manifest  # of another run, which is refused next
    weight = run.data.weight
    scaled = np.ones(len(run.data.values)) if weight is None else weight / weight.mean()
    if saved["sample_weight"] == fingerprint.summary(scaled):
        saved = saved | {"sample_weight": call["sample_weight"]}
    given = manifest["given"]
    if _starts_elsewhere(run):
        given = [*given, fingerprint.facts_of_parameters(run.start.parameters)]
    defaults = {index: _defaults(facts, run, int(index)) for index, facts in stages}
    return manifest | {"call": saved, "given": given, "defaults": defaults}


def facts_of_stage(stage: Stage, saved: Facts) -> Facts:
    """Those that version 1 compared, as it worked them out."""
    facts, trainer = fingerprint.facts_of_stage(stage), stage.plan.options.trainer
    if isinstance(trainer, Descent):
        rbm = parts_of(stage.progress.state.trainer)[0].rbm
        first, *later = _probe(trainer.optimizer, rbm, stage.plan.num_steps).tolist()
        facts |= {"the optimizer's first steps": first, "the optimizer's later steps": later}
    return {name: facts.get(name) for name in saved}


def migrated_arrays(arrays: Arrays, fresh: Arrays) -> Arrays:
    """The arrays under the names that a `fresh` stage has. What it has gained starts afresh."""
    found = {}
    for name, x in fresh.items():
        old = name.replace(".last_good.", ".state.")
        # Up-down on clustered data had a weight decay around its optimisers.
        wrapped = old.replace(".optimizer.", ".optimizer.inner_state.1.")
        if any(part in name for part in _ADDED_SINCE):
            found[name] = x
        elif old in arrays or wrapped in arrays:
            found[name] = arrays[old if old in arrays else wrapped]
    return arrays | found


def _starts_elsewhere(run: Run) -> bool:
    """Whether `init_rbm` makes another model than it did: for spins, or from counted rows."""
    has_spins = any(is_recoded(rbm.visible) or is_recoded(rbm.hidden) for rbm in run.start.rbms)
    return has_spins or run.data.has_counts


def _defaults(facts: Facts, run: Run, index: int) -> dict[str, Any]:
    """The settings that the release chose. It did not note which, so its rules must tell."""
    weight, size = run.data.weight, math.prod(run.plans[index].part.rbm.weights.shape)
    num_rows = len(run.data.values) if weight is None else np.count_nonzero(weight)
    wanted = max(int(400 * (num_rows / facts["batch_size"])), 3_000)
    length = min(wanted, max(2 * 10**9 // size, 20_000), 100_000)
    if facts.get("sampler") == "trajectory_tempering":
        length = min(2 * wanted, 20_000)
    chosen = {"batch_size": 128, "num_steps": length}
    kept = {name: value for name, value in facts.items() if chosen.get(name, value) == value}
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
