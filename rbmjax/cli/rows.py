"""From a file's records to a frame of text, with an error for any line that may be no row."""

import argparse
import math
import re
from collections import Counter
from typing import Any

from rbmjax._core.printing import some
from rbmjax.cli.documents import Document
from rbmjax.cli.numbers import HOLES, as_number, holds_numbers, is_number

_LINES_IN_A_FOOTER, _FEWEST_ROWS_TO_COMPARE = 5, 10
_TOTAL = re.compile(r"(?i)((grand|sub|overall)[ -]?)?(totals?|sum|gesamt|summe)( ?[:(].*| of .*)?")
_STATISTIC = re.compile(
    r"(?i)(all|overall|average|avg|mean|median|m(in|ax)(imum)?|count|std?.?(dev)?|sd)[.:]?"
)
_NOTE = re.compile(r"[*†#].* .*|\w+( \w+)?: .*")


def text_frame(document: Document, options: argparse.Namespace) -> tuple[Any, dict[str, int]]:
    """Its rows by their lines, those of holes too, and the place in a line of each column."""
    import pandas as pd

    rows = {line: x.cells for line, x in document.records.items() if any(x.cells)}
    if len(rows) < 2 - options.no_header:
        raise ValueError(f"The file {'has only a header' if rows else 'is empty'}. Save it again.")
    width = Counter(map(len, rows.values())).most_common(1)[0][0]
    rows = _even_rows(rows if options.no_header or options.header else _untitled(rows), width)
    cells = pd.DataFrame(rows.values(), [*rows], dtype=object)
    is_blank = cells.eq("").all()
    cells = cells.loc[:, ~is_blank[::-1].cummin()[::-1] if options.no_header else ~is_blank]
    names = [str(i) for i in cells.columns] if options.no_header else _header(cells, options.header)
    places = dict(zip(names, cells.columns, strict=True))
    cells = cells.iloc[0 if options.no_header else 1 :].set_axis(names, axis=1)
    check_dropped(options.drop, names)
    if options.separator is None and width == 1:
        _check_spaces([*rows.values()])
    if not options.keep_lines:
        is_ended = document.records[max(rows)].text.endswith(("\n", "\r", '"'))
        _check_rows(with_holes(cells, options.missing or []), is_ended)
    # A blank line is no row, unless that is the only way to write one with a hole.
    first, last = 0 if options.no_header else min(rows), max(rows)
    lines = [
        line
        for line, (text, own) in document.records.items()
        if line in rows
        or len(own) >= max(width, 2)
        or (width == 1 and _is_a_hole(text, line < last))
        if line > first
    ]
    return cells.drop(columns=options.drop).reindex(lines, fill_value=""), places


def check_dropped(dropped: list[str], names: list[str]) -> None:
    if unknown := [name for name in dropped if name not in names]:
        raise ValueError(f"--drop names {some(unknown)}, but the columns are {some(names)}.")


def with_holes(cells: Any, words: list[str]) -> Any:
    """Empty wherever one of these stands. A whole number may be written with a decimal mark."""
    spellings = [word + zeros for word in words for zeros in ("", ".0", ".00", ",0", ",00") if word]
    return cells.mask(cells.isin(spellings), "")


def _is_a_hole(line: str, is_among_rows: bool) -> bool:
    return line.strip() == '""' or (is_among_rows and not line.strip())


def _untitled(rows: dict[int, list[str]]) -> dict[int, list[str]]:
    """Without the lines of one cell that stand above a header, if it names several columns."""
    first = next((line for line, row in rows.items() if any(row[1:])), 0)
    is_named = first and not any(map(is_number, rows[first])) and first < max(rows)
    return {line: row for line, row in rows.items() if line >= first} if is_named else rows


def _even_rows(rows: dict[int, list[str]], width: int) -> dict[int, list[str]]:
    """All as long as most are. A separator at the end of a line adds no cell."""
    full = [row for row in rows.values() if len(row) == width] or [*rows.values()]
    used = max(i + 1 for row in full for i, cell in enumerate(row) if cell)
    first = next(line for line, row in rows.items() if len(row) >= used and any(row[used // 2 :]))
    for line, row in rows.items():
        if line < first:
            raise ValueError(
                f"Line {line} has fewer cells than the rows below it. If it is a title, pass "
                f"--skip-rows {first - 1}. If it is the header, name every column or, if there is "
                "only one, pass --separator ';'."
            )
        if len(row) < used or any(row[width:]):
            raise ValueError(
                f"Line {line} has {len(row)} cells, but most have {width}: {_shown(row)}. If it is "
                f"a note or was cut short, pass --skip-lines {line}. Otherwise mend it."
            )
    return {line: row[:width] + [""] * (width - len(row)) for line, row in rows.items()}


def _check_spaces(rows: list[list[str]]) -> None:
    words = [cell.split() for (cell,) in rows]
    if {*map(len, words)} == {len(words[0])} != {1} and any(map(is_number, words[-1])):
        raise ValueError(
            "If spaces separate this file's cells, pass --separator ' '. If it has one column, "
            "pass --separator ';'."
        )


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


def _check_rows(cells: Any, is_ended: bool) -> None:
    """Refuse totals, notes, units, repeated headers, and a last cell that was cut short."""
    is_numeric, is_filled = cells.apply(holds_numbers), ~cells.isin(HOLES)
    first, problems = cells.iloc[0], {}
    words = first[is_numeric & is_filled.iloc[0]]
    if len(words) > is_filled.iloc[0][~is_numeric].any() and not words.map(is_number).any():
        problems[first.name] = "holds units or names, not numbers"
    if not is_ended and is_filled.iat[-1, -1] and _is_cut(cells.iloc[:, -1]):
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


def _is_cut(column: Any) -> bool:
    """Whether the last cell is like no other: the start of a label, or too short a number."""
    last, others = column.iloc[-1], column.iloc[:-1]
    if len(others) < _FEWEST_ROWS_TO_COMPARE or others.eq(last).any():
        return False
    if holds_numbers(others):
        return len(last) < others[others != ""].str.len().min()
    return others[others.duplicated()].str.startswith(last).any()


def _ends_in_sums(numbers: Any) -> bool:
    """Whether the last row has only the sums of columns, as far as its rounding can tell."""

    def is_sum(column: Any, mark: str) -> bool:
        *others, last = [x.value(mark) or 0 for x in map(as_number, column) if x]
        return sum(map(bool, others)) > 2 and math.isclose(last, sum(others), rel_tol=1e-3)

    columns = (x for _, x in numbers.items() if is_number(x.iloc[-1]))
    found = (is_sum(x, ".") or is_sum(x, ",") for x in columns)
    return next(found, False) and all(found)
