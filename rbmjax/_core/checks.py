"""Checks of shapes, counts and paths, which work at trace time."""

import os
import re
from collections.abc import Sized
from numbers import Integral
from pathlib import Path

import jax
import numpy as np
from jax import Array

from rbmjax._core.cures import option
from rbmjax._core.printing import cut

MOST_ROWS = 2**30


def check_count(name: str, value: object, *, least: int = 1) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise TypeError(
            f"{name} is {cut(repr(value))}, but must be an int. Convert it with int() or, "
            "under jax.jit, make it a static argument."
        )
    if int(value) < least:
        raise ValueError(f"{option(name)} is {value}, but must be at least {least}.")


def check_steps(name: str, value: int, *, least: int = 1) -> None:
    """Require a count of steps that a loop's 32-bit counter can reach."""
    check_count(name, value, least=least)
    if value >= 2**31:
        raise ValueError(f"{option(name)} is {value:,}, but the limit is 2^31 - 1. Lower it.")


def check_rows(name: str, x: object) -> None:
    """It reads only the shape, so it goes before any pass over the rows."""
    shape = getattr(x, "shape", ())
    if shape and not jax.export.is_symbolic_dim(shape[0]) and shape[0] > MOST_ROWS:
        raise ValueError(
            f"{name} has {shape[0]:,} rows, but the limit is 2^30. Pass a sample of them."
        )


def check_width(name: str, x: Array, size: int) -> None:
    """Require the shape `(..., size)`."""
    if x.shape[-1:] != (size,):
        raise ValueError(
            f"{name} has shape {x.shape}, but the layer has {size} units: expected (..., {size})."
        )


def check_table(name: str, shape: tuple[int, ...], size: int) -> None:
    """Require the shape `(rows, size)`, with a row at least."""
    problem = f"{name} has shape {shape}, but expected (rows, {size})"
    if shape[:1] == (0,):
        raise ValueError(f"{problem}: it has no rows. Pass at least one.")
    if len(shape) > 2:
        raise ValueError(f"{problem}. Flatten each row: {name}.reshape(len({name}), -1).")
    if len(shape) < 2:
        raise ValueError(
            f"{problem}. Use {name}.reshape(1, -1) for one row, or .reshape(-1, 1) for one column."
        )
    if shape[1] != size:
        advice = (
            "Transpose it." if shape[0] == size else f"Give the model {shape[1]} visible units."
        )
        raise ValueError(f"{problem}, a column for each visible unit. {advice}")


def check_shape(name: str, x: Array | None, expected: tuple[int, ...], meaning: str) -> None:
    """Require an exact shape of an optional argument."""
    if x is not None and x.shape != expected:
        raise ValueError(f"{name} has shape {x.shape}, but expected {expected}: {meaning}.")


def layout_of(tree: object) -> object:
    """Its structure and its arrays' shapes, to compare with another's."""
    return jax.tree.structure(tree), [np.shape(leaf) for leaf in jax.tree.leaves(tree)]


def check_real(name: str, x: object) -> None:
    if getattr(getattr(x, "dtype", None), "kind", "") == "c":
        raise TypeError(
            f"{name} has complex numbers, but an RBM here is a probability distribution, with real "
            "parameters. A wave function's sign or phase needs a model of its own."
        )


def check_indices(name: str, x: np.ndarray) -> None:
    if x.size and x.dtype.kind not in "iu":
        raise TypeError(f"{name} is of type {x.dtype}, but must hold indices. Make it of type int.")


def check_layer_count(states: Sized, count: int) -> None:
    if len(states) != count:
        raise ValueError(
            f"states has {len(states)} entries, but expected {count}: v, then each hidden "
            "layer's state up to the top."
        )


def check_parameters(units: object, **axes: tuple[str, ...]) -> dict[str, int]:
    """Require that the units' arrays have these axes, and return each axis's length."""
    lengths: dict[str, int] = {}
    for name, expected in axes.items():
        shape = getattr(units, name).shape
        lengths = dict(zip(expected, shape, strict=False)) | lengths
        if shape != tuple(lengths.get(axis) for axis in expected):
            raise ValueError(
                f"{name} has shape {shape}, but expected ({', '.join(expected)}), alike in all "
                f"arrays of {type(units).__name__} units. Reshape it or, for a batch of models, "
                "use jax.vmap."
            )
    return lengths


def local_path(name: str, path: str | os.PathLike[str]) -> Path:
    """Refuse a URL, which `Path` would take for a folder named "gs:". A drive has one letter."""
    if re.match(r"[a-zA-Z][\w+.-]+:/", text := os.fspath(path)):
        raise ValueError(
            f"{name} is {text}, but must be a local path. Mount the bucket, as gcsfuse does, or "
            "copy between it and a local folder."
        )
    return Path(path)
