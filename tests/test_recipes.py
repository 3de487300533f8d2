"""What the recipes in experiments/ share, and the page that is made of their results."""

import importlib
import json
import sys

import jax
import numpy as np
import pytest

import rbmjax as rj
from experiments import results
from experiments.features.backprop import fine_tune
from experiments.recipe import Run
from tests.helpers import ROOT


@pytest.fixture
def start_run(monkeypatch):
    def start(folder, *options, script="depth/greedy.py"):
        path = ROOT / "experiments" / script
        monkeypatch.setattr(sys, "argv", [str(path), "--out", str(folder), *options])
        return Run(None, model=["rbm", "dbn"])

    return start


def test_every_script_imports_and_the_page_of_results_names_it():
    page = results.PAGE.read_text()
    for path in ROOT.glob("experiments/*/*.py"):
        if path.parent.name != "benchmark":
            name = f"{path.parent.name}.{path.stem}"
            if hasattr(importlib.import_module(f"experiments.{name}"), "main"):
                assert f"experiments.{name} " in page or f"{path.parent.name}/{path.name}" in page


def test_the_page_of_results_is_that_of_the_result_files():
    assert results.PAGE.read_text() == results.page(), "run experiments/results.py"


@pytest.mark.parametrize(
    ("published", "verdict"), [(-84.31, "ahead"), (-84.29, "level"), (-83.5, "behind")]
)
def test_a_verdict_needs_three_standard_errors_of_the_cautious_figure(published, verdict):
    result = {"value": -84.0, "optimistic": -83.0, "stderr": 0.1, "seconds": 1, "warnings": []}
    assert results.cells("row", results.over_seeds([result]), published)["verdict"] == verdict


def test_the_error_over_seeds_is_their_spread_or_the_estimators():
    def stderr(own):
        one = {"optimistic": 0, "stderr": own, "seconds": 1, "warnings": []}
        return results.over_seeds([one | {"value": x} for x in (-1, -2, -3)])["stderr"]

    assert [stderr(0.1), stderr(2)] == pytest.approx([3**-0.5, 2 * 3**-0.5])


def test_an_error_is_recorded_with_its_standard_error(start_run, tmp_path):
    start_run(tmp_path).score_errors("network", 100 * (np.arange(10_000) < 100))
    (result,) = json.loads((tmp_path / "results.json").read_text())["results"]
    assert result["value"] == 1
    assert result["stderr"] == pytest.approx(100 * np.sqrt(0.01 * 0.99 / 9999))


def test_a_folder_serves_one_script_with_one_set_of_options(start_run, tmp_path):
    start_run(tmp_path)
    with pytest.raises(SystemExit, match="another split and seed"):
        start_run(tmp_path, "--split", "valid", "--seed", "1")
    with pytest.raises(SystemExit, match=r"another command\."):
        start_run(tmp_path, "--model", "dbn")
    with pytest.raises(SystemExit, match="another command and script"):
        start_run(tmp_path, script="depth/width.py")
    start_run(tmp_path)


@pytest.mark.slow
def test_fine_tuning_that_was_stopped_ends_where_an_unbroken_run_does(start_run, tmp_path):
    rows = rj.datasets.digits().train[:200]
    start = rj.nn.autoencoder(rj.init_dbn(jax.random.key(0), (64, 8)))

    def losses_after(run):
        options = {"rate": 0.05, "decay": 0.01, "epochs": 3, "batch_size": 50}
        tuned = fine_tune(run, "net", start, lambda _, net, x: net.loss(x), (rows,), **options)
        return tuned.loss(rows)

    unbroken = losses_after(start_run(tmp_path / "unbroken"))
    assert unbroken.mean() < start.loss(rows).mean() - 5

    # Each run is allowed two epochs, so the second ends only if it keeps the first's.
    first, second = start_run(tmp_path / "stopped"), start_run(tmp_path / "stopped")
    for run in (first, second):
        allowed = iter([run.timing("net"), run.timing("net")])
        run.timing = lambda _, allowed=allowed: next(allowed)
    with pytest.raises(StopIteration):
        losses_after(first)
    np.testing.assert_array_equal(losses_after(second), unbroken)
