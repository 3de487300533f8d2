"""Counts, levels, amounts and bounded columns, against sums and quadrature over their values."""

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from scipy import stats

import rbmjax as rj
from rbmjax.units.piecewise import Piecewise
from tests.helpers import KEY, assert_close, assert_identical
from tests.tables.drawing import untrained_draws


def draw(count, seed):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=count)
    grades = np.array([*"CBA"])[np.digitize(z + rng.normal(size=count), [-1, 1])]
    columns = {
        "visits": pd.array(rng.poisson(np.exp(z / 2)), "Int64"),
        "stars": np.digitize(z + rng.normal(size=count), [-2, -1, 0, 1]) + 1,
        "port": rng.choice(["a", "b", "c"], count),
        "income": np.exp(10 + z + rng.normal(size=count) / 2),
        "claim": np.maximum(z - 0.5, 0) ** 2,
        "share": np.float32(rng.beta(2, 0.7, count)),
        "balance": (rng.standard_t(2, count) * 100).round(2),
        "height": rng.normal(170, 8, count),
        "grade": pd.Categorical(grades, [*"CBA"], ordered=True),
        "words": rng.negative_binomial(1, 0.02, count),
    }
    return pd.DataFrame(columns)


FRAME, OTHERS = draw(600, 0), draw(600, 1)
TABLE = rj.Table.init(FRAME, quiet=True)


def uneven(units, num_hidden=2):
    """An RBM whose every parameter is off its start."""
    rng = np.random.default_rng(0)
    rbm = rj.init_rbm(KEY, units, num_hidden)
    return jax.tree.map(lambda x: x + np.float32(rng.normal(size=x.shape) / 2), rbm)


def log_p(rbm, frame):
    return np.float64(rj.log_prob(rbm, frame, log_z=rj.exact_log_partition(rbm)))


def test_it_prints_what_it_chose_and_takes_the_users_word(capsys):
    def printed(**options):
        rj.Table.init(FRAME, **options)
        return [line.split()[1] for line in capsys.readouterr().out.splitlines()[1:]]

    chosen = "count ordinal category amount amount bounded continuous amount ordinal count"
    assert printed() == chosen.split()
    kinds = {"visits": "gaussian", "stars": "category", "port": [*"cab"], "income": (0, 1e7)}
    assert printed(kinds=kinds)[:4] == ["gaussian", "category", "ordinal", "bounded"]
    assert printed(quiet=True) == []
    assert set(printed(kinds="gaussian")) == {"gaussian", "category"}


def test_new_rows_come_back_as_they_were_from_a_saved_table(tmp_path):
    rj.save(tmp_path / "model", rbm := rj.init_rbm(KEY, TABLE, 2))
    assert_identical(loaded := rj.load(tmp_path / "model"), rbm)
    states = TABLE.encode(OTHERS)
    assert TABLE.supports(np.float32(states)).all()
    pd.testing.assert_frame_equal(loaded.visible.decode(states), OTHERS, rtol=1e-4)


@pytest.mark.slow
def test_the_untrained_units_draw_each_column_as_the_data_have_it():
    new = TABLE.decode(TABLE.sample(KEY, np.zeros((20_000, TABLE.size), np.float32)))
    assert new.dtypes.equals(FRAME.dtypes)
    assert set(new.stars) == {1, 2, 3, 4, 5} and new.share.between(0, 1).all()
    assert new.visits.min() == new.words.min() == new.claim.min() == 0 < new.income.min()
    assert all(new[x].between(FRAME[x].min(), FRAME[x].max()).all() for x in ("balance", "words"))
    assert new.balance.equals(new.balance.round(2))
    for name in set(FRAME) - {"port", "grade"}:  # a segment holds 25 rows in 600
        assert stats.ks_2samp(*(np.float64(x[name]) for x in (new, FRAME))).statistic < 25 / 600


