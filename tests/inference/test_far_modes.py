"""Every family, unit type and verb on the annealer alone, against enumeration."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rbmjax as rj
from rbmjax.inference.sums import for_rows
from rbmjax.likelihood.asking import Rows, ask, use_exact_sums
from tests.helpers import KEY
from tests.inference import planted

pytestmark = pytest.mark.slow

MOST_ERROR, MOST_NATS = 0.02, 0.05
NUM_DRAWS = 20_000
_GAUSSIAN = rj.Gaussian(jnp.full(18, 3.0), jnp.zeros(18))
_DRELU = rj.DReLU.init(4).replace(skew=jnp.full(4, 0.2))
# With the strength of the weights, and each column's distance between modes.
UNITS = {
    "finite": (
        rj.Concat((rj.Spin.init(8), rj.Categorical.init(8, 3), rj.Binomial.init(4, trials=4))),
        2.5,
        np.repeat([2, 1, 4], [8, 24, 4]),
    ),
    "real": (rj.Concat((_GAUSSIAN, _DRELU)), 1.2, 2.4),
}
FAMILIES = ["rbm", "dbn", "dbm", "crbm"]
CASES = [(family, 12) for family in FAMILIES] + [(units, 3) for units in UNITS]
every_case = pytest.mark.parametrize(("kind", "num_modes"), CASES)


@pytest.fixture(autouse=True)
def without_exact_sums():
    with use_exact_sums(False):
        yield


@functools.cache
def case(kind, num_modes):
    """The model, its truth, rows with none to nearly all sites known, and the verbs' options."""
    if kind in UNITS:
        units, strength, length = UNITS[kind]
        model = planted.planted_rbm(units, 4, num_modes, strength)
        truth = planted.Mixture.of(model)
    else:
        (model, truth), length = getattr(planted, kind)(num_modes), 1
    rng, count = np.random.default_rng(0), len(truth.sites)
    rows = np.array([truth.draw(rng, known) for known in (0, 1, 2, 3, 4, count // 2, count - 2)])
    return model, truth, rows, length, {"context": planted.CONTEXT} if kind == "crbm" else {}


@every_case
def test_scores(kind, num_modes):
    model, truth, rows, _, options = case(kind, num_modes)
    exact = [truth.given(row)[0] for row in rows]
    np.testing.assert_allclose(rj.score(KEY, model, rows, **options), exact, atol=MOST_NATS)


@every_case
def test_imputed_means(kind, num_modes):
    model, truth, rows, length, options = case(kind, num_modes)
    errors = rj.impute(KEY, model, rows, **options) - np.array([truth.given(x)[2] for x in rows])
    assert abs(errors / length).max() < MOST_ERROR


def test_a_mode_that_gives_up_its_start_keeps_its_share():
    """With a third of all keys, one of these modes is tempted to."""
    model, truth, rows, _, _ = case("dbn", 12)
    means = np.array([truth.given(x)[2] for x in rows])
    for seed in range(6, 12):
        assert abs(rj.impute(jax.random.key(seed), model, rows) - means).max() < MOST_ERROR


@pytest.mark.parametrize(
    ("kind", "num_modes", "place"),
    [(*x, 2) for x in CASES] + [(*x, 0) for x in CASES if x[0] in FAMILIES],
)
def test_generated_rows(kind, num_modes, place):
    model, truth, rows, length, options = case(kind, num_modes)
    given = rows[place] if place else None
    drawn = np.asarray(rj.generate(KEY, model, num_samples=NUM_DRAWS, given=given, **options))
    assert abs((drawn.mean(axis=0) - truth.given(rows[place])[2]) / length).max() < MOST_ERROR


@pytest.mark.parametrize("kind", FAMILIES)
def test_features(kind):
    model, truth, rows, _, options = case(kind, 12)
    exact = np.array([truth.given(row)[1] @ truth.h for row in rows])
    if kind in ("dbn", "dbm"):  # their features are not the posterior's means
        with use_exact_sums(True):
            draws = rj.impute(KEY, model, rows, draws=True, num_samples=NUM_DRAWS)
        exact = rj.transform(model, draws).mean(axis=0)
    found = rj.transform(model, rows, key=KEY, **options)
    np.testing.assert_allclose(found, exact, atol=MOST_ERROR)


def test_two_standard_errors_cover_the_truth_nine_times_in_ten():
    errors = []
    for kind in FAMILIES:
        model, truth, rows, _, options = case(kind, 12)
        exact = np.mean([truth.given(row)[0] for row in rows])
        options = {name: np.tile(x, (len(rows), 1)) for name, x in options.items()}
        for key in jax.random.split(KEY, 10):
            report = rj.evaluate(key, model, rows, **options)
            errors.append((report.log_likelihood - exact) / report.stderr)
    assert np.mean(np.abs(errors) < 2) >= 0.9
    assert np.std(errors) > 0.3


def test_each_of_many_rows_has_room_for_every_mode():
    model, truth, rows, *_ = case("dbm", 12)
    question = for_rows(1000, 1000)._replace(spare_work=0)  # as if there were no end of them
    found = ask(KEY, model, Rows(np.tile(rows[1:5], (20, 1))), question).log_sum.reshape(-1, 4)
    exact = [truth.given(row)[0] + rj.dbm.exact_log_partition(model) for row in rows[1:5]]
    np.testing.assert_allclose(found.mean(axis=0), exact, atol=MOST_NATS)
