"""`impute` changes the holes and nothing else. The model here knows one value for each column."""

import gzip

import numpy as np
import pandas as pd
import pytest

import rbmjax as rj
from rbmjax.cli.main import main

ROW = {"town": "Köln, Süd", "cost": 1234.5, "day": pd.Timestamp("2024-02-22")}


@pytest.fixture(autouse=True)
def with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = rj.Table.init(pd.DataFrame([ROW] * 3), quiet=True)
    rj.save("model", rj.RBM(table, rj.Bernoulli.init(1), np.zeros((table.size, 1), np.float32)))


def run(tmp_path, content, *flags, name="a.csv", out="b.csv", command="impute"):
    (tmp_path / name).write_bytes(content)
    main([command, "model", name, "--out", out, *flags])
    return (tmp_path / out).read_bytes()


FILES = {
    "other columns": (
        'id,note,town,cost,day\n007,"a, ""b""\nc",{},-1e-05,2024-01-01\n'
        '9007199254740993,  NA ,"x",{},{}\n\n-5%,"-1,234.50", y ,3.10,2024-01-01',
        ('"Köln, Süd"', "1234.5", "2024-02-22"),
        "utf-8",
    ),
    "a German sheet": (
        "Kosten 2024\r\nday;cost;town\r\n25.12.2023;1,50 €;{}\r\n{};{};Müll\r\n",
        ("Köln, Süd", "22.02.2024", "1234,50 €"),
        "cp1252",
    ),
    "a row of holes": (
        "\ufefftown\tcost\tday\rx\t$3.25\t20240101\r{}\t{}\t{}\ry\t$4.5\t20240102\r",
        ("Köln, Süd", "$1234.5", "20240222"),
        "utf-16-le",
    ),
}


@pytest.mark.parametrize(("text", "fills", "encoding"), FILES.values(), ids=FILES)
def test_a_file_comes_back_byte_for_byte(text, fills, encoding, tmp_path):
    holed, whole = (text.format(*x).encode(encoding) for x in ([""] * 3, fills))
    assert run(tmp_path, holed) == whole
    assert (
        gzip.decompress(run(tmp_path, gzip.compress(holed), name="a.csv.gz", out="b.csv.gz"))
        == whole
    )


def test_only_formulas_gain_a_guard(tmp_path):
    notes = {"=1+1": "'=1+1", '"@a,b"': '"\'@a,b"', "+1-555": "'+1-555", "'=x": "'=x", "+3": "+3"}
    text, guarded = (
        "note,town,cost,day\n" + "".join(f"{x},x,1,2024-01-01\n" for x in own)
        for own in (notes, notes.values())
    )
    assert run(tmp_path, text.encode()).decode() == guarded


def test_a_word_for_holes_counts_only_in_the_models_columns(tmp_path):
    text = "id,town,cost,day\n99,x,{},2024-01-01\n99.00,y,5.5,2024-01-01\n"
    assert run(tmp_path, text.format(99).encode(), "--missing", "99").decode() == text.format(
        1234.5
    )


@pytest.mark.parametrize("command", ["score", "transform"])
def test_each_row_gets_a_row(command, tmp_path, monkeypatch):
    monkeypatch.setattr(rj, "score", lambda key, model, rows, **_: np.zeros(len(rows)))
    monkeypatch.setattr(rj, "transform", lambda model, rows, **_: np.zeros((len(rows), 1)))
    text = b"town,cost,day\nx,1,2024-01-01\n,,\n\ny,2,2024-01-01\n"
    assert len(run(tmp_path, text, command=command).splitlines()) == 4


def test_a_parquet_file_keeps_its_types(tmp_path):
    whole = pd.DataFrame([ROW] * 3).assign(id=pd.array([2**62 + 1, None, 5], "Int64"))
    whole = whole.astype({"town": "category", "cost": np.float32}).set_axis([*"abc"])
    run(
        tmp_path,
        whole.mask(np.eye(3, 4, dtype=bool)).to_parquet(),
        name="a.parquet",
        out="b.parquet",
    )
    pd.testing.assert_frame_equal(pd.read_parquet("b.parquet"), whole)
