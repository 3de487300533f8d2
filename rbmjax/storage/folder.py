"""A folder of numbered checkpoints, which one process at a time may use."""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from rbmjax._core.checks import local_path
from rbmjax._core.files import PARTIAL_FILES, write_atomically
from rbmjax._core.hosts import failing_together, gathered, is_leader
from rbmjax._core.printing import cut, warn
from rbmjax.storage.arrays import Arrays, checksum

_FORMAT_VERSION = 3
_NAME = re.compile(r"checkpoint-(\d+)(\.safetensors)?")


class Folder:
    def __init__(self, path: Path, is_writable: bool) -> None:
        self.path, self.is_writable = path, is_writable
        self._last_whole: Path | None = None

    def read_newest(self) -> tuple[dict[str, Any], Arrays] | None:
        """The manifest and arrays of the newest checkpoint that is whole, if any was written."""
        paths = self._checkpoints()
        for number in sorted(paths, reverse=True):
            try:
                text, arrays, crc32 = _read(path := paths[number])
                if crc32 != checksum(text, arrays):
                    raise ValueError("its checksum is wrong")
            except Exception as error:  # orbax raises many kinds, the bare one among them
                warn(f"{path} is damaged ({cut(error)}), so the one before it is tried.")
                continue
            manifest = json.loads(text)
            if manifest["format_version"] > _FORMAT_VERSION:
                raise ValueError(
                    f"{path} has format version {manifest['format_version']}, which is newer than "
                    f"this rbmjax can read ({_FORMAT_VERSION}). Upgrade rbmjax."
                )
            self._last_whole = path
            return manifest, arrays
        if paths:
            raise ValueError(
                f"Every checkpoint in {self.path} is damaged. Restore the folder from a copy or, "
                "to start again, pass another."
            )
        return None

    def write(self, manifest: dict[str, Any], arrays: Arrays) -> bool:
        """Add a checkpoint, and only then drop all but two. If that fails, warn and give False."""
        text = json.dumps({"format_version": _FORMAT_VERSION} | manifest, default=np.generic.item)
        header, older = {"manifest": text, "crc32": checksum(text, arrays)}, self._checkpoints()
        path = self.path / f"checkpoint-{max(older, default=0) + 1:06}.safetensors"
        try:
            write_atomically(path, safetensors.numpy.save(arrays, metadata=header))
        except (OSError, MemoryError, safetensors.SafetensorError) as error:
            warn(
                f"No checkpoint could be written to {self.path} ({cut(error)}). "
                "Earlier ones are kept, and training goes on. Is the disk full?"
            )
            return False
        for old in {*older.values(), *self.path.glob(PARTIAL_FILES)} - {self._last_whole}:
            with contextlib.suppress(OSError):
                shutil.rmtree(old) if old.is_dir() else old.unlink()
        self._last_whole = path
        return True

    def _checkpoints(self) -> dict[int, Path]:
        matches = ((_NAME.fullmatch(path.name), path) for path in self.path.glob("checkpoint-*"))
        return {int(match[1]): path for match, path in matches if match}


@contextlib.contextmanager
def locked_folder(path: Any) -> Iterator[Folder]:
    """The leading process holds the lock, which the system drops however that process ends."""
    path = local_path("checkpoint", path).expanduser().resolve()
    with contextlib.ExitStack() as stack:
        with failing_together():
            if path.is_file():
                raise NotADirectoryError(f"checkpoint is the file {path}, but must be a folder.")
            path.mkdir(parents=True, exist_ok=True)
            is_writable = os.access(path, os.W_OK)
            if is_leader() and is_writable:
                stack.enter_context(_lock(path))
        yield Folder(path, gathered(is_writable)[0])


def _lock(folder: Path) -> Any:
    import filelock

    try:
        return filelock.FileLock(folder / "checkpoint.lock", blocking=False).acquire()
    except filelock.Timeout:
        raise RuntimeError(
            f"Another fit is using {folder}. Wait for it or stop it, or pass another folder."
        ) from None


def _read(path: Path) -> tuple[str, Arrays, str]:
    """The manifest, the arrays and the checksum."""
    if path.is_dir():
        return _read_from_orbax(path)
    with safetensors.safe_open(path, framework="numpy") as file:
        return file.metadata()["manifest"], file.get_tensors(), file.metadata()["crc32"]


def _read_from_orbax(path: Path) -> tuple[str, Arrays, str]:
    """Versions 1 and 2. Each process reads for itself."""
    import jax
    import orbax.checkpoint as orbax

    own = jax.process_index()
    alone = orbax.options.MultiprocessingOptions(primary_host=own, active_processes={own})
    handler = orbax.PyTreeCheckpointHandler(use_ocdbt=False, multiprocessing_options=alone)
    tree = orbax.Checkpointer(handler, multiprocessing_options=alone).restore(path)
    return tree["manifest"], tree["arrays"], tree["crc32"]
