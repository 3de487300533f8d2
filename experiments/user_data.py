"""A built-in data set or a user's file, as three splits and the units that suit them."""

import argparse
import csv
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import rbmjax as rj

BUILT_IN = ("digits", "binarized_mnist", "mnist")
_SPLITS = ("train", "valid", "test")
_HELD_OUT_SHARE, _FEWEST_ROWS = 0.1, 10


class Data(NamedTuple):
    units: rj.Units
    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray
    image_shape: Any = None


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", help=f"{', '.join(BUILT_IN)}, or a .npy, .npz or CSV file")
    arrays = parser.add_argument_group(".npy and .npz files")
    arrays.add_argument("--divide-by", type=float, default=1, help="255, for 8-bit grey levels")
    text = parser.add_argument_group("CSV files")
    text.add_argument("--separator", help="by default a comma, semicolon, tab or bar")
    text.add_argument("--decimal", default=".", help="the decimal mark")
    text.add_argument("--encoding", default="utf-8-sig")
    text.add_argument("--skip-rows", type=int, default=0, help="lines above the header")
    text.add_argument("--no-header", action="store_true", help="the first line is data")
    text.add_argument("--drop", nargs="+", default=[], metavar="COLUMN", help="to leave out")


def read(options: argparse.Namespace) -> Data:
    is_array = options.data.lower().endswith((".npy", ".npz"))
    if (options.divide_by != 1 and not is_array) or (
        options.drop and (is_array or options.data in BUILT_IN)
    ):
        raise ValueError("--divide-by is for .npy and .npz files, and --drop for CSV files.")
    if options.data in BUILT_IN:
        found = getattr(rj.datasets, options.data)()
        return Data(rj.Bernoulli.init(found.train.shape[1]), found.train, found.valid, found.test)
    path = Path(options.data).expanduser()
    if not path.is_file():
        raise ValueError(f"{path} is no file, and not one of {', '.join(BUILT_IN)}.")
    if not is_array:
        frame = _read_csv(path, options)
        table = rj.Table.init(frame)
        return Data(table, *_split(table.encode(frame), options.seed), image_shape=(table.size,))
    arrays = _read_arrays(path)
    rows = [x.reshape(len(x), -1) / np.float32(options.divide_by) for x in arrays]
    train, valid, test = rows if len(rows) == len(_SPLITS) else _split(rows[0], options.seed)
    shape = arrays[0].shape[1:] if arrays[0].ndim == 3 else None
    return Data(_units_for(np.concatenate(rows)), train, valid, test, shape)


def _split(rows: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    if len(rows) < _FEWEST_ROWS:
        raise ValueError(f"There are {len(rows)} rows, but a split needs at least {_FEWEST_ROWS}.")
    rows, count = np.random.default_rng(seed).permutation(rows), int(_HELD_OUT_SHARE * len(rows))
    return rows[2 * count :], rows[count : 2 * count], rows[:count]


def _units_for(rows: np.ndarray) -> rj.Units:
    if np.nanmin(rows) >= 0 and np.nanmax(rows) <= 1:
        return rj.Bernoulli.init(rows.shape[1])
    are_signs = (np.isnan(rows) | (abs(rows) == 1)).all()
    return (rj.Spin if are_signs else rj.Gaussian).init(rows.shape[1])


def _read_arrays(path: Path) -> list[np.ndarray]:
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
            f"{path} holds {list(named)}, but must hold one array, or all of {_SPLITS}."
        )
    arrays = [*named.values()] if len(named) == 1 else [named[split] for split in _SPLITS]
    for x in arrays:
        if (
            x.ndim < 2
            or not x.size
            or x.dtype.kind not in "biuf"
            or x.shape[1:] != arrays[0].shape[1:]
        ):
            raise ValueError(
                f"{path} holds {x.dtype} of shape {x.shape}, but must hold numbers of shape "
                "(rows, ...), with rows that are alike in all splits."
            )
    return arrays


def _read_csv(path: Path, options: argparse.Namespace) -> Any:
    import pandas as pd

    title = "If a title stands above the header, pass --skip-rows."
    try:
        lines = path.read_text(options.encoding).split("\n")[options.skip_rows :]
        sample = "\n".join([line for line in lines if line.strip()][:20])
        frame = pd.read_csv(
            path,
            sep=options.separator or csv.Sniffer().sniff(sample, ",;\t|").delimiter,
            decimal=options.decimal,
            encoding=options.encoding,
            skiprows=options.skip_rows,
            header=None if options.no_header else 0,
            skipinitialspace=True,
        )
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{path} is not {options.encoding} text. Save it as CSV in UTF-8, or pass --encoding."
        ) from error
    except (csv.Error, pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        raise ValueError(
            f"{path} does not split into even columns ({str(error).strip()}). {title} Otherwise "
            "mend that line, or pass --separator."
        ) from error
    if not isinstance(frame.index, pd.RangeIndex):
        raise ValueError(f"{path} has more cells in its rows than names in its header. {title}")
    frame = frame.rename(columns=lambda name: str(name).strip()).dropna(how="all")
    frame = frame.map(lambda cell: cell.strip() if isinstance(cell, str) else cell)
    if any(str(cell).lower() in ("total", "sum") for cell in frame.tail(1).to_numpy().flat):
        raise ValueError(f"The last row of {path} is a total. Delete it.")
    if unknown := set(options.drop) - set(frame):
        raise ValueError(f"--drop names {sorted(unknown)}, but the columns are {list(frame)}.")
    # pandas numbers repeated names, as in 0, 0.1 and 0.2.
    is_numeric = frame.columns.str.fullmatch(r"[-+.,\deE]*\d").all()
    if is_numeric and list(frame) != [str(index) for index in range(frame.shape[1])]:
        raise ValueError(f"The first line of {path} holds numbers. Add names, or pass --no-header.")
    unnamed = [name for name in frame if name.startswith("Unnamed: ") and name not in options.drop]
    if filled := [name for name in unnamed if frame[name].notna().any()]:
        raise ValueError(
            f"{path} has a column without a name. {title} If it numbers the rows, pass "
            f"--drop '{filled[0]}'."
        )
    return frame.drop(columns=[*unnamed, *options.drop])
