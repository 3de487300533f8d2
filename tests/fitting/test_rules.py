"""Each rule of `fit`, fed with numbers."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

from rbmjax.fitting.rules import backtracking, best, decay, mixing, patience
from rbmjax.fitting.scoring import Score

INDEPENDENT = -40


def state(step):
    return SimpleNamespace(step=step, model=f"model {step}", ladder=None)


def scores(train, valid=None, stderr=0.0):
    return [Score(x, y, stderr) for x, y in zip(train, valid or [None] * len(train), strict=True)]


@pytest.mark.parametrize(
    ("valid", "stderr", "step"),
    [
        ([-9, -7, -8], 0, 1),
        ([-9, -7, -8], 0.4, 2),
        ([-9, -7, -8, -9], 0.4, 2),  # small losses do not add up
        ([-9, math.nan, -10], 0, 0),
    ],
)
def test_the_latest_model_within_the_error_of_the_best_is_kept(valid, stderr, step):
    first, *later = scores(valid, valid, stderr)
    kept = best.init(state(0), first)
    for i, score in enumerate(later, 1):
        kept = best.update(kept, state(i), score)
    assert (kept.step, kept.model, kept.score.valid) == (step, f"model {step}", np.nanmax(valid))


def test_without_validation_rows_the_last_model_is_kept():
    assert best.update(best.init(state(0), None), state(1), Score(-99, None, 0)).step == 1


@pytest.mark.parametrize(
    ("train", "valid", "has_run_out"),
    [
        ([-6] * 5, [-9] * 5, True),
        ([-6] * 4, [-9] * 4, False),
        ([-6] * 6, [-9, -9, -8, -9, -9, -9], False),
        ([-8] * 9, [-9] * 9, False),  # both have dipped
    ],
)
def test_patience_runs_out_after_five_overfitted_records_in_a_row(train, valid, has_run_out):
    count = patience.init()
    for score in scores(train, valid):
        count = patience.update(count, score, Score(-7, -8, 0))
    assert patience.has_run_out(count) == has_run_out


def backtracked(first, *later, rate_ratio=1):
    now = backtracking.init(state(0), first, INDEPENDENT, rate_ratio)
    for i, score in enumerate(later, 1):
        now = backtracking.update(now, state(i), score, INDEPENDENT)
    return now


@pytest.mark.parametrize(
    ("run", "step"),
    [
        (scores([-40, -30, -20, -45, -45]), 2),
        (scores([-40, -41, -41]), 0),  # it never gains
        (scores([-40, -36, -38.5, -38.5]), 1),  # it loses most of a small gain
        (scores([-40, -20, math.nan, math.nan]), 1),
        (scores([-40, -20, -45, -20, -45]), None),  # swings
        (scores([-40, -20, -24, -24]), None),
        (scores([-40, -20, -45, -45], stderr=8), None),
        (scores([-40, -10, -35, -35], [-40, -30, -32, -32]), None),  # decay cures an overfit
        (scores([-40, -20, -10, -5], [-40, -25, -45, -50]), None),  # that is for patience
        (scores([-10, -35, -35]), None),  # a trained start, under a larger decay
        (scores([-90, -80, -70]), None),  # a poor start
    ],
)
def test_two_falls_go_back_to_the_last_good_state(run, step):
    now = backtracked(*run)
    assert (now.last_good.step if backtracking.should_restart(now, False) else None) == step


@pytest.mark.parametrize(
    ("rate_ratio", "end", "restarts"), [(1, -40, False), (100, -40, True), (100, -39.7, False)]
)
def test_a_vast_rate_must_gain_something(rate_ratio, end, restarts):
    now = backtracked(*scores([-40, end, end]), rate_ratio=rate_ratio)
    assert backtracking.should_restart(now, False) == restarts


def test_one_fall_at_the_end_goes_back_but_only_so_often():
    now = backtracked(*scores([-40, -20, -45]))
    assert backtracking.should_restart(now, True)
    assert not backtracking.should_restart(backtracking.restarted(now), True)
    assert not backtracking.should_restart(now._replace(num_restarts=8), True)


@pytest.mark.parametrize(
    ("gap", "stderr", "expected"),
    [(1.5, 0, 0.015), (1.5, 0.2, 0.013), (1.5, 1, 0.01), (9, 0, 0.02), (-9, 0, 0.005)],
)
def test_the_decay_moves_to_within_the_error_of_its_balance(gap, stderr, expected):
    assert decay.update(np.float32(0.01), gap, stderr, 100) == pytest.approx(expected)


def test_chains_have_stuck_if_they_remember_or_have_all_left_the_data():
    rows, before, fresh = np.random.default_rng(0).random((3, 128, 40)) < 0.5
    data = mixing.moments_of(rows, np.ones(40))
    assert not mixing.have_stuck(data, before, fresh)
    assert mixing.have_stuck(data, before, np.where(np.arange(40) < 10, before, fresh))
    assert mixing.have_stuck(data, np.ones_like(before), np.ones_like(before))
    inferred = np.ones((128, 40))
    assert not mixing.have_stuck(data, np.hstack([before, inferred]), np.hstack([fresh, inferred]))
