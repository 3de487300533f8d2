"""Tables that earlier versions stored. `table_run.tar.xz` and `table.pickle` are from version 2."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rbmjax as rj
from tests.helpers import KEY, assert_close, assert_identical
from tests.promises.write_files import visits

HERE = Path(__file__).parent


def test_a_pickle_opens_and_its_table_can_be_made_again():
    table, states = pickle.loads((HERE / "table.pickle").read_bytes())
    frame = visits().drop(columns=["came", "left"])
    assert_identical(rj.Table.init(frame, version=2), table)
    np.testing.assert_array_equal(table.encode(frame), states)
    pd.testing.assert_frame_equal(table.decode(states), frame)


@pytest.mark.slow
def test_a_checkpoint_gives_its_result_or_says_how(tmp_path):
    shutil.unpack_archive(HERE / "table_run.tar.xz", tmp_path, filter="data")
    frame = visits().drop(columns=["came", "left"])

    def fit(**options):
        start = rj.init_rbm(KEY, rj.Table.init(frame, **options), 2, data=frame)
        return rj.fit(KEY, start, frame, checkpoint=tmp_path / "run")[0]

    with pytest.raises(ValueError, match="make this one with version=2"):
        fit()
    assert_identical(fit(version=2), rj.load(tmp_path / "end.safetensors"))


def test_version_3_keeps_its_dates_tails_holes_and_relations():
    rbm, frame = rj.load(HERE / "table_3.safetensors"), visits()
    assert_close(rj.free_energy(rbm, frame.dropna()), np.load(HERE / "table_3.npy"))
    assert rbm.visible.describe(frame).endswith("came is at most left; town tells land.")
    found = rbm.visible.decode(rbm.visible.encode(frame))
    pd.testing.assert_frame_equal(found, frame.replace({"town": {"far": "(other)"}}))
