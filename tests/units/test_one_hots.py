"""Finding the one-hot groups of a binary table."""

import numpy as np
import pytest
from scipy import sparse

import rbmjax as rj
from tests.helpers import KEY

RNG = np.random.default_rng(0)


def one_hots(width, rows=1000):
    return np.eye(width)[RNG.integers(width, size=rows)]


def layout(units):
    return [(type(x).__name__, *x.bias.shape) for x in getattr(units, "parts", [units])]


ROWS = np.hstack([one_hots(3), one_hots(3), RNG.random((1000, 2)) < 0.5, one_hots(4)[:, 1:]])
LAYOUT = [("Categorical", 2, 3), ("Bernoulli", 2), ("MaxPooling", 1, 3)]


@pytest.mark.parametrize("form", [np.uint8, np.ndarray.tolist, sparse.csr_array])
def test_each_group_becomes_a_site(form):
    assert layout(rj.find_one_hots(form(ROWS))) == LAYOUT


def test_the_model_takes_its_own_rows_and_draws_none_that_break_a_rule():
    rbm = rj.init_rbm(KEY, rj.find_one_hots(ROWS), 2, data=ROWS)
    drawn = np.asarray(rj.sample(KEY, rbm, num_samples=1000, num_steps=1))
    assert layout(rj.find_one_hots(drawn)) == LAYOUT


def test_rare_and_constant_columns_that_never_meet_are_no_group():
    rows = np.hstack([np.eye(1000)[:, :50], np.ones((1000, 1)), np.zeros((1000, 2))])
    assert layout(rj.find_one_hots(rows)) == [("Bernoulli", 53)]


def test_one_row_in_a_late_chunk_breaks_a_group():
    rows = np.vstack([one_hots(2, 2**19 + 5), [1, 1]])
    assert layout(rj.find_one_hots(rows[:-1])) == [("Categorical", 1, 2)]
    assert layout(rj.find_one_hots(rows)) == [("Bernoulli", 2)]


def test_a_group_is_missing_as_a_whole():
    rows = one_hots(2)
    rows[0] = np.nan
    assert layout(rj.find_one_hots(rows)) == [("Categorical", 1, 2)]
    rows[1, 0] = np.nan
    assert layout(rj.find_one_hots(rows)) == [("Bernoulli", 2)]


@pytest.mark.parametrize(
    ("data", "message"), [([[0, 0.5]], "use rj.Table"), ([0, 1], "rows, columns"), ([[]], "shape")]
)
def test_other_tables_are_refused(data, message):
    with pytest.raises(ValueError, match=message):
        rj.find_one_hots(data)
