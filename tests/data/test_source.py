import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import rbmjax as rj
from rbmjax.data.batch import Batch
from rbmjax.data.entries import Holed
from rbmjax.data.moments import match_table
from rbmjax.data.support import checked_training_table
from tests.helpers import assert_close


def test_a_tables_sparse_states_keep_their_holes():
    frame = pd.DataFrame({"a": ["x", "y", None, "y"] * 10, "b": [0, 1] * 20})
    table = rj.Table.init(frame, quiet=True)
    states = table.encode(frame)
    dense, sparse = (
        match_table(table, Batch(checked_training_table(rows, table)))
        for rows in (states, scipy.sparse.csr_array(states))
    )
    assert_close(sparse, dense)


@pytest.mark.parametrize("share", [0, 0.3])
@pytest.mark.parametrize("width", [1, 3])
def test_stored_sites_are_those_of_the_dense_rows_in_any_order(width, share):
    rng = np.random.default_rng(0)
    places = rng.permutation(np.argwhere(rng.random((20, 12)) < share))
    matrix = scipy.sparse.coo_array((rng.integers(3, size=len(places)), places.T), (20, 12))
    table = Holed("data", matrix, np.arange(12) // width)
    np.testing.assert_array_equal(table.entries(width).dense(20, 12 // width), table[:])
    np.testing.assert_array_equal(table.missing_counts, np.isnan(table[:]).sum(axis=0))
