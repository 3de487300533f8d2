"""The command's arguments, and its errors and warnings as single lines."""

import argparse
import contextlib
import contextvars
import io
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import platformdirs

import rbmjax as rj
from rbmjax._core.cures import IN_FLAGS
from rbmjax.cli import commands, reading

_FAILURES = (
    ValueError,
    TypeError,
    OSError,
    RuntimeError,
    MemoryError,
    ImportError,
    rj.DivergenceError,
)
_MOST_CACHED_BYTES = 2**29
_FILES = """Arrays hold rows on their first axis. Of an .npz with splits, fit reads train and valid,
and the other commands test. From 2,000 rows up, fit holds out a tenth to validate. A table's row of
empty cells is skipped by fit and evaluate, and is a row of holes to the others. Among labels, a
word such as NA is a hole if the numbers have it too, or if nothing else is a hole; --missing
settles it. Codes such as 007 stay labels."""


def main(arguments: Sequence[str] | None = None) -> None:
    options = _parser().parse_args(arguments)
    _keep_compiled_programs()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack some of a label's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    context = contextvars.copy_context()
    context.run(IN_FLAGS.set, True)
    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.filterwarnings("error", "fit was interrupted")
        warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
        warnings.showwarning = lambda message, *_, **__: _complain("warning", message)
        try:
            context.run(options.run, options)
        except (KeyboardInterrupt, UserWarning):
            _complain("interrupted", "nothing was written. A fit with --checkpoint can resume.")
            raise SystemExit(130) from None
        except _FAILURES as error:
            _complain("error", error)
            raise SystemExit(1) from None


def _keep_compiled_programs() -> None:
    """In the user's cache folder, unless they have chosen another. Only they may write to it."""
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    folder = platformdirs.user_cache_path("rbmjax", appauthor=False)
    with contextlib.suppress(OSError):  # without a cache, the command is only slower
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o700)
        _empty_if_full(folder)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        # On some CPUs XLA takes its own tuning flags for missing features, and logs each load.
        if jax.config.values["jax_logging_level"] == "NOTSET":
            jax.config.update("jax_logging_level", "CRITICAL")


def _empty_if_full(folder: Path) -> None:
    """Once a command. JAX's own limit would read the whole folder for each program that it adds."""
    programs = [*folder.glob("*-cache")]
    if sum(path.stat().st_size for path in programs) > _MOST_CACHED_BYTES:
        for path in programs:
            path.unlink(missing_ok=True)


def _complain(label: str, problem: Any) -> None:
    print(f"{label}:", *str(problem).splitlines(), file=sys.stderr, flush=True)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "rbmjax", description="Boltzmann machines on tables, arrays and alignments.", epilog=_FILES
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
    fit.add_argument(
        "--fine-tune",
        action=argparse.BooleanOptionalAction,
        help="train all layers on the likelihood, as it does by default",
    )
    fit.add_argument("--steps", type=int, help="updates a layer")
    fit.add_argument("--batch-size", type=int)
    fit.add_argument("--learning-rate", type=float)
    fit.add_argument("--checkpoint", metavar="FOLDER", help="so that the same command resumes")
    fit.add_argument(
        "--report", metavar="FOLDER", help="for a test score, pictures, settings and the history"
    )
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
