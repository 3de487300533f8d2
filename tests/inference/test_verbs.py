"""What the verbs take and give, and how much work they do."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.special import comb, expit, logsumexp, softmax

import rbmjax as rj
from rbmjax.inference.impute import for_means
from rbmjax.likelihood.asking import Rows, ask, use_exact_sums
from tests import oracle
from tests.helpers import KEY, assert_close, assert_frequencies, random_rbm

RBM, STATES = random_rbm(5, 4), oracle.states(5)
ROWS = np.array([[1, 0, 1, 1, 0], [np.nan, 1, 0, np.nan, 1], [np.nan] * 5])
LOG_MASSES = np.where(
    ((ROWS[:, None] == STATES) | np.isnan(ROWS[:, None])).all(axis=2),
    oracle.log_marginal(RBM),
    -np.inf,
)
POSTERIORS = softmax(LOG_MASSES, axis=1)
FEATURES = expit(oracle.parameters(RBM)[1] + STATES @ oracle.parameters(RBM)[2])
VERBS = {
    "score": (lambda *x: rj.score(KEY, *x), logsumexp(LOG_MASSES, axis=1)),
    "impute": (lambda *x: rj.impute(KEY, *x), POSTERIORS @ STATES),
    "transform": (lambda *x: rj.transform(*x, key=KEY), POSTERIORS @ FEATURES),
}
# Too large to sum, with a mode at all zeros and one at all ones.
WIDE = rj.RBM(
    rj.Bernoulli(jnp.full(60, -6.0)), rj.Bernoulli(jnp.full(40, -9.04)), jnp.full((60, 40), 0.3)
)
every_verb = pytest.mark.parametrize(("verb", "truth"), VERBS.values(), ids=VERBS)


@pytest.mark.oracle
@every_verb
def test_a_small_model_is_summed_from_a_frame_in_any_order(verb, truth):
    frame = pd.DataFrame(ROWS, columns=[*"abcde"])
    names = rj.init_rbm(KEY, 5, 4, data=frame[:1]).visible
    assert_close(
        verb(RBM.replace(visible=names.replace(bias=RBM.visible.bias)), frame[[*"edcba"]]), truth
    )


@pytest.mark.slow
@every_verb
def test_under_jit_and_with_any_leading_axes(verb, truth):
    assert_close(jax.jit(lambda rows: verb(RBM, rows))(ROWS[:, None]), truth[:, None])
    assert verb(RBM, ROWS[:0]).shape == truth[:0].shape


@pytest.mark.slow
def test_vmap_takes_rows_that_go_different_ways():
    rows = np.where(np.arange(60) < [[59], [2]], 1, np.nan)
    assert_close(jax.vmap(rj.impute, (None, None, 0))(KEY, WIDE, rows), np.ones((2, 60)), atol=0.02)


@pytest.mark.slow
def test_a_long_sum_loses_no_terms_to_rounding():
    rbm = rj.RBM(rj.Bernoulli(jnp.full(21, 30.0)), rj.Bernoulli.init(20), jnp.zeros((21, 20)))
    assert abs(rj.score(KEY, rbm, np.full(21, np.nan))) < 2e-4


@pytest.mark.slow
def test_each_sample_may_have_its_own_given_cells():
    given = np.tile(ROWS, (3000, 1))
    drawn = jax.jit(lambda x: rj.generate(KEY, RBM, num_samples=9000, given=x))(given)
    assert (drawn[::3] == ROWS[0]).all()
    for place in (1, 2):
        assert_frequencies(drawn[place::3], POSTERIORS[place])


@pytest.mark.slow
def test_plain_chains_are_there_for_the_asking():
    row = np.array([1, 0] + [np.nan] * 58)
    ones = np.arange(59)
    p = softmax(np.log(comb(58, ones)) - 6 * ones + 40 * np.logaddexp(0, 0.3 * (ones + 1) - 9.04))
    annealed = jax.jit(rj.impute)(KEY, WIDE, row)[2:].mean()
    plain = rj.impute(KEY, WIDE, row, sampler=rj.gibbs())[2:].mean()
    assert abs(annealed - p @ ones / 58) < 0.02 < 0.1 < abs(plain - p @ ones / 58)


@pytest.mark.slow
def test_an_easy_row_does_not_pay_for_a_hard_one():
    glass = random_rbm(60, 40, scale=1.0)
    rows = np.where(np.arange(60) < np.tile([57, 0], 20)[:, None], 1, np.nan)
    with use_exact_sums(False):
        found = ask(KEY, glass, Rows(rows), for_means(100, 100)._replace(spare_work=0))
    assert found.is_final.all()
    assert np.median(found.num_steps[::2]) == 5 < np.median(found.num_steps[1::2])


@pytest.mark.slow
def test_the_binned_numbers_of_a_table_anneal_to_their_sums():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({f"x{i}": rng.lognormal(size=200).round(2) for i in range(8)})
    rbm = rj.init_rbm(KEY, table := rj.Table.init(frame, quiet=True), 3, data=frame)
    rbm = rbm.replace(weights=jnp.tile(jnp.array([0.3, -0.3, 0.1]), (table.size, 1)))
    rows = Rows(table.encode(frame[:4].mask(rng.random((4, 8)) < 0.6)))
    exact = ask(KEY, rbm, rows, for_means(100, 100))
    with use_exact_sums(False):
        found = ask(KEY, rbm, rows, for_means(100, 100))
    assert found.num_steps.all() and not exact.num_steps.any()
    assert_close(found.log_sum, exact.log_sum, atol=0.05)
    assert_close(found.mean, np.where(np.isnan(rows.held), exact.mean, rows.held), atol=0.02)


CRBM = rj.init_crbm(KEY, 5, 4, 2)
SITES = rj.init_rbm(KEY, rj.Categorical.init(1, 3), 2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rj.transform(RBM, ROWS), "Pass key too"),
        (lambda: rj.transform(RBM, jnp.array(ROWS)), "Pass key too"),
        (lambda: rj.score(KEY, RBM, ROWS / 2), "A likelihood needs 0 or 1"),
        (lambda: rj.score(KEY, RBM, ROWS[:, :4]), "rows"),
        (lambda: rj.score(KEY, CRBM, ROWS), r"pass context too, of shape \(3, 2\)"),
        (lambda: rj.impute(KEY, CRBM, ROWS, context=np.eye(2)), r"expected \(3, 2\), or \(2,\)"),
        (lambda: rj.transform(CRBM, ROWS[0], context=[np.nan, 1]), "fill those cells"),
        (lambda: rj.impute(KEY, SITES, [np.nan, 0, 0]), "one-hot"),
        (lambda: rj.impute(KEY, RBM.replace(weights=RBM.weights * np.nan), ROWS), "diverged"),
    ],
)
def test_bad_input_names_its_cure(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.slow
def test_the_warnings_of_score_name_only_its_own_arguments():
    weights = 3 * np.random.default_rng(0).normal(size=(40, 40)).astype(np.float32)
    glass = rj.RBM(rj.Spin.init(40), rj.Spin.init(40), weights)
    with pytest.warns(UserWarning) as caught:
        rj.score(KEY, glass, np.ones(40), max_steps=1)
    text = " ".join(str(x.message) for x in caught)
    assert "effective sample size" in text and "max_steps" in text and "num_chains" not in text