@pytest.mark.slow
@pytest.mark.parametrize("name", ["visits", "stars", "income", "claim", "share", "balance"])
def test_the_likelihood_sums_to_one_over_the_columns_values_and_draws_follow_it(name):
    rbm = uneven(table := rj.Table.init(FRAME[[name]], quiet=True))
    (column,) = table.columns
    edges = np.array(column.bins.edges)
    if column.step:
        x, widths = np.arange(edges[0] + column.step / 2, edges[-1], column.step), 1
    else:
        grid = np.unique(np.linspace(edges[:-1], edges[1:], 101))
        grid = grid[grid > 1e-300] if name == "claim" else grid
        x, widths = (grid[1:] + grid[:-1]) / 2, np.diff(grid)
    p = np.exp(log_p(rbm, pd.DataFrame({name: x}))) * widths
    if name == "claim":
        x, p = np.r_[0, x], np.r_[np.exp(log_p(rbm, pd.DataFrame({name: [0]}))), p]
    p *= 1 + sum(column.bins.tail_counts) / len(FRAME)  # which are never drawn
    assert p.sum() == pytest.approx(1, abs=2e-3)
    drawn = np.sort(np.float64(table.decode(rj.exact_sample(KEY, rbm, num_samples=40_000))[name]))
    below = np.searchsorted(drawn, x + column.step / 4, "right") / len(drawn)
    assert abs(below - p.cumsum()).max() < 2 / np.sqrt(len(drawn)) + 1e-3


def test_the_tails_take_the_rest_and_fall_from_the_last_rows_density():
    frame = FRAME[["height"]]
    table = rj.Table.init(frame, quiet=True)
    rbm = rj.RBM(table, rj.Bernoulli.init(1), np.zeros((table.size, 1), np.float32))
    (low, *_, high), far = table.columns[0].bins.edges, np.geomspace(1e-4, 1e4, 2000)
    grid = np.r_[low - far[::-1], np.linspace(low, high, 20_000), high + far]
    x, top = (grid[1:] + grid[:-1]) / 2, frame.height.max()
    found = log_p(rbm, pd.DataFrame({"height": np.r_[x, top, top + 0.001, 10 * top]}))
    assert np.exp(found[:-3]) @ np.diff(grid) == pytest.approx(1, abs=1e-3)
    assert found[-2] > found[-3] - 0.01 and found[-1] < found[-3] - 12
    assert abs(np.diff(np.interp([high - 0.1, high + 0.1], x, found[:-3]))) < 2


def test_a_new_label_or_level_is_unlikely_but_no_error():
    frame = FRAME[["port", "stars"]].assign(flag=np.arange(600) % 2)
    rbm = rj.init_rbm(KEY, rj.Table.init(frame, quiet=True), 2, data=frame)
    changes = {"port": "z"}, {"flag": 2}, {"stars": 50}, {"stars": 6}, {}
    *new, near, usual = log_p(rbm, pd.concat([frame[:1].assign(**x) for x in changes]))
    assert min(new) > -30 and max(new) < near - 5 < usual - 10
    with pytest.warns(UserWarning, match="'port' has the unseen category 'B', in 600 of its cells"):
        rbm.visible.encode(frame.assign(port="B"))


@pytest.mark.parametrize("count", [1, 2, 3, 5, 12, 29, 200])
def test_a_rarely_rated_film_gets_half_stars_within_its_range(count):
    ratings = np.random.default_rng(count).binomial(9, 0.6, (count, 6)) / 2 + 0.5
    drawn = untrained_draws(rj.Table.init(pd.DataFrame(ratings), quiet=True)).to_numpy()
    assert not (drawn % 0.5).any()
    assert (drawn >= ratings.min(axis=0)).all() and (drawn <= ratings.max(axis=0)).all()


@pytest.mark.slow
def test_every_kind_that_is_chosen_can_be_trained():
    x = np.arange(12)
    odd = {"stamp": 1.7e9 + x / 7, "vast": 1e30 * (x + 0.1) ** 2, "tiny": 1e-30 * x**3, "same": 5.5}
    frame = pd.DataFrame(odd | {"once": np.where(x, np.nan, 3.3), "names": [*"abcdefghijkl"]})
    table = rj.Table.init(frame, quiet=True)
    rbm, _ = rj.fit(
        KEY,
        rj.init_rbm(KEY, table, 2, data=frame),
        frame,
        num_steps=20,
        trainer=rj.cd(optax.adam(0.01)),
    )
    assert np.isfinite(rj.free_energy(rbm, frame.ffill())).all()


