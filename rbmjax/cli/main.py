"""The command's arguments, and its errors and warnings as single lines."""

import argparse
import io
import re
import shlex
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from rbmjax.cli import commands, reading
from rbmjax.fitting.fit import DivergenceError

# The library's cures name its arguments. These are the same in flags.
_IN_FLAGS = {
    r"Drop it": "Pass --drop {column}",
    r"give (?:it|the column) the kind '(\w+)'": r"pass --kind {column}=\1",
    r"give it the kind ('%[^']+')": r"pass --kind {column}=\1",
    r"version=2": "--table-version 2",
    r"give (?:the column )?another kind": "pass another --kind to fit",
    r"Give 'category' or a list.*": "Pass --kind {column}=category, or its labels as a<b<c.",
    r"a tuple \(low, high\), or a list of labels in order": "a range 0..10, or labels as a<b<c",
    r"Convert it with pd\.to_numeric.*?na_values=\.": "Mend that cell, or name it in --missing.",
    r"Make those cells missing": "Name it in --missing",
    r"Rename them or, to .*": "Rename them or, to have them filled, add them as empty columns.",
    r", which \.astype\(str\) makes.*": ". If it marks a hole, name it in --missing.",
    r"Make (?:it|them) NaN, for missing": "Empty that cell",
    r"Lower the learning rate of the trainer's optimiser": "Lower --learning-rate",
    r"\b(?:num|max)_steps\b": "--steps",
    r"\b(batch|learning)_(size|rate)\b": r"--\1-\2",
    r"kinds='gaussian'": "--kind gaussian",
    r"^kinds names": "--kind names",
    r"pass another alphabet": "pass another --alphabet",
    r"so divide grey levels by their maximum": "so pass --divide-by with the grey levels' maximum",
}


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack some of a label's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.filterwarnings("error", "fit was interrupted")
        warnings.showwarning = lambda message, *_, **__: _complain("warning", message)
        try:
            options.run(options)
        except (KeyboardInterrupt, UserWarning):
            _complain("interrupted", "nothing was written. A fit with --checkpoint can resume.")
            raise SystemExit(130) from None
        except (
            ValueError,
            TypeError,
            OSError,
            RuntimeError,
            MemoryError,
            DivergenceError,
        ) as error:
            _complain("error", error)
            raise SystemExit(1) from None


def _complain(label: str, problem: Any) -> None:
    text = " ".join(str(problem).splitlines())
    named = re.match(r"Column (['\"])(.*?)\1 ", text)
    column = shlex.quote(named[2]) if named else "NAME"
    for pattern, cure in _IN_FLAGS.items():
        text = re.sub(pattern, cure.format(column=column.replace("\\", r"\\")), text)
    print(f"{label}: {text}", file=sys.stderr, flush=True)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "rbmjax", description="Boltzmann machines on tables, arrays and alignments."
    )
    choices = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Any, *, out: str | None) -> argparse.ArgumentParser:
        own = choices.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
        own.set_defaults(run=run)
        if run is not commands.fit:
            own.add_argument("model", help="a file that fit or rj.save wrote")
        if run is not commands.sample:
            reading.add_options(own, to_fit=run is commands.fit)
        if out:
            own.add_argument("--out", required=True, metavar="FILE", help=out)
        own.add_argument("--seed", type=int, default=0)
        return own

    fit = command(commands.fit, out="the model file to write")
    fit.add_argument(
        "--hidden", nargs="+", default=["64"], metavar="N", help="each layer's width, as in 500,200"
    )
    fit.add_argument("--model", choices=["rbm", "dbn", "dbm"], help="by default an rbm or a dbn")
    fit.add_argument("--fine-tune", action="store_true", help="then train all layers together")
    fit.add_argument("--steps", type=int, help="updates a layer")
    fit.add_argument("--batch-size", type=int)
    fit.add_argument("--learning-rate", type=float)
    fit.add_argument("--checkpoint", metavar="FOLDER", help="so that the same command resumes")
    evaluate = command(commands.evaluate, out=None)
    evaluate.add_argument("--steps", type=int, default=10_000, help="the longest usual anneal")
    evaluate.add_argument(
        "--two-sided",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="check AIS by its reverse, as it does by default",
    )
    numbers = "a .csv, .tsv, .parquet or .npy file to write"
    score = command(commands.score, out=numbers)
    score.add_argument("--steps", type=int, default=30_000, help="the longest anneal")
    rows = "a .csv, .tsv, .parquet, .npy or alignment file to write"
    sample = command(commands.sample, out=rows)
    sample.add_argument("--rows", type=int, default=1000, metavar="N", help="by default 1000")
    sample.add_argument(
        "--given", nargs="+", action="extend", metavar="COLUMN=VALUE", help="what all rows hold"
    )
    sample.add_argument("--steps", type=int, default=3000, help="the longest anneal")
    impute = command(commands.impute, out=rows)
    impute.add_argument("--draw", action="store_true", help="random values, not the best guesses")
    command(commands.transform, out=numbers)
    return parser
