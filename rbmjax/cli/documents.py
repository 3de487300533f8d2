"""A CSV file as records that remember their text, so that it can be written back as it was."""

import codecs
import csv
import datetime
import gzip
import io
import math
import re
import zlib
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from rbmjax.cli.numbers import is_number

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]  # in order of trust, among those that fit
_SEPARATORS = [",", ";", "\t", "|"]
_LINES_TO_JUDGE, _MOST_CHARACTERS_TO_JUDGE = 100, 2000  # the second for each line
_FORMULA = re.compile(r"'*[=+\-@\t\r]")  # how a cell starts if a spreadsheet would run it


class Record(NamedTuple):
    text: str  # with its line end
    cells: list[str]  # none if it is blank or was skipped


class Document(NamedTuple):
    records: dict[int, Record]  # by their first line
    separator: str
    encoding: str
    byte_order_mark: str = ""

    def with_cells(self, new: Mapping[int, Mapping[int, str]], separator: str) -> bytes:
        """The file, with these cells by line and place, and with a guard on any formula."""
        own = re.escape(self.separator)
        a_cell = re.compile(rf'{own}( *(?:"(?:[^"]|"")*")?[^{own}]*)')
        texts = [self.byte_order_mark]
        for line, record in self.records.items():
            body = record.text.rstrip("\r\n")
            cells = [*map(_guarded_in_place, a_cell.findall(self.separator + body))]
            cells += [""] * (max(new.get(line, [-1])) + 1 - len(cells))
            if separator != self.separator:
                cells = [x if x.lstrip().startswith('"') else _quoted(x, separator) for x in cells]
            for place, cell in new.get(line, {}).items():
                cells[place] = _quoted(cell, separator)
            texts += [separator.join(cells), record.text[len(body) :]]
        try:
            return "".join(texts).encode(self.encoding)
        except UnicodeEncodeError as error:
            raise ValueError(
                f"A fill has the letter {error.object[error.start]!r}, which the file's encoding, "
                f"{self.encoding}, lacks. Save the file in UTF-8."
            ) from error


def read_text(path: Path, encoding: str | None) -> tuple[str, str]:
    """And its encoding."""
    import charset_normalizer

    try:
        content = path.read_bytes()
        content = gzip.decompress(content) if path.suffix.lower() == ".gz" else content
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is cut off, or is not gzipped ({error}).") from error
    if encoding is None:
        found = charset_normalizer.from_bytes(content, cp_isolation=_ENCODINGS, threshold=math.inf)
        encoding = min(
            (x.encoding for x in found), key=[*_ENCODINGS, "ascii"].index, default="utf_8"
        )
    if encoding == "utf_16" and content.startswith(codecs.BOM_UTF16_BE):  # so it is written so too
        encoding = "utf_16_be"
    try:
        return content.decode(encoding), encoding
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{path} is not {encoding} text. Pass --encoding, such as cp1250 or utf-16-le. If it "
            "is a Parquet, Excel or gzipped file, give it that suffix."
        ) from error


def read_workbook(path: Path, sheet: str | None) -> str:
    """One sheet as CSV text, whose lines are its rows."""
    import pandas as pd
    from python_calamine import CalamineError

    try:
        options = {"header": None, "dtype": object, "na_filter": False, "engine": "calamine"}
        sheets = pd.read_excel(path, sheet_name=None, **options)
    except CalamineError as error:
        raise ValueError(f"{path} is no workbook, or is cut off ({error}).") from error
    used = [cells for name, cells in sheets.items() if cells.size and sheet in (None, name)]
    if len(used) != 1:
        raise ValueError(f"{path} has the sheets {[*sheets]}. Pass --sheet with one that has rows.")
    return used[0].apply(_with_bare_days).to_csv(header=False, index=False)


def parse(text: str, encoding: str, separator: str | None, skipped: Container[int]) -> Document:
    import clevercsv

    lines = io.StringIO(body := text.removeprefix("\ufeff"), newline="").readlines()
    wanted = ["\n" if i in skipped else x for i, x in enumerate(lines, 1)]
    if separator is None:
        sample = [x[:_MOST_CHARACTERS_TO_JUDGE].rstrip("\r\n") for x in wanted[:_LINES_TO_JUDGE]]
        dialect = clevercsv.Detector().detect("\n".join(filter(None, sample)), _SEPARATORS)
        separator = (dialect and dialect.delimiter) or "\t"
    if len(separator := separator.replace(r"\t", "\t")) != 1:
        raise ValueError(f"--separator is {separator!r}, but must be one character, or \\t.")
    reader = csv.reader(wanted, delimiter=separator, skipinitialspace=True, strict=True)
    records, start = {}, 0
    try:
        for cells in reader:
            own = "".join(lines[start : reader.line_num])
            records[start + 1] = Record(own, [_unguarded(cell.strip()) for cell in cells])
            start = reader.line_num
    except csv.Error as error:
        if "limit" in str(error):
            raise ValueError(
                f"Line {start + 1} has a cell of over {csv.field_size_limit():,} characters. "
                "Shorten it or, if a quotation mark opens it by mistake, mend that."
            ) from error
        raise ValueError(
            f"Line {start + 1} opens a quotation mark that no cell's end closes. If it is part of "
            'the text, put the cell in quotation marks, and write its own as "".'
        ) from error
    return Document(records, separator, encoding, text[: len(text) - len(body)])


def guarded(cell: Any) -> Any:
    """With an apostrophe before what a spreadsheet would run. Reading takes it off again."""
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not is_number(cell)
    return f"'{cell}" if is_formula else cell


def _unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _guarded_in_place(text: str) -> str:
    """For a cell as the file has it, within any spaces and quotation marks."""
    cell = text.lstrip(' "')
    if not _FORMULA.match(cell) or cell[0] == "'" or is_number(cell.strip(' \t"') or "0"):
        return text
    return f"{text[: len(text) - len(cell)]}'{cell}"


def _quoted(cell: str, separator: str) -> str:
    needs_quotes = any(character in cell for character in f'{separator}"\r\n')
    return '"{}"'.format(cell.replace('"', '""')) if needs_quotes else cell


def _with_bare_days(cells: Any) -> Any:
    """A workbook keeps a day as its midnight."""
    times = [cell for cell in cells if isinstance(cell, datetime.datetime)]
    if not times or any(x.time() != datetime.time() for x in times):
        return cells
    return cells.map(lambda x: x.date() if isinstance(x, datetime.datetime) else x)
