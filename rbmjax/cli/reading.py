"""A user's file, or a built-in data set, as rows and the units that suit them."""

import argparse
import itertools
import re
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import rbmjax as rj
from rbmjax._core.checks import local_path
from rbmjax._core.files import suffix_of
from rbmjax._core.printing import some
from rbmjax.alignments import _STOCKHOLM
from rbmjax.cli import one_hots
from rbmjax.cli.tables import read_table
from rbmjax.data.arrays import as_array
from rbmjax.data.support import check_values
from rbmjax.storage.checkpoint import model_in
from rbmjax.tables.frames import as_pandas, column_names
from rbmjax.tables.kinds import plain_kinds
from rbmjax.tables.naming import with_names
from rbmjax.units.parts import describe

BUILT_IN = ("digits", "binarized_mnist", "mnist")
ALIGNMENTS = (".fasta", ".fa", ".faa", ".fna", ".afa", ".fas", ".a2m", ".a3m", *_STOCKHOLM)
_SPLITS = ("train", "valid", "test")
_FEWEST_ROWS = 10
_FEWEST_TO_VALIDATE = 200  # fewer would choose by chance, and fit then judges itself by folds


class Splits(NamedTuple):
    train: np.ndarray
    valid: Any
    test: np.ndarray
    weight: Any = None  # of the rows to train on


class Data(NamedTuple):
    units: rj.Units
    rows: np.ndarray
    source: Any  # the table's file, the alignment, or the array in its own shape and scale
    splits: tuple[np.ndarray, ...] = ()  # any that came with it: train, valid and test

    @property
    def image_shape(self) -> Any:
        """As `rj.plot` takes it. None is for an array's flat rows, which may be squares."""
        if type(self.source) is not tuple:
            return (self.units.size,)
        return self.source[0].shape[1:] if self.source[0].ndim == 3 else None

    def split(self, seed: int, *, wants_test: bool) -> Splits:
        if self.splits:
            return Splits(*self.splits)
        if (count := len(self.rows)) < _FEWEST_ROWS:
            raise ValueError(f"There are {count} rows, but a fit needs at least {_FEWEST_ROWS}.")
        rows, tenth = np.random.default_rng(seed).permutation(self.rows), count // 10
        ends = np.cumsum([tenth * wants_test, tenth * (tenth >= _FEWEST_TO_VALIDATE)])
        (test, valid, train), weight = np.split(rows, ends), None
        if isinstance(self.source, rj.alignments.Alignment):
            weight = self.source.with_rows(train).sequence_weights()
        return Splits(train, valid if len(valid) else None, test, weight)


def add_options(parser: argparse.ArgumentParser, *, to_fit: bool) -> None:
    parser.add_argument(
        "data", help=f"a CSV, Excel, Parquet, NumPy or alignment file, or {', '.join(BUILT_IN)}"
    )
    text = parser.add_argument_group("tables")
    text.add_argument("--separator", help="by default a comma, semicolon, tab or bar")
    text.add_argument("--decimal", help="the decimal mark, if the numbers leave it in doubt")
    text.add_argument("--encoding", help="if it is not UTF-8, UTF-16 or cp1252")
    text.add_argument("--sheet", help="of a workbook that has several")
    text.add_argument("--skip-rows", type=int, default=0, metavar="N", help="above the header")
    lists: dict[str, Any] = {"nargs": "+", "action": "extend"}
    text.add_argument("--skip-lines", type=int, default=[], metavar="LINE", help="from 1", **lists)
    text.add_argument("--keep-lines", action="store_true", help="none is a total or a note")
    text.add_argument("--no-header", action="store_true", help="the first line is data")
    text.add_argument("--header", action="store_true", help="it is names, however it looks")
    text.add_argument("--missing", metavar="WORD", help="what stands for a hole", **lists)
    text.add_argument("--drop", default=[], metavar="COLUMN", help="to leave out", **lists)
    if to_fit:
        text.add_argument(
            "--kind",
            action="append",
            default=[],
            metavar="COLUMN=KIND",
            help="category, ordinal, count, amount, continuous, gaussian, date, a date's format "
            "such as %%d/%%m/%%Y, a range such as 0..10, or labels in order such as 'S<M<L'; "
            "gaussian alone is for all numbers",
        )
        text.add_argument(
            "--min-count",
            type=int,
            default=2,
            metavar="N",
            help="the fewest rows that must share a label or a value for the model to keep it",
        )
        text.add_argument("--no-holes", action="store_true", help="so that samples have none")
        text.add_argument("--no-one-hots", action="store_true", help="seek no groups of columns")
        text.add_argument(
            "--table-version",
            type=int,
            choices=[2, 3],
            default=3,
            help="2, to resume a checkpoint of that version",
        )
    others = parser.add_argument_group("other files")
    others.add_argument("--divide-by", type=float, default=1, help="255, for 8-bit grey levels")
    others.add_argument("--alphabet", choices=["protein", "dna", "rna"], help="of an alignment")


