"""Rows as a CSV, NumPy or alignment file."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import rbmjax as rj
from rbmjax._core.checks import local_path
from rbmjax._core.files import suffix_of, write_atomically
from rbmjax.alignments import _ALPHABETS
from rbmjax.cli.lines import FORMULA
from rbmjax.cli.reading import ALIGNMENTS, Data
from rbmjax.units.naming import names_of

_SEPARATORS = {".csv": ",", ".tsv": "\t"}


def checked_path(out: str, *inputs: str) -> Path:
    path = local_path("--out", out)
    if path.is_dir():
        raise ValueError(f"--out names the folder {path}. Name a file, such as one inside it.")
    if path.resolve() in [Path(x).expanduser().resolve() for x in inputs]:
        raise ValueError(f"--out would overwrite {path}, which is an input. Name another file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def writer(
    path: Path, units: Any, data: Data | None = None, stem: str = "column"
) -> Callable[[Any], None]:
    """What writes states of these units, which fill the holes of any `data`.

    A path that does not suit them is refused now, before the work.
    """
    source, family = data and data.source, _family_of(units, data)
    suffixes = [*_SEPARATORS, *[".npy"] * (not isinstance(units, rj.Table))]
    if path.suffix.lower() not in suffixes and not (family and suffix_of(path) in ALIGNMENTS):
        choices = ", ".join(suffixes + [".fasta", ".sto"] * bool(family))
        raise ValueError(f"--out is {path.name}, but must end in one of {choices}.")

    def write(states: Any) -> None:
        rows = np.asarray(states)
        if family and suffix_of(path) in ALIGNMENTS:
            family.with_rows(rows, family.names or None).write(path)
        elif isinstance(units, rj.Table):
            _write_csv(path, units.decode(rows) if data is None else units.fill(source, rows))
        else:
            if type(source) is tuple:
                array, divisor = source
                rows = np.where(np.isnan(array), rows.reshape(array.shape) * divisor, array)
            _write_numbers(path, rows, names_of(units), stem)
        print(f"Wrote {len(rows):,} rows to {path}")

    return write


def _family_of(units: Any, data: Data | None) -> rj.alignments.Alignment | None:
    if data is not None and isinstance(data.source, rj.alignments.Alignment):
        return data.source
    if not isinstance(units, rj.Categorical):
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
        _write_csv(path, pd.DataFrame(rows, columns=[*names]))


def _write_csv(path: Path, frame: Any) -> None:
    frame = frame.apply(lambda x: x if x.dtype.kind in "biuf" else x.astype(object).map(_as_text))
    frame = frame.rename(columns=_as_text)
    text = frame.to_csv(index=False, sep=_SEPARATORS[path.suffix.lower()])
    # Without a byte order mark, Excel reads other letters wrongly.
    write_atomically(path, text.encode("ascii" if text.isascii() else "utf-8-sig"))


def _as_text(cell: Any) -> Any:
    """With an apostrophe before what a spreadsheet would run. Reading takes it off again."""
    if not isinstance(cell, str) or (cell[1:].replace(".", "", 1).isdecimal() and cell[0] == "-"):
        return cell
    return f"'{cell}" if FORMULA.match(cell) else cell
