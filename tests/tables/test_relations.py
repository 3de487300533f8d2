"""Holes, orders and lookups, on untrained models: which break them as often as chance does."""

import jax
import numpy as np
import optax
import pandas as pd
import pytest

import rbmjax as rj
from rbmjax.tables.relations import broken_cells
from tests.helpers import KEY

RNG = np.random.default_rng(0)
START = pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.integers(0, 700, 400), "D")
TOWN, IS_OPEN = RNG.integers(6, size=400), RNG.random(400) < 0.3
TRIPS = pd.DataFrame(
    {
        "left": START,
        "back": (START + pd.to_timedelta(RNG.integers(0, 30, 400), "D")).where(~IS_OPEN),
        "state": np.where(IS_OPEN, "away", "home"),
        "town": np.array([*"abcdef"])[TOWN],
        "land": np.array([*"XYZ"])[TOWN // 2],
        "cost": pd.Series(RNG.integers(0, 700, 400)).mask(RNG.random(400) < 0.1),
    }
)
TABLE = rj.Table.init(TRIPS, quiet=True)
LANDS = dict(zip(TRIPS.town, TRIPS.land, strict=True))


@pytest.fixture(scope="module")
def untrained():
    return rj.init_rbm(KEY, TABLE, 2, data=TRIPS)


def assert_sound(trips):
    assert not (trips.back < trips.left).any() and trips.town.map(LANDS).eq(trips.land).all()


def test_only_rules_that_chance_would_break_are_found():
    assert TABLE.describe(TRIPS).endswith("In every row, left is at most back; town tells land.")
    for frame in (
        TRIPS[:8],
        TRIPS.assign(land=[*TRIPS.land[:-1], "?"], back=START[::-1]),
        TRIPS[["cost"]].assign(far=TRIPS.cost + 5000),
    ):
        assert "In every row" not in rj.Table.init(frame, min_count=1).describe(frame)


@pytest.mark.slow
@pytest.mark.parametrize("init", [rj.init_rbm, rj.init_dbn, rj.init_dbm, rj.init_crbm])
def test_draws_keep_the_rules_and_the_other_columns_shares(init):
    sizes = {rj.init_rbm: (TABLE, 2), rj.init_crbm: (TABLE, 2, 1)}.get(init, [(TABLE, 2, 2)])
    model, context = init(KEY, *sizes, data=TRIPS), [0.0] if init is rj.init_crbm else None
    draws = jax.jit(lambda key: rj.generate(key, model, num_samples=2000, context=context))(KEY)
    assert_sound(drawn := TABLE.decode(draws))
    assert drawn.back.isna().mean() == pytest.approx(IS_OPEN.mean(), abs=4 * 0.46 / np.sqrt(2000))
    assert drawn.town.nunique() == 6 and drawn.left.nunique() > 500


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Column .* foretells")
def test_fills_keep_the_rules_and_the_cells_that_break_them(untrained):
    rows = TRIPS.dropna()[lambda x: x.left < "2025-01-01"][:40].reset_index(drop=True)
    holed = rows.assign(
        back=rows.back.where(rows.index < 10), land=rows.land.where(rows.index < 20)
    )
    late = holed.assign(left=holed.left.where(rows.index < 10, pd.Timestamp("2025-10-01")))
    assert_sound(TABLE.fill(late, rj.impute(KEY, untrained, late)))
    holed.loc[0, "back"] = holed.left[0] - pd.Timedelta(days=3)
    drawn = TABLE.decode(rj.impute(KEY, untrained, holed, draws=True, num_samples=5))
    assert drawn.notna().all(axis=None) and drawn.xs(0, level=1).back.eq(holed.back[0]).all()
    assert_sound(drawn.drop(0, level=1))


@pytest.mark.slow
def test_samples_have_holes_where_the_data_would_and_impute_says_so():
    frame = TRIPS[["back", "state", "cost"]]
    table = rj.Table.init(frame, quiet=True)
    start, trainer = (
        rj.init_rbm(KEY, table, 6, data=frame),
        rj.cd(optax.adam(optax.cosine_decay_schedule(0.05, 600)), sampler=rj.gibbs(num_sweeps=5)),
    )
    rbm, _ = rj.fit(KEY, start, frame, trainer=trainer, num_steps=600)
    drawn = table.decode(rj.generate(KEY, rbm, num_samples=4000))
    assert (drawn.back.isna() == drawn.state.eq("away")).mean() > 0.98
    assert drawn.cost.isna().mean() == pytest.approx(frame.cost.isna().mean(), abs=4 * 0.3 / 63)
    with pytest.warns(
        UserWarning, match=f"'back' has {IS_OPEN.sum()} holes that column 'state'"
    ) as caught:
        assert table.decode(rj.impute(KEY, rbm, frame)).notna().all(axis=None)
    assert len(caught) == 1
    rj.impute(KEY, rbm, frame.assign(state="home"))  # whose holes nothing foretells
    assert rj.score(KEY, rbm, frame[:1].mask([[True] * 3])) == pytest.approx(0, abs=1e-4)


def test_a_table_may_leave_holes_out():
    assert rj.Table.init(TRIPS, holes=False, quiet=True).size == TABLE.size - 2


@pytest.mark.parametrize("frequencies", [("ME", "D"), ("D", "h"), ("h", "B"), ("B", "MS")])
def test_an_order_holds_between_dates_in_different_units(frequencies):
    rng = np.random.default_rng(0)
    starts, ends = (pd.date_range("2023-01-01", "2025-06-01", freq=x) for x in frequencies)
    first = pd.Series(rng.choice(starts[starts < "2025"], 200))
    frame = pd.DataFrame(
        {"first": first, "last": ends[ends.searchsorted(first) + rng.integers(3, size=200)]}
    )
    table = rj.Table.init(frame, quiet=True)
    mixed = frame.assign(
        last=ends[ends.searchsorted(first) + rng.integers(-2, 2, 200) * (first > "2023-04")]
    )
    states, is_broken = table.encode(mixed), mixed["last"] < first
    is_drawable = (states >= 0).all(axis=1)
    found = broken_cells([(x, cells, True) for x, cells in table._pieces(np.float32(states))])[:, 0]
    np.testing.assert_array_equal(found[is_drawable], is_broken[is_drawable])
    filled = table.fill(mixed.assign(last=pd.NaT), states)["last"]
    assert filled.tolist() == mixed["last"].mask(is_broken, ends[ends.searchsorted(first)]).tolist()
