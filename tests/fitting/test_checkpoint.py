import functools
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
import pytest

import rbmjax as rj
from rbmjax.fitting import defaults
from rbmjax.storage import folder as store
from tests.helpers import KEY, ROOT, assert_identical, clustered_rows, interrupted_after, python

DATA, VALID = clustered_rows(129), clustered_rows(300, seed=1)
RBM, DBN = rj.init_rbm(KEY, 6, 4, data=DATA), rj.init_dbn(KEY, (6, 4, 4), data=DATA)
TRAINER = rj.pcd(optax.adam(0.01))
CALL = {"key": KEY, "model": RBM, "data": DATA, "trainer": TRAINER, "num_steps": 200}


def fit(folder=None, **changes):
    return rj.fit(**CALL | changes, checkpoint=folder)


def checkpoints(folder):
    return sorted(folder.glob("checkpoint-*"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"model": DBN, "trainer": None, "num_steps": 600, "valid": VALID},
        {"trainer": rj.pcd(optax.noisy_sgd(0.1, key=0), sampler=rj.trajectory_tempering())},
        {"model": rj.dbn.untie(rj.dbn.add_labels(DBN, 2)), "labels": DATA[:, 0]},
        {"model": rj.init_dbm(KEY, (6, 4, 2), data=DATA)},
    ],
    ids=["stack", "ladder", "up-down", "DBM"],
)
def test_a_broken_run_ends_where_a_whole_one_does(tmp_path, options):
    whole = fit(**options)
    with interrupted_after(77):
        stopped, _ = fit(tmp_path, **options)
    # As a notebook's cell would, pass back the model that it returned.
    with interrupted_after(640 if options.get("model") is DBN else 50):
        fit(tmp_path, **options | {"model": stopped})
    assert_identical(fit(tmp_path, **options | {"model": stopped}), whole)
    last = checkpoints(tmp_path)
    assert_identical(fit(tmp_path, **options), whole)
    assert checkpoints(tmp_path) == last and len(last) == 2


def test_a_larger_num_steps_goes_on(tmp_path, caplog):
    folder = tmp_path / "hidden=[4]"
    fit(folder, num_steps=np.int64(120))
    assert_identical(fit(folder, data=DATA.astype(float))[0], fit()[0])
    assert not caplog.records


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    fit(folder)
    return folder


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": DATA[::-1]}, r"data: shape \(129, 6\) with hash"),
        ({"valid": VALID}, "valid: None there, but shape"),
        ({"sample_weight": np.arange(129)}, "sample_weight"),
        ({"key": jax.random.key(1)}, r"key: \[0, 0\] there, but \[0, 1\] here"),
        ({"model": DBN}, "4 Bernoulli there, but a float32 stack of 6 Bernoulli, 4 Bernoulli, 4"),
        ({"model": RBM.replace(weights=-RBM.weights)}, "the model's parameters"),
        ({"num_steps": 100}, "num_steps: 200 there, but 100 here"),
        ({"batch_size": 129}, "batch_size: 128 there"),
        ({"trainer": rj.pcd(optax.adam(0.011))}, "the optimizer's first steps"),
        ({"trainer": rj.pcd(optax.adam(0.01, b1=0.5)), "num_steps": 201}, "optimizer's first"),
        ({"trainer": rj.pcd(optax.adam(0.01, eps=1e-6))}, "the optimizer's first steps"),
        ({"trainer": rj.pcd(optax.adamw(0.01))}, "the optimizer's first steps"),
        ({"trainer": rj.pcd(optax.adam(optax.linear_schedule(0.01, 0, 9, 99)))}, "later steps"),
        ({"trainer": rj.pcd(optax.adam(0.01), penalty=rj.penalties.l2)}, "the penalty: 0 there"),
        ({"trainer": rj.cd(optax.adam(0.01))}, "trainer.num_chains: 128 there, but None"),
    ],
)
def test_another_run_is_refused_by_name(finished, changes, message):
    before = checkpoints(finished)
    with pytest.raises(ValueError, match=message):
        fit(finished, **changes)
    assert checkpoints(finished) == before


class Wrapped(NamedTuple):
    """A user's trainer that holds an optimiser."""

    optimizer: Any

    def init(self, *arguments):
        return rj.cd(self.optimizer).init(*arguments)

    def step(self, *arguments, **options):
        return rj.cd(self.optimizer).step(*arguments, **options)


