"""What the command `rbmjax` reads, as three splits."""

import argparse
from typing import Any, NamedTuple

import numpy as np

import rbmjax as rj
from rbmjax.cli.reading import add_options as add_options
from rbmjax.cli.reading import read_to_fit


class Data(NamedTuple):
    units: rj.Units
    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray
    image_shape: Any = None


def read(options: argparse.Namespace) -> Data:
    data, shape = read_to_fit(options), None
    if type(data.source) is not tuple:
        shape = (data.units.size,)
    elif data.source[0].ndim == 3:
        shape = data.source[0].shape[1:]
    if data.splits:
        train, valid, test = data.splits
    else:
        order, tenth = data.order(options.seed)
        test, valid, train = np.split(data.rows[order], [tenth, 2 * tenth])
    return Data(data.units, train, valid, test, shape)
