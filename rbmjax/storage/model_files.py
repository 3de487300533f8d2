"""Model files: safetensors, with the model's structure as JSON in the header."""

import dataclasses
import json
import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy

from rbmjax._core.checks import local_path
from rbmjax._core.constants import Constant
from rbmjax._core.files import write_atomically
from rbmjax._core.hosts import to_host
from rbmjax._core.printing import some, warn
from rbmjax._core.registry import TYPES, name_in_files
from rbmjax.rbm.family import as_model
from rbmjax.sampling.ladder import Ladder, check_ladder
from rbmjax.storage.arrays import checksum
from rbmjax.storage.masks import edges_from_masked
from rbmjax.tables.naming import names_of

_FORMAT = "rbmjax"
_FORMAT_VERSION = 3
_OURS = ("_kind", "_names")  # the fields of UnitsBase
_MOVED = ("._centres", ".pairs")  # version 2 has the first, and lacks the second


def save(path: str | os.PathLike[str], model: Any) -> None:
    """Write a model or a ladder. A reader finds the old file or the new one, never a part.

    If the weights are split over processes, all must call it, since it gathers them.

    Args:
        path: A local file, whose folder is made if need be.
        model: An RBM, a DBN, a DBM, a CRBM or a `Ladder`. Of a CRBM's encoder, only the
            parameters are written: see `crbm.with_encoder`.

    Examples:
        >>> rj.save('model.safetensors', rj.init_rbm(key, 3, 2))
    """
    path = local_path("path", path)
    _check_parts(model)
    tensors: dict[str, np.ndarray] = {}
    structure = json.dumps(_encode(model, "model", tensors))
    header = {
        "format": _FORMAT,
        "format_version": str(_FORMAT_VERSION),
        "structure": structure,
        "crc32": checksum(structure, tensors),
    }
    write_atomically(path, safetensors.numpy.save(tensors, metadata=header))


def load(path: str | os.PathLike[str]) -> Any:
    """Read the model or the ladder that `save` wrote. Nothing in the file is run.

    Args:
        path: A local file.

    Returns:
        What was saved, with JAX arrays.

    Examples:
        >>> rj.save('model.safetensors', rj.init_rbm(key, 3, 2))
        >>> rj.load('model.safetensors')
        RBM(3 Bernoulli, 2 Bernoulli; 11 float32 parameters)
    """
    # Python's own errors for a missing file or a folder are clearer than the library's.
    local_path("path", path).open("rb").close()
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            header = file.metadata() or {}
            _check_format(path, header)
            tensors = file.get_tensors()
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"{path} is cut off, or is not a safetensors file ({error}). Copy it again, or save "
            "the model anew with rj.save."
        ) from error
    structure = header.get("structure", "")
    if header.get("crc32") != checksum(structure, tensors):
        raise ValueError(f"{path} is damaged: its checksum is wrong. Restore it from a copy.")
    try:
        model = _decode(json.loads(structure), tensors)
        _check_parts(model)
        used: dict[str, np.ndarray] = {}
        _encode(model, "model", used)
        if odd := sorted(x for x in used.keys() ^ tensors.keys() if not x.endswith(_MOVED)):
            raise ValueError(f"its arrays {some(odd)} are out of place")
    except (AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{path} holds a model that cannot be built: {error}") from error
    if not jax.enable_x64.value and any(x.dtype == np.float64 for x in tensors.values()):
        warn(
            f"{path} holds float64 parameters, which were rounded to float32. To keep them, call "
            "jax.config.update('jax_enable_x64', True) before loading."
        )
    return model


def is_model_file(path: str | os.PathLike[str]) -> bool:
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            return (file.metadata() or {}).get("format") == _FORMAT
    except safetensors.SafetensorError:
        return False


def _check_parts(model: Any) -> None:
    if isinstance(model, tuple) and any(isinstance(part, Ladder) for part in model):
        raise TypeError("model is a DBN's tuple of ladders. Save the top one: history.ladder[-1].")
    if isinstance(model, Ladder):
        check_ladder(model)
        model = model.rung(0)
    as_model(model)


def _check_format(path: str | os.PathLike[str], header: dict[str, str]) -> None:
    version = header.get("format_version", "")
    if header.get("format") != _FORMAT or not version.isdecimal():
        raise ValueError(
            f"{path} is not an rbmjax model file, though it is safetensors. Read its arrays with "
            "safetensors, and build the model with rj.RBM."
        )
    if int(version) > _FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, which is newer than this rbmjax can read "
            f"({_FORMAT_VERSION}). Upgrade rbmjax."
        )


def _encode(node: Any, name: str, tensors: dict[str, np.ndarray]) -> Any:
    """The node as JSON, with its arrays moved to `tensors`."""
    if isinstance(node, jax.Array | np.ndarray):
        # safetensors scrambles any other order.
        tensors[name] = np.asarray(to_host(node), order="C")
        return {"tensor": name}
    if isinstance(node, Constant):
        tensors[name] = node.array
        return {"constant": name}
    if isinstance(node, tuple | list):
        return [_encode(item, f"{name}.{index}", tensors) for index, item in enumerate(node)]
    if node is None or isinstance(node, int | float | str):
        return node
    kind = type(node)
    known = TYPES.get(name_in_files(kind))
    if known is None or known.__module__ != kind.__module__:
        raise TypeError(
            f"{name} is a {kind.__name__}. Pass that class to rj.register_units or "
            "rj.register_couplings first."
        )
    fields = {
        f.name: getattr(node, f.name)
        for f in dataclasses.fields(node)
        if f.name not in _OURS and f.metadata.get("is_saved", True)
    }
    if names := names_of(node):
        fields["_names"] = names
    return {
        "type": name_in_files(kind),
        "fields": {key: _encode(value, f"{name}.{key}", tensors) for key, value in fields.items()},
    }


def _decode(node: Any, tensors: dict[str, np.ndarray]) -> Any:
    if isinstance(node, list):
        return tuple(_decode(item, tensors) for item in node)
    if not isinstance(node, dict):
        return node
    if "tensor" in node:
        return jnp.asarray(tensors[node["tensor"]])
    if "constant" in node:
        return Constant(tensors[node["constant"]])
    if node["type"] == "Masked":
        fields = node["fields"]
        return edges_from_masked(_decode(fields["values"], tensors), fields["packed_mask"])
    if node["type"] not in TYPES:
        raise ValueError(
            f"its type {node['type']} is unknown. If the type is yours, pass it to "
            "rj.register_units or rj.register_couplings first; if not, upgrade rbmjax."
        )
    fields = {key: _decode(value, tensors) for key, value in dict(node["fields"]).items()}
    fields.pop("_centres", None)  # means of training rows, which some files of version 2 hold
    if "_names" in fields:
        fields["_names"] = tuple(fields["_names"])
    built = TYPES[node["type"]](**fields)
    if (names := names_of(built)) and not len(names) == len(set(names)) == built.size:
        raise ValueError(f"its {built.size} columns do not have a name each")
    return built
