"""From a frame of text to one of numbers, labels and holes, and from new values back to text."""

import argparse
import functools
import shlex
from collections.abc import Callable
from typing import Any, NamedTuple

import rbmjax as rj
from rbmjax.cli.documents import guarded
from rbmjax.cli.numbers import HOLES, Number, as_number, holds_numbers
from rbmjax.cli.rows import with_holes
from rbmjax.tables.column import OTHER, Column
from rbmjax.tables.dates import seem_to_be_dates
from rbmjax.tables.naming import names_of

_MARKS = ".", ","
_MOST_CODES = 100  # such as the months 01 to 12
_FEWEST_TO_SUSPECT = 5  # numbers like 8.453, among which none is like 8.45 though some are whole

Numbers = dict[int, Number]  # each different one of a column, by the first line that has it


class Typed(NamedTuple):
    frame: Any
    sources: list[str]  # the name in the file of each of its columns
    spellers: list[Callable[[Any], str]]  # which write a new value as each of them would
    notes: list[str]  # on each guess


def typed_frame(
    cells: Any, separator: str, options: argparse.Namespace, units: Any, kinds: dict[str, Any]
) -> Typed:
    """Of the columns that a model's `units` have or, without those, of all."""
    import pandas as pd

    own = units._own_columns if isinstance(units, rj.Table) else []
    known = {str(column.name): column for column in own}
    if options.no_header and len(known) == cells.shape[1] and not known.keys() & set(cells):
        known = dict(zip(cells, own, strict=True))
    if units is None:
        _check_names(cells)
    names = {str(x): x for x in names_of(units) or ()} | {x: known[x].name for x in known}
    wanted = [x for x in cells if x in names] if names.keys() & set(cells) else [*cells]
    others, cells = cells.drop(columns=wanted), with_holes(cells[wanted], options.missing or [])
    numeric = [x for x in cells if _is_numeric(cells[x], known.get(x), kinds.get(x))]
    numbers = {name: _numbers(name, cells[name]) for name in numeric}
    mark = options.decimal or _decimal_mark(numbers, others, separator)
    if mark not in _MARKS:
        raise ValueError(f"--decimal is {mark!r}, but must be a point or a comma.")
    holes = {""} if "" in (options.missing or ()) else _words_for_holes(cells, numeric)
    columns, spellers, notes = {}, [], []
    for name, texts in cells.items():
        if name in numbers:
            column = _values(name, texts, numbers[name], mark)
            if units is None and name not in kinds:
                _check_versions(name, numbers[name], mark, len(texts))
            spellers.append(_number_speller(numbers[name], mark))
            notes += [f"{name} is in {x}" for x in {x.unit for x in numbers[name].values()} - {""}]
        else:
            column = _labels(texts, known.get(name), holes)
            spellers.append(functools.partial(_label_as_text, {x.lower(): x for x in set(texts)}))
            notes += [
                f"{name} has {word} for a hole; if it is a label, pass --missing ''"
                if column[texts == word].isna().all()
                else f"{name} has {word} for a label; if it is a hole, pass --missing {word}"
                for word in HOLES[1:]
                if name not in known and texts.eq(word).any()
            ]
        columns[names.get(name, name)] = column
    return Typed(pd.DataFrame(columns), wanted, spellers, notes)


def holds_text(column: Column) -> bool:
    """Whether its cells are read as they stand, and not as numbers."""
    labels = [label for label in column.labels if label != OTHER]
    is_text = any(isinstance(label, str | bool) for label in labels)
    return is_text or column.unit is not None or column.labels == (OTHER,)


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
        return not holds_text(column)
    if kind in (None, "ordinal"):
        return holds_numbers(cells)
    return type(kind) is not list and kind not in ("binary", "category", "date") and "%" not in kind


