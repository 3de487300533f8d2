"""What a checkpoint must agree on with the call that resumes it, as plain values."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from rbmjax._core.constants import Constant
from rbmjax._core.hosts import to_host
from rbmjax._core.printing import cut
from rbmjax.couplings import Couplings
from rbmjax.data.batch import Batch
from rbmjax.data.labels import Labels
from rbmjax.data.source import Chunks, Source, map_chunks
from rbmjax.rbm.family import Model
from rbmjax.rbm.model import RBM
from rbmjax.storage.probes import probe_optimizer, probe_penalty
from rbmjax.training.descent import Descent
from rbmjax.training.history import parts_of
from rbmjax.units.matching import parameter_dtype

Facts = dict[str, Any]

_TOLERANCE = 1e-4  # relative; another processor rounds in another way


class Call(NamedTuple):
    """The arguments of `fit` that all its stages share, once checked."""

    key: Array
    model: Model
    data: Batch
    valid: Batch | None
    first_layer: int
    fine_tune: bool | None
    draws_states: bool


class SavedStage(NamedTuple):
    """What a checkpoint takes of one stage."""

    settings: dict[str, Any]
    given: Collection[str]  # the names of those that the user chose
    trainer: Any  # the user's, or None
    is_fine_tuning: bool
    progress: Any  # a pytree, with the `TrainState` as its `state`, and its `records`

    @property
    def first_rbm(self) -> RBM:
        return parts_of(self.progress.state.trainer)[0].rbm


def of_call(call: Call) -> Facts:
    data, valid = call.data, call.valid or Batch(None)
    return {
        "data": summary(data.values),
        "sample_weight": summary(data.weight),
        "labels": summary(data.labels),
        "valid": summary(valid.values),
        "valid_labels": summary(valid.labels),
        "context": summary(data.context),
        "valid_context": summary(valid.context),
        "key": jax.random.key_data(call.key).tolist(),
        "the model": f"a {parameter_dtype(call.model.parameters)} {call.model.describe()}",
        "the kind of weights": _kinds_of_weights(call.model.parameters) or None,
        "first_layer": call.first_layer,
        "draw_states": call.draws_states,
    }


def _kinds_of_weights(tree: Any) -> list[str]:
    """The static fields of any `Couplings`, such as a graph's edges, that can be told as text."""
    nodes = jax.tree.leaves(tree, is_leaf=lambda x: isinstance(x, Couplings))
    couplings = [node for node in nodes if isinstance(node, Couplings)]
    fields = [x for node in couplings for _, x in sorted(vars(node).items())]
    return [repr(x) for x in fields if _is_plain(x)] + (_kinds_of_weights(fields) if fields else [])


def _is_plain(x: Any) -> bool:
    """Not so a tuple of arrays, whose text changes as they train."""
    if isinstance(x, tuple):
        return all(map(_is_plain, x))
    return isinstance(x, Constant | int | float | str | np.generic)


def of_stage(stage: SavedStage, probed: RBM | None = None) -> Facts:
    """With a trainer of the user's, the stage must have yet to take a step."""
    facts = stage.settings | ({"fine_tune": True} if stage.is_fine_tuning else {})
    if stage.trainer is None:  # its settings describe it
        del facts["precision"]  # it suits the machine
        return facts | {"trainer": "the default"}
    for name, value in _fields("trainer", stage.trainer):
        if not hasattr(value, "update"):
            facts[name] = value
            continue
        # A user's own trainer may give its optimiser something other than the model.
        with contextlib.suppress(AttributeError, LookupError, TypeError, ValueError):
            first, *later = probe_optimizer(
                value, probed or stage.first_rbm, facts["num_steps"]
            ).tolist()
            whose = f"the {name.removeprefix('trainer.')}'s"
            facts |= {f"{whose} first steps": first, f"{whose} later steps": later}
    if isinstance(stage.trainer, Descent):
        facts["the penalty"] = probe_penalty(stage.trainer, stage.first_rbm).tolist()
    return facts


def follows_num_steps(name: str) -> bool:
    """Whether a longer run has another value for this fact."""
    return name == "num_steps" or name.endswith("later steps")


def of_parameters(tree: Any) -> list[float]:
    """Each array's length, and that less its component along a fixed line."""
    arrays = (to_host(x).astype(np.float64).ravel() for x in jax.tree.leaves(tree))
    pairs = [(np.sqrt(np.sum(x**2)), np.sum(x * np.cos(np.arange(x.size)))) for x in arrays]
    return [float(value) for length, along in pairs for value in (length, 10 * length - along)]


def differences(saved: Facts, ours: Facts) -> dict[str, str]:
    """For each fact that differs, how it does."""
    pairs = {name: (saved.get(name), ours.get(name)) for name in saved | ours}
    return {name: f"{name}: {_contrast(*pair)}" for name, pair in pairs.items() if not agree(*pair)}


def agree(old: Any, new: Any) -> bool:
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(agree, old, new))
    if isinstance(old, float) and isinstance(new, float):
        return bool(np.isclose(old, new, rtol=_TOLERANCE, atol=0, equal_nan=True))
    return bool(old == new)


def _contrast(old: Any, new: Any) -> str:
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new) > 2:
        return next(_contrast(*pair) for pair in zip(old, new, strict=True) if not agree(*pair))
    return f"{cut(_shown(old))} there, but {cut(_shown(new))} here"


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_shown, value))}]"
    return f"{value:.5g}" if isinstance(value, float) else str(value)


def summary(rows: Any) -> str | None:
    """The shape and a hash of the values, whatever type holds them."""
    if rows is None:
        return None
    rows = rows.codes if isinstance(rows, Labels) else rows

    def digest(chunks: Chunks) -> int:
        """A sum over chunks, so that it does not depend on which process reads which."""
        total = 0
        for place, cells in chunks:
            cells = cells.astype(np.float32)
            cells[np.isnan(cells)] = np.nan  # one pattern of bits for all
            total += int(hashlib.sha256(b"%d %b" % (place.start, cells.tobytes())).hexdigest(), 16)
        return total

    table = rows if isinstance(rows, Source) else np.asarray(rows)[:, None]
    return f"shape {rows.shape} with hash {sum(map_chunks(table, digest)) % 2**64:016x}"


def _fields(name: str, node: Any) -> Iterator[tuple[str, Any]]:
    """The class of a trainer or a sampler, and its fields: plain values, arrays, optimisers."""
    is_optimizer = hasattr(node, "init") and hasattr(node, "update") and not hasattr(node, "step")
    if node is None or is_optimizer or isinstance(node, int | float | str | np.generic):
        yield name, node
    elif isinstance(node, Array | np.ndarray) and jnp.issubdtype(node.dtype, jnp.number):
        yield name, of_parameters(node)
    elif isinstance(node, np.dtype):
        yield name, str(node)
    elif type(node) is tuple:
        for index, item in enumerate(node):
            yield from _fields(f"{name}[{index}]", item)
    elif hasattr(node, "step"):
        yield name, type(node).__name__.lstrip("_")
        is_dataclass = dataclasses.is_dataclass(node)
        names = (
            [f.name for f in dataclasses.fields(node)]
            if is_dataclass
            else getattr(node, "_fields", ())
        )
        for field in names:
            if field != "penalty":
                yield from _fields(f"{name}.{field}", getattr(node, field))
