"""Dates, times and durations as numbers, from their own types or from the way people spell them."""

import contextlib
import datetime
import itertools
import re
from typing import Any

import numpy as np

from rbmjax._core.cures import give_kind
from rbmjax.tables.grid import Grid, grid_of

DAYS = {"second": 1 / 86_400, "day": 1, "weekday": 7 / 5, "month": 365.2425 / 12}  # in each unit

_FEWEST_WEEKDAYS = 30  # different ones, which miss the weekends by chance once in 24,000 times
_OFFSET = re.compile(r"(?:[+-]\d\d:?\d\d|%z)$")
_DAY_SPELLINGS = [
    *(mark.join(parts) for mark in "-/." for parts in (("%Y", "%m", "%d"), ("%Y", "%b", "%d"))),
    *(
        mark.join([*parts, year])
        for mark, year in itertools.product("/.-", ("%Y", "%y"))
        for parts in (("%m", "%d"), ("%d", "%m"), ("%d", "%b"))
    ),
    *(
        weekday + day.replace("%b", month)
        for weekday, month in itertools.product(("", "%a, ", "%A, ", "%a "), ("%b", "%B"))
        for day in ("%d %b %Y", "%b %d, %Y", "%b %d %Y", "%d. %b %Y")
    ),
    *("%d%b%Y", "%Y-%m", "%Y/%m", "%m/%Y", "%b %Y", "%B %Y", "%b-%Y", "%b-%y"),
]
_TIME_SPELLINGS = [
    time + zone
    for time in ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p", "%I:%M%p")
    for zone in ("", "Z", " UTC", "%z", " %z")
]
_WHOLE_NUMBERS = {6: "%Y%m", 8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_YEAR, _TEXTS_TO_JUDGE = re.compile(r"\d{4}\D|\D\d{4}"), 20
_DAY_AND_TIME = re.compile(r"(.*?)(,? |T|^)(\d\d?:\d\d.*)")


def holds_times(values: Any) -> bool:
    """Whether these cells, none of them missing, have a type of date, time or duration."""
    kinds = datetime.date, datetime.time, datetime.timedelta
    return values.dtype.kind in "mM" or (len(values) > 0 and isinstance(values.iloc[0], kinds))


def spelling_of(name: Any, values: Any) -> str | None:
    """The one `strftime` format that reads all these texts or whole numbers, if there is one."""
    first = _texts(values.iloc[:1]).iloc[0]
    if not re.search(r"\d", first) or not (spellings := _spellings(first)):
        return None
    texts = _texts(values.drop_duplicates())
    readings = {x: _read(texts, x) for x in spellings}
    found = [x for x, times in readings.items() if _is_sound(texts, x, times)]
    for other in found[1:]:
        if (differs := readings[other] != readings[found[0]]).any():
            raise ValueError(
                f"Column {name!r} has dates such as {texts[differs].iloc[0]}, whose day and month "
                f"could be in either order. To say which, {give_kind(name, found[0])} or "
                f"{give_kind(name, other)}."
            )
    return _with_offset_of(texts, found[0]) if found else None


def spelling_for(name: Any, values: Any, usual: str | None) -> str | None:
    """The usual one if it reads these cells, or else their own. None if they need none."""
    if values.empty or holds_times(values):
        return usual if values.empty else None
    texts = _texts(values.drop_duplicates())
    if usual and _read(texts, usual).notna().all():
        return _with_offset_of(texts, usual)
    if found := spelling_of(name, values):
        return found
    raise ValueError(
        f"Column {name!r} must hold dates in one spelling, but has {odd_one(values)[:40]!r}. Mend "
        "that cell, or make it missing."
    )


def seem_to_be_dates(texts: Any) -> bool:
    some = [text for text in texts[:_TEXTS_TO_JUDGE] if _YEAR.search(text)]
    return 2 * sum(bool(_spellings(text)) for text in some) > len(texts[:_TEXTS_TO_JUDGE])


def odd_one(values: Any) -> str:
    """The first that the best spelling does not read."""
    texts = _texts(values.drop_duplicates())
    spellings = {x for text in texts[:_TEXTS_TO_JUDGE] for x in _spellings(text)}
    misses = [texts[_read(texts, x).isna()] for x in sorted(spellings)]
    return min(filter(len, misses), key=len, default=texts).iloc[0]


def as_times(values: Any, spelling: str | None) -> Any:
    """By the clock on the wall, without a zone. A duration counts from the start of 1970."""
    import pandas as pd

    if spelling:
        return _read(_texts(values), spelling)
    if isinstance(values.iloc[0], datetime.time):
        values = pd.to_timedelta(values.astype(str))
    if isinstance(values.iloc[0], datetime.timedelta):
        return pd.Timestamp(0) + pd.to_timedelta(values.astype(object))
    times = values if isinstance(values.dtype, np.dtype) else values.astype(object)
    return pd.to_datetime(times).dt.tz_localize(None)


def unit_of(times: Any) -> str:
    """The longest that counts them all."""
    if (times != times.dt.normalize()).any():
        return "second"
    if times.nunique() > 1 and (times.dt.is_month_end.all() or times.dt.day.nunique() == 1):
        return "month"
    is_daily = times.nunique() >= _FEWEST_WEEKDAYS and times.dt.day_of_week.nunique() > 1
    return "weekday" if is_daily and times.dt.day_of_week.max() < 5 else "day"


def as_numbers(times: Any, unit: str) -> np.ndarray:
    """Units since 1970. A month's day is in the hundredths, where 31 stands for any last one."""
    ticks = times.to_numpy().astype("M8[us]")
    if unit == "month":
        days = np.where(times.dt.is_month_end & (times.dt.day.nunique() > 1), 31, times.dt.day)
        return (ticks.astype("M8[M]").astype(int) + (days - 1) / 100).round(2)
    if unit == "weekday":
        return np.busday_count(np.datetime64(0, "D"), ticks.astype("M8[D]")).astype(float)
    return ticks.astype(int) / (1e6 if unit == "second" else 86_400e6)


def grid_of_dates(levels: np.ndarray, unit: str) -> Grid:
    if unit != "month":
        return grid_of(levels, 8, 3600 if unit == "second" else 1)
    months = grid_of(np.floor(levels), 8, 1)
    return Grid(months.step, round(months.offset + (levels % 1).max(), 2), 2)


def in_days(x: Any, unit: str) -> Any:
    """Since 1970, by arithmetic that JAX can do too."""
    if unit == "weekday":  # the first was a Thursday
        return x + 2 * ((x + 3) // 5)
    if unit != "month":
        return x * DAYS[unit]

    def first_day(month: Any) -> Any:  # years start in March, so that leap days come last
        year, month = (month - 2) // 12 + 1970, (month - 2) % 12
        return 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 - 719_468

    month = (x + 0.005) // 1
    day, last = first_day(month) + ((x - month) * 100).round(), first_day(month + 1) - 1
    return day - (day > last) * (day - last)


def from_numbers(x: np.ndarray, unit: str) -> Any:
    import pandas as pd

    seconds = x if unit == "second" else in_days(x, unit) * 86_400
    return pd.Series(np.round(seconds * 1e6).astype("M8[us]"))


def _texts(values: Any) -> Any:
    """pandas writes whole numbers among holes as 20240222.0."""
    texts = values.astype(str).astype(object).str.strip()
    return texts.str.replace(r"^(\d+)\.0$", r"\1", regex=True)


def _read(texts: Any, spelling: str) -> Any:
    """By the clock that the text shows, whatever its offset."""
    import pandas as pd

    if _OFFSET.search(spelling):
        return _read(texts.str.replace(_OFFSET, "", regex=True), _OFFSET.sub("", spelling))
    times = pd.to_datetime(texts, format=spelling, errors="coerce", utc=True).dt.tz_localize(None)
    if ".%f" in spelling:  # a writer may leave out a fraction of 0
        return times.fillna(_read(texts, spelling.replace(".%f", "")))
    return times


def _with_offset_of(texts: Any, spelling: str) -> str:
    """New times get the offset that most of these have."""
    if not _OFFSET.search(spelling):
        return spelling
    return _OFFSET.sub(texts.str.extract(f"({_OFFSET.pattern})")[0].fillna("").mode()[0], spelling)


def _spellings(text: str) -> list[str]:
    """Those that might read this one."""

    def reading(text: str, spellings: list[str]) -> list[str]:
        found = []
        for spelling in spellings:
            with contextlib.suppress(ValueError):
                datetime.datetime.strptime(text, spelling)
                found.append(spelling)
        return found

    if text.isdecimal():
        return [_WHOLE_NUMBERS[len(text)]] if len(text) in _WHOLE_NUMBERS else []
    if not (parts := _DAY_AND_TIME.fullmatch(text)):
        return reading(text, _DAY_SPELLINGS)
    day, joint, time = parts.groups()
    times = reading(time, _TIME_SPELLINGS)
    times += [x.replace("%S", "%S.%f") for x in times if "%S" in x and "%f" not in x]
    return [x + joint + y for x in (reading(day, _DAY_SPELLINGS) if day else [""]) for y in times]


def _is_sound(texts: Any, spelling: str, times: Any) -> bool:
    """Numbers and versions such as 1.2.10 may parse too, but lie far off or lack their zeros."""
    if times.isna().any():
        return False
    if spelling in _WHOLE_NUMBERS.values() or spelling.endswith(".%y"):
        is_near = times.dt.year.between(1900, 2099) | (times.dt.year == 9999)  # for "never"
        return is_near.all() and texts.eq(times.dt.strftime(spelling)).all()
    return True