@pytest.mark.slow
def test_a_hole_is_summed_out_and_the_baseline_is_in_the_same_units():
    frame = FRAME[["income", "stars"]]
    rbm, rows = uneven(table := rj.Table.init(frame, quiet=True)), frame[:50]
    summed = np.logaddexp.reduce([log_p(rbm, rows.assign(stars=x)) for x in range(1, 6)])
    report = rj.evaluate(KEY, rbm, rows.assign(stars=np.nan), train=frame)
    assert report.log_likelihood == pytest.approx(summed.mean(), abs=1e-3)
    truth = stats.lognorm(np.sqrt(1.25), scale=np.exp(10)).logpdf(rows.income).mean()
    assert report.independent == pytest.approx(truth, abs=0.1)
    for init in (rj.init_dbn, rj.init_dbm):  # whose first weights are too small to matter
        deep = rj.evaluate(KEY, init(KEY, (table, 2, 2), data=frame), rows.assign(stars=np.nan))
        assert deep.log_likelihood == pytest.approx(report.independent, abs=0.02)


def test_piecewise_means_are_the_gradient_and_can_be_matched():
    units = uneven(TABLE.parts[-1]).visible
    field = np.float32(np.random.default_rng(1).normal(size=units.size))
    field[::3] = -np.ravel(units.bias)[::3]  # flat bins
    mean = jax.jit(Piecewise.mean)(units, field)
    assert_close(jax.jit(jax.grad(units.cgf))(field), mean, atol=1e-4)
    matched = jax.jit(Piecewise.matched)(units, rj.Moments(mean, mean, 0 * mean + np.inf))
    assert_close(jax.jit(Piecewise.mean)(matched, 0 * field), mean, atol=2e-3)
    huge = jax.jit(lambda x: (units.cgf(x), units.mean(x), units.sample(KEY, x)))(1e4 * field)
    assert all(np.isfinite(x).all() for x in huge)


def test_an_outlier_is_withstood_by_a_table_and_named_by_gaussian_units():
    frame = pd.DataFrame({"x": np.r_[np.random.default_rng(0).normal(size=999), 1000]})
    table = rj.Table.init(frame, quiet=True)
    units = rj.init_rbm(KEY, table, 1, data=frame).visible
    new = table.decode(units.sample(KEY, np.zeros((10_000, table.size), np.float32))).x
    assert_close(new.quantile([0.25, 0.75]), frame.x.quantile([0.25, 0.75]), atol=0.1)
    assert table.decode(np.float32(table.encode(frame))).x.max() == pytest.approx(1000, abs=0.01)
    with pytest.warns(UserWarning, match="'x' of data has 1000 at row 999"):
        rj.init_rbm(KEY, rj.Gaussian.init(1), 1, data=frame)


@pytest.mark.slow
def test_holes_are_filled_in_the_columns_own_types():
    holed = OTHERS[:20].mask(np.eye(20, 10, dtype=bool)).set_axis([7] * 20)
    rbm = rj.init_rbm(KEY, TABLE, 2, data=FRAME)
    whole = TABLE.fill(holed, means := rj.impute(KEY, rbm, holed, num_steps=2))
    assert whole.notna().all(axis=None) and whole.dtypes.equals(holed.dtypes)
    assert whole.where(holed.notna()).equals(holed)
    assert holed.reset_index().fillna(TABLE.decode(means)).visits.notna().all()
    draws = rj.impute(KEY, rbm, holed, draws=True, num_samples=3, num_steps=2)
    assert (
        TABLE.decode(draws, index=holed.index)
        .loc[2]
        .equals(TABLE.decode(draws[2], index=holed.index))
    )


