import itertools
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rbmjax as rj
from rbmjax.cli.given import given_rows
from rbmjax.cli.main import main
from rbmjax.tables.naming import with_names
from tests.helpers import KEY, assert_close, clustered_rows, python, random_rbm

RNG = np.random.default_rng(0)
GROUP = RNG.random(200) < 0.5
FRAME = pd.DataFrame(
    {
        "id": [f"p{i}" for i in range(200)],
        "=port": np.where(GROUP, "=1+1", RNG.choice(["Köln", "None"], 200)),
        "fare": RNG.lognormal(1 + 2 * GROUP, 0.3).round(2),
        "siblings": pd.array(RNG.poisson(0.7, 200), "Int64"),
    }
)
HOLED = FRAME.mask((RNG.random(FRAME.shape) < 0.1) & [False, True, True, True])


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(command):
    main(command.split())


def read_csv(path):
    return pd.read_csv(path, keep_default_na=False, na_values=[""])


@pytest.mark.slow
def test_a_table_goes_through_every_command(capsys):
    HOLED.to_csv("a.csv", index=False)
    run("fit a.csv --out model --hidden 6 --steps 400 --drop id --kind fare=0..100")
    assert "fare      bounded" in capsys.readouterr().out
    run("evaluate model a.csv")
    assert "for independent columns, so the model gains 0." in capsys.readouterr().out

    run("sample model --rows 200 --out new.csv")
    new = read_csv("new.csv")
    assert [*new] == ["'=port", "fare", "siblings"] and len(new) == 200
    assert set(new["'=port"]) == {"'=1+1", "Köln", "None", np.nan}
    assert set(new.siblings.dropna() % 1) == {0} and new.siblings.min() == 0 and new.fare.min() >= 0
    run("evaluate model new.csv")

    run("sample model --rows 200 --given =port==1+1 siblings=2 --out given.csv")
    given = read_csv("given.csv")
    assert [*given] == [*new] and set(unquoted(given)) == {"=1+1"} and set(given.siblings) == {2}
    assert (given.fare.dropna() > 7).mean() > 0.8 > (new.fare.dropna() > 7).mean()

    run("score model a.csv --out scores.csv")
    assert_close(read_csv("scores.csv").log_prob, rj.score(KEY, rj.load("model"), HOLED))

    run("impute model a.csv --out whole.csv")
    whole = read_csv("whole.csv")
    assert whole.notna().all(axis=None) and whole.id.tolist() == FRAME.id.tolist()
    assert whole.fare[HOLED.fare.notna()].tolist() == HOLED.fare.dropna().tolist()
    is_told = HOLED.fare.isna() & HOLED["=port"].notna()
    assert ((whole.fare > 7) == GROUP)[is_told].all()

    run("transform model whole.csv --out features.npy")
    expected = rj.hidden_mean(rj.load("model"), whole.assign(**{"=port": unquoted(whole)}))
    assert_close(np.load("features.npy"), expected)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("port=Köln", "takes COLUMN=VALUE for one of ['=port', "),
        ("=port=Bonn", "'Bonn' for '=port', whose labels are"),
        ("fare=dear", "takes numbers"),
        ("fare=3 fare=4", "names 'fare' twice"),
    ],
)
def test_a_bad_given_is_named(given, message, capsys):
    rj.save("model", rj.init_rbm(KEY, rj.Table.init(FRAME.drop(columns="id"), quiet=True), 2))
    with pytest.raises(SystemExit):
        run(f"sample model --out new.csv --given {given}")
    assert message in capsys.readouterr().err


def test_a_column_of_an_array_or_a_site_of_an_alignment_is_given():
    assert given_rows(rj.Spin.init(3), ["column_2=-1"]).rows[0, 1] == -1
    sites = with_names(units := rj.Categorical.init(2, 2), units, ("1:A", "1:C", "2:A", "2:C"))
    np.testing.assert_equal(given_rows(sites, ["2=C"]).rows, [[np.nan, np.nan, 0, 1]])


def test_cures_are_in_flags_only_while_the_command_runs(capsys):
    frame = FRAME.assign(fare=np.nan)
    frame.to_parquet("a.parquet")
    with pytest.raises(SystemExit):
        run("fit a.parquet --out model --drop id")
    assert capsys.readouterr().err.endswith("Pass --drop fare.\n")
    with pytest.raises(ValueError, match=r"Drop it\.$"):
        rj.Table.init(frame.drop(columns="id"))


def unquoted(frame):
    return frame["'=port"].str.lstrip("'")