def read_to_fit(options: argparse.Namespace) -> Data:
    """With new units. It prints what it read."""
    return _read(options, None, dict(_kind(x) for x in options.kind if x != "gaussian"))


def read_for(units: rj.Units, options: argparse.Namespace) -> Data:
    """For a model with these visible units. Of a set with splits, the rows are the test ones."""
    data = _read(options, units, {})
    if data.rows.shape[1] != units.size:
        raise ValueError(
            f"{options.data} makes {data.rows.shape[1]} columns, but the model takes {units.size}. "
            "Give it the same kind of file that it was fitted on."
        )
    check_values(
        options.data, one_hots.by_whole_groups(units, data.rows), units, means=True, missing=True
    )
    return data


def _read(options: argparse.Namespace, units: Any, kinds: dict[str, Any]) -> Data:
    path = local_path("DATA", options.data)
    is_array, is_alignment = suffix_of(path) in (".npy", ".npz"), suffix_of(path) in ALIGNMENTS
    is_table = not (is_array or is_alignment or options.data in BUILT_IN)
    if (options.divide_by != 1 and not is_array) or ((options.drop or kinds) and not is_table):
        raise ValueError(
            "--divide-by is for .npy and .npz files; --drop and --kind are for tables."
        )
    if not options.divide_by > 0:
        raise ValueError(f"--divide-by is {options.divide_by:g}, but must be above 0.")
    if not (path.is_file() or options.data in BUILT_IN):
        raise ValueError(f"{path} is no file, and not one of {', '.join(BUILT_IN)}.")
    if is_table:
        return _read_table(path, options, units, kinds)
    if isinstance(units, rj.Table):
        raise ValueError(
            "The model was fitted on a table, so give it a CSV, Excel or Parquet file."
        )
    if is_alignment:
        data = _read_alignment(path, options.alphabet)
    else:
        arrays = _load_arrays(path) if is_array else getattr(rj.datasets, options.data)()
        arrays = arrays if is_array else [getattr(arrays, split) for split in _SPLITS]
        data = _from_arrays(arrays, options.divide_by)
        if units is None:
            found = _groups_in((data.splits or [data.rows])[0], options) or data.units
            splits = tuple(one_hots.by_whole_groups(found, x) for x in data.splits)
            data = data._replace(units=found, splits=splits)
    rows = data.splits[0] if data.splits and units is None else data.rows
    holes = f"{np.isnan(rows).mean():.1%} missing"
    print(f"Read {len(rows):,} rows of {describe(units or data.units)} units, {holes}", flush=True)
    return data


