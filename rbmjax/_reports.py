"""How reports print, and how their doubts reach the user."""

import warnings
from collections.abc import Iterable


def as_lines(facts: dict[str, str], doubts: Iterable[str]) -> str:
    pairs = [*facts.items(), *(("warning", doubt) for doubt in doubts)]
    return "\n".join(f"{name:16}{text}" for name, text in pairs)


def voiced(doubts: Iterable[str]) -> tuple[str, ...]:
    """The doubts, once each has been raised as a warning at the user's call."""
    doubts = tuple(doubts)
    for doubt in doubts:
        warnings.warn(doubt, stacklevel=3)
    return doubts
