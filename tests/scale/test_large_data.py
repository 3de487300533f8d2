"""Data that are streamed give what data in memory do, and what cannot fit is refused."""

import dataclasses

import jax
import numpy as np
import optax
import pytest
import scipy.sparse

import rbmjax as rj
from rbmjax.data import source as _source
from rbmjax.data import streaming
from tests.helpers import KEY, assert_close, assert_identical, clustered_rows, interrupted_after

DATA = clustered_rows(2500)
RBM = rj.init_rbm(KEY, 6, 4, data=DATA)
SHORT = {"trainer": rj.pcd(optax.adam(0.05)), "num_steps": 150, "batch_size": 50}


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(_source, "_CELLS_PER_CHUNK", 6 * 512)
    monkeypatch.setattr(streaming, "_CELLS_PER_WINDOW", 6 * 50 * 7)


@pytest.fixture(params=["mapped", "csr_array", "coo_matrix"])
def stored(request, tmp_path):
    def mapped(rows):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.npy"
        np.save(path, rows)
        return np.load(path, mmap_mode="r")

    return getattr(scipy.sparse, request.param, mapped)


@pytest.mark.slow
def test_fit_and_evaluate_give_what_they_do_in_memory(stored):
    expected = rj.fit(KEY, RBM, DATA, valid=DATA[:300], **SHORT)
    assert_identical(rj.fit(KEY, RBM, stored(DATA), valid=stored(DATA[:300]), **SHORT), expected)
    options = {"force_ais": True, "num_steps": 100, "max_steps": 100, "two_sided": True}
    report = rj.evaluate(KEY, RBM, stored(DATA), train=stored(DATA), **options)
    in_memory = rj.evaluate(KEY, RBM, DATA, train=DATA, **options)
    # The baseline rests on moments, which a stored table sums in another order.
    baseline = pytest.approx(in_memory.independent)
    assert report == dataclasses.replace(in_memory, independent=baseline)


@pytest.mark.slow
def test_a_streamed_stack_with_holes_weights_and_labels_resumes(tmp_path):
    rng = np.random.default_rng(0)
    holed = np.where(rng.random(DATA.shape) < 0.05, np.nan, DATA)
    dbn = rj.init_dbn(KEY, (6, 4, 4), data=holed, num_labels=2)
    options = SHORT | {"sample_weight": rng.random(2500), "labels": DATA[:, 0]}
    with interrupted_after(170):
        rj.fit(KEY, dbn, holed, **options, checkpoint=tmp_path)
    found = rj.fit(KEY, dbn, scipy.sparse.csr_array(holed), **options, checkpoint=tmp_path)
    assert_identical(found, rj.fit(KEY, dbn, holed, **options))


def test_rows_are_read_in_windows_and_ahead_of_use(monkeypatch):
    events, read = [], _source.Source.__getitem__

    def watched(source, rows):
        events.append(len(cells := read(source, rows)))
        return cells

    monkeypatch.setattr(_source.Source, "__getitem__", watched)
    monkeypatch.setattr("tqdm.tqdm.update", lambda _, length: events.append("trained"))
    monkeypatch.setattr(_source, "_MOST_BYTES_TO_COPY", 0)
    rj.fit(KEY, RBM, DATA, **SHORT | {"num_steps": 14})
    first = events.index("trained")
    assert events[first - 2 : first + 8] == [350, 350, *["trained"] * 7, 350]
    assert max(size for size in events if size != "trained") < len(DATA)