def on_biases(rate):
    only = jax.tree.map(lambda _: True, RBM).replace(weights=False)
    return optax.chain(optax.adam(0.01), optax.masked(optax.scale(rate), lambda _: only))


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        lambda x: rj.pcd(optax.MultiSteps(optax.adam(0.01 * x), 4)),
        lambda x: rj.pcd(optax.MultiSteps(optax.adam(0.01), 4 * x)),
        lambda x: rj.pcd(optax.adam(optax.linear_schedule(0, 0.01 * x, 10, 10))),
        lambda x: rj.pcd(optax.chain(optax.clip(x), optax.sgd(0.1))),
        lambda x: rj.pcd(on_biases(x)),
        lambda x: Wrapped(optax.adam(0.01 * x)),
    ],
    ids=["accumulated", "its count", "late start", "clipped", "biases alone", "own trainer"],
)
@pytest.mark.filterwarnings("ignore:Training ended worse")
def test_an_optimiser_is_told_from_one_that_differs_only_in_part(make, tmp_path):
    first = fit(tmp_path, trainer=make(1), num_steps=30)
    assert_identical(fit(tmp_path, trainer=make(1), num_steps=30), first)
    with pytest.raises(ValueError, match="the optimizer's first steps"):
        fit(tmp_path, trainer=make(2), num_steps=40)


def test_a_resumed_run_keeps_its_defaults_once_those_are_retuned(tmp_path, monkeypatch):
    monkeypatch.setattr(defaults, "_MOST_STEPS", 100)
    call = {"trainer": None, "num_steps": None}
    whole = fit(**call)
    with interrupted_after(50):
        fit(tmp_path, **call)
    retuned = {"BATCH_SIZE": 32, "_MOST_STEPS": 9, "_MOST_DECAY": 1}
    for name, value in (retuned | {"FIRST_KNEE": 10, "_NUM_CHAINS": 96}).items():
        monkeypatch.setattr(defaults, name, value)
    assert_identical(fit(tmp_path, **call), whole)
    with pytest.raises(ValueError, match=r"learning_rate: .* there, but 0\.5 here"):
        fit(tmp_path, learning_rate=0.5, **call)


@pytest.mark.slow
@pytest.mark.mostly_runs
def test_a_run_that_ended_by_itself_goes_on_to_any_later_step(tmp_path):
    call = {"trainer": None, "valid": VALID}
    before = fit(tmp_path, num_steps=None, **call)[1].metrics
    end = int(before["step"][-1])
    with pytest.raises(ValueError, match="num_steps: 30000 there"):
        fit(tmp_path, num_steps=end - 1, **call)
    after = fit(tmp_path, num_steps=2 * end, **call)[1].metrics
    assert after["step"][-1] == 2 * end < 30_000
    assert after["learning_rate"][len(before["step"])] > 5 * before["learning_rate"][-1]


def test_a_setting_that_was_given_is_not_adopted(tmp_path):
    fit(tmp_path, batch_size=64)
    with pytest.raises(ValueError, match="batch_size: 64 there, but 128 here"):
        fit(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="changes the user")
def test_a_finished_run_opens_from_a_read_only_folder():
    with tempfile.TemporaryDirectory() as folder:  # pytest's own are closed to other users
        whole, user = fit(folder), os.getuid()
        fit(folder)  # which imports all that reading needs
        for path in [*Path(folder).rglob("*"), Path(folder)]:
            path.chmod(0o555)
        os.setresuid(user or 65534, user or 65534, user)  # root could still write
        try:
            found = fit(folder)
            with pytest.raises(PermissionError, match=r"read-only.*Copy"):
                fit(folder, num_steps=300)
        finally:
            os.setresuid(user, user, user)
    assert_identical(found, whole)


