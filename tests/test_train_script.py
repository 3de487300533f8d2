import argparse
import json

import numpy as np
import pytest

import rbmjax as rj
from experiments import user_data
from tests.helpers import ROOT, assert_close, clustered_rows, python

LINES = ["kind,size,is_new"] + [f"{'abc'[i % 3]},{i}.5,{i % 2}" for i in range(30)]


def read(path, *arguments):
    parser = argparse.ArgumentParser()
    user_data.add_options(parser)
    return user_data.read(parser.parse_args([str(path), *arguments], argparse.Namespace(seed=0)))


def csv(folder, lines, encoding="utf-8"):
    (folder / "rows.csv").write_text("\n".join(lines), encoding=encoding)
    return folder / "rows.csv"


@pytest.mark.parametrize(
    ("lines", "arguments"),
    [
        ([line.replace(",", "\t") for line in LINES], []),
        ([line.replace(",", ";").replace(".", ",") for line in LINES], ["--decimal", ","]),
        (["", *LINES[:5], "", ",,", *LINES[5:], ",,"], []),
        ([f"{line},".replace("a,", "a ,") for line in LINES], []),
        (["\ufeff" + LINES[0], *LINES[1:]], []),
        (["Survey of 2024", *LINES], ["--skip-rows", "1"]),
        (LINES[1:], ["--no-header"]),
    ],
    ids=["tabs", "decimal commas", "empty rows", "empty column", "BOM", "title", "no header"],
)
def test_a_csv_as_people_save_it_reads_as_a_clean_one(tmp_path, lines, arguments):
    clean = read(csv(tmp_path, LINES))
    assert [len(rows) for rows in clean[1:4]] == [24, 3, 3]
    assert_close(read(csv(tmp_path, lines), *arguments)[1:4], clean[1:4])


@pytest.mark.parametrize(
    ("lines", "encoding", "message"),
    [
        (["Survey, 2024", *LINES], "utf-8", "--skip-rows"),
        (["0,0,1.5"] * 20, "utf-8", "--no-header"),
        (LINES, "utf-16-le", "--encoding"),
        (LINES[:5], "utf-8", "at least 10"),
        ([*LINES, "Total,450,15"], "utf-8", "is a total"),
        ([], "utf-8", "is empty"),
    ],
)
def test_an_ambiguous_csv_is_refused_with_its_cure(tmp_path, lines, encoding, message):
    with pytest.raises(ValueError, match=message):
        read(csv(tmp_path, lines, encoding))


def test_arrays_get_units_that_suit_them(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(20, 2, 3))
    np.save(tmp_path / "a.npy", images)
    assert type(read(tmp_path / "a.npy").units) is rj.Gaussian
    grey = read(tmp_path / "a.npy", "--divide-by", "255")
    assert type(grey.units) is rj.Bernoulli and grey.image_shape == (2, 3)
    signs = np.sign(images - 100.5)
    np.savez(tmp_path / "b.npz", train=signs[:9], valid=signs[9:11], test=signs[11:])
    assert type(read(tmp_path / "b.npz").units) is rj.Spin
    assert_close(read(tmp_path / "b.npz").valid, signs[9:11].reshape(2, 6))
    np.save(tmp_path / "c.npy", np.array([[{}]] * 20))
    with pytest.raises(ValueError, match="holds more than numbers"):
        read(tmp_path / "c.npy")


@pytest.mark.slow
@pytest.mark.exhaustive
def test_a_run_fills_its_folder_and_a_second_one_resumes(tmp_path):
    rows = np.where(np.random.default_rng(0).random((300, 6)) < 0.02, np.nan, clustered_rows(300))
    np.save(tmp_path / "rows.npy", rows)
    command = [ROOT / "experiments" / "train.py", "rows.npy", "--out", "run", "--seed", "3"]
    command += ["--model", "dbn", "--hidden", "4", "4", "--steps", "500"]
    output, folder = python(*command, cwd=tmp_path), tmp_path / "run"
    assert "exact, by enumeration" in (folder / "report.txt").read_text()
    settings = json.loads((folder / "settings.json").read_text())
    assert settings["seed"] == 3 and settings["versions"]["numpy"] == np.__version__
    assert json.loads((folder / "metrics.json").read_text())[1]["step"][-1] == 500
    assert len(rj.load(folder / "model.safetensors").layers) == 2
    assert len(list(folder.glob("*.png"))) == 5
    saved = sorted(folder.glob("checkpoint/checkpoint-*"))
    assert python(*command, cwd=tmp_path) == output
    assert sorted(folder.glob("checkpoint/checkpoint-*")) == saved
