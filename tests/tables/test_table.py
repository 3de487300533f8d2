import numpy as np
import pandas as pd
import pytest

import rbmjax as rj
from tests.helpers import KEY, assert_identical

FRAME = pd.DataFrame(
    {
        "mass": [3.5, np.nan, 4.25, 5.0],
        "tagged": [True, False, True, True],
        "île": ["Dream", "=1+1", None, "Biscoe"],
        "size": pd.Categorical(["S", "L", "L", None], ["S", "M", "L"], ordered=True),
        "sex": ["m", "f", "f", "m"],
        7: [0, 1, 1, 0],
    }
)
TABLE = rj.Table.init(FRAME, min_count=1)


def test_like_columns_share_a_part_in_any_order():
    labels = {i: np.array([*"abc"])[np.arange(12) % (2 + i % 2)] for i in range(20)}
    table = rj.Table.init(pd.DataFrame(labels), quiet=True)
    assert [part.bias.shape for part in table.parts] == [(10, 3), (10, 4)]
    assert rj.Table.init(pd.DataFrame(np.eye(5)), quiet=True).size == 5


def test_a_frame_comes_back_from_a_saved_model(tmp_path):
    rbm = rj.init_rbm(KEY, TABLE, 2, data=FRAME)
    rj.save(tmp_path / "model", rbm)
    loaded = rj.load(tmp_path / "model")
    assert_identical(loaded, rbm)
    pd.testing.assert_frame_equal(loaded.visible.decode(TABLE.encode(FRAME)), FRAME)

    whole = FRAME.dropna()
    shuffled = whole[whole.columns[::-1]].assign(note="ignored")
    assert_identical(rj.hidden_mean(loaded, shuffled), rj.hidden_mean(rbm, TABLE.encode(whole)))


def test_a_row_and_its_mask_are_matched_by_name():
    rbm, row = rj.init_rbm(KEY, TABLE, 2), FRAME.iloc[2, ::-1]
    v = rj.sample(KEY, rbm, num_samples=20, num_steps=1, start=row, clamp=row.notna())
    filled = TABLE.decode(v)
    assert filled["île"].notna().any()  # the model may also draw a hole there
    assert filled.drop(columns="île").to_dict("records") == 20 * [row.dropna().to_dict()]


def test_means_become_the_likeliest_labels():
    rows = FRAME.ffill().iloc[:, 1:]
    table = rj.Table.init(rows, min_count=1)
    means = [0.3, 0.35, 0, 0.35] @ table.encode(rows)
    row = table.decode([means], index=["a"]).loc["a"]
    assert row.drop("île").tolist() == [True, "L", "m", 0]


def test_nullable_columns_give_the_same_states():
    nullable = FRAME.convert_dtypes()
    np.testing.assert_array_equal(
        rj.Table.init(nullable, min_count=1).encode(nullable), TABLE.encode(FRAME)
    )


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (
            FRAME.assign(tagged=[True, False, "x", "x"]),
            "'tagged' has the unseen category 'x', in 2",
        ),
        (FRAME.drop(columns="mass"), r"lacks the columns \['mass'\]"),
        (FRAME.assign(mass="heavy"), "'mass' must hold numbers"),
        (FRAME.assign(mass=pd.Timestamp(0)), "'mass' must hold numbers"),
        (FRAME.assign(mass=np.inf), "'mass' has inf at row 0"),
        (FRAME.assign(sex=None), "Column 'sex' of data is missing in every row"),
    ],
)
def test_a_frame_that_does_not_fit_is_refused_by_name(frame, message):
    with pytest.raises(ValueError, match=message):
        rj.init_rbm(KEY, TABLE, 2, data=frame)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FRAME.assign(x=np.nan), "'x' is missing in every row"),
        (FRAME.assign(x=["1,5", "2", "?", "4"]), r"'x' is text, such as '\?'"),
        (FRAME.assign(x=b"0"), "'x' holds values of type bytes"),
        (pd.DataFrame({"id": [f"p{i}" for i in range(101)]}), "101 different texts"),
        (np.zeros((2, 2)), "must be a DataFrame"),
    ],
)
def test_an_ambiguous_column_is_refused_by_name(frame, message):
    with pytest.raises((TypeError, ValueError), match=message):
        rj.Table.init(frame)


def test_a_frame_of_flags_clamps_whole_categories():
    frame = pd.DataFrame({"kind": list("xyzxyz"), "other": list("aabbcc")})
    table = rj.Table.init(frame, quiet=True)
    options = {"num_samples": 6, "num_steps": 1, "start": frame, "clamp": frame.notna()}
    drawn = rj.sample(KEY, rj.init_rbm(KEY, table, 2), **options)
    assert table.decode(drawn).to_numpy().tolist() == frame.to_numpy().tolist()
