import numpy as np
import pandas as pd
import pytest
from scipy import signal

import rbmjax as rj
from rbmjax.diagnostics import autocorrelation_time, check_chains, check_samples, r_hat
from tests.helpers import KEY, random_rbm, rows_from, two_modes

NOISE = np.random.default_rng(0).normal(size=(4000, 50))


@pytest.mark.parametrize("memory", [0, 0.5, 0.9])
def test_the_autocorrelation_time_of_an_autoregression(memory):
    trace = 1000 + signal.lfilter([1], [1, -memory], NOISE, axis=0)
    truth = (1 + memory) / (1 - memory)
    # Sokal's error for a sum over a window of five times, four times over.
    tolerance = 4 * np.sqrt(20 * truth / trace.size)
    assert autocorrelation_time(trace) == pytest.approx(truth, rel=tolerance)
    assert r_hat(trace) == pytest.approx(1, abs=0.01)


def test_r_hat_sees_chains_that_differ_and_chains_that_drift():
    apart = NOISE + np.arange(50) % 2 * 2
    drifting = NOISE + (np.arange(4000) >= 2000)[:, None] * 2
    both = np.stack([apart, drifting], axis=-1)
    assert r_hat(both) == pytest.approx(np.sqrt([2, 2]), abs=0.015)
    assert autocorrelation_time(apart) > 2000


def test_constant_traces():
    same, stuck = np.full((10, 3), 0.1), np.tile([0, 1, 1], (10, 1))
    assert r_hat(same) == autocorrelation_time(same) == 1
    assert r_hat(stuck) == np.inf
    with pytest.raises(ValueError, match=r"trace\[:, None\]"):
        r_hat(np.zeros(100))


@pytest.mark.slow
def test_chains_that_mix_draw_no_warning():
    report = check_chains(KEY, random_rbm(10, 8, scale=0.5))
    assert report.r_hat < 1.01
    assert 1 < report.autocorrelation_time < 5
    assert (report.swap_rates, report.round_trips, report.warnings) == (None, None, ())


@pytest.mark.slow
@pytest.mark.parametrize("data", [None, np.zeros((1, 10))], ids=["no data", "data in one mode"])
def test_stuck_chains_are_noticed(data):
    with pytest.warns(UserWarning, match="have not mixed.*tempered sampler"):
        report = check_chains(KEY, two_modes(), data=data)
    assert report.r_hat > 3
    assert report.autocorrelation_time > 500
    assert report.warnings[0] in str(report)


def test_a_mode_that_random_hidden_states_miss_is_found():
    rbm = rj.RBM(
        rj.Bernoulli(np.full(12, -29.0)), rj.Bernoulli(np.zeros(32) - 2), np.ones((12, 32))
    )
    assert not rj.sample(KEY, rbm, num_samples=48, sampler=rj.gibbs()).any()
    with pytest.warns(UserWarning, match="have not mixed"):
        check_chains(KEY, rbm)


@pytest.mark.slow
def test_tempering_passes_where_gibbs_is_stuck():
    report = check_chains(KEY, two_modes(), sampler=rj.parallel_tempering())
    assert report.warnings == ()
    assert report.swap_rates.shape == (9,)
    assert report.round_trips > 20
    assert "swap rates" in str(report)


MODEL = random_rbm(14, 4, scale=0.5)
TRAIN, HELD_OUT, FRESH = np.split(rows_from(MODEL, 1500), 3)


def test_fresh_samples_are_off_by_what_chance_gives():
    sets = np.split(rows_from(MODEL, 200 * 300, seed=1), 200)
    reports = [check_samples(*pair) for pair in zip(sets[::2], sets[1::2], strict=True)]
    for moment in ("mean", "covariance"):
        ratios = np.array(
            [getattr(r, f"{moment}_error") / getattr(r, f"{moment}_noise") for r in reports]
        )
        assert abs(np.mean(ratios**2) - 1) < 4 * np.std(ratios**2) / np.sqrt(len(reports))


def test_errors_and_distances_match_their_definitions():
    report = check_samples(FRESH, HELD_OUT, train=TRAIN)
    difference = np.cov(FRESH.T, bias=True) - np.cov(HELD_OUT.T, bias=True)
    assert report.covariance_error == pytest.approx(np.sqrt(np.mean(difference**2)))
    assert (report.sample_distances == (FRESH[:, None] != TRAIN).sum(axis=2).min(axis=1)).all()
    assert report.warnings == ()


def test_copies_of_training_rows_are_noticed():
    with pytest.warns(UserWarning, match="may be memorising"):
        report = check_samples(TRAIN, HELD_OUT, train=TRAIN)
    assert len(report.warnings) == 1
    assert "0.00 from a sample" in str(report)


def test_right_means_with_wrong_covariances_are_noticed():
    rows = np.repeat(NOISE[:, :1] > 0, 5, axis=1)
    with pytest.warns(UserWarning, match="covariances are off"):
        report = check_samples(np.random.default_rng(0).permuted(rows, axis=0), rows)
    assert report.mean_error == 0


@pytest.mark.parametrize(
    ("held_out", "message"),
    [
        (HELD_OUT[:, :3], "3 columns, but samples has 14"),
        (HELD_OUT[:1], "at least two"),
        (HELD_OUT[0], "reshape"),
        (HELD_OUT * np.nan, "NaN or infinite"),
    ],
)
def test_bad_rows_are_refused(held_out, message):
    with pytest.raises(ValueError, match=message):
        check_samples(FRESH, held_out)


def test_holes_in_the_data_neither_look_like_copying_nor_hide_it():
    rng = np.random.default_rng(0)
    whole = pd.DataFrame(np.hstack([rng.integers(2, size=(1500, 2)), rng.normal(size=(1500, 1))]))
    holed = whole.mask(rng.random(whole.shape) < 0.2)
    assert not rj.diagnostics.check_samples(
        whole[1000:], holed[500:1000], train=holed[:500]
    ).warnings
    with pytest.warns(UserWarning, match="memorising"):
        rj.diagnostics.check_samples(whole[:500], holed[500:1000], train=holed[:500])
    with pytest.warns(UserWarning, match="memorising"):
        copies = rj.diagnostics.check_samples(whole[:500], holed[500:1000], train=whole[:500])
    assert copies.sample_distances.max() < 1e-4
