"""From a frame of text to one of numbers, labels and holes."""

import argparse
import shlex
from typing import Any

import numpy as np

from rbmjax.cli.numbers import HOLES, Number, as_number, holds_numbers
from rbmjax.units.column import Column
from rbmjax.units.naming import names_of

_MARKS = ".", ","
_MOST_CODES = 100  # such as the months 01 to 12


def typed_frame(
    cells: Any, options: argparse.Namespace, units: Any, kinds: dict[str, Any]
) -> tuple[Any, list[str]]:
    """The frame, and a note on each guess. Columns that a model's `units` lack stay as text."""
    import pandas as pd

    known = {str(column.name): column for column in getattr(units, "columns", ())}
    if options.no_header and len(known) == cells.shape[1] and not known.keys() & set(cells):
        cells = cells.set_axis(sorted(known, key=lambda name: known[name].position), axis=1)
    if units is None:
        _check_names(cells)
    wanted = {*known, *map(str, names_of(units) or ())} or set(cells)
    numeric = [
        x for x in cells if x in wanted and _is_numeric(cells[x], known.get(x), kinds.get(x))
    ]
    numbers = {name: _numbers(name, cells[name]) for name in numeric}
    mark = options.decimal or _decimal_mark(numbers, cells.attrs["separator"])
    if mark not in _MARKS:
        raise ValueError(f"--decimal is {mark!r}, but must be a point or a comma.")
    holes = {""} if "" in (options.missing or ()) else _words_for_holes(cells, numeric)
    columns, notes = {}, []
    for name, own in cells.items():
        if name in numbers:
            column = _values(name, own, numbers[name], mark)
            if np.all(column.dropna() % 1 == 0) and column.abs().max() < 2**53:
                column = column.astype("Int64")
            notes += [f"{name} is in {x}" for x in {x.unit for x in numbers[name].values()} - {""}]
        else:
            column = _text(own, known.get(name), holes if name in wanted else {""})
            notes += [
                f"{name} has {word} for a hole; if it is a label, pass --missing ''"
                if column[own == word].isna().all()
                else f"{name} has {word} for a label; if it is a hole, pass --missing {word}"
                for word in HOLES[1:]
                if name in wanted and name not in known and own.eq(word).any()
            ]
        columns[known[name].name if name in known else name] = column
    return pd.DataFrame(columns).reset_index(drop=True), notes


def _check_names(cells: Any) -> None:
    if not cells.shape[1]:
        raise ValueError("--drop leaves no column. Keep at least one.")
    for name in cells.columns[cells.columns.str.fullmatch(r"Unnamed: \d+")]:
        raise ValueError(
            f"A column has no name. If it numbers the rows, pass --drop {shlex.quote(name)}. If a "
            "title stands above the header, pass --skip-rows 1."
        )


def _is_numeric(cells: Any, column: Column | None, kind: Any) -> bool:
    if column is not None:
        return not any(isinstance(label, str | bool) for label in column.labels)
    if kind in (None, "ordinal"):
        return holds_numbers(cells)
    return kind not in ("binary", "category") and type(kind) is not list


def _numbers(name: str, cells: Any) -> dict[int, Number]:
    """Each different one, by the first line that has it."""
    found, units = {}, {}
    for line, cell in cells[~cells.isin(HOLES)].drop_duplicates().items():
        if (number := as_number(cell)) is None:
            raise ValueError(
                f"Line {line} has {cell!r} among the numbers of {name!r}. If it marks a hole, pass "
                f"--missing={shlex.quote(cell)}. If they are labels, fit with --kind "
                f"{shlex.quote(name)}=category."
            )
        found[line], units[number.unit] = number, cell
    if len(units.keys() - {""}) > 1 or (
        units.get("", "0") != "0" and any(x == "%" or x.isalpha() for x in units)
    ):
        raise ValueError(
            f"Column {name!r} mixes units, as in {' and '.join(map(repr, [*units.values()][:2]))}. "
            f"Convert them to one or, if they are labels, pass --kind {shlex.quote(name)}=category."
        )
    return found


def _decimal_mark(numbers: dict[str, dict[int, Number]], separator: str) -> str:
    """The one that some number needs. One such as 4,830 could have either."""
    needed = {
        mark
        for column in numbers.values()
        for number in column.values()
        for mark, other in (_MARKS, _MARKS[::-1])
        if mark in number.digits and number.value(other) is None
    }
    mark = "," if needed == {","} else "."
    for name, column in numbers.items():
        values = {line: (x.value("."), x.value(",")) for line, x in column.items()}
        doubts = [line for line, (point, comma) in values.items() if point != comma]
        if not doubts or any(None in pair for pair in values.values()):
            continue
        has_points, is_mixed = "." in column[doubts[0]].digits, len(doubts) < len(values)
        if has_points:  # which files with semicolons seldom have as decimal marks
            is_sure = needed == {","} or separator != ";" or (bool(needed) and not is_mixed)
        else:
            is_sure = needed == {"."} or (needed == {","} and not is_mixed)
        if not is_sure:
            point, comma = values[doubts[0]]
            raise ValueError(
                f"Line {doubts[0]} has {column[doubts[0]].digits} in {name!r}. Pass --decimal . if "
                f"that is {point:g}, or --decimal , if it is {comma:g}."
            )
    return mark


def _values(name: str, cells: Any, numbers: dict[int, Number], mark: str) -> Any:
    found = {line: number.value(mark) for line, number in numbers.items()}
    for line in (line for line, value in found.items() if value is None):
        raise ValueError(
            f"Line {line} has {cells[line]} in {name!r}, but the decimal mark is {mark!r}. Write "
            "all numbers with one mark, and name it with --decimal."
        )
    return cells.map(dict(zip(cells.loc[[*found]], found.values(), strict=True))).astype(float)


def _words_for_holes(cells: Any, numeric: list[str]) -> set[str]:
    """Those that the numbers have. Where nothing shows how holes are written, any but None."""
    seen = {word for word in HOLES if cells[numeric].eq(word).any(axis=None)}
    return seen | {""} if seen or cells.eq("").any(axis=None) else {*HOLES} - {"None"}


def _text(cells: Any, column: Column | None, holes: set[str]) -> Any:
    """With a model's own labels for their spellings. It tells which words are holes, too."""
    labels = {str(label): label for label in column.labels} if column else {}
    labels |= {x.upper(): label for x, label in labels.items() if isinstance(label, bool)}
    is_hole = cells.isin({*(HOLES if column else holes)} - {*labels})
    text = cells.map(lambda cell: labels.get(cell, cell)).astype(object).mask(is_hole)
    has_codes = cells[~is_hole].str.isdecimal().all() and text.nunique() <= _MOST_CODES
    return text.astype("category") if has_codes and column is None else text
