"""Frames with text and holes as arrays that can be compared, where no model says how."""

from typing import Any, NamedTuple

import numpy as np

from rbmjax.data.arrays import as_array
from rbmjax.tables.frames import Names, as_pandas, column_names, in_order, is_frame
from rbmjax.tables.naming import names_of, reader_for


class Comparable(NamedTuple):
    arrays: list[np.ndarray]
    names: Names | None  # for each column of the arrays, that of the frame's which it comes from


def aligned_frames(**tables: Any) -> list[Any]:
    """Each as a pandas frame, with the columns of the first that has names."""
    import pandas as pd

    names, frames = next(filter(None, map(column_names, tables.values())), None), []
    for name, x in tables.items():
        frame = as_pandas(name, x) if is_frame(x) else pd.DataFrame(as_array(name, x))
        frame = in_order(name, frame, names) if names and is_frame(x) else frame
        names = names or tuple(frame.columns)
        if frame.shape[1] != len(names):
            raise ValueError(
                f"{name} has {frame.shape[1]} columns, but the others have {len(names)}. If it "
                "holds a Table's states, pass table.decode of it."
            )
        frames.append(frame.set_axis(list(names), axis=1))
    return frames


def holds_labels(series: Any) -> bool:
    return series.dropna().infer_objects().dtype.kind not in "biuf"


def comparable(**tables: Any) -> Comparable:
    """Numbers stay as they are, unless there are labels: then they vary like those one-hots."""
    import pandas as pd

    frames = [as_pandas(name, x) for name, x in tables.items() if is_frame(x)]
    if not any(holds_labels(series) for frame in frames for _, series in frame.items()):
        reader = reader_for(*tables.values())
        arrays = [np.asarray(as_array(name, x, reader)) for name, x in tables.items()]
        return Comparable(arrays, names_of(reader))
    frames = aligned_frames(**tables)
    whole, blocks = pd.concat([frame.astype(object) for frame in frames]), {}
    for name, series in whole.items():
        if holds_labels(series):
            codes, labels = series.factorize()
            blocks[name] = np.where(
                codes[:, None] < 0, np.nan, codes[:, None] == range(len(labels))
            )
        else:
            x = pd.Series(series.to_numpy(float, na_value=np.nan))
            blocks[name] = (0.5 + (x - x.mean()) / (2 * x.std() or 1)).to_numpy()[:, None]
    names = tuple(name for name, block in blocks.items() for _ in block.T)
    ends = np.cumsum([len(frame) for frame in frames])[:-1]
    return Comparable(np.split(np.hstack([*blocks.values()]), ends), names)


def without_holes(rows: np.ndarray) -> np.ndarray:
    """With each column's mean in them."""
    return np.where(np.isnan(rows), np.ma.masked_invalid(rows).mean(axis=0).filled(0), rows)
