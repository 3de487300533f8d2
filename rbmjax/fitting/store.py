"""A folder of numbered orbax checkpoints, which one process at a time may use."""

import contextlib
import json
import logging
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rbmjax._core.checks import local_path
from rbmjax._core.hosts import failing_together, gathered, is_leader
from rbmjax._core.printing import cut, warn
from rbmjax.fitting.signals import signals_held
from rbmjax.io import checksum

Arrays = dict[str, np.ndarray]

_FORMAT_VERSION = 2
_KEPT = 2
_NAME = re.compile(r"checkpoint-(\d+)")
_UNFINISHED_NAME = r"checkpoint-\d{6}\.orbax-checkpoint-tmp"
_UNFINISHED = "checkpoint-*.orbax-checkpoint-tmp*"


class Store:
    def __init__(self, folder: Path, is_writable: bool) -> None:
        import orbax.checkpoint as orbax

        from rbmjax.fitting.array_handler import HANDLERS

        own = jax.process_index()
        alone = orbax.options.MultiprocessingOptions(primary_host=own, active_processes={own})
        # orbax's packed format cannot be read back from a path that has brackets in it.
        handler = orbax.PyTreeCheckpointHandler(
            use_ocdbt=False, multiprocessing_options=alone, type_handler_registry=HANDLERS
        )
        self._orbax = orbax.Checkpointer(handler, multiprocessing_options=alone)
        logging.getLogger("absl").addFilter(_is_news)
        self.folder, self._is_writable = folder, is_writable
        self._sound: list[Path] = []  # known to be whole, oldest first

    def read_newest(self) -> tuple[dict[str, Any], Arrays] | None:
        """The manifest and arrays of the newest checkpoint that is whole, if any was written."""
        paths = self._paths()
        for path in reversed(paths):
            try:
                tree = self._orbax.restore(path)
                text, arrays = tree["manifest"], tree["arrays"]
                if tree["crc32"] != checksum(text, arrays):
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
            self._sound = [path]
            return manifest, arrays
        if paths:
            raise ValueError(
                f"Every checkpoint in {self.folder} is damaged. Restore the folder from a copy or, "
                "to start again, pass another."
            )
        return None

    def check_writable(self) -> None:
        if not self._is_writable:
            raise PermissionError(
                f"{self.folder} is read-only, and holds no run that has finished this call. Copy "
                "it to where you can write, and pass the copy as checkpoint."
            )

    def write(self, manifest: dict[str, Any], arrays: Arrays) -> bool:
        """Add a checkpoint, and only then drop older ones. If that fails, warn and give False."""
        text = json.dumps({"format_version": _FORMAT_VERSION} | manifest, default=np.generic.item)
        tree = {"manifest": text, "arrays": arrays, "crc32": checksum(text, arrays)}
        with signals_held():
            try:
                self.folder.mkdir(parents=True, exist_ok=True)
                number = max(map(_number, self._paths()), default=0) + 1
                path = self.folder / f"checkpoint-{number:06}"
                self._orbax.save(path, tree)
                self._sound = [*self._sound, path][-_KEPT:]
                _remove(old for old in self._paths() if old not in self._sound)
            except Exception as error:  # whatever it is, it must not cost the model in memory
                warn(
                    f"No checkpoint could be written to {self.folder} ({cut(error)}). "
                    "Earlier ones are kept, and training goes on. Is the disk full?"
                )
                return False
            finally:
                _remove(self.folder.glob(_UNFINISHED))
        return True

    def _paths(self) -> list[Path]:
        return sorted((p for p in self.folder.iterdir() if _NAME.fullmatch(p.name)), key=_number)


@contextlib.contextmanager
def locked_store(folder: Any) -> Iterator[Store]:
    """The leading process holds the lock, which the system drops however that process ends."""
    folder = local_path("checkpoint", folder).expanduser().resolve()
    with contextlib.ExitStack() as stack:
        with failing_together():
            if folder.is_file():
                raise NotADirectoryError(f"checkpoint is the file {folder}, but must be a folder.")
            folder.mkdir(parents=True, exist_ok=True)
            is_writable = os.access(folder, os.W_OK)
            if is_leader() and is_writable:
                stack.enter_context(_lock(folder))
        yield Store(folder, gathered(is_writable)[0])


def _lock(folder: Path) -> Any:
    import filelock

    try:
        return filelock.FileLock(folder / "checkpoint.lock", blocking=False).acquire()
    except filelock.Timeout:
        raise RuntimeError(
            f"Another fit is using {folder}. Wait for it or stop it, or pass another folder."
        ) from None


def _number(path: Path) -> int:
    return int(path.name.rpartition("-")[2])


def _remove(paths: Iterable[Path]) -> None:
    with contextlib.suppress(OSError):
        for path in list(paths):
            shutil.rmtree(path, ignore_errors=True)


def _is_news(record: logging.LogRecord) -> bool:
    """orbax would say that it has nothing packed to merge, and log errors that we report."""
    is_reported = record.exc_info and re.search(_UNFINISHED_NAME, str(record.exc_info[1]))
    return not is_reported and "Skipping merge of OCDBT" not in str(record.msg)
