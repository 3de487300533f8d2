"""A table from a CSV, Excel or Parquet file, and that file again with its holes filled."""

import argparse
import re
from pathlib import Path
from typing import Any, NamedTuple

from rbmjax._core.files import suffix_of
from rbmjax.cli import documents
from rbmjax.cli.cells import Typed, typed_frame
from rbmjax.cli.rows import check_dropped, text_frame
from rbmjax.tables.naming import names_of_states

WORKBOOKS, PARQUET = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), (".parquet", ".pq")


class TextFile(NamedTuple):
    document: documents.Document
    places: dict[str, int]  # of each column in a line
    typed: Typed

    def with_fills(self, filled: Any, separator: str | None) -> bytes:
        """The file, with the cells that `filled` has at its holes."""
        new: dict[int, dict[int, str]] = {}
        frame, sources, spellers, _ = self.typed
        for name, source, spell in zip(frame, sources, spellers, strict=True):
            values = filled[name][frame[name].isna()].dropna()
            for line, value in zip(values.index, values.tolist(), strict=True):
                new.setdefault(line, {})[self.places[source]] = spell(value)
        return self.document.with_cells(new, separator or self.document.separator)


class TableFile(NamedTuple):
    frame: Any
    text: TextFile | None = None
    whole: Any = None  # a Parquet file's, with the columns and the cells that flags left out


def read_table(
    path: Path, options: argparse.Namespace, units: Any, kinds: dict[str, Any]
) -> TableFile:
    """For a model with these visible units, or for a new one with these kinds."""
    if suffix_of(path) in PARQUET:
        return _read_parquet(path, options, units)
    if suffix_of(path) in WORKBOOKS:
        text, encoding = documents.read_workbook(path, options.sheet), "utf_8"
        text = text if text.isascii() else f"\ufeff{text}"  # or Excel would misread what we write
        options = argparse.Namespace(
            **vars(options) | {"separator": ",", "decimal": options.decimal or "."}
        )
    else:
        text, encoding = documents.read_text(path, options.encoding)
    if "\0" in text:
        raise ValueError(f"{path} is not {encoding} text. Pass --encoding, such as utf-16-le.")
    if _is_an_alignment(text):
        raise ValueError(f"{path} looks like an alignment. Give it the suffix .fasta or .sto.")
    skipped = {*range(1, options.skip_rows + 1), *options.skip_lines}
    document = documents.parse(text, encoding, options.separator, skipped)
    cells, places = text_frame(document, options)
    typed = typed_frame(cells, document.separator, options, units, kinds)
    if encoding != "utf_8" and not options.encoding:
        typed.notes.append(f"The text is in {encoding}; if its letters look wrong, pass --encoding")
    return TableFile(typed.frame, TextFile(document, places, typed))


def _is_an_alignment(text: str) -> bool:
    lines = text.lstrip("\ufeff \r\n")[:10_000].splitlines()
    is_fasta = (
        len(lines) > 1 and lines[0].startswith(">") and re.fullmatch(r"[A-Za-z.*~ -]+", lines[1])
    )
    return bool(is_fasta) or text.startswith("# STOCKHOLM")


def _read_parquet(path: Path, options: argparse.Namespace, units: Any) -> TableFile:
    import pyarrow as pa
    from pyarrow import compute, parquet

    try:
        whole = parquet.read_table(path)
    except pa.ArrowException as error:
        raise ValueError(f"{path} is no Parquet file, or is cut off ({error}).") from error
    check_dropped(options.drop, whole.column_names)
    names = [x for x in whole.column_names if not re.fullmatch(r"__index_level_\d+__", x)]
    if known := names_of_states(units):
        names = [name for name in names if name in known] or names
    columns = {name: whole[name] for name in names if name not in options.drop}
    for name, column in columns.items() if options.missing else ():
        is_hole = compute.is_in(column.cast(pa.string()), pa.array(options.missing))
        columns[name] = compute.if_else(is_hole, None, column)
    return TableFile(pa.table(columns), whole=whole)
