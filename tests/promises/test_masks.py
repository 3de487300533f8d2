"""`masked_run.tar.xz` is from version 2, which held masked weights as a whole matrix."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import optax
import pytest

import rbmjax as rj
from tests.couplings.kinds import MASK
from tests.helpers import KEY

ROWS = np.tril(np.ones((6, 6))).repeat(5, 0)
TRAINER = rj.pcd(optax.chain(optax.clip_by_global_norm(1.0), optax.sgd(0.1, 0.5)), num_chains=8)


@pytest.fixture
def folder(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("masked_run.tar.xz"), tmp_path, filter="data")
    return tmp_path


def test_a_pickled_state_goes_on(folder):
    state = pickle.loads((folder / "state.pickle").read_bytes())
    np.testing.assert_array_equal(state.model.weights, np.load(folder / "matrices.npz")["pickled"])
    call = {"trainer": TRAINER, "num_steps": 1, "batch_size": 30, "state": state}
    assert rj.train(KEY, state.model, ROWS, **call)[1].state.step == 6


@pytest.mark.slow
def test_checkpoints_give_their_result_or_resume(folder):
    start = rj.init_rbm(KEY, 6, 4, data=ROWS, mask=MASK)
    rbm, _ = rj.fit(KEY, start, ROWS, num_steps=20, checkpoint=folder / "finished")
    np.testing.assert_array_equal(rbm.weights, np.load(folder / "matrices.npz")["finished"])

    steps = []
    call = {"trainer": TRAINER, "num_steps": 20, "callback": lambda _, x: steps.append(x["step"])}
    rj.fit(KEY, start, ROWS, checkpoint=folder / "stopped", **call)
    assert steps == [*range(11, 21)]
