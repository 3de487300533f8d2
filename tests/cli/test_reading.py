"""Files as people save them give the clean file's rows, or one line with the flag that cures it."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest

import rbmjax as rj
from rbmjax.cli import main, reading

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "species": RNG.choice(["Adelie", "None", "Gentoo"], 60),
        "bill": RNG.normal(44, 5, 60).round(1),
        "mass": RNG.integers(800, 6000, 60),
        "sex": RNG.choice(["female", "male"], 60),
    }
)
CLEAN = FRAME.to_csv(index=False)
HEADER, BODY = CLEAN.split("\n", 1)


def written(separator=",", **formats):
    return FRAME.assign(**{x: FRAME[x].map(f) for x, f in formats.items()}).to_csv(
        index=False, sep=separator
    )


def grouped(mark):
    return lambda x: f"{x:,}".replace(",", mark)


def with_commas(x):
    return str(x).replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(text, *flags):
        (tmp_path / "a.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        options = main._parser().parse_args(["fit", str(tmp_path / "a.csv"), "--out=x", *flags])
        return reading.read_to_fit(options).source.frame.dropna(how="all")

    return read


@pytest.fixture
def refusal(tmp_path, capsys):
    def refusal(text, *flags):
        (tmp_path / "a.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        with pytest.raises(SystemExit, match="1"):
            main.main(["fit", str(tmp_path / "a.csv"), "--out", str(tmp_path / "model"), *flags])
        (line,) = capsys.readouterr().err.splitlines()
        assert line.startswith("error: ") and not re.search(r"pd\.|astype|\w_\w+=", line)
        return line

    return refusal


def assert_clean(frame):
    assert frame.to_numpy().tolist() == FRAME.to_numpy().tolist()


SAME = {
    "clean": CLEAN,
    "tabs": written("\t"),
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "no last line end": CLEAN.rstrip(),
    "empty rows": f"\n{HEADER}\n\n,,,\n{BODY},,,\n",
    "empty column": CLEAN.replace("\n", ",\n"),
    "separators after rows alone": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "spaces": CLEAN.replace(",", " , "),
    "decimal commas": written(";", bill=with_commas),
    "and points between thousands": written(";", bill=with_commas, mass=grouped(".")),
    "commas between thousands": written(mass=grouped(",")),
    "spaces between thousands": written(mass=grouped("\u202f")),
    "dollars": written(bill="${}".format),
    "percent": written(bill="{}%".format),
    "title": "Penguins of 2009\n\n" + CLEAN,
    "padded title": "Penguins,,,\n" + CLEAN,
    "UTF-16": CLEAN.encode("utf-16"),
    "grams": written(mass="{} g".format),
}


@pytest.mark.parametrize("text", SAME.values(), ids=SAME)
def test_these_read_as_the_clean_file(read, text):
    assert_clean(read(text))


CURABLE = {
    "title with a comma": ("Penguins, 2009\n\n" + CLEAN, "--skip-rows 2"),
    "total": (CLEAN + "Grand Total,2640.1,204000,\n", "--skip-lines 62"),
    "average": (CLEAN + "Average,44.0,3400,\nTotal,1,2,\n", "--skip-lines 62 63"),
    "footnote": (CLEAN + "\nSource: Palmer Station\n", "--skip-lines 63"),
    "padded footnote": (CLEAN + "Source: Palmer Station,,,\n", "--skip-lines 62"),
    "sums": (f"{CLEAN},{FRAME.bill.sum():.1f},{FRAME.mass.sum()},\n", "--skip-lines 62"),
    "total first": (f"{HEADER}\nTotal (all species),1,2,\n{BODY}", "--skip-lines 2"),
    "note with a comma": (CLEAN + "Source: Gorman, 2014,,\n", "--skip-lines 62"),
    "spaces between cells": (
        FRAME.iloc[:, [0, 1, 3, 2]].to_csv(index=False, sep=" "),
        "--separator ' '",
    ),
    "units": (f"{HEADER}\n,mm,g,\n{BODY}", "--skip-lines 2"),
    "header twice": (CLEAN + HEADER + "\n", "--skip-lines 62"),
    "cut between cells": (CLEAN + "Adelie,40.1", "--skip-lines 62"),
    "cut in a label": (CLEAN + "Adelie,40.1,3000,fem", "--skip-lines 62"),
    "cut in a number": (
        FRAME.iloc[:, [0, 1, 3, 2]].to_csv(index=False) + "Adelie,40.1,male,30",
        "--skip-lines 62",
    ),
    "no header": (BODY, "--no-header"),
    "row numbers": (FRAME.to_csv(), "--drop 'Unnamed: 0'"),
}


@pytest.mark.parametrize(("text", "cure"), CURABLE.values(), ids=CURABLE)
def test_these_are_refused_with_the_flag_that_gives_the_clean_file(read, refusal, text, cure):
    assert cure in refusal(text)
    frame = read(text, *shlex.split(cure))
    assert_clean(frame[[*FRAME]] if "sex" in frame else frame)


def test_a_mark_that_could_be_either_is_not_guessed(read, refusal):
    for separator, between, decimal in (";.,", ",,."):
        text = FRAME[["sex"]].assign(mass=FRAME.mass.map(grouped(between)))
        text = text.to_csv(index=False, sep=separator)
        assert "--decimal" in refusal(text)
        assert read(text, "--decimal", decimal).mass.tolist() == FRAME.mass.tolist()
    assert "--decimal" in refusal(written(";", mass=grouped(".")))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (HEADER, "only a header"),
        (CLEAN.encode() + b"\x81\x8d\xff\xd8\xd8", "--encoding"),
        (
            f'{HEADER}\nAdelie,40.1,3000,"5 x\nAdelie,40.1,3000,"6 x\n{BODY}',
            "Line 2 opens a quotation",
        ),
        (f"{CLEAN}Adelie,40.1,3000,{'x' * 200_000}\n", "Line 62 has a cell of over 131,072"),
        (f'{CLEAN}Adelie,40.1,3000,"fem', "Line 62 opens a quotation"),
        (CLEAN.encode("utf-16-le"), "--encoding"),
        (">one\nMKV-L\n>two\nMKVAL\n", "looks like an alignment"),
        ("v\n" + "2.1\n2.10\n2.9\n" * 9, "2.10 in 'v', which also has 2.1. Pass --kind v=category"),
        (written(mass=lambda x: grouped(".")(x) + " €"), "--decimal"),
        (
            "day,x\n" + "01/02/2024,1\n03/02/2024,2\n" * 9,
            "--kind day=%m/%d/%Y or pass --kind day=%d",
        ),
        (CLEAN + "Adelie,#DIV/0!,3000,male\n", "Line 62 has '#DIV/0!' .* --missing='#DIV/0!'"),
        (written(mass=lambda x: f"{x} {'g' if x % 2 else 'kg'}"), "mixes units"),
        (CLEAN + "Adelie,40.1,4.8 kg,male\n", "mixes units"),
        (f'{HEADER}\nAdelie,40.1,3000,"big\n{BODY}', "Line 2 opens a quotation mark"),
        ("".join(f"p{i}x,{i % 9},t-{i}\n" for i in range(30)), "--no-header"),
        (CLEAN.replace("bill", "mass"), "'mass' twice"),
        ("id,x\n" + "".join(f"p-{i},{i % 7}\n" for i in range(200)), "--drop id.* id=category"),
        ("\n".join(CLEAN.split("\n")[:5]), "at least 10"),
    ],
    ids=range(19),
)
def test_other_refusals_name_their_cause(refusal, text, message):
    assert re.search(message, refusal(text))


def test_one_column_is_a_table(read):
    assert read(FRAME[["bill"]].to_csv(index=False)).bill.tolist() == FRAME.bill.tolist()
    text = "bill\n" + "\n".join(FRAME.bill.map(with_commas)) + "\n"
    assert read(text, "--separator", ";").bill.tolist() == FRAME.bill.tolist()


def test_a_word_is_a_hole_or_a_label_as_the_numbers_show(read, capsys):
    assert read(CLEAN + "NA,NA,3000,male\n").iloc[-1].isna().tolist() == [True, True, False, False]
    assert read(CLEAN + "NA,,3000,male\n").species.iloc[-1] == "NA"
    assert read(CLEAN + "NA,1,3000,male\n", "--missing", "").species.iloc[-1] == "NA"
    assert read(CLEAN + "?,?,3000,male\n", "--missing", "?").iloc[-1].isna().sum() == 2
    assert read(CLEAN + "Adelie,-9.0,-9,male\n", "--missing=-9").iloc[-1].isna().sum() == 2
    assert "species has NA for a label" in capsys.readouterr().out
    assert read(CLEAN + "NA,1,3000,male\n").species.isna().sum() == 1
    assert "species has NA for a hole" in capsys.readouterr().out


def test_codes_are_not_taken_for_numbers(read):
    assert read("class\n" + "1st\n3rd\n" * 10)["class"].iloc[0] == "1st"
    assert read("zip\n" + "01234\n20500\n" * 10).zip.iloc[0] == "01234"


def test_rows_that_only_look_odd_can_be_kept(read, refusal):
    assert len(read(CLEAN + "Adelie,,,\nGentoo,40.1,3000,")) == 62
    assert "--keep-lines" in refusal(CLEAN + "Average,44.0,3400,male\n")
    assert len(read(CLEAN + "Average,44.0,3400,male\n", "--keep-lines")) == 61


def test_dollars_tell_the_mark_and_long_numbers_stay_exact(read):
    frame = read("cost,code\n" + '"$7,583",9007199254740993\n$654,9007199254740992\n' * 9)
    assert frame[:2].to_numpy().tolist() == [[7583, 2**53 + 1], [654, 2**53]]


@pytest.mark.parametrize("name", ["a.csv.gz", "a.xlsx", "a.parquet"])
def test_other_formats_give_the_same_rows(name, tmp_path):
    frame = FRAME.assign(seen=pd.date_range("2024-01-01", periods=60), bill=FRAME.bill[1:])
    kind = {"gz": "csv", "xlsx": "excel"}.get(name.split(".")[-1], "parquet")
    getattr(frame, f"to_{kind}")(tmp_path / name, index=False)
    data = reading.read_to_fit(main._parser().parse_args(["fit", str(tmp_path / name), "--out=x"]))
    np.testing.assert_array_equal(data.rows, rj.Table.init(frame).encode(frame))


def test_arrays_get_units_that_suit_them(tmp_path):
    def read(name, *flags):
        path = str(tmp_path / name)
        return reading.read_to_fit(main._parser().parse_args(["fit", path, "--out=x", *flags]))

    images = RNG.integers(256, size=(20, 2, 3))
    np.save(tmp_path / "a.npy", images)
    assert type(read("a.npy").units) is rj.Gaussian
    grey = read("a.npy", "--divide-by", "255")
    assert type(grey.units) is rj.Bernoulli and grey.image_shape == (2, 3)
    train, valid, test, _ = grey.split(0, wants_test=True)
    assert valid is None and len(test) == 2 and len(np.unique([*train, *test], axis=0)) == 20
    signs = np.sign(images - 100.5)
    np.savez(tmp_path / "b.npz", train=signs[:9], valid=signs[9:11], test=signs[11:])
    assert type(read("b.npz").units) is rj.Spin
    valid = read("b.npz").split(0, wants_test=False).valid
    np.testing.assert_array_equal(valid, signs[9:11].reshape(2, 6))
    np.save(tmp_path / "c.npy", np.array([[{}]] * 20))
    with pytest.raises(ValueError, match="holds more than numbers"):
        read("c.npy")


def test_utf_8_wins_where_cp1252_would_read_it_too(read):
    assert read("item,price\n" + "Apple,€1.50\nPear,€2.25\n" * 20).price.iloc[0] == 1.5
    assert read("n\né\né\n".encode("cp1252")).n.iloc[0] == "é"


def test_a_word_among_dates_is_a_hole(read):
    assert read("day,x\nNULL,\n2024-01-01,1\nNULL,2\n2024-01-02,1\n").day.isna().sum() == 1
