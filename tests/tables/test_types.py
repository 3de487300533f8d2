"""A frame comes back in its own library and types, with the cells that it had."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import rbmjax as rj
from tests.helpers import KEY

N = np.arange(24)
IS_HOLE = N % 5 == 2
NOON = pd.Timestamp("2024-03-25 12:00") + pd.to_timedelta(N % 8, "D")  # across a change of clocks
WORDS = np.array(["S", "M", "L"])[N % 3]
PRICES = [decimal.Decimal(int(x)) / 4 for x in N % 6]
PANDAS = {
    "long codes": pd.array(2**62 + N % 3, "Int64"),
    "codes past 64 bits": pd.array([10**25 + int(x) for x in N % 3], object),
    "unsigned": pd.array(N % 7, "UInt8"),
    "Arrow's integers": pd.array(N % 7, "int16[pyarrow]"),
    "float32": np.float32(N % 6) / 10,
    "sparse": pd.arrays.SparseArray(N % 4 * 1.0, fill_value=0),
    "decimals": pd.array(PRICES, object),
    "Arrow's decimals": pd.array(PRICES, pd.ArrowDtype(pa.decimal128(5, 2))),
    "dictionary": pd.arrays.ArrowExtensionArray(pa.array(WORDS).dictionary_encode()),
    "ordered": pd.Categorical(WORDS, ["S", "M", "L", "XL"], ordered=True),
    "flags": pd.array(N % 2 == 0, "boolean"),
    "zoned": NOON.tz_localize("Europe/Paris"),
    "Arrow's times": pd.array(NOON.tz_localize("UTC"), pd.ArrowDtype(pa.timestamp("ms", "UTC"))),
    "days": pd.array(NOON.date, object),
    "clock": pd.array([datetime.time(int(x), 30) for x in N % 6], object),
    "durations": pd.to_timedelta(N % 6 * 15, "min"),
}


@pytest.mark.parametrize("values", PANDAS.values(), ids=PANDAS)
def test_a_pandas_column_is_filled_and_decoded_as_it_was(values):
    whole = pd.DataFrame({"x": values}).set_axis([7] * 24)
    holed = whole.assign(x=whole.x.array.take(np.where(IS_HOLE, -1, N), allow_fill=True))
    table = rj.Table.init(holed, quiet=True)
    states = np.float32(table.encode(whole))
    pd.testing.assert_frame_equal(table.fill(holed, states), whole, check_exact=True)
    pd.testing.assert_frame_equal(table.decode(states, index=whole.index, like=whole), whole)
    assert table.decode(states).x.tolist() == whole.x.tolist()
    assert table.decode(table.encode(holed)).x.isna().tolist() == IS_HOLE.tolist()


def test_sparse_integers_are_decoded():
    frame = pd.DataFrame({"x": pd.arrays.SparseArray(N % 4)})
    table = rj.Table.init(frame, quiet=True)
    pd.testing.assert_frame_equal(table.decode(table.encode(frame)), frame)


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_a_frame_of_another_library_is_filled_and_decoded_as_it_was(library):
    pl = pytest.importorskip("polars")
    whole = pl.DataFrame(
        {
            "code": 2**62 + N % 3,
            "n": pl.Series(N % 7, dtype=pl.UInt8),
            "x": pl.Series(N % 6 / 4, dtype=pl.Float32),
            "size": pl.Series(WORDS, dtype=pl.Enum(["S", "M", "L"])),
            "word": pl.Series(WORDS, dtype=pl.Categorical),
            "text": WORDS,
            "flag": N % 2 == 0,
            "price": PRICES,
            "at": pl.Series(NOON.to_numpy()).dt.replace_time_zone("Europe/Paris"),
            "day": NOON.date.tolist(),
        }
    )
    holed = whole.select(pl.when(pl.Series(~IS_HOLE)).then(pl.all()))
    ids = pl.Series("id", [None, *(2**62 + N[1:])])
    frames = whole, holed, whole.with_columns(ids), holed.with_columns(ids)
    whole, holed, wider, wider_holed = (x if library == "polars" else x.to_arrow() for x in frames)
    table = rj.Table.init(holed, quiet=True)
    assert "S < M < L" in table.describe(holed)
    states = np.float32(table.encode(whole))
    for found, expected in (
        (table.fill(wider_holed, states), wider),
        (table.decode(states, like=wider), whole),
    ):
        assert type(found) is type(expected) and found.schema == expected.schema
        assert pl.DataFrame(found).to_dicts() == pl.DataFrame(expected).to_dicts()


def test_columns_may_share_a_name():
    frame = pd.DataFrame({0: N % 2, 1: N % 3 == 0, 2: N % 4 == 0}).set_axis([*"aab"], axis=1)
    rbm = rj.init_rbm(KEY, 3, 2, data=frame)
    np.testing.assert_array_equal(
        rj.hidden_mean(rbm, frame), rj.hidden_mean(rbm, np.float32(frame))
    )
    named = rj.init_rbm(KEY, 1, 2, data=frame[["b"]])
    np.testing.assert_array_equal(rj.hidden_mean(named, frame), rj.hidden_mean(named, frame[["b"]]))
    table = rj.Table.init(frame, quiet=True)
    pd.testing.assert_frame_equal(table.decode(table.encode(frame.iloc[:, [2, 0, 1]])), frame)
    with pytest.raises(ValueError, match="1 columns named 'a', but the table has 2"):
        table.encode(frame.iloc[:, 1:])


def test_a_column_that_was_added_as_nan_takes_the_type_of_its_fills():
    pl = pytest.importorskip("polars")
    whole = pl.DataFrame({"word": WORDS, "day": NOON.date.tolist()})
    table, holed = rj.Table.init(whole), pl.DataFrame(dict.fromkeys(whole.columns, np.nan * N))
    assert table.fill(holed, table.encode(whole)).equals(whole)