def test_moments_are_pooled_over_chunks(stored):
    rng = np.random.default_rng(0)
    rows = np.linspace(0, 9, 2500)[:, None] + rng.normal(size=(2500, 6)) + 100
    rows[:, 0], rows[:900, 1] = 0.3, np.nan
    weight = np.where(np.arange(2500) // 512 == 1, 0, rng.random(2500))
    units = rj.init_rbm(KEY, rj.Gaussian.init(6), 2, data=stored(rows), sample_weight=weight)
    cells = np.ma.masked_invalid(rows)
    mean = np.ma.average(cells, axis=0, weights=weight)
    spread = np.ma.average((cells - mean) ** 2, axis=0, weights=weight) ** 0.5
    assert_close(units.visible.loc, mean, atol=1e-4)
    assert_close(np.exp(units.visible.log_scale), np.append(0.3e-4, spread[1:]), atol=2e-5)


def test_a_bad_cell_is_found_in_any_chunk(stored):
    rows = DATA.astype(np.float32)
    rows[[1500, 2400], 3] = 2
    with pytest.raises(ValueError, match=r"2 cells .* the first is 2.0 at row 1500, column 3"):
        rj.fit(KEY, RBM, stored(rows))


@pytest.mark.parametrize("dtype", ["int64", ">f4"])
def test_stored_numbers_keep_their_values(stored, dtype):
    if dtype == ">f4" and stored.__name__ != "mapped":
        dtype = "uint64"  # SciPy has no other byte order
    rows = stored(((DATA + 3) * 1e9).astype(dtype))
    units = rj.init_rbm(KEY, rj.Gaussian.init(6), 2, data=rows).visible
    assert_close(units.loc / 1e9, DATA.mean(axis=0) + 3)


@pytest.mark.slow
def test_samples_of_wide_rows_are_short(monkeypatch):
    lengths, read = [], _source.Source.__getitem__
    monkeypatch.setattr(_source, "_CELLS_IN_A_SAMPLE", 6 * 200)
    monkeypatch.setattr(
        _source.Source, "__getitem__", lambda *x: lengths.append(len(cells := read(*x))) or cells
    )
    monkeypatch.setattr(_source, "_MOST_BYTES_TO_COPY", 0)
    rj.fit(KEY, RBM, DATA[:2400], **SHORT)  # a shape not yet compiled
    assert max(lengths) == 512 and 200 in lengths


def test_a_pure_function_names_the_cure_for_a_sparse_matrix():
    with pytest.raises(TypeError, match=r"toarray\(\)"):
        rj.hidden_mean(RBM, scipy.sparse.csr_array(DATA))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rj.init_rbm(KEY, 10**6, 10**6), "1,000,000 x 1,000,000 RBM would need .* 4.0 TB"),
        (lambda: rj.init_dbn(KEY, (6, 10**6, 10**7)), "40.0 TB"),
        (lambda: rj.init_dbm(KEY, (6, 10**13)), "40.0 TB"),
        (lambda: rj.dbn.add_layer(KEY, rj.DBN((RBM,)), 10**12), "16.0 TB"),
        (lambda: rj.sample(KEY, RBM, num_samples=10**12), "40.0 TB .* Lower num_samples"),
        (lambda: rj.ais(KEY, RBM, num_chains=10**12), "Lower num_chains"),
        (lambda: rj.impute(KEY, RBM, DATA, num_samples=10**12, draws=True), "Lower num_samples"),
        (lambda: rj.fit(KEY, RBM, DATA, trainer=rj.pcd(optax.sgd(1), num_chains=10**12)), "TB"),
        (lambda: rj.sklearn.RBM().fit(scipy.sparse.csr_array((10**6, 10**6))), "TB .* use rj.fit"),
    ],
)
def test_what_cannot_fit_is_refused_with_its_size(call, message):
    with pytest.raises(MemoryError, match=message):
        call()


def test_fit_counts_its_copies_before_it_reads_the_data(monkeypatch):
    rbm = rj.init_rbm(KEY, 2000, 2000)
    monkeypatch.setattr("rbmjax._core.memory.device_bytes", lambda: 10**8)
    with pytest.raises(MemoryError, match=r"at least 112\.0 MB of memory, but the device has 100"):
        rj.fit(KEY, rbm, "never read")
    assert jax.eval_shape(lambda key: rj.init_rbm(key, 10**6, 10**6), KEY).weights.size == 10**12
