"""Standard data sets, ready to fit: one image a row, as 0 or 1 or as grey levels in [0, 1].

The two MNIST sets are downloaded once, checked against their SHA-256 and kept in scikit-learn's
data folder. If the environment variable `RBMJAX_DATA` names a folder, they are read from there
instead: from `<name>.npz`, or else from the files as they are downloaded. Those are not
checksummed. An `.npz` holds uint8 arrays of shape `(rows, 784)`: for `mnist`, `train` and `test`
with `train_labels` and `test_labels`; for `binarized_mnist`, `train`, `valid` and `test`, or the
arrays of the file of that name from the authors of MADE. Downloaded binarized MNIST has no labels.
"""

import dataclasses
import gzip
import hashlib
import http.client
import os
import urllib.request
import zipfile
import zlib
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rbmjax._core.checks import local_path
from rbmjax._core.files import write_atomically

__all__ = ["Dataset", "binarized_mnist", "digits", "mnist"]

_PIXELS = 784
_TIMEOUT = 20  # seconds of silence from a server
_MNIST_VALID_SHARE = 6  # the last sixth of the training images, as in binarized MNIST


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Dataset:
    """Three splits of shape `(rows, pixels)`, and their labels, which are None if unknown."""

    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray
    train_labels: np.ndarray | None = None
    valid_labels: np.ndarray | None = None
    test_labels: np.ndarray | None = None

    def __repr__(self) -> str:
        return (
            f"Dataset(train={self.train.shape}, valid={self.valid.shape}, test={self.test.shape})"
        )


def digits() -> Dataset:
    """The 8 x 8 digits of Alpaydin and Kaynak that come with scikit-learn, as uint8 0 or 1.

    A pixel is 1 if it is above 7 of 16. The rows are permuted by `numpy.random.default_rng(0)` and
    split 1,300 / 200 / 297.

    Returns:
        A `Dataset` with labels.

    Examples:
        >>> rj.datasets.digits()
        Dataset(train=(1300, 64), valid=(200, 64), test=(297, 64))
    """
    # Importing scikit-learn, for its `load_digits`, would take over a second.
    file = metadata.distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    table = np.loadtxt(str(file), int, delimiter=",")
    images, labels = table[:, :-1], table[:, -1]
    splits = np.split(np.random.default_rng(0).permutation(len(images)), [1300, 1500])
    binary = (images > 7).astype(np.uint8)
    return Dataset(*(binary[rows] for rows in splits), *(labels[rows] for rows in splits))


def mnist() -> Dataset:
    """MNIST (LeCun, Cortes and Burges) as float32 grey levels, split 50,000 / 10,000 / 10,000.

    Returns:
        A `Dataset` with labels.

    Examples:
        >>> rj.datasets.mnist().test.shape
        (10000, 784)
    """
    arrays = _read(_MNIST)
    cut = len(arrays["train"]) - len(arrays["train"]) // _MNIST_VALID_SHARE
    train, test = (arrays[split] / np.float32(255) for split in ("train", "test"))
    labels = arrays["train_labels"]
    return Dataset(
        train[:cut], train[cut:], test, labels[:cut], labels[cut:], arrays["test_labels"]
    )


def binarized_mnist() -> Dataset:
    """The standard fixed draw of MNIST as uint8 0 or 1, split 50,000 / 10,000 / 10,000.

    It is the draw of Salakhutdinov and Murray (2008) in the split of Larochelle and Murray (2011).
    The test rows are sorted by class, and the downloaded files have no labels.

    Returns:
        A `Dataset`.

    Examples:
        >>> rj.datasets.binarized_mnist().test.shape
        (10000, 784)
    """
    arrays = _read(_BINARIZED_MNIST)
    return Dataset(
        **{f.name: arrays[f.name] for f in dataclasses.fields(Dataset) if f.name in arrays}
    )


class _Source(NamedTuple):
    name: str
    url: str
    parse: Callable[[Path], np.ndarray]
    files: dict[str, tuple[str, str]]  # from an array's name to its file and that file's SHA-256
    elsewhere: str  # a second source