def _read_table(path: Path, options: argparse.Namespace, units: Any, kinds: dict[str, Any]) -> Data:
    file = read_table(path, options, units, kinds)
    frame = as_pandas("The file", file.frame)
    frame = frame.dropna(how="all") if units is None else frame
    notes = file.text.typed.notes if file.text else []
    print(f"Read {len(frame):,} rows of {frame.shape[1]} columns", *notes, sep="\n")
    may_have_groups = units is None and not options.kind and _is_binary(frame)
    if may_have_groups and (found := _groups_in(frame.to_numpy(np.float32), options)):
        print(f"Its one-hot groups make it {describe(found)} units", flush=True)
        units = with_names(found, found, column_names(frame))
    if units is None:
        is_plain = "gaussian" in options.kind
        units = rj.Table.init(
            frame,
            kinds=plain_kinds(frame) | kinds if is_plain else kinds,
            min_count=options.min_count,
            holes=not options.no_holes,
            version=options.table_version,
            quiet=True,
        )
    rows = as_array("The file", frame, units)
    if isinstance(units, rj.Table):
        print(units.describe(frame), flush=True)
    return Data(units, rows, file)


def _is_binary(frame: Any) -> bool:
    """Without holes, whose places only a `Table` learns, and with a name for each column."""
    are_numbers = all(dtype.kind in "iuf" for dtype in frame.dtypes)
    return are_numbers and frame.columns.is_unique and bool(frame.isin([0, 1]).all(axis=None))


def _groups_in(rows: np.ndarray, options: argparse.Namespace) -> rj.Units | None:
    """Those of the training rows, unless the checkpoint's run began without them."""
    if options.no_one_hots or (found := one_hots.found_in(rows)) is None:
        return None
    begun_as = model_in(options.checkpoint)
    return found if begun_as is None or f"of {describe(found)}," in begun_as else None


def _read_alignment(path: Path, alphabet: str | None) -> Data:
    """Its columns get names such as 12:A, from which a model file tells its alphabet."""
    family = rj.alignments.read(path, alphabet=alphabet)
    units, sites = family.units, range(1, len(family.units.bias) + 1)
    names = tuple(f"{site}:{letter}" for site, letter in itertools.product(sites, family.letters))
    return Data(with_names(units, units, names), family.rows, family)


def _from_arrays(arrays: list[np.ndarray], divisor: float) -> Data:
    rows = [x.reshape(len(x), -1) / np.float32(divisor) for x in arrays]
    if all(np.nanmin(x) >= 0 and np.nanmax(x) <= 1 for x in rows):
        kind: Any = rj.Bernoulli
    else:
        kind = rj.Spin if all((np.isnan(x) | (abs(x) == 1)).all() for x in rows) else rj.Gaussian
    splits = tuple(rows) if len(rows) > 1 else ()
    return Data(kind.init(rows[0].shape[1]), rows[-1], (arrays[-1], divisor), splits)


def _load_arrays(path: Path) -> list[np.ndarray]:
    try:
        with path.open("rb") as file:
            found = np.load(file, allow_pickle=False)
            named = {"rows": found} if isinstance(found, np.ndarray) else dict(found)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(
            f"{path} is cut off, or holds more than numbers. Save it anew with np.save."
        ) from error
    if len(named) != 1 and not set(_SPLITS) <= set(named):
        raise ValueError(
            f"{path} holds {some(named)}, but must hold one array, or all of {_SPLITS}."
        )
    arrays = [*named.values()] if len(named) == 1 else [named[split] for split in _SPLITS]
    for x in arrays:
        has_rows = x.ndim >= 2 and x.size and x.shape[1:] == arrays[0].shape[1:]
        if not has_rows or x.dtype.kind not in "biuf":
            raise ValueError(
                f"{path} holds {x.dtype} of shape {x.shape}, but must hold numbers of shape "
                "(rows, ...), with rows that are alike in all splits."
            )
    return arrays


def _kind(word: str) -> tuple[str, Any]:
    name, _, kind = word.rpartition("=")
    if not name:
        raise ValueError(f"--kind is {word}, but takes a column and its kind, as in age=count.")
    if bounds := re.fullmatch(r"(-?[\d.]*\d)\.\.(-?[\d.]*\d)", kind):
        return name, tuple(map(float, bounds.groups()))
    return name, [label.strip() for label in kind.split("<")] if "<" in kind else kind
