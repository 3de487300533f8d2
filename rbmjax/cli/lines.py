"""From a CSV file's lines to a frame of text, with an error for any line that is no row of data."""

import argparse
import csv
import re
from collections import Counter
from pathlib import Path
from typing import Any

from rbmjax.cli.numbers import HOLES, holds_numbers, is_number

_SEPARATORS = ";\t|,"  # the comma last, since it may be a decimal mark
_LINES_TO_JUDGE, _LINES_IN_A_FOOTER = 200, 5
_SUMMARY = re.compile(
    r"((grand|sub|overall)[ -]?)?(totals?|sum|average|avg|mean|median|gesamt|summe)\b.{0,12}",
    re.IGNORECASE,
)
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
    cells = cells.loc[:, ~is_blank]
    names = [str(i) for i in cells.columns] if options.no_header else _header(cells, options.header)
    cells = cells.iloc[0 if options.no_header else 1 :].set_axis(names, axis=1)
    if unknown := [name for name in options.drop if name not in names]:
        raise ValueError(f"--drop names {unknown}, but the columns are {names}.")
    _check_rows(cells, options.missing or (), is_cut=not text.endswith("\n"))
    cells = cells.drop(columns=options.drop)
    cells.attrs["separator"] = separator
    return cells


def _likely_separator(lines: list[str]) -> str:
    """The one that cuts most lines into one number of cells. Failing that, there is one column."""
    lines = [line for line in lines if line.strip()][:_LINES_TO_JUDGE]

    def agreement(separator: str) -> int:
        widths = Counter(len(row) for row in csv.reader(lines, delimiter=separator) if row[1:])
        return max(widths.values(), default=0)

    best = max(_SEPARATORS, key=agreement)
    has_decimal_commas = best == "," and lines and "," not in lines[0]
    if has_decimal_commas and all(re.fullmatch(r"-?\d+(,\d+)?\s*", x) for x in lines[1:]):
        return ";"
    return best if 2 * agreement(best) > len(lines) else "\t"


def _split(lines: list[str], separator: str) -> dict[int, list[str]]:
    reader, rows, start = csv.reader(lines, delimiter=separator, skipinitialspace=True), {}, 1
    try:
        for row in reader:
            if any(cells := [_unquoted(cell.strip()) for cell in row]):
                rows[start] = cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise ValueError(f"Line {start} is no CSV ({error}). Close its quotation mark.") from error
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
    is_data = not has_a_name and 2 * is_like_its_column.sum() >= len(first[~first.isin(HOLES)])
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


def _check_rows(cells: Any, missing: Any, is_cut: bool) -> None:
    """Refuse totals, notes, units, repeated headers, and a last cell that was cut short."""
    is_numeric, is_filled = cells.apply(holds_numbers), ~cells.isin([*HOLES, *missing])
    is_unique = cells.apply(lambda column: ~column.duplicated(keep=False)) & is_filled
    has_labels = (is_unique.mean() < 0.5) & ~is_numeric
    first, problems = cells.iloc[0], {}
    words = first[is_numeric & is_filled.iloc[0]]
    if len(words) and not words.map(is_number).any():
        problems[first.name] = "holds units or names, not numbers"
    if is_cut and _is_cut(cells.iloc[:, -1]):
        problems[cells.index[-1]] = "was cut short"
    for line, row in cells.tail(_LINES_IN_A_FOOTER).iterrows():
        words = row[is_unique.loc[line] & ~row.map(is_number)]
        is_alone = is_filled.loc[line].sum() == 1 < len(row)
        if any(map(_SUMMARY.fullmatch, words)):
            problems[line] = "is a total or another summary"
        elif is_alone and any(" " in x or not has_labels[name] for name, x in words.items()):
            problems[line] = "is a note"
    problems |= dict.fromkeys(
        cells.index[cells.eq(cells.columns).all(axis=1)], "repeats the header"
    )
    for line, problem in problems.items():
        raise ValueError(
            f"Line {line} {problem}: {_shown(cells.loc[line])}. Delete it, or pass --skip-lines "
            f"{' '.join(map(str, sorted(problems)))}."
        )


def _is_cut(column: Any) -> bool:
    """Whether the last cell is like no other: the start of a label, or too short a number."""
    last, others = column.iloc[-1], column.iloc[:-1]
    if len(others) < 10 or last in others.to_numpy():
        return False
    if holds_numbers(others):
        return len(last) < others[others != ""].str.len().min()
    return others[others.duplicated()].str.startswith(last).any()