def _read(source: _Source) -> dict[str, np.ndarray]:
    folder = os.environ.get("RBMJAX_DATA")
    if not folder:
        paths = {name: _download(source, *file) for name, file in source.files.items()}
        return {name: source.parse(path) for name, path in paths.items()}
    path = local_path("RBMJAX_DATA", folder).expanduser()
    try:
        arrays = _read_folder(source, path)
        for name in source.files:
            _check_array(name, arrays[name])
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(
            f"RBMJAX_DATA names {folder}, but {source.name} cannot be read there: {error}. Put "
            f"{source.name}.npz or the files from {source.url} in it, or unset it to download them."
        ) from error
    return arrays


def _read_folder(source: _Source, folder: Path) -> dict[str, np.ndarray]:
    packed = folder / f"{source.name}.npz"
    if not packed.exists():
        return {name: source.parse(folder / file) for name, (file, _) in source.files.items()}
    with packed.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        arrays = dict(archive)
    for name in source.files:  # as the authors of MADE published them
        if (rows := arrays.get(f"{name}_data")) is not None and np.isin(rows, (0, 1)).all():
            arrays[name] = rows.astype(np.uint8)
    return arrays


def _check_array(name: str, array: np.ndarray) -> None:
    if not name.endswith("labels") and (array.shape[1:] != (_PIXELS,) or array.dtype != np.uint8):
        raise ValueError(
            f"{name} is {array.dtype} of shape {array.shape}, not uint8 of shape (rows, {_PIXELS})"
        )


def _download(source: _Source, file: str, sha256: str) -> Path:
    from sklearn.datasets import get_data_home

    path = Path(get_data_home(), "rbmjax", file)
    if path.exists() and hashlib.sha256(path.read_bytes()).hexdigest() == sha256:
        return path
    try:
        with urllib.request.urlopen(source.url + file, timeout=_TIMEOUT) as response:
            content = response.read()
        if hashlib.sha256(content).hexdigest() != sha256:
            raise OSError("its SHA-256 is wrong")
    except (OSError, http.client.HTTPException) as error:
        raise OSError(
            f"Could not download {source.url}{file}: {error}. Try again, or put {source.elsewhere} "
            "in a folder and name it in RBMJAX_DATA."
        ) from error
    write_atomically(path, content)
    return path


def _parse_amat(path: Path) -> np.ndarray:
    return np.loadtxt(path, dtype=np.uint8, ndmin=2, encoding="utf-8-sig")


def _parse_idx(path: Path) -> np.ndarray:
    content = gzip.decompress(path.read_bytes())
    rank = int.from_bytes(content[3:4])
    count = int.from_bytes(content[4:8])
    values = np.frombuffer(content, np.uint8, offset=4 + 4 * rank).copy()
    return values.reshape((count, _PIXELS) if rank > 1 else count)


_MNIST = _Source(
    "mnist",
    "https://storage.googleapis.com/cvdf-datasets/mnist/",
    _parse_idx,
    {
        "train": (
            "train-images-idx3-ubyte.gz",
            "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
        ),
        "train_labels": (
            "train-labels-idx1-ubyte.gz",
            "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
        ),
        "test": (
            "t10k-images-idx3-ubyte.gz",
            "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
        ),
        "test_labels": (
            "t10k-labels-idx1-ubyte.gz",
            "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
        ),
    },
    "the same four files from https://ossci-datasets.s3.amazonaws.com/mnist/",
)

_BINARIZED_MNIST = _Source(
    "binarized_mnist",
    "http://www.cs.toronto.edu/~larocheh/public/datasets/binarized_mnist/",
    _parse_amat,
    {
        "train": (
            "binarized_mnist_train.amat",
            "ad693b29f94c14277b095f5238ddefbbdaaae0939789dd2f4f0205278cee3e4d",
        ),
        "valid": (
            "binarized_mnist_valid.amat",
            "1de3d397c40fe8eeb33dafd4099a1f665ec01e96d9be234aaeeac8a34930e2e2",
        ),
        "test": (
            "binarized_mnist_test.amat",
            "e6687bfea3f820c174f33b7865140b2a2dd2930ef786f35d45795fc193b5ab2c",
        ),
    },
    "https://github.com/mgermain/MADE/releases/download/ICML2015/binarized_mnist.npz",
)