def test_piles_and_narrow_types_survive_a_draw_and_a_fill():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"gain": rng.normal(30, 40, 500) * (rng.random(500) < 0.2)})
    frame["byte"] = rng.integers(256, size=500, dtype=np.uint8)
    table = rj.Table.init(frame, kinds={"byte": "gaussian"})
    assert table.decode(table.encode(frame) + 1000 * np.eye(table.size)[0]).byte.eq(255).all()
    new = table.decode(table.sample(KEY, np.zeros((4000, table.size), np.float32)))
    assert new.gain.eq(0).mean() == pytest.approx(frame.gain.eq(0).mean(), abs=4 * 0.4 / 63)
    holed = pd.DataFrame({"gain": pd.array([20, None], "Int64"), "byte": 1})
    states = table.encode(holed.astype(float).fillna(20.5))
    assert_close(np.float64(table.fill(holed, states).gain), np.array([20, 20.5]))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.arange(1000, 1040), "as identifiers have"),
        ([f"p-{i}" for i in range(40)], "identifiers or prose"),
        (["Male", "male ", "female", "male "] * 10, "'Male' and 'male '"),
        (["caf\u00e9", "cafe\u0301"] * 20, "Unicode form"),
        (["a", "nan"] * 20, "makes of a hole"),
    ],
)
def test_a_doubtful_column_draws_a_warning(values, message):
    with pytest.warns(UserWarning, match=f"Column 'x' .*{message}"):
        rj.Table.init(pd.DataFrame({"x": values}))


def test_a_value_out_of_range_is_named():
    table = rj.Table.init(FRAME, kinds={"income": "amount"}, quiet=True)
    for name, value, fate in [("stars", 3.3, "nearest value"), ("income", -5, "in the tail")]:
        with pytest.warns(UserWarning, match=f"{name}' has {value} at row 0.*{fate}"):
            table.encode(FRAME.assign(**{name: value}))
    with pytest.raises(ValueError, match="'income' has inf at row 0"):
        TABLE.encode(FRAME.assign(income=np.inf))


@pytest.mark.parametrize(
    ("kinds", "message"),
    [
        ({"age": "count"}, r"kinds names \['age'\]"),
        ({"income": "money"}, "must be one of"),
        ({"income": "count"}, "'count', cannot take"),
        ({"income": "ordinal"}, "600 different values"),
        ({"stars": (1, 4)}, "has the value 5"),
        ({"port": "amount"}, "holds labels"),
        ({"port": ["a", "b"]}, "has the label 'c', which its kind does not list"),
    ],
)
def test_a_kind_that_does_not_fit_is_refused(kinds, message):
    with pytest.raises(ValueError, match=message):
        rj.Table.init(FRAME, kinds=kinds).encode(FRAME)


@pytest.mark.parametrize("seed", range(20))
def test_any_column_of_numbers_comes_back_whole(seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_t(2, rng.integers(1, 300)) * 10.0 ** rng.integers(-1, 4)
    x = x.clip(*rng.choice([(-np.inf, np.inf), (0, np.inf), (0, 1), (-np.inf, 0), (5, 5)]))
    frame = pd.DataFrame({"x": x.round(rng.choice([0, 1, 12]))})
    for kind in ("continuous", (frame.x.min(), frame.x.max())):
        table = rj.Table.init(frame, kinds={"x": kind})
        states = np.float32(table.encode(frame))
        assert table.supports(states).all()
        assert_close(table.decode(states).x, frame.x, atol=1e-4 * frame.x.abs().max() + 1e-9)


@pytest.mark.parametrize("rare", [[100], [7], [0.5, 7]])
def test_a_rare_level_opens_no_other_gap(rare):
    levels = [1, 2, 5, 10, 20, 50]
    drawn = untrained_draws(rj.Table.init(pd.DataFrame({"x": levels * 9 + rare}), quiet=True)).x
    assert (drawn.isin(levels) | (drawn.between(5, 10) & (7 in rare))).all()


def test_float32_keeps_its_grid():
    x = np.random.default_rng(0).integers(50_000, 200_000, 50)
    frame = pd.DataFrame({"whole": np.float32(x), "cents": np.float32(x / 100)})
    assert [column.step for column in rj.Table.init(frame, quiet=True).columns] == [1, 0.01]
