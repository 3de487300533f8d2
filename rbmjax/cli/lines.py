"""From a CSV file's lines to a frame of text, with an error for any line that is no row of data."""

import argparse
import csv
import math
import re
from collections import Counter
from pathlib import Path
from typing import Any

from rbmjax._core.printing import some
from rbmjax.cli.numbers import HOLES, as_number, holds_numbers, is_number

_SEPARATORS = ";\t|,"  # the comma last, since it may be a decimal mark
_LINES_TO_JUDGE, _LINES_IN_A_FOOTER = 200, 5
_TOTAL = re.compile(r"(?i)((grand|sub|overall)[ -]?)?(totals?|sum|gesamt|summe)( ?[:(].*| of .*)?")
_STATISTIC = re.compile(
    r"(?i)(all|overall|average|avg|mean|median|m(in|ax)(imum)?|count|std?.?(dev)?|sd)[.:]?"
)
_NOTE = re.compile(r"[*†#].* .*|\w+( \w+)?: .*")
_END = "end"  # a last line, which an open quotation mark would swallow
FORMULA = re.compile(r"'*[=+\-@\t\r]")  # how a cell starts if a spreadsheet would run it


def read_cells(path: Path, options: argparse.Namespace) -> Any:
    """Indexed by line, without empty rows, empty unnamed columns, or any of `--drop`."""
    import pandas as pd

    try:
        text = path.read_text(options.encoding)
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{path} is not {options.encoding} text. Save it as CSV in UTF-8, or pass --encoding, "
            "such as cp1252 or utf-16."
        ) from error
    skipped = {*range(1, options.skip_rows + 1), *options.skip_lines}
    lines = ["\n" if i in skipped else f"{x}\n" for i, x in enumerate(text.split("\n"), 1)]
    separator = (options.separator or _likely_separator(lines)).replace(r"\t", "\t")
    if len(separator) != 1:
        raise ValueError(f"--separator is {separator!r}, but must be one character, or \\t.")
    rows = _split(lines, separator)
    if len(rows) < 2 - options.no_header:
        raise ValueError(f"{path} {'has only a header' if rows else 'is empty'}. Save it again.")
    cells = pd.DataFrame(_even_rows(rows), [*rows], dtype=object)
    is_blank = cells.eq("").all()
    cells = cells.loc[:, ~is_blank[::-1].cummin()[::-1] if options.no_header else ~is_blank]
    names = [str(i) for i in cells.columns] if options.no_header else _header(cells, options.header)
    cells = cells.iloc[0 if options.no_header else 1 :].set_axis(names, axis=1)
    if unknown := [name for name in options.drop if name not in names]:
        raise ValueError(f"--drop names {some(unknown)}, but the columns are {some(names)}.")
    cells = _with_holes(cells, options.missing or [])
    if not options.keep_lines:
        _check_rows(cells, is_cut=not text.endswith("\n"))
    cells = cells.drop(columns=options.drop)
    cells.attrs["separator"] = separator
    return cells


def _likely_separator(lines: list[str]) -> str:
    """The one that cuts most lines into one number of cells. Failing that, there is one column."""
    lines = [line for line in lines if line.strip()][:_LINES_TO_JUDGE]

    def agreement(separator: str) -> int:
        rows = (next(csv.reader([line], delimiter=separator)) for line in lines)
        widths = Counter(len(row) for row in rows if row[1:])
        return max(widths.values(), default=0)

    best = max(_SEPARATORS, key=agreement)
    has_decimal_commas = best == "," and lines and "," not in lines[0]
    if has_decimal_commas and all(re.fullmatch(r"-?\d+(,\d+)?\s*", x) for x in lines[1:]):
        return ";"
    if 2 * agreement(best) > len(lines):
        return best
    if agreement(" ") == len(lines) > 1 and all(is_number(x.split()[-1]) for x in lines[1:]):
        raise ValueError(
            "If spaces separate this file's cells, pass --separator ' '. If it has one "
            "column, pass --separator ';'."
        )
    return "\t"


def _split(lines: list[str], separator: str) -> dict[int, list[str]]:
    reader, rows, start = (
        csv.reader([*lines, _END], delimiter=separator, skipinitialspace=True),
        {},
        1,
    )
    try:
        for row in reader:
            if any(cells := [_unquoted(cell.strip()) for cell in row]):
                rows[start] = cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"Line {start} is no CSV ({error}). Close its quotation mark.") from error
    if (last := rows.popitem())[1] != [_END]:
        raise ValueError(f"Line {last[0]} opens a quotation mark that nothing closes. Mend it.")
    return rows


