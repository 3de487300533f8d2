"""A file's kind by its name, and writing one so that a crash leaves the old one whole."""

import contextlib
import os
import shutil
import uuid
from pathlib import Path

PARTIAL_FILES = f".{'[0-9a-f]' * 32}.partial"  # which a kill may leave


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def write_atomically(path: Path, content: bytes) -> None:
    path = path.resolve()  # write through a link, not over it
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(path, partial)  # first, so that a private model is never open
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
