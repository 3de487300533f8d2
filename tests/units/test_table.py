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
TABLE = rj.Table.init(FRAME)


def test_columns_become_units_in_their_order():
    kinds = [(type(part).__name__, part.size) for part in TABLE.parts]
    assert kinds == [("Gaussian", 1), ("Bernoulli", 1), ("Categorical", 6), ("Bernoulli", 2)]
    expected = [4.25, 1, np.nan, np.nan, np.nan, 0, 0, 1, 0, 1]
    np.testing.assert_array_equal(TABLE.encode(FRAME)[2], expected)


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
    (v,) = rj.sample(KEY, rbm, num_samples=1, num_steps=1, start=row, clamp=row.notna())
    filled = TABLE.decode([v]).iloc[0]
    assert filled.notna().all()
    assert filled.drop("île").to_dict() == row.dropna().to_dict()


def test_means_become_the_likeliest_labels():
    row = TABLE.decode([[1.5, 0.4, 0.2, 0.5, 0.3, 0.1, 0.8, 0.1, 0.6, 0.9]], index=["a"]).loc["a"]
    assert row.tolist() == [1.5, False, "Biscoe", "M", "m", 1]


def test_nullable_columns_give_the_same_states():
    nullable = FRAME.convert_dtypes()
    np.testing.assert_array_equal(rj.Table.init(nullable).encode(nullable), TABLE.encode(FRAME))


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (
            FRAME.assign(sex=["m", "f", "x", "x"]),
            "'sex' has the unseen category 'x', first at row 2",
        ),
        (FRAME.drop(columns="mass"), r"lacks the columns \['mass'\]"),
        (FRAME.assign(mass="heavy"), "'mass' must hold numbers"),
        (FRAME.assign(mass=pd.Timestamp(0)), "'mass' must hold numbers"),
        (FRAME.assign(mass=np.inf), "inf at row 0, column 'mass'"),
        (FRAME.assign(sex=None), "Column 'sex' of data is missing in every row"),
        (FRAME.assign(mass=1.7e9 + np.arange(4)), "Column 'mass' .* cannot resolve"),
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
        (FRAME.assign(x=pd.Timestamp(0)), "'x' holds values of type Timestamp"),
        (pd.DataFrame({"id": [f"p{i}" for i in range(101)]}), "101 different texts"),
        (FRAME[["sex", "sex"]], "several columns named 'sex'"),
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
