"""What belongs to one row alone stays out of a model's file, and out of its samples."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import safetensors

import rbmjax as rj
from tests.helpers import KEY
from tests.tables.drawing import untrained_draws


def staff(count):
    rng = np.random.default_rng(count)
    salary = np.r_[987_654.32, rng.lognormal(10.5, 0.4, count - 1).round(2)]
    job = ["astronaut", *rng.choice(["clerk", "cook"], count - 1)]
    return pd.DataFrame({"salary": salary, "job": job, "team": pd.Categorical(job)})


def header_of(table, path):
    rj.save(path, rj.RBM(table, rj.Bernoulli.init(1), np.zeros((table.size, 1), np.float32)))
    with safetensors.safe_open(path, "numpy") as file:
        return json.dumps(json.loads(file.metadata()["structure"]))


@pytest.mark.parametrize("count", [1, 3, 12, 80, 500])
def test_a_file_has_no_rows_own_salary_or_label(count, tmp_path):
    frame = staff(count)
    header = header_of(rj.Table.init(frame, quiet=True), tmp_path / "model")
    stored = np.array(re.findall(r"\d+\.?\d*", header), float)
    assert abs(stored[:, None] - frame.salary.to_numpy()).min() > 0.011  # a cent, either way
    assert "astronaut" not in header
    assert stored.max() < 200_000 or count < 10


def test_rare_labels_are_pooled_unless_the_user_asks(tmp_path):
    frame = staff(80)
    table = rj.Table.init(frame, quiet=True)
    assert set(untrained_draws(table).job) == {"clerk", "cook", "(other)"}
    assert table.decode(table.encode(frame[:1])).team.tolist() == ["(other)"]
    assert "astronaut" in header_of(rj.Table.init(frame, min_count=1), tmp_path / "model")
    assert set(untrained_draws(rj.Table.init(frame, min_count=80)).job) == {"(other)"}


@pytest.mark.slow
@pytest.mark.mostly_runs
def test_a_default_fit_of_noise_copies_no_row():
    rng = np.random.default_rng(0)
    frame, others = (pd.DataFrame(rng.choice([*"abcd"], (n, 10))) for n in (60, 2000))
    table = rj.Table.init(frame, quiet=True)
    rbm, _ = rj.fit(KEY, rj.init_rbm(KEY, table, 32, data=frame), frame)
    samples = table.decode(rj.generate(KEY, rbm, num_samples=2000))

    def distances(rows):
        return (rows.to_numpy()[:, None] != frame.to_numpy()).sum(axis=2).min(axis=1)

    # Independent columns with the training rows' own shares are the control.
    shuffled = pd.DataFrame({name: rng.choice(frame[name], 2000) for name in frame})
    ours, control = distances(samples), distances(shuffled)
    assert (ours == 0).sum() <= 1  # chance gives 0.1
    assert ours.mean() > control.mean() - 3 * control.std() * np.sqrt(2 / 2000)
    report = rj.evaluate(KEY, rbm, others, train=frame)
    assert report.log_likelihood > report.independent - 0.1


def test_no_kind_and_no_type_keeps_a_rare_label(tmp_path):
    for frame, kinds in ((staff(80), "gaussian"), (staff(80)[1:], None)):
        assert "astronaut" not in header_of(rj.Table.init(frame, kinds=kinds), tmp_path / "model")


def test_the_pooled_label_is_no_best_guess_and_breaks_no_type():
    frame = pd.DataFrame({"text": [*"aabbc", None], "code": pd.array([5, 5, 5, 7, 8, None])})
    table = rj.Table.init(frame, kinds={"code": "category"})
    states = table.encode(frame.ffill())
    assert table.decode(states).code.tolist() == ["5"] * 3 + ["(other)"] * 3
    assert table.decode(states, like=frame).code.isna().sum() == 3
    assert table.fill(frame, states).iloc[-1].tolist() == ["(other)", 5]
    assert table.fill(frame, 0.8 * states + 0.2 * states[2]).iloc[-1].tolist() == ["b", 5]