def _numbers(name: str, cells: Any) -> Numbers:
    found, units = {}, {}
    for line, cell in cells[~cells.isin(HOLES)].drop_duplicates().items():
        if (number := as_number(cell)) is None:
            raise ValueError(
                f"Line {line} has {cell[:60]!r} among the numbers of {name!r}. If it marks a hole, "
                f"pass --missing={shlex.quote(cell[:60])}. If they are labels, fit with --kind "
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


def _decimal_mark(numbers: dict[str, Numbers], others: Any, separator: str) -> str:
    """The one that some number needs. One such as 4,830 could have either."""

    def needed_by(found: Any) -> set[str]:
        pairs = _MARKS, _MARKS[::-1]
        return {a for x in found for a, b in pairs if x and a in x.digits and x.value(b) is None}

    needed = needed_by(x for column in numbers.values() for x in column.values()) or needed_by(
        as_number(cell) for _, x in others.items() if holds_numbers(x) for cell in set(x)
    )
    if not needed and any(
        x.unit[-1:] in ("$", "£") for own in numbers.values() for x in own.values()
    ):
        needed = {"."}
    mark = "," if needed == {","} or (not needed and separator == ";") else "."
    for name, column in numbers.items():
        values = {line: (x.value("."), x.value(",")) for line, x in column.items()}
        doubts = [line for line, (point, comma) in values.items() if point != comma]
        if not doubts or any(None in pair for pair in values.values()):
            continue
        number = column[doubts[0]]
        is_suspect = _FEWEST_TO_SUSPECT <= len(doubts) < sum(map(any, values.values()))
        if mark not in number.digits:
            is_sure = len(needed) == 1
        else:
            is_usual = mark == "." and number.unit != "€"
            is_sure = (len(needed) == 1 or is_usual) and not is_suspect
        if not is_sure:
            point, comma = values[doubts[0]]
            raise ValueError(
                f"Line {doubts[0]} has {number.digits} in {name!r}. Pass --decimal . if that is "
                f"{point}, or --decimal , if it is {comma}."
            )
    return mark


def _values(name: str, cells: Any, numbers: Numbers, mark: str) -> Any:
    import pandas as pd

    found = {cells[line]: number.value(mark) for line, number in numbers.items()}
    for line in (line for line in numbers if found[cells[line]] is None):
        raise ValueError(
            f"Line {line} has {cells[line]} in {name!r}, but the decimal mark is {mark!r}. Write "
            "all numbers with one mark, and name it with --decimal."
        )
    values = pd.Series([*map(found.get, cells)], cells.index, object)
    if not found or not all(isinstance(x, int) for x in found.values()):
        return values.astype(float)
    return values.astype("Int64") if max(map(abs, found.values())) < 2**63 else values  # type: ignore[arg-type]


def _check_versions(name: str, numbers: Numbers, mark: str, num_rows: int) -> None:
    """A few values, among which are both 3.1 and 3.10, may be labels."""
    seen: dict[Any, str] = {}
    for line, number in numbers.items() if len(numbers) <= min(_MOST_CODES, num_rows / 2) else ():
        first = seen.setdefault(value := number.value(mark), number.digits)
        if first != number.digits and isinstance(value, float):
            raise ValueError(
                f"Line {line} has {number.digits} in {name!r}, which also has {first}. Pass --kind "
                f"{shlex.quote(name)}=category if they differ, as versions do, or --kind "
                f"{shlex.quote(name)}=continuous if they are one number."
            )


def _number_speller(numbers: Numbers, mark: str) -> Callable[[Any], str]:
    """With the column's unit, and with its count of decimals if all cells have the same."""
    model = max(numbers.values(), key=lambda x: len(x.unit), default=Number(""))
    counts = {len(x.digits.partition(mark)[2]) for x in numbers.values()}
    decimals = counts.pop() if len(counts) == 1 else None
    return lambda x: model.spelt(x, mark, decimals)


def _words_for_holes(cells: Any, numeric: list[str]) -> set[str]:
    """Those that the numbers have. Where nothing shows how holes are written, any but None."""
    cells = cells[cells.ne("").any(axis=1)]
    seen = {word for word in HOLES if cells[numeric].eq(word).any(axis=None)}
    return seen | {""} if seen or cells.eq("").any(axis=None) else {*HOLES} - {"None"}


def _labels(cells: Any, column: Column | None, holes: set[str]) -> Any:
    """With a model's own labels for their spellings."""
    labels = {str(label): label for label in column.labels} if column else {}
    labels |= {
        f(x): y for x, y in labels.items() if type(y) is bool for f in (str.upper, str.lower)
    }
    if column is not None and holes != {""}:  # it tells which words are labels
        holes = (holes | {*HOLES} - {"None"}) - {*labels}
    if seem_to_be_dates(cells[~cells.isin(HOLES)].unique()):
        holes = {*HOLES}
    is_hole = cells.isin(holes)
    text = cells.map(lambda cell: labels.get(cell, cell)).astype(object).mask(is_hole)
    has_codes = cells[~is_hole].str.isdecimal().all() and text.nunique() <= _MOST_CODES
    return text.astype("category") if has_codes and column is None else text


def _label_as_text(spellings: dict[str, str], label: Any) -> str:
    text = str(label)
    return spellings.get(text.lower(), text) if isinstance(label, bool) else guarded(text)
