"""Choosing and loading the build of the kernels that suits this processor."""

import ctypes
import filecmp
import functools
import os
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import jax

INSTRUCTION_SETS = ("avx512", "avx2", "neon")  # the best first
_HANDLERS = "round chains product convolve edge_fields edge_sums softplus adam draws fold_in"
_HERE = Path(__file__).parent


class Library(NamedTuple):
    instruction_set: str
    functions: ctypes.CDLL


def backend() -> str:
    """Which code runs sweeps and products on the default device.

    The environment variable `RBMJAX_KERNELS`, which is read once, overrides the choice: 0 forces
    XLA, and `avx512`, `avx2` or `neon` forces that instruction set. Call this before you load a
    serialized executable, because it registers the kernels.

    Returns:
        `"native"` and an instruction set, as in `"native avx2"`, where the C++ kernels serve. It is
        `"xla"` on an accelerator, and where they were not built.

    Examples:
        >>> rj.backend() in ("xla", "native avx512", "native avx2", "native neon")
        True
    """
    found = library() if jax.default_backend() == "cpu" else None
    return "xla" if found is None else f"native {found.instruction_set}"


@functools.cache
def library() -> Library | None:
    wanted = os.environ.get("RBMJAX_KERNELS", "")
    if wanted == "0":
        return None
    try:
        return _load(wanted)
    except OSError as error:  # as when it was built against a newer C++ library than is in use
        warnings.warn(
            f"rbmjax's kernels do not load, so XLA does their work, more slowly: {error}. Install "
            "rbmjax again in this environment, or set RBMJAX_KERNELS=0.",
            stacklevel=2,
        )
        return None


def _load(wanted: str) -> Library | None:
    available = available_instruction_sets()
    if wanted not in ("", "1", *available):
        others = "".join(f", {name} for that instruction set" for name in available)
        raise ValueError(
            f"RBMJAX_KERNELS is {wanted!r}, which this processor and install do not offer. Set it "
            f"to 0 for XLA{others}, or leave it unset for the fastest."
        )
    if not available:
        return None
    name = wanted if wanted in available else available[0]
    functions = ctypes.CDLL(str(_file(name)))
    functions.rbmjax_plane_size.argtypes = (ctypes.c_int64, ctypes.c_int64)
    functions.rbmjax_plane_size.restype = ctypes.c_int64
    for handler in (f"rbmjax_{name}" for name in _HANDLERS.split()):
        jax.ffi.register_ffi_target(handler, jax.ffi.pycapsule(functions[handler]), platform="cpu")
    return Library(name, functions)


def available_instruction_sets() -> list[str]:
    """Those that the install has built, and that the processor can run."""
    if not _file("processor").is_file():
        return []
    can_run = ctypes.CDLL(str(_file("processor"))).rbmjax_can_run
    can_run.restype = ctypes.c_bool
    return [name for name in INSTRUCTION_SETS if _file(name).is_file() and can_run(name.encode())]


def _file(name: str) -> Path:
    return _folder() / f"lib{name}.so"


def _folder() -> Path:
    """Where the kernels of this source are, if anywhere.

    Python that starts in a clone imports the clone, whose kernels lie in the installed package.
    """
    folders = [_HERE, *(Path(entry, "rbmjax", "kernels").absolute() for entry in sys.path)]
    # Unlike Path's method, this passes over a folder that may not be read.
    built = [x for x in folders if os.path.isfile(x / "libprocessor.so")]  # noqa: PTH113
    for folder in built:
        names = [x.name for x in folder.glob("src/*")]
        if names and filecmp.cmpfiles(folder / "src", _HERE / "src", names, False)[0] == names:
            return folder
    if built:
        raise OSError(f"those in {built[0]} were not built from the source in {_HERE}")
    return _HERE
