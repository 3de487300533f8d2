"""Two real processes over loopback, each with two devices."""

import contextlib
import os
import signal
import socket
import subprocess
import sys

import numpy as np
import optax
import pytest

import rbmjax as rj
from tests.helpers import KEY, ROOT, assert_close, clustered_rows

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs gloo")]

DATA = clustered_rows(20_480)
CALL = {"trainer": rj.pcd(optax.sgd(0.1), num_chains=16), "num_steps": 60, "batch_size": 16}
PRELUDE = """
import signal, sys, warnings, jax, numpy as np, optax, pytest
signal.signal(signal.SIGINT, signal.default_int_handler)
jax.config.update("jax_num_cpu_devices", 2)
address, own, folder = sys.argv[1], int(sys.argv[2]), sys.argv[3]
jax.distributed.initialize(
    address, 2, own, coordinator_bind_address=address, heartbeat_timeout_seconds=30
)
import rbmjax as rj
from tests.scale.test_hosts import CALL, KEY
data = np.load(f"{folder}/data.npy", mmap_mode="r")
rbm = rj.init_rbm(KEY, 6, 4)
rows = jax.sharding.Mesh(jax.devices(), "rows")
grid = jax.sharding.Mesh(np.reshape(jax.devices(), (2, 2)).T, ("rows", "hidden"))
"""


@contextlib.contextmanager
def two_processes(code, folder):
    np.save(folder / "data.npy", DATA.astype(np.float32))
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "cwd": ROOT}
    options["env"] = os.environ | {"JAX_PLATFORMS": "cpu"}
    children = [
        subprocess.Popen([sys.executable, "-c", PRELUDE + code, address, own, folder], **options)
        for own in "01"
    ]
    try:
        yield children
    finally:
        for child in children:
            child.kill()
            child.communicate()


def finish(children, status=0):
    outputs = [child.communicate(timeout=400)[0] for child in children]
    assert [child.returncode for child in children] == [status] * len(children), "".join(outputs)
    return outputs


def wait_for_training(child):
    lines = []
    while "TRAINING" not in (line := child.stdout.readline()):
        assert line, "".join(lines)
        lines.append(line)


def alone(**options):
    return rj.fit(KEY, rj.init_rbm(KEY, 6, 4), DATA, **CALL | options)[0]


