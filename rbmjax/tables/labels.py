"""Noticing columns whose values are not what a model should learn as they stand."""

import re
import unicodedata
from collections.abc import Iterator
from typing import Any

import numpy as np

from rbmjax._core.cures import cure, drop, give_kind
from rbmjax._core.printing import warn, warn_all
from rbmjax.tables.dates import odd_one, seem_to_be_dates

MOST_LABELS = 100
_FEWEST_IDENTIFIERS, _MOSTLY = 20, 0.9
_SPELT_HOLES = "nan", "<NA>", "NaT"


def plain_labels(name: Any, labels: list[Any]) -> tuple[Any, ...]:
    """Labels that a model file can hold."""
    labels = [label.item() if isinstance(label, np.generic) else label for label in labels]
    for label in labels:
        if not isinstance(label, str | int | float):
            raise TypeError(
                f"Column {name!r} holds values of type {type(label).__name__}. Convert them to "
                "numbers, or to text with .astype('string')."
            )
    return tuple(labels)


def check_text(name: Any, labels: tuple[Any, ...], num_rows: int, *, is_declared: bool) -> None:
    """Refuse text that cannot be meant as categories, and warn of any that may not be."""
    import pandas as pd

    texts = [label for label in labels if isinstance(label, str)]
    warn_all(f"Column {name!r} {problem}" for problem in _misspellings(texts))
    if is_declared or not texts:
        return
    advice = f"If they are categories, {give_kind(name, 'category')}."
    numbers = pd.to_numeric([re.sub(r"[,\s]", "", str(label)) for label in labels], errors="coerce")
    if np.isfinite(numbers).mean() > 0.5:
        odd = labels[np.argmax(np.isnan(numbers))]
        mending = cure(
            "Convert it with pd.to_numeric, or read it with decimal= or na_values=.",
            in_flags="Mend that cell, or name it in --missing.",
        )
        raise ValueError(
            f"Column {name!r} is text, such as {odd!r}, but most of its values look like numbers. "
            f"{mending} {advice}"
        )
    if seem_to_be_dates(texts):
        raise ValueError(
            f"Column {name!r} seems to hold dates, but {odd_one(pd.Series(texts))[:40]!r} is spelt "
            f"unlike the others, or is none. Mend that cell, or make it missing. {advice}"
        )
    message = (
        f"Column {name!r} has {len(labels)} different texts, which seem to be identifiers or "
        f"prose. {drop(name)}. {advice}"
    )
    if len(labels) > MOST_LABELS:
        raise ValueError(message)
    if len(labels) >= max(_MOSTLY * num_rows, _FEWEST_IDENTIFIERS):
        warn(message)


def warn_of_identifiers(name: Any, levels: np.ndarray, counts: np.ndarray) -> None:
    """Whole numbers that never repeat, though they lie close enough that a measurement's would."""
    is_dense = len(levels) >= _FEWEST_IDENTIFIERS and np.ptp(levels) < len(levels) ** 2 / 20
    if is_dense and counts.max() == 1 and not (levels % 1).any():
        warn(
            f"Column {name!r} has a different whole number in each row, as identifiers have. "
            f"{drop(name)} or, if it is a measurement, {give_kind(name, 'count')}."
        )


def _misspellings(texts: list[str]) -> Iterator[str]:
    seen: dict[str, str] = {}
    for text in texts:
        plain = "".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")
        first = seen.setdefault(plain, text)
        if first != text:
            yield (
                f"has the labels {first!a} and {text!a}, which differ only in case, spaces, "
                "a full stop or Unicode form, and count as two. If they are one, spell them alike."
            )
            break
    for text in set(texts).intersection(_SPELT_HOLES):
        yield f"has the label {text!r}" + cure(
            ", which .astype(str) makes of a hole. Use .astype('string').",
            in_flags=". If it marks a hole, name it in --missing.",
        )
