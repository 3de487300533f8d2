"""A message's cure in its reader's terms: arguments for a program, and flags for the command."""

import contextvars
import shlex
from typing import Any

IN_FLAGS = contextvars.ContextVar("IN_FLAGS", default=False)  # the command sets it while it runs

_FLAGS = {
    "alphabet": "--alphabet",
    "batch_size": "--batch-size",
    "kinds": "--kind",
    "learning_rate": "--learning-rate",
    "max_steps": "--steps",
    "min_count": "--min-count",
    "num_steps": "--steps",
}


def cure(in_python: str, *, in_flags: str) -> str:
    return in_flags if IN_FLAGS.get() else in_python


def option(name: str) -> str:
    """An argument's name, or the flag that sets it."""
    return cure(name, in_flags=_FLAGS.get(name, name))


def drop(column: Any) -> str:
    return cure("Drop it", in_flags=f"Pass --drop {shlex.quote(str(column))}")


def give_kind(column: Any, kind: str) -> str:
    flag = f"--kind {shlex.quote(f'{column}={kind}')}"
    return cure(f"give it the kind {kind!r}", in_flags=f"pass {flag}")
