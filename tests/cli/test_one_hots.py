import numpy as np
import pandas as pd
import pytest

import rbmjax as rj
from rbmjax.cli import one_hots
from rbmjax.cli.main import main
from tests import oracle
from tests.helpers import KEY, assert_close, assert_mean, paired

RNG = np.random.default_rng(0)
CODES = RNG.integers(4, size=600)
ROWS = np.column_stack([np.eye(4)[CODES], (CODES > 1) ^ (RNG.random(600) < 0.1)]).astype(int)
UNITS = rj.find_one_hots(ROWS)
RBM = paired(UNITS, rj.Bernoulli.init(3))
NAN = np.nan


def log_p(states):
    """Of a model with Categorical units that nothing may break."""
    strict = rj.Concat((rj.Categorical(RBM.visible.parts[0].bias), RBM.visible.parts[1]))
    rbm = RBM.replace(visible=strict)
    return np.asarray(rj.log_prob(rbm, states, log_z=rj.exact_log_partition(rbm)), float)


def test_a_row_that_breaks_a_rule_has_a_small_chance_and_the_rest_have_theirs():
    states = oracle.states(5)
    found, is_lawful = np.asarray(rj.score(KEY, RBM, states), float), states[:, :4].sum(axis=1) == 1
    assert_close(found[is_lawful], log_p(states[is_lawful]), atol=1e-4)
    assert np.isfinite(found).all() and np.exp(found[~is_lawful]).sum() < 1e-8


def test_holes_in_part_of_a_group_are_settled_where_they_can_be():
    rows = np.array(
        [[1, NAN, 0, NAN, 0], [0, 0, 0, NAN, NAN], [0, NAN, NAN, 0, 1], [1, 1, 0, 0, 1]]
    )
    expected = [[1, 0, 0, 0, 0], [0, 0, 0, 1, NAN], [NAN, NAN, NAN, NAN, 1], [1, 1, 0, 0, 1]]
    np.testing.assert_array_equal(one_hots.by_whole_groups(UNITS, rows), expected)


@pytest.mark.slow
def test_the_zeros_in_a_group_with_holes_count():
    rows, states = np.array([[0, NAN, NAN, 0, 1]]), np.array([[0, 1, 0, 0, 1], [0, 0, 1, 0, 1]])
    p = np.exp(log_p(states))
    means, rest = one_hots.imputed(KEY, RBM, UNITS, rows)
    assert_close(means[0], p @ states / p.sum(), atol=1e-4)
    whole = rj.score(KEY, RBM, one_hots.by_whole_groups(UNITS, rows))
    assert (whole + rest)[0] == pytest.approx(np.log(p.sum()), abs=1e-4)
    draws = one_hots.drawn(KEY, RBM, UNITS, rows.repeat(3000, axis=0), 0)
    assert not draws[:, [0, 3]].any()
    assert_mean(draws[:, 1], p[0] / p.sum())


@pytest.mark.slow
def test_the_command_finds_groups_and_refuses_no_row(tmp_path, monkeypatch, capsys):
    def run(command):
        main(command.split())

    monkeypatch.chdir(tmp_path)
    pd.DataFrame(ROWS, columns=[*"abcde"]).to_csv("a.csv", index=False)
    run("fit a.csv --out model --hidden 4 --steps 300")
    assert "1 x 4 Categorical + 1 Bernoulli" in capsys.readouterr().out
    (tmp_path / "b.csv").write_text("e,a,b,c,d\n1,1,1,0,0\n1,,0,,0\n,1,0,0,0\n")
    run("impute model b.csv --out full.csv")
    assert (tmp_path / "full.csv").read_text() == "e,a,b,c,d\n1,1,1,0,0\n1,0,0,1,0\n0,1,0,0,0\n"
    run("score model b.csv --out scores.csv")
    assert (pd.read_csv("scores.csv").log_prob < -20).tolist() == [True, False, False]
    run("sample model --rows 50 --given c=1 --out new.csv")
    assert {x[:8] for x in (tmp_path / "new.csv").read_text().split()[1:]} == {"0,0,1,0,"}

    np.save("a.npy", ROWS)
    run("fit a.npy --out plain --hidden 4 --steps 1 --no-one-hots --checkpoint run")
    run("fit a.npy --out resumed --hidden 4 --steps 1 --checkpoint run")
    run("fit a.npy --out deep --hidden 4,4 --steps 1")
    assert type(rj.load("resumed").visible) is rj.Bernoulli
    assert type((deep := rj.load("deep")).visible) is rj.Concat and deep.recognition is not None