@pytest.mark.slow
def test_arrays_get_a_report_and_come_back_in_their_shape_and_scale():
    images = 250 * np.float32(clustered_rows(50)).reshape(50, 2, 3)
    np.save("a.npy", images)
    run("fit a.npy --divide-by 255 --hidden 2 --steps 20 --seed 3 --out run/model --report run")
    report = Path("run/report.txt").read_text()
    assert "exact, by enumeration" in report and " 5, standard" in report and "Grey" in report
    settings = json.loads(Path("run/settings.json").read_text())
    assert settings["seed"] == 3 and settings["versions"]["numpy"] == np.__version__
    assert json.loads(Path("run/metrics.json").read_text())["step"][-1] == 20
    assert len([*Path("run").glob("*.png")]) == 5

    images[0, 0, 0] = np.nan
    np.save("a.npy", images)
    run("impute run/model a.npy --divide-by 250 --draw --out whole.npy")
    whole = np.load("whole.npy")
    assert whole[0, 0, 0] in (0, 250) and np.array_equal(whole[1:], images[1:])
    run("transform run/model whole.npy --divide-by 250 --out features.csv")
    assert [*read_csv("features.csv")] == ["hidden_1", "hidden_2"]


@pytest.mark.slow
def test_an_alignment_keeps_its_alphabet_and_names(monkeypatch):
    def untrained(key, model, rows, sample_weight, **_):
        """Sequences that are alike share their weight."""
        assert sorted(sample_weight * 2) == [1, 1] + [2] * 19
        return model, None

    texts = ["".join(x) for x in itertools.product("ACGU", repeat=3)][:19] + ["UUU"] * 2
    Path("a.fa").write_text("".join(f">s{i}\n{x}\n" for i, x in enumerate(texts)))
    Path("b.fa").write_text(">whole\nACG\n>holed\nANU\n")
    monkeypatch.setattr(rj, "fit", untrained)
    run("fit a.fa --hidden 3,2 --out model")
    assert [rbm.hidden.size for rbm in rj.load("model").layers] == [3, 2]
    run("fit a.fa --hidden 2 --out model")
    run("sample model --rows 30 --out new.fasta")
    assert rj.alignments.read("new.fasta").alphabet == "rna"
    run("impute model b.fa --out whole.sto")
    whole = rj.alignments.read("whole.sto")
    assert whole.names[-1] == "holed" and not np.isnan(whole.rows).any()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("impute model a.csv --out a.csv", "would overwrite"),
        ("sample model --out new.xlsx", "must end in one of .csv, .tsv, .txt, .parquet."),
        ("sample model --rows 0 --out new.csv", "--rows"),
        ("fit a.csv --out other.csv", "other.csv, which is no model"),
        ("evaluate a.csv a.csv", "a.csv"),
        ("evaluate model digits", "give it a CSV, Excel or Parquet file"),
        ("fit absent.csv --out x", "is no file"),
        ("fit a.csv --out .", "folder"),
        ("fit a.csv --out x --hidden 4x4", "--hidden"),
        ("fit a.csv --out x --hidden 4 --model dbm", "two or more"),
        ("fit a.csv --out x --drop id --kind age=count", "--kind names ['age']"),
        ("fit a.csv --out x --drop id --min-count 0", "--min-count is 0"),
        ("fit a.csv --out x --report a.csv", "a.csv"),
        ("fit a.csv --out x --drop id --kind fare=count", "another --kind"),
    ],
)
def test_an_error_is_one_line(command, message, capsys):
    FRAME.to_csv("a.csv", index=False)
    FRAME.replace("Köln", "Bonn").to_csv("other.csv", index=False)
    rj.save("model", rj.init_rbm(KEY, rj.Table.init(FRAME.drop(columns="id")), 2))
    with pytest.raises(SystemExit, match="1"):
        run(command)
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and "pd." not in line


COUNT_COMPILATIONS = """
import os
os.dup2(1, 2)
import sys, jax
from rbmjax.cli.main import main
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event.split("/")[-1]))
for command in sys.argv[1:]:
    main(command.split())
print(events.count("compile_requests_use_cache"), events.count("cache_hits"))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the cache's place is set by XDG_CACHE_HOME")
def test_a_second_command_compiles_nothing(tmp_path, monkeypatch):
    rj.save("model", random_rbm(6, 2))
    np.save("a.npy", clustered_rows(20))
    np.save("holes.npy", np.where(np.eye(20, 6), np.nan, clustered_rows(20)))
    for name in ("COMPILATION_CACHE_DIR", "PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"):
        monkeypatch.delenv(f"JAX_{name}", raising=False)

    def compilations(seed):
        commands = (
            "evaluate model a.npy",
            "impute model holes.npy --out b.npy",
            "sample model --out c.npy",
        )
        arguments = [f"{command} --seed {seed}" for command in commands]
        output = python(
            "-c", COUNT_COMPILATIONS, *arguments, cwd=tmp_path, XDG_CACHE_HOME=str(tmp_path)
        )
        assert "cpu_aot_loader" not in output
        requests, hits = map(int, output.split()[-2:])
        return requests - hits

    assert compilations(seed=0) > 0
    assert compilations(seed=1) == 0
    assert (tmp_path / "rbmjax").stat().st_mode & 0o777 == 0o700
