"""Rows as a CSV, Parquet, NumPy or alignment file."""

import gzip
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import rbmjax as rj
from rbmjax._core.checks import local_path
from rbmjax._core.files import suffix_of, write_atomically
from rbmjax.alignments import _ALPHABETS
from rbmjax.cli import one_hots
from rbmjax.cli.documents import guarded
from rbmjax.cli.reading import ALIGNMENTS, Data
from rbmjax.cli.tables import TableFile
from rbmjax.storage.model_files import is_model_file
from rbmjax.tables.frames import as_pandas
from rbmjax.tables.naming import names_of

_SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}


def checked_path(out: str, *inputs: str) -> Path:
    path = local_path("--out", out)
    if path.is_dir():
        raise ValueError(f"--out names the folder {path}. Name a file, such as one inside it.")
    if path.exists() and any(Path(x).exists() and path.samefile(x) for x in inputs):
        raise ValueError(f"--out would overwrite {path}, which is an input. Name another file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def checked_model_path(out: str, *inputs: str) -> Path:
    path = checked_path(out, *inputs)
    if path.exists() and path.stat().st_size and not is_model_file(path):
        raise ValueError(f"--out would overwrite {path}, which is no model. Name another file.")
    return path


def writer(
    path: Path, units: Any, data: Data | None = None, stem: str = "column"
) -> Callable[[Any], None]:
    """What writes states of these units, which fill the holes of any `data`.

    A path that does not suit them is refused now, before the work.
    """
    source, family = data and data.source, _family_of(units, data)
    is_text = isinstance(source, TableFile) and source.text is not None
    others = [".parquet"] * (not is_text) + [".npy"] * (not isinstance(units, rj.Table))
    is_alignment = family is not None and suffix_of(path) in ALIGNMENTS
    if not (suffix_of(path) in _SEPARATORS or path.suffix.lower() in others or is_alignment):
        choices = ", ".join([*_SEPARATORS, *others, *[".fasta", ".sto"] * bool(family)])
        raise ValueError(f"--out is {path.name}, but must end in one of {choices}.")

    def write(states: Any) -> None:
        rows = np.asarray(states)
        if one_hots.has_groups(units) and names_of(units):  # a table of 0s and 1s
            rows = one_hots.likeliest(units, rows).astype(int)
        if family and is_alignment:
            family.with_rows(rows, family.names or None).write(path)
        elif isinstance(source, TableFile) and path.suffix.lower() != ".npy":
            _write_filled(path, source, units, rows)
        elif isinstance(units, rj.Table):
            _write_frame(path, _with_given(units, rows, source or {}))
        else:
            if type(source) is tuple:
                array, divisor = source
                rows = np.where(np.isnan(array), rows.reshape(array.shape) * divisor, array)
            _write_numbers(path, rows, names_of(units), stem)
        print(f"Wrote {len(rows):,} rows to {path}")

    return write


def _with_given(table: rj.Table, rows: np.ndarray, given: Any) -> Any:
    """Those cells as the user wrote them, which states would round."""
    frame = table.decode(rows)
    for name, value in given.items():
        frame[name] = value
    return frame


def _write_filled(path: Path, file: TableFile, units: Any, rows: np.ndarray) -> None:
    filled = (
        units.fill(file.frame, rows)
        if isinstance(units, rj.Table)
        else _with_means(file, units, rows)
    )
    if file.text is not None:
        _write(path, file.text.with_fills(filled, "\t" if suffix_of(path) == ".tsv" else None))
        return
    import pyarrow as pa
    from pyarrow import parquet

    whole, filled = file.whole, pa.table(filled)
    for name in filled.column_names:
        whole = whole.set_column(whole.column_names.index(name), name, filled[name])
    if path.suffix.lower() != ".parquet":
        _write_frame(path, whole.to_pandas(integer_object_nulls=True, ignore_metadata=True))
        return
    parquet.write_table(whole, content := io.BytesIO())
    write_atomically(path, content.getvalue())


def _with_means(file: TableFile, units: Any, rows: np.ndarray) -> Any:
    """For a model without a `Table`, whose states are the file's own numbers."""
    import pandas as pd

    frame = as_pandas("The file", file.frame)
    shortest = rows.astype(np.float32).astype(str).astype(float)
    means = pd.DataFrame(shortest, frame.index, [*(names_of(units) or frame)])
    return frame.astype(dict.fromkeys(frame.columns[frame.isna().any()], float)).fillna(means)


def _family_of(units: Any, data: Data | None) -> rj.alignments.Alignment | None:
    if data is not None and isinstance(data.source, rj.alignments.Alignment):
        return data.source
    if not isinstance(units, rj.Categorical) or one_hots.has_groups(units):
        return None
    count = units.bias.shape[1]
    letters = "".join(str(name)[-1] for name in (names_of(units) or ())[:count])
    fitting = [
        name for name, x in _ALPHABETS.items() if x == letters or (not letters and len(x) == count)
    ]
    no_rows = np.zeros((0, units.size))
    return rj.alignments.Alignment((), no_rows, fitting[0]) if fitting else None


def _write_numbers(path: Path, rows: np.ndarray, names: Any, stem: str) -> None:
    import pandas as pd

    if path.suffix.lower() == ".npy":
        np.save(content := io.BytesIO(), rows)
        write_atomically(path, content.getvalue())
    else:
        rows = rows.reshape(len(rows), -1)
        names = names or [f"{stem}_{i + 1}" for i in range(rows.shape[1])]
        _write_frame(path, pd.DataFrame(rows, columns=[*names]))


def _write_frame(path: Path, frame: Any) -> None:
    import pandas as pd

    if path.suffix.lower() == ".parquet":
        write_atomically(path, frame.rename(columns=str).to_parquet(index=False))
        return
    frame = frame.rename(columns=guarded)
    for place, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "biufmM":
            cells = frame.iloc[:, place].astype(object)
            frame.isetitem(place, pd.Series([*map(guarded, cells)], cells.index, object))
    text = frame.to_csv(index=False, sep=_SEPARATORS[suffix_of(path)])
    # Without a byte order mark, Excel reads other letters wrongly.
    _write(path, text.encode("ascii" if text.isascii() else "utf-8-sig"))


def _write(path: Path, content: bytes) -> None:
    is_gzipped = path.suffix.lower() == ".gz"
    write_atomically(path, gzip.compress(content, mtime=0) if is_gzipped else content)
