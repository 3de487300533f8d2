"""`--given COLUMN=VALUE`, as a row with holes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import rbmjax as rj
from rbmjax._core.printing import some
from rbmjax.cli.cells import holds_text
from rbmjax.cli.numbers import as_number
from rbmjax.cli.reading import Data
from rbmjax.tables.naming import names_of


def given_rows(units: Any, words: Sequence[str]) -> Data:
    """One row of states and, for a table, its cells by name."""
    import pandas as pd

    if isinstance(units, rj.Table):
        cells, own = _table_cells(units, words), [x.name for x in units._own_columns]
        frame = pd.DataFrame([[cells.get(name, np.nan) for name in own]], columns=own)
        return Data(units, units.encode(frame), cells)
    names = [*map(str, names_of(units) or (f"column_{i + 1}" for i in range(units.size)))]
    sites, row = [name.partition(":")[0] for name in names], np.full((1, units.size), np.nan)
    for name, text in _cells(words, [*dict.fromkeys(names + sites)]).items():
        if name in names:
            row[0, names.index(name)] = _number(name, text)
        elif f"{name}:{text}" in names:  # a site of an alignment, and its letter
            row[0] = np.where(np.equal(sites, name), np.equal(names, f"{name}:{text}"), row[0])
        else:
            raise ValueError(f"--given has {text!r} for site {name}, which is no letter of it.")
    return Data(units, row, None)


def _table_cells(table: rj.Table, words: Sequence[str]) -> dict[Any, Any]:
    columns, cells = {str(column.name): column for column in table._own_columns}, {}
    for name, text in _cells(words, [*columns]).items():
        column = columns[name]
        labels = {str(label): label for label in column.usual_labels}
        value = (
            labels.get(text, text) if text in labels or holds_text(column) else _number(name, text)
        )
        if labels and value not in labels.values():
            raise ValueError(f"--given has {text!r} for {name!r}, whose labels are {some(labels)}.")
        cells[column.name] = value
    return cells


def _cells(words: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    cells: dict[str, str] = {}
    for word in words:
        # Both a name and a label may hold an equals sign.
        name = max((x for x in names if word.startswith(f"{x}=")), key=len, default=None)
        if name is None:
            raise ValueError(f"--given is {word}, but takes COLUMN=VALUE for one of {some(names)}.")
        if name in cells:
            raise ValueError(f"--given names {name!r} twice. Give each column one value.")
        cells[name] = word[len(name) + 1 :]
    return cells


def _number(name: str, text: str) -> float:
    number = as_number(text)
    if number is None or (value := number.value(".")) is None:
        raise ValueError(f"--given has {text!r} for {name!r}, which takes numbers such as 2.5.")
    return value
