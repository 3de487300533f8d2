"""A sparse table gives what the dense one does, at the cost of its stored entries."""

import jax
import numpy as np
import optax
import pytest
import scipy.sparse

import rbmjax as rj
from rbmjax.data import source as _source
from rbmjax.data import sparse, streaming
from rbmjax.data.batch import Batch
from rbmjax.data.minibatches import Cursor, make_minibatches
from rbmjax.data.moments import match_table
from rbmjax.data.source import Source
from rbmjax.data.streaming import BatchStream
from rbmjax.data.support import checked_training_table, has_means
from tests.helpers import KEY, assert_close, assert_identical

# Columns 0 to 3, 4 and 5, 6 to 11, and 12 and 13.
MIXED = rj.Concat(
    (rj.Bernoulli.init(4), rj.Spin.init(2), rj.Categorical.init(2, 3), rj.Gaussian.init(2))
)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(_source, "_CELLS_PER_CHUNK", 256)
    monkeypatch.setattr(sparse, "_CELLS_AT_ONCE", 4)
    monkeypatch.setattr(streaming, "_CELLS_PER_WINDOW", 2048)


def mixed_rows():
    rng = np.random.default_rng(0)
    one_hots = np.eye(3)[rng.integers(3, size=(200, 2))].reshape(200, 6)
    reals = rng.integers(-8, 9, (200, 2)) * (rng.random((200, 2)) < 0.3)
    rows = np.hstack([rng.random((200, 4)) < 0.2, rng.choice([-1, 1], (200, 2)), one_hots, reals])
    rows[::7, 1] = rows[::9, 6:9] = rows[::11, 12] = np.nan
    return rows


def untidy(rows):
    """As CSR, with each entry in two halves, some zeros stored, and no order within a row."""
    rng = np.random.default_rng(0)
    row, column = np.tile(np.nonzero((rows != 0) | (rng.random(rows.shape) < 0.1)), 2)
    order = np.lexsort((rng.random(len(row)), row))
    row, column = row[order], column[order]
    indptr = np.searchsorted(row, np.arange(len(rows) + 1))
    return scipy.sparse.csr_matrix((rows[row, column] / 2, column, indptr), shape=rows.shape)


either_layout = pytest.mark.parametrize("stored", [scipy.sparse.csr_array, untidy])


def stream_of(table, batch_size, weight=None):
    return BatchStream(make_minibatches(Batch(Source(table), weight), batch_size), KEY, KEY)


@either_layout
@pytest.mark.parametrize(
    ("cells", "value"),
    [
        (np.s_[[150, 61], [0, 3]], 2),
        (np.s_[[150, 61], [0, 13]], np.inf),
        (np.s_[:, :4], -1),
        (np.s_[[150, 199], 5], 0),
        (np.s_[:, 4:6], 0),
        (np.s_[[150, 61], 9:12], 0),
        (np.s_[:, 6:12], 0),
        (np.s_[61, 6:9], [1, 1, 0]),
        (np.s_[61, 6:9], [0, 0.5, 0]),
        (np.s_[61, 6:9], [0, np.nan, 0]),
        (np.s_[:, 2], np.nan),
    ],
)
def test_bad_values_get_the_errors_of_dense_ones(stored, cells, value):
    rows, messages = mixed_rows(), []
    rows[cells] = value
    for table in (rows, stored(rows)):
        with pytest.raises(ValueError, match=r"the first is|missing in every row") as error:
            checked_training_table(table, MIXED)
        messages.append(str(error.value))
    assert messages[0] == messages[1]


def test_duplicates_are_judged_by_their_sum_and_stay_in_the_users_matrix():
    table = scipy.sparse.csr_array(([1, 1, 1], [2, 0, 2], [0, 0, 3]), shape=(2, 3))
    with pytest.raises(ValueError, match=r"1 cell .* the first is 2.0 at row 1, column 2"):
        rj.init_rbm(KEY, 3, 2, data=table)
    assert (table.data.tolist(), table.indices.tolist()) == ([1, 1, 1], [2, 0, 2])