def test_two_processes_match_one_and_each_reads_half(tmp_path):
    code = """
from rbmjax.data import source as _source
from rbmjax.data import streaming
_source._CELLS_PER_CHUNK, streaming._MOST_STEPS_PER_WINDOW = 6000, 20
read, sizes = _source.Source.__getitem__, {slice: [], np.ndarray: []}
def counted(source, rows):
    sizes[type(rows)].append(len(cells := read(source, rows)))
    return cells
_source.Source.__getitem__ = counted
model, _ = rj.fit(KEY, rbm, data, **CALL, mesh=rows)
rj.save(f"{folder}/rows{own}", model)
# Half the table in four checks and for its moments; a quarter of each window for each device.
assert sum(sizes[slice]) == 2 * 16 + 5 * 10_240, sizes
assert set(sizes[np.ndarray]) == {20 * 16 // 4, 2048 // 4, 2048}, sizes
sizes[np.ndarray].clear()
np.save(f"{folder}/exact{own}", rj.evaluate(KEY, model, data, mesh=rows).log_likelihood)
assert sum(sizes[np.ndarray]) == 10_240 + 256, sizes  # and a sample, for log Z

import scipy.sparse
table = scipy.sparse.csr_array(data)
start = rj.init_rbm(KEY, 6, 4, data=table, mesh=rows)
rj.save(f"{folder}/sparse{own}", rj.fit(KEY, start, table, **CALL, mesh=rows)[0])
table.data[table.indptr[[1500, 2500]]] = 7
with pytest.raises(ValueError, match="2 cells that .* the first is 7.0 at row 1500"):
    rj.fit(KEY, rbm, table, mesh=rows)

options = dict(valid=data[:99], checkpoint=f"{folder}/run", checkpoint_seconds=0, mesh=grid)
model, _ = rj.fit(KEY, rbm, data, **CALL | dict(num_steps=30), **options)
model, _ = rj.fit(KEY, rbm, data, **CALL | dict(num_steps=45), **options)
assert not model.weights.is_fully_addressable
rj.save(f"{folder}/grid{own}", model)
effort = dict(force_ais=True, two_sided=True, num_steps=50, max_steps=50, mesh=grid)
np.save(f"{folder}/score{own}", rj.evaluate(KEY, model, data[:99], **effort).cautious)

with pytest.raises(ValueError, match="differ in their data. Each must pass the whole table"):
    rj.fit(KEY, rbm, data[own::2], mesh=rows)
with pytest.raises(ValueError, match="differ in their data"):
    rj.evaluate(KEY, rbm, data[own::2], mesh=rows)
with pytest.raises(ValueError, match="differ in their checkpoint. Each must make the same call"):
    rj.fit(KEY, rbm, data, checkpoint=None if own else folder, mesh=rows)
with pytest.raises(ValueError, match="differ in the optimizer's first steps"):
    trainer = rj.pcd(optax.sgd(0.1 + own), num_chains=16)
    rj.fit(KEY, rbm, data, **CALL | dict(trainer=trainer), mesh=rows)
with pytest.MonkeyPatch.context() as patch, pytest.warns(match="interrupted after 60 steps"):
    late = lambda _: own and signal.raise_signal(signal.SIGINT)
    patch.setattr(sys.modules["rbmjax.fitting.fit"], "warn_of_the_outcome", late)
    rj.fit(KEY, rbm, data, **CALL, mesh=rows)
with pytest.raises(ValueError, match="differ in their key"):
    rj.fit(jax.random.key(own), rbm, data, mesh=rows)
with pytest.raises(ValueError, match="2 cells that .* the first is 7.0 at row 1500, column 2"):
    bad = np.array(data)
    bad[[1500, 2500], 2] = 7
    rj.fit(KEY, rbm, bad, mesh=rows)
with pytest.raises(ValueError, match="a folder that all of them can read"):
    rj.fit(KEY, rbm, data, **CALL, **options | dict(checkpoint=f"{folder}/run{own or ''}"))
with pytest.raises((NotADirectoryError, RuntimeError)[own], match="must be a folder"):
    rj.fit(KEY, rbm, data, **CALL, checkpoint=f"{folder}/{('data.npy', 'new')[own]}", mesh=rows)
"""
    with two_processes(code, tmp_path) as children:
        finish(children)
    options = {"valid": DATA[:99], "checkpoint": tmp_path / "alone"}
    expected, (_, stopped, ended) = alone(), [alone(num_steps=n, **options) for n in (30, 45, 60)]
    effort = {"force_ais": True, "two_sided": True, "num_steps": 50, "max_steps": 50}
    score = rj.evaluate(KEY, stopped, DATA[:99], **effort).cautious
    exact = rj.evaluate(KEY, expected, DATA).log_likelihood
    from_data, _ = rj.fit(KEY, rj.init_rbm(KEY, 6, 4, data=DATA), DATA, **CALL)
    for own in "01":
        assert_close(rj.load(tmp_path / f"rows{own}"), expected)
        assert_close(rj.load(tmp_path / f"sparse{own}"), from_data)
        assert_close(np.load(tmp_path / f"exact{own}.npy"), exact)
        assert_close(rj.load(tmp_path / f"grid{own}"), stopped)
        assert_close(np.load(tmp_path / f"score{own}.npy"), score, atol=1e-4)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("rbmjax.data.source._CELLS_PER_CHUNK", 6000)
        assert_close(alone(valid=DATA[:99], checkpoint=tmp_path / "run"), ended)


ENDLESS = """
import tqdm
tqdm.tqdm.update = lambda *_: print("TRAINING", flush=True)
rj.fit(KEY, rbm, data, **CALL | dict(num_steps=10**9), checkpoint=f"{folder}/run", mesh=rows)
"""


@pytest.mark.parametrize("victim", [0, 1])
def test_a_killed_process_is_an_error_in_the_other(tmp_path, victim):
    with two_processes(ENDLESS, tmp_path) as children:
        wait_for_training(children[victim])
        children[victim].kill()
        output, _ = children[1 - victim].communicate(timeout=400)
    assert children[1 - victim].returncode != 0
    assert "connect" in output.lower() or "socket closed" in output.lower(), output


def test_sigterm_to_one_process_saves_the_run_and_stops_both(tmp_path):
    with two_processes(ENDLESS, tmp_path) as children:
        wait_for_training(children[1])
        children[1].send_signal(signal.SIGTERM)
        finish(children, status=143)
    assert (tmp_path / "run" / "checkpoint-000001.safetensors").exists()
