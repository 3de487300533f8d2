"""What a `Table` took each column to be, in words."""

import math
import textwrap
from collections.abc import Sequence

import numpy as np

from rbmjax.tables.column import Column


def describe(columns: Sequence[Column], num_holes: Sequence[int]) -> str:
    """A line for each of a frame's columns, and then their relations."""
    rows = [("column", "kind", "holes", "values")]
    for column, count in zip(columns, num_holes, strict=True):
        kind = column.kind or ("category" if column.labels else "gaussian")
        values = textwrap.shorten(_levels(column) or _range(column), 80, placeholder=" ...")
        rows.append((str(column.name), kind, str(count), values))
    width = max(len(row[0]) for row in rows)
    lines = [f"{a:{width}}  {b:10}{c:>7}  {d}".rstrip() for a, b, c, d in rows]
    rules = [f"{x.name} is at most {columns[i].name}" for x in columns for i in x.at_most]
    rules += [f"{x.name} tells {columns[i].name}" for x in columns for i, _ in x.implies]
    if rules:
        lines += textwrap.wrap(f"In every row, {'; '.join(rules)}.", 100, max_lines=5)
    return "\n".join(lines)


def _levels(column: Column) -> str:
    bins, is_ordinal = column.bins, column.kind == "ordinal"
    if is_ordinal and bins and not column.labels and not any(bins.counts[1::2]):
        return " < ".join(f"{x:.15g}" for x in bins.atoms)
    return (" < " if is_ordinal else ", ").join(map(str, column.usual_labels))


def _range(column: Column) -> str:
    ends, bins, step, unit = np.array(column.bounds), column.bins, column.step, column.unit
    if bins is not None and bins.tail_scales:
        ends = column.grid.nearest(np.array([bins.edges[0] + step / 2, bins.edges[-1] - step / 2]))
    shown = column.cells(ends) if unit else [f"{x + 0:.15g}" for x in ends]
    words = [
        f"{word} {shown[i]}" for i, word in enumerate(["from", "to"]) if math.isfinite(ends[i])
    ]
    if step:
        words.append(f"in steps of {step:.15g}" + (f" {unit}{'s' * (step != 1)}" if unit else ""))
    return " ".join(words)
