"""Numbers as people write them: with either decimal mark, groups of digits, and a unit."""

import re
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

# What programs write for a missing value. In a column of text, some may be labels.
HOLES = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None")

_CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹₩₽]|(?:USD|EUR|GBP|CHF)\s)"
_NUMBER = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+\u2212]?)(?P<before>{_CURRENCY}?)\s*(?P<late_sign>-?)"
    r"(?P<digits>(?:\d+(?:[.,]\d+|[\s'\u2019]\d{3})*[.,]?|[.,]\d+)(?:[eE][-+]?\d+)?)"
    rf"(?P<after>\s*(?:%|{_CURRENCY}|(?:[^\W\d_]|[°/²³]){{0,8}}))(?(open)\))",
    re.UNICODE,
)
_PLAIN = re.compile(r"-?\d+(\.\d+)?")
_WHOLE = re.compile(r"(-?\d{1,300})(\.0*)?")
_WITH_MARK = {
    mark: re.compile(
        rf"-?(\d*|[1-9]\d?\d?([{other}]\d\d)*([{other}]\d{{3}})+)([{mark}]\d*)?([eE].*)?"
    )
    for mark, other in ((".", ","), (",", "."))
}
_CELLS_TO_JUDGE = 2000
_MOST_LABELS_WITH_A_UNIT = 16  # such as 1st, 3 stars or 5G


class Number(NamedTuple):
    digits: str  # with a sign, and with any points and commas
    before: str = ""
    after: str = ""

    @property
    def unit(self) -> str:
        return self.before.strip() + self.after.strip()

    def value(self, mark: str) -> int | float | None:
        """With this decimal mark, and the other between thousands. None if that cannot be."""
        if not _WITH_MARK[mark].fullmatch(self.digits):
            return None
        digits = self.digits.replace("," if mark == "." else ".", "").replace(mark, ".")
        whole = _WHOLE.fullmatch(digits)  # which a float would round
        return int(whole[1]) if whole else float(digits)

    def spelt(self, x: float, mark: str, decimals: int | None) -> str:
        """Another number, with this one's unit."""
        digits = np.format_float_positional(x, trim="-") if isinstance(x, float) else str(x)
        if decimals is not None and decimals > len(digits.partition(".")[2]):
            digits = f"{Decimal(digits):.{decimals}f}"
        return f"{'-' * (x < 0)}{self.before}{digits.lstrip('-').replace('.', mark)}{self.after}"


def as_number(cell: str) -> Number | None:
    if _PLAIN.fullmatch(cell):
        return Number(cell)
    if not (found := _NUMBER.fullmatch(cell)):
        return None
    is_negative = found["open"] or found["late_sign"] or found["sign"] not in "+"
    digits = "-" * bool(is_negative) + re.sub(r"[\s'\u2019]", "", found["digits"])
    number = Number(digits, found["before"], found["after"].rstrip())
    return None if number.value(".") is None and number.value(",") is None else number


def is_number(cell: str) -> bool:
    return as_number(cell) is not None


def holds_numbers(cells: Any) -> bool:
    """Whether most of a column's cells are numbers, which are not codes such as 007 or 3rd."""
    cells = cells[~cells.isin(HOLES)]
    counts = cells.iloc[:: len(cells) // _CELLS_TO_JUDGE + 1].value_counts()
    numbers = {cell: number for cell in counts.index if (number := as_number(cell))}
    if len(numbers) <= _MOST_LABELS_WITH_A_UNIT:
        numbers = {cell: number for cell, number in numbers.items() if not number.unit.isalpha()}
    has_codes = any(re.fullmatch(r"0\d+", cell) for cell in numbers)
    return 2 * counts[[*numbers]].sum() > counts.sum() and not has_codes