@either_layout
def test_holes_and_means_are_found(stored):
    rows = mixed_rows()
    table = checked_training_table(stored(rows), MIXED)
    assert_identical(table.missing_counts, np.isnan(rows).sum(axis=0))
    assert not has_means(MIXED, table)
    for cells, value in [(np.s_[199, 3], 0.5), (np.s_[199, 9:12], [0.5, 0, 0.5])]:
        rows = mixed_rows()
        rows[cells] = value
        assert has_means(MIXED, checked_training_table(stored(rows), MIXED))


@either_layout
@pytest.mark.parametrize("weight", [None, np.arange(200) % 3, np.linspace(0, 2, 200)])
def test_moments_count_the_zeros_that_are_not_stored(stored, weight):
    rows = mixed_rows()
    found = match_table(MIXED, Batch(Source(stored(rows)), weight))
    assert_close(found, match_table(MIXED, Batch(rows, weight)))


def test_a_constant_column_gets_no_spread_from_rounding():
    weight = np.random.default_rng(0).random((20, 200))
    table = scipy.sparse.csr_array(np.full((200, 1), 0.5))
    assert not any(sparse.column_moments(table, own)[1] for own in weight)


def test_no_pass_or_window_makes_rows_dense(monkeypatch):
    columns = np.random.default_rng(0).integers(500, size=(300, 2)) + np.array([0, 500])
    table = scipy.sparse.csr_array(
        (np.ones(600), columns.ravel(), np.arange(0, 601, 2)), (300, 1000)
    )
    units = rj.Concat((rj.Bernoulli.init(500), rj.Categorical.init(1, 500)))
    lengths, read = [], Source.__getitem__
    monkeypatch.setattr(Source, "__getitem__", lambda *x: lengths.append(len(y := read(*x))) or y)
    rj.init_rbm(KEY, units, 2, data=table)
    assert not has_means(units, Source(table))
    assert stream_of(table, 10).at(0).table.values.values.size == 1024
    assert lengths == [16]  # for the advice that an error would give


@pytest.mark.parametrize("weight", [None, np.where(np.arange(600) == 7, 600, 1)])
def test_windows_have_one_small_shape_despite_a_long_row(weight):
    rows = np.float32(np.random.default_rng(0).random((600, 500)) < 0.01) * np.arange(1, 501)
    rows[7], rows[8:40] = 1, 0
    stream = stream_of(scipy.sparse.csr_array(rows), 8, weight)
    order = stream.at(0).rows_from(KEY, Cursor(0, 0), 150)
    take = jax.jit(lambda window, step: window.take(KEY, order[step], step).values)
    for step in range(150):
        assert_identical(take(stream.at(step), step), rows[np.asarray(order[step])])
    assert take._cache_size() == 1
    assert 1 < stream.steps_left(0) < 75 and stream.at(0).table.values.values.size <= 1024


def test_a_table_may_store_nothing():
    table = scipy.sparse.csr_array((20, 3), dtype=bool)
    assert_close(rj.init_rbm(KEY, 3, 2, data=table), rj.init_rbm(KEY, 3, 2, data=table.toarray()))
    assert_identical(stream_of(table, 4).at(0).table.values.batch(0), np.zeros((4, 3)))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Training ended worse")
def test_a_fit_to_grey_levels_is_that_of_the_dense_table():
    rows = np.random.default_rng(0).choice([0, 0, 0, 0.25, 1], (200, 6))
    start = rj.init_rbm(KEY, 6, 4, data=rows)
    options = {"trainer": rj.pcd(optax.adam(0.01)), "num_steps": 40, "batch_size": 16}
    assert_identical(
        rj.fit(KEY, start, untidy(rows), **options), rj.fit(KEY, start, rows, **options)
    )


def test_a_users_units_may_allow_other_values_at_each_site():
    class FirstIsOn(rj.Bernoulli):
        def supports(self, x, *, means=False):
            return super().supports(x, means=means) & ((x == 1) | (np.arange(3) > 0))

    units, rows = FirstIsOn(np.zeros(3, np.float32)), np.float32([[1, 0, 0], [1, 1, 0], [0, 1, 1]])
    rj.init_rbm(KEY, units, 2, data=scipy.sparse.csr_array(rows[:2]))
    with pytest.raises(ValueError, match=r"1 cell .* row 2, column 0"):
        rj.init_rbm(KEY, units, 2, data=scipy.sparse.csr_array(rows))
