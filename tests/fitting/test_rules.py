"""Each rule of `fit`, fed with numbers."""

import math
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import rbmjax as rj
from rbmjax.fitting.defaults import Options, choose_settings
from rbmjax.fitting.rules import average, backtracking, best, decay, mixing, pace, patience
from rbmjax.fitting.scoring import Score
from rbmjax.fitting.trainer import trainer_for
from rbmjax.rbm.family import as_model
from rbmjax.training.decay import decay_of
from tests.helpers import KEY

INDEPENDENT = -40


def state(step):
    return SimpleNamespace(step=step)


def candidate(step, score):
    return best.Best(step, f"model {step}", None, score)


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
    kept = candidate(0, first)
    for i, score in enumerate(later, 1):
        kept = best.update(kept, candidate(i, score))
    assert (kept.step, kept.model, kept.score.valid) == (step, f"model {step}", np.nanmax(valid))


def test_a_doubtful_score_neither_displaces_a_sure_one_nor_excuses_a_decline():
    run = [(-122, 0.1), (-112, 12), (-114, 1), (-110, 9), (-120, 4), (-127, 0.2)]
    kept = candidate(0, Score(-9, -9, math.inf))
    for i, (value, stderr) in enumerate(run, 1):
        kept = best.update(kept, candidate(i, Score(value, value, stderr)))
    assert (kept.step, kept.score.valid) == (3, -114)


def test_a_run_that_is_not_judged_keeps_its_last_model():
    assert best.update(candidate(0, None), candidate(1, Score(-99, None, 0))).step == 1


def test_a_model_without_a_score_replaces_none_that_has_one():
    assert best.update(candidate(0, Score(-99, None, 0)), candidate(1, None)).step == 0


@pytest.mark.parametrize(
    ("run", "num_stalls"),
    [
        ([-20] * 5, 0),  # too few to tell
        ([-20] * 6, 1),
        ([-20] * 10, 5),
        ([*range(-30, -20)], 0),
        ([-26, -25, -24, -23, -60, -21], 0),  # a swing
        ([-20, -20, -20, -21, -22, -23], 1),  # it overfits
        ([-20 + i / 100 for i in range(6)], 1),
        ([-20] * 9 + [-10], 5),  # nothing lengthens the last round
    ],
)
def test_each_stall_lowers_the_rate_and_the_fifth_ends_the_run(run, num_stalls):
    now = patience.init()
    for score in scores(run):
        now = patience.update(now, score, INDEPENDENT)
    assert now.num_stalls == num_stalls
    assert patience.rate_factor(now) == pytest.approx(0.4**num_stalls)
    assert patience.has_run_out(now) == (num_stalls == 5)


@pytest.mark.parametrize(
    ("lags", "may_rise", "factor"),
    [
        ([0.1, 0.1], True, 2.25),
        ([0.1] * 9, True, 4),
        ([0.7, 0.7], True, 1),
        ([0.1, 2, 2], True, 2 / 3),
        ([2, math.nan], True, 4 / 9),
        ([2, 0.1, 0.1], False, 1),  # the user's rate is the highest
    ],
)
def test_the_rate_follows_the_lag(lags, may_rise, factor):
    now = pace.init(Score(INDEPENDENT, None, 0), may_rise)
    for lag in lags:
        now = pace.after_lag(now, lag)
    assert now.factor == pytest.approx(factor)


@pytest.mark.parametrize(
    ("run", "factor"),
    [
        (scores([-20, -25, -25]), 0.5),
        (scores([-20, -25, -20, -25]), 0.25),
        (scores([-20, -20.5]), 1.5),
        (scores([-20, -25], stderr=2), 1.5),
        (scores([-20, -15], [-20, -25]), 1.5),  # that is for the decay
    ],
)
def test_after_a_swing_the_rate_halves_for_good(run, factor):
    now = pace.init(Score(-math.inf, None, 0), True)
    for score in run:
        now = pace.after_score(now, score, INDEPENDENT)
    assert pace.after_lag(now, 0).factor == factor


def test_the_average_stills_a_swing_and_follows_a_drift():
    now, rng = average.Average(np.zeros(2, np.float32), 0), np.random.default_rng(0)
    while (step := average.next_step(now.step)) <= 6000:
        now = average.update(now, np.float32([rng.choice([-1, 1]), step]), step)
    assert abs(now.model[0]) < 0.4
    assert now.model[1] == pytest.approx(now.step * 6 / 7, rel=0.01)


def test_chains_lag_if_a_still_model_lowers_their_free_energy():
    rbm = rj.RBM(
        rj.Bernoulli(np.full(40, -2, np.float32)), rj.Bernoulli.init(2), np.zeros((40, 2), "f")
    )
    draws = np.random.default_rng(0).random((128, 40))
    settled, hot = (np.float32(draws < p) for p in (1 / (1 + math.e**2), 0.3))
    assert mixing.probe(KEY, rbm, settled, settled).lag < 0.4
    assert mixing.probe(KEY, rbm, hot, settled).lag > 2


def test_some_chains_go_to_where_the_annealer_finds_the_probability():
    moved = mixing.redrawn(KEY, np.zeros((4000, 1)), np.array([[1], [2]]), np.array([0.9, 0.1]))
    shares = np.bincount(moved[:, 0].astype(int)) / 4000
    np.testing.assert_allclose(shares, [0.75, 0.225, 0.025], atol=4 * math.sqrt(0.19 / 4000))


def test_a_few_unusual_rows_do_not_drown_the_gap():
    rng = np.random.default_rng(0)
    surprises = rng.lognormal(size=1000)
    slopes = surprises**2 + 0.5 * (np.arange(1000) < 800) + rng.normal(size=1000)
    gap, stderr = decay.gap_between(slopes, surprises, 800)
    assert stderr == pytest.approx(math.sqrt(1 / 800 + 1 / 200), rel=0.1)
    assert gap == pytest.approx(0.5, abs=4 * stderr)


@pytest.mark.parametrize(("stderr", "least"), [(0.1, 0), (0.3, 1), (1, 1.5)])
def test_the_decay_falls_only_while_the_score_is_precise(stderr, least):
    assert decay.least_change(stderr) == least
    assert decay.least_change(stderr, must_hold=True) == max(least, 1)


def test_doubt_of_log_z_raises_no_decay_below_the_top():
    whole = as_model(rj.init_dbn(KEY, (3, 2, 2))).trainables(0, fine_tune=True)[2]
    settings = choose_settings(whole, Options(), num_rows=3000)
    trainer = trainer_for(whole, Options(), settings)
    start = jax.jit(type(trainer).init)(trainer, KEY, whole.start, np.eye(3))
    no_gaps = np.zeros((2, 2), np.float32)
    lower, top, _ = decay._updated_parts(start, no_gaps, np.float32(1.5)).parts
    ratios = [decay_of(x) / settings["weight_decay"] for x in (lower, top)]
    assert ratios == pytest.approx([0.5, 1.5])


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
    data = mixing.moments_of(rj.Bernoulli.init(40), rows, None)
    assert not mixing.have_stuck(data, before, fresh)
    assert mixing.have_stuck(data, before, np.where(np.arange(40) < 10, before, fresh))
    assert mixing.have_stuck(data, np.ones_like(before), np.ones_like(before))
    inferred = np.ones((128, 40))
    assert not mixing.have_stuck(data, np.hstack([before, inferred]), np.hstack([fresh, inferred]))
