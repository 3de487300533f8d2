import numpy as np
import pandas as pd
import pytest

import rbmjax as rj
from tests.tables.drawing import untrained_draws

RNG = np.random.default_rng(0)
TIMES = pd.Series(
    pd.Timestamp("2023-11-20") + pd.to_timedelta(RNG.integers(0, 9000, 90) * 30, "min")
)
SPELLINGS = [
    *("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%d-%b-%y", "%B %d, %Y", "%Y-%m", "%b %Y"),
    *("%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M", "%m/%d/%Y %I:%M %p", "%H:%M", "%Y%m%d"),
]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_text_comes_back_in_its_spelling_and_draws_are_real_dates(spelling):
    frame = pd.DataFrame({"x": TIMES.dt.strftime(spelling)})
    table = rj.Table.init(frame, quiet=True)
    assert table.decode(table.encode(frame)).x.tolist() == frame.x.tolist()
    drawn, real = (pd.to_datetime(x.x, format=spelling) for x in (untrained_draws(table), frame))
    assert drawn.between(real.min(), real.max()).all() and (drawn.dt.minute % 30 == 0).all()
    assert drawn.nunique() >= 0.9 * real.nunique()


def test_whole_numbers_that_are_dates_stay_dates():
    frame = pd.DataFrame({"x": TIMES.dt.strftime("%Y%m%d").astype(float).mask(TIMES.index < 5)})
    drawn = untrained_draws(rj.Table.init(frame, quiet=True)).x
    assert drawn.dtype == float and drawn.nunique() > 100
    pd.to_datetime(drawn.dropna().astype(int).astype(str), format="%Y%m%d")


@pytest.mark.parametrize(
    "frequency", ["MS", "ME", "QS", "W-WED", "B", "15min", pd.DateOffset(months=1)], ids=str
)
def test_dates_keep_their_grid(frequency):
    dates = pd.date_range("2001-01-15", periods=200, freq=frequency)
    frame = pd.DataFrame({"x": RNG.choice(dates, 60)})
    drawn = untrained_draws(rj.Table.init(frame, quiet=True)).x
    assert drawn.isin(dates).all() and not drawn.isin(frame.x).all()


def test_an_order_of_day_and_month_is_never_guessed():
    frame = pd.DataFrame({"x": ["01/02/2024", "03/04/2024"] * 5})
    with pytest.raises(ValueError, match=r"either order.*'%m/%d/%Y'.*'%d/%m/%Y'"):
        rj.Table.init(frame)
    table = rj.Table.init(frame, kinds={"x": "%d/%m/%Y"})
    typed = pd.DataFrame({"x": pd.to_datetime(["2024-02-01", "2024-04-03"] * 5)})
    np.testing.assert_array_equal(table.encode(frame), table.encode(typed))


def test_a_fill_has_the_spelling_of_its_own_frame():
    table = rj.Table.init(pd.DataFrame({"x": TIMES.dt.normalize()}), quiet=True)
    whole = pd.DataFrame({"x": ["25 Dec 2023", "01 Jan 2024"]})
    assert table.fill(whole.mask([[False], [True]]), table.encode(whole)).equals(whole)
    with pytest.raises(ValueError, match="must hold dates in one spelling, but has 'soon'"):
        table.encode(whole.replace("01 Jan 2024", "soon"))


def test_versions_are_no_dates_and_broken_dates_are_no_labels():
    assert "category" in rj.Table.init(
        x := pd.DataFrame({"x": ["1.2.10", "2.11.10", "3.1.11"] * 2})
    ).describe(x)
    with pytest.raises(ValueError, match="'2024-02-35' is spelt unlike the others"):
        rj.Table.init(pd.DataFrame({"x": ["2024-01-05", "2024-02-35", "2024-03-01"]}))


def test_an_offset_stays_and_times_go_by_their_clock():
    frame = pd.DataFrame({"x": TIMES.dt.strftime("%Y-%m-%dT00:00:00+02:00")})
    table = rj.Table.init(frame, quiet=True)
    assert table.decode(table.encode(frame)).equals(frame)
    assert untrained_draws(table).x.str.endswith("T00:00:00+02:00").all()


def test_a_far_value_that_stands_for_never_fills_no_gap():
    frame = pd.DataFrame({"x": [*TIMES.dt.strftime("%Y%m%d").astype(int), *[99991231] * 4]})
    drawn = untrained_draws(rj.Table.init(frame, quiet=True)).x
    assert drawn.between(20240701, 99991230).sum() <= 2 < drawn.eq(99991231).sum()