def _unquoted(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def _even_rows(rows: dict[int, list[str]]) -> list[list[str]]:
    """All as long as most are. A separator at the end of a line adds no cell."""
    width = Counter(map(len, rows.values())).most_common(1)[0][0]
    used = max(i + 1 for row in rows.values() if len(row) == width for i, x in enumerate(row) if x)
    first = next(line for line, row in rows.items() if len(row) >= used and any(row[used // 2 :]))
    for line, row in rows.items():
        if line < first:
            raise ValueError(
                f"Line {line} has fewer cells than the rows below it. If it is a title, pass "
                f"--skip-rows {first - 1}. If it is the header, name every column."
            )
        if len(row) < used or any(row[width:]):
            raise ValueError(
                f"Line {line} has {len(row)} cells, but most have {width}: {_shown(row)}. If it is "
                f"a note or was cut short, pass --skip-lines {line}. Otherwise mend it."
            )
    return [row[:width] + [""] * (width - len(row)) for row in rows.values()]


def _shown(row: Any) -> str:
    return repr(", ".join(row)[:60])


def _header(cells: Any, is_sure: bool) -> list[str]:
    line, first, body = cells.index[0], cells.iloc[0], cells.iloc[1:]
    names = [name or f"Unnamed: {i}" for i, name in first.items()]
    is_numeric = body.apply(holds_numbers)
    is_like_its_column = (body.eq(first).any() & ~is_numeric) | first.map(is_number) & is_numeric
    is_like_its_column &= first != ""
    has_a_name = (is_numeric & ~first.isin(HOLES) & ~is_like_its_column).any()
    can_tell = ~first.isin(HOLES) & (is_numeric | (2 * body.nunique() <= len(body)))
    is_data = not has_a_name and 2 * is_like_its_column.sum() >= can_tell.sum() > 0
    if is_data and not is_sure and names != [str(i) for i in range(len(names))]:
        raise ValueError(
            f"Line {line} looks like data, and not like names: {_shown(first)}. Pass "
            "--no-header or, if those are the names, --header."
        )
    if 2 * (first == "").sum() > len(first):
        raise ValueError(
            f"Line {line} names few columns. If it is a title, pass --skip-rows {line}."
        )
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"Line {line} has the name {twice[0]!r} twice. Rename one.")
    return names


def _with_holes(cells: Any, words: list[str]) -> Any:
    """Empty wherever one of these stands. A whole number may be written with a decimal mark."""
    spellings = [word + zeros for word in words for zeros in ("", ".0", ".00", ",0", ",00")]
    return cells.mask(cells.isin(spellings), "")


def _check_rows(cells: Any, is_cut: bool) -> None:
    """Refuse totals, notes, units, repeated headers, and a last cell that was cut short."""
    is_numeric, is_filled = cells.apply(holds_numbers), ~cells.isin(HOLES)
    first, problems = cells.iloc[0], {}
    words = first[is_numeric & is_filled.iloc[0]]
    if len(words) > is_filled.iloc[0][~is_numeric].any() and not words.map(is_number).any():
        problems[first.name] = "holds units or names, not numbers"
    if is_cut and is_filled.iat[-1, -1] and _is_cut(cells.iloc[:, -1]):
        problems[cells.index[-1]] = "was cut short"
    if len(cells) > _LINES_IN_A_FOOTER and _ends_in_sums(cells.loc[:, is_numeric]):
        problems[cells.index[-1]] = "is a total"
    starts = cells.where(is_filled).bfill(axis=1).iloc[:, 0].dropna()
    for line in starts.index[starts.str.fullmatch(_TOTAL.pattern)]:
        if 10 * starts.eq(starts[line]).sum() <= max(len(starts), 10):
            problems[line] = "is a total"
    has_names = 2 * starts.nunique() > len(starts) and not is_numeric.iloc[0]
    for line, start in starts.drop_duplicates(keep=False).items():
        if line < cells.index[-_LINES_IN_A_FOOTER:][0] or is_number(start):
            continue
        is_alone = is_filled.loc[line].sum() == 1 < cells.shape[1]
        if _STATISTIC.fullmatch(start):
            problems[line] = "is a summary"
        elif _NOTE.fullmatch(start) or (is_alone and " " in start and not has_names):
            problems[line] = "is a note"
    for line in cells.index[cells.eq(cells.columns).all(axis=1)]:
        problems[line] = "repeats the header"
    for line, problem in sorted(problems.items()):
        raise ValueError(
            f"Line {line} {problem}: {_shown(cells.loc[line])}. Pass --skip-lines "
            f"{' '.join(map(str, sorted(problems)))} or, if all lines are data, --keep-lines."
        )


def _ends_in_sums(numbers: Any) -> bool:
    """Whether the last row has only the sums of columns, as far as its rounding can tell."""

    def is_sum(column: Any, mark: str) -> bool:
        *others, last = [x.value(mark) or 0 for x in map(as_number, column) if x]
        return sum(map(bool, others)) > 2 and math.isclose(last, sum(others), rel_tol=1e-3)

    columns = (x for _, x in numbers.items() if is_number(x.iloc[-1]))
    found = (is_sum(x, ".") or is_sum(x, ",") for x in columns)
    return next(found, False) and all(found)


def _is_cut(column: Any) -> bool:
    """Whether the last cell is like no other: the start of a label, or too short a number."""
    last, others = column.iloc[-1], column.iloc[:-1]
    if len(others) < 10 or last in others.to_numpy():
        return False
    if holds_numbers(others):
        return len(last) < others[others != ""].str.len().min()
    return others[others.duplicated()].str.startswith(last).any()