@pytest.mark.parametrize("path", ["gs://bucket/run", "s3://bucket/run", Path("gs://bucket/run")])
def test_a_bucket_is_refused_at_once(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RBMJAX_DATA", str(path))
    for call in (fit, rj.load, lambda path: rj.save(path, RBM), lambda _: rj.datasets.mnist()):
        with pytest.raises(ValueError, match="must be a local path"):
            call(path)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_the_handler_of_jax_distributed_outlives_a_fit(tmp_path):
    code = """
import jax, os, signal, socket, sys, time
with socket.socket() as free:
    free.bind(("127.0.0.1", 0))
    address = f"127.0.0.1:{free.getsockname()[1]}"
jax.distributed.initialize(address, 1, 0, coordinator_bind_address=address)
from tests.fitting.test_checkpoint import fit
fit(sys.argv[1])
signal.raise_signal(signal.SIGTERM)
print("alive", flush=True)
os._exit(0)
"""
    assert "alive" in python("-c", code, tmp_path, cwd=ROOT, JAX_PLATFORMS="cpu")


def flip_a_bit(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


def change_a_setting(path):
    path.write_bytes(path.read_bytes().replace(b": 128", b": 129"))


def cut_short(path):
    os.truncate(path, path.stat().st_size // 2)


@pytest.mark.parametrize("damage", [flip_a_bit, change_a_setting, cut_short])
def test_a_damaged_checkpoint_gives_way_to_the_one_before(tmp_path, damage):
    with interrupted_after(50):
        fit(tmp_path)
    whole = fit(tmp_path)
    damage(checkpoints(tmp_path)[-1])
    with pytest.warns(UserWarning, match="checkpoint-000002.safetensors is damaged"):
        assert_identical(fit(tmp_path), whole)
    for path in checkpoints(tmp_path):
        damage(path)
    with pytest.warns(UserWarning, match="damaged"), pytest.raises(ValueError, match="Every"):
        fit(tmp_path)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_write_that_fails_loses_nothing(tmp_path, caplog):
    import resource

    with interrupted_after(50):
        fit(tmp_path)
    before, limits = checkpoints(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    whole = fit()
    with pytest.warns(UserWarning, match="No checkpoint could be written"):
        try:
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
            result = fit(tmp_path)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert_identical(result, whole)
    assert checkpoints(tmp_path) == before
    assert_identical(fit(tmp_path), whole)
    assert not any(record.exc_info for record in caplog.records)


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_a_second_ctrl_c_waits_for_the_last_save(tmp_path, monkeypatch, ctrl_c):
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(signal.SIGINT))
    with interrupted_after(50):
        fit(tmp_path)
    assert len(checkpoints(tmp_path)) == 1


def test_a_run_that_blows_up_once_resumed_keeps_what_it_had_learned(tmp_path):
    rate = optax.join_schedules([lambda _: 0.5, lambda _: 1e15], [100])
    trainer = rj.pcd(optax.sgd(rate), penalty=lambda rbm: 1e-3 * rj.penalties.l2(rbm))
    call = {"trainer": trainer, "num_steps": 2000}
    stopped, _ = fit(tmp_path, callback=lambda _, record: record["step"] == 100, **call)
    with pytest.raises(rj.DivergenceError) as caught:
        fit(tmp_path, **call)
    assert_identical(caught.value.model, stopped)


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(store, "_FORMAT_VERSION", store._FORMAT_VERSION + 1)
        fit(tmp_path)
    with pytest.raises(ValueError, match="Upgrade rbmjax"):
        fit(tmp_path)


LONG = {"model": DBN, "num_steps": 2000, "checkpoint_seconds": 0}
CHILD = """
import os, signal, sys, time
from tests.fitting.test_checkpoint import LONG, fit
signal.signal(signal.SIGINT, signal.default_int_handler)
os.fsync = lambda _: time.sleep(0.05)  # a slow disk, so that a kill can land within a write
fit(sys.argv[1], **LONG)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_real_kills(tmp_path):
    folder, rng = tmp_path / "run", np.random.default_rng(0)

    def wait_until(child, condition):
        while not condition():
            assert child.poll() is None, child.stderr.read()
            time.sleep(0.001)

    def newest():
        return max(checkpoints(folder), default=None)

    def is_writing():
        return any(folder.glob("*.partial"))

    for number, waits_for_a_write in [
        (signal.SIGKILL, True),
        (signal.SIGTERM, True),
        (signal.SIGINT, False),
        (signal.SIGKILL, False),
    ]:
        command = [sys.executable, "-c", CHILD, folder]
        with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True) as child:
            for _ in range(rng.integers(5, 15)):
                wait_until(child, functools.partial(lambda last: newest() != last, newest()))
            with pytest.raises(RuntimeError, match="Another fit is using"):
                fit(folder, **LONG)
            if waits_for_a_write:
                wait_until(child, is_writing)
            else:
                time.sleep(rng.random() / 5)
            child.send_signal(number)
            errors = child.communicate()[1]
        assert (
            child.returncode == {signal.SIGKILL: -9, signal.SIGTERM: 143, signal.SIGINT: 0}[number]
        ), errors
        assert ("interrupted" in errors) == (number == signal.SIGINT)
    assert_identical(fit(folder, **LONG | {"checkpoint_seconds": 30}), fit(**LONG))
    assert len(checkpoints(folder)) == 2 and not is_writing()
