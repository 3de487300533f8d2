import functools
import gzip
import hashlib
import http.server
import socket
import struct
import threading

import numpy as np
import pytest
from sklearn.datasets import load_digits

import rbmjax as rj
from rbmjax import datasets
from tests.helpers import data_file

RNG = np.random.default_rng(0)
GREY = {"train": RNG.integers(0, 256, (12, 784)), "test": RNG.integers(0, 256, (3, 784))}
GREY |= {"train_labels": np.arange(12) % 10, "test_labels": np.arange(3)}
BINARY = {
    split: RNG.integers(0, 2, (size, 784))
    for split, size in [("train", 5), ("valid", 1), ("test", 2)]
}


def as_idx(array):
    shape = (len(array), 28, 28) if array.ndim == 2 else array.shape
    header = struct.pack(f">4B{len(shape)}I", 0, 0, 8, len(shape), *shape)
    return gzip.compress(header + array.astype(np.uint8).tobytes())


def as_amat(array):
    return "".join(" ".join(map(str, row)) + "\n" for row in array).encode()


@pytest.fixture
def originals(tmp_path, monkeypatch):
    """A folder of small files in the download formats, and an empty cache."""
    monkeypatch.delenv("RBMJAX_DATA", raising=False)
    monkeypatch.setenv("SCIKIT_LEARN_DATA", str(tmp_path / "cache"))
    for source, arrays, encode in [
        (datasets._MNIST, GREY, as_idx),
        (datasets._BINARIZED_MNIST, BINARY, as_amat),
    ]:
        for name, (file, _) in source.files.items():
            (tmp_path / file).write_bytes(content := encode(arrays[name]))
            monkeypatch.setitem(source.files, name, (file, hashlib.sha256(content).hexdigest()))
    return tmp_path


@pytest.fixture
def requests(originals, monkeypatch):
    """Serve the originals on loopback, and list the paths that were asked for."""
    paths = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            paths.append(self.path)

    handler = functools.partial(Handler, directory=originals)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        for name in ("_MNIST", "_BINARIZED_MNIST"):
            monkeypatch.setattr(datasets, name, getattr(datasets, name)._replace(url=url))
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield paths
        server.shutdown()


def assert_both_sets_are_right():
    grey, binary = rj.datasets.mnist(), rj.datasets.binarized_mnist()
    assert (len(grey.valid), grey.train.dtype, binary.train.dtype) == (2, np.float32, np.uint8)
    np.testing.assert_allclose(np.vstack([grey.train, grey.valid]), GREY["train"] / 255, atol=1e-7)
    np.testing.assert_allclose(grey.test, GREY["test"] / 255, atol=1e-7)
    labels = np.concatenate([grey.train_labels, grey.valid_labels])
    np.testing.assert_array_equal(labels, GREY["train_labels"])
    for split, rows in BINARY.items():
        np.testing.assert_array_equal(getattr(binary, split), rows)


def test_digits_are_the_benchmark_split():
    digits, raw = rj.datasets.digits(), load_digits()
    order = np.random.default_rng(0).permutation(1797)
    np.testing.assert_array_equal(
        np.vstack([digits.train, digits.valid]), raw.data[order[:1500]] > 7
    )
    np.testing.assert_array_equal(digits.test, raw.data[order[1500:]] > 7)
    np.testing.assert_array_equal(digits.test_labels, raw.target[order[1500:]])


def test_files_are_downloaded_once(requests):
    assert_both_sets_are_right()
    assert_both_sets_are_right()
    assert len(requests) == len(set(requests)) == 7


def test_a_damaged_file_is_downloaded_again(requests, originals):
    rj.datasets.binarized_mnist()
    (originals / "cache" / "rbmjax" / "binarized_mnist_test.amat").write_bytes(b"0 1")
    np.testing.assert_array_equal(rj.datasets.binarized_mnist().test, BINARY["test"])
    assert len(requests) == 4


def test_a_download_with_the_wrong_checksum_is_refused_and_not_kept(requests, originals):
    (originals / "binarized_mnist_train.amat").write_bytes(as_amat(1 - BINARY["train"]))
    with pytest.raises(OSError, match=r"SHA-256.*RBMJAX_DATA"):
        rj.datasets.binarized_mnist()
    assert not list((originals / "cache").glob("rbmjax/*"))


def test_a_silent_server_times_out_and_a_second_source_is_named(originals, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(datasets, "_TIMEOUT", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/"
        monkeypatch.setattr(
            datasets, "_BINARIZED_MNIST", datasets._BINARIZED_MNIST._replace(url=url)
        )
        with pytest.raises(OSError, match=r"timed out.*MADE"):
            rj.datasets.binarized_mnist()


def test_the_file_of_the_second_source_is_read(tmp_path, monkeypatch):
    monkeypatch.setenv("RBMJAX_DATA", str(tmp_path))
    arrays = {f"{split}_data": np.float32(rows) for split, rows in BINARY.items()}
    np.savez(tmp_path / "binarized_mnist", inputsize=784, **arrays)
    np.testing.assert_array_equal(
        rj.datasets.binarized_mnist().valid, np.uint8(BINARY["valid"]), strict=True
    )


def test_a_folder_of_originals_needs_no_download(requests, originals, monkeypatch):
    monkeypatch.setenv("RBMJAX_DATA", str(originals))
    assert_both_sets_are_right()
    assert not requests


def test_a_folder_of_npz_files(tmp_path, monkeypatch):
    monkeypatch.setenv("RBMJAX_DATA", str(tmp_path))
    for name, arrays in [("mnist", GREY), ("binarized_mnist", BINARY)]:
        np.savez(tmp_path / name, **{key: np.uint8(value) for key, value in arrays.items()})
    assert_both_sets_are_right()


@pytest.mark.parametrize(
    "write",
    [
        lambda path: None,
        lambda path: path.write_bytes(b"PK\x03\x04 cut off"),
        lambda path: np.savez(path, train=np.uint8(GREY["train"])),
        lambda path: np.savez(path, **{name: array / 255 for name, array in GREY.items()}),
        lambda path: np.savez(path, train=np.array([print], object)),
    ],
    ids=["absent", "cut off", "incomplete", "already scaled", "pickled"],
)
def test_a_bad_folder_is_named(tmp_path, monkeypatch, write):
    monkeypatch.setenv("RBMJAX_DATA", str(tmp_path))
    write(tmp_path / "mnist.npz")
    with pytest.raises(ValueError, match=r"RBMJAX_DATA names .* Put mnist\.npz"):
        rj.datasets.mnist()


def test_the_parsers_read_the_real_files(tmp_path):
    images = datasets._parse_idx(data_file("originals/t10k-images-idx3-ubyte.gz"))
    labels = datasets._parse_idx(data_file("originals/t10k-labels-idx1-ubyte.gz"))
    with np.load(data_file("mnist.npz")) as truth:
        np.testing.assert_array_equal(images, truth["test"])
        np.testing.assert_array_equal(labels, truth["test_labels"])
    content = gzip.decompress(data_file("originals/binarized_mnist_test.amat.gz").read_bytes())
    assert hashlib.sha256(content).hexdigest() == datasets._BINARIZED_MNIST.files["test"][1]
    (tmp_path / "test.amat").write_bytes(content)
    with np.load(data_file("binarized_mnist.npz")) as truth:
        np.testing.assert_array_equal(datasets._parse_amat(tmp_path / "test.amat"), truth["test"])
