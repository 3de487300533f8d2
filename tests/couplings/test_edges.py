import jax
import numpy as np
import optax
import pandas as pd
import pytest

import rbmjax as rj
from rbmjax._core.constants import Constant
from rbmjax.rbm.init import untrained
from tests.couplings.kinds import EDGES, MASK, twins
from tests.helpers import KEY, assert_identical, clustered_rows

ROWS = clustered_rows(129)


def test_all_pairs_are_the_dense_case():
    assert_identical(rj.init_rbm(KEY, 6, 4, mask=np.ones((6, 4))), rj.init_rbm(KEY, 6, 4))
    assert rj.init_rbm(KEY, 2, 1, edges=[[1, 0], [0, 0]]).weights.shape == (2, 1)


def test_no_edges_are_independent_units():
    rbm = rj.init_rbm(KEY, 6, 4, edges=np.zeros((0, 2), int))
    assert rj.free_energy(rbm, ROWS) == pytest.approx(-4 * np.log(2))


def test_the_edges_keep_their_order():
    np.testing.assert_array_equal(rj.init_rbm(KEY, 6, 4, edges=EDGES).weights.edges, EDGES)


def test_a_graph_whose_matrix_would_fill_no_memory_trains():
    size = 2**19  # its matrix would take a terabyte
    ring = np.arange(size)
    edges = np.vstack([np.c_[ring, ring], np.c_[np.roll(ring, 1), ring]])
    rbm, rows = (
        rj.init_rbm(KEY, size, size, edges=edges),
        np.tril(np.ones((2, 2))).repeat(size // 2, 1),
    )
    trainer = rj.pcd(optax.sgd(0.1), num_chains=2)
    after = trainer.step(KEY, trainer.init(KEY, rbm, rows), rows)[0].rbm
    assert (rj.free_energy(after, rows) < rj.free_energy(rbm, rows)).all()
    with pytest.raises(MemoryError, match="matrix of Edges weights"):
        rj.to_dense(rbm)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask": MASK.T}, r"expected \(6, 4\)"),
        ({"mask": MASK / 2}, "neither True nor False"),
        ({"edges": EDGES.T}, r"expected \(n, 2\)"),
        ({"edges": [[0, 0], [6, 0]]}, r"edges\[1\] is \[6, 0\], whose visible index"),
        ({"edges": [[0, -1]]}, r"edges\[0\] is \[0, -1\], whose hidden index"),
        (
            {"edges": [[1, 2], [0, 0], [1, 2]]},
            r"\[1, 2\] is given twice, as edges\[0\] and edges\[2\]",
        ),
        ({"edges": [[0.5, 1]]}, "must hold indices"),
        ({"edges": EDGES, "mask": MASK}, "only one of"),
    ],
)
def test_bad_pairs_are_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rj.init_rbm(KEY, 6, 4, **options)


def test_weights_that_do_not_fit_their_edges_never_reach_a_kernel():
    rbm, _ = twins("edges")
    for changes in ({"values": np.ones(3, np.float32)}, {"pairs": Constant(EDGES + 9)}):
        with pytest.raises(ValueError, match=r"for each edge|out of range"):
            rj.free_energy(rbm.replace(weights=rbm.weights.replace(**changes)), ROWS)
    with pytest.raises(TypeError, match="edges is traced"):
        jax.jit(lambda x: rj.init_rbm(KEY, 6, 4, edges=x))(EDGES)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Training ended worse")
def test_a_checkpoint_refuses_another_graph(tmp_path):
    call = {"num_steps": 5, "checkpoint": tmp_path}
    rj.fit(KEY, rj.init_rbm(KEY, 6, 4, edges=EDGES), ROWS, **call)
    with pytest.raises(ValueError, match="the kind of weights"):
        rj.fit(KEY, rj.init_rbm(KEY, 6, 4, edges=EDGES[::-1]), ROWS, **call)


def test_the_trial_of_the_decay_starts_from_the_same_graph():
    rbm, _ = twins("edges")
    new = untrained(KEY, rbm)
    assert jax.tree.structure(new) == jax.tree.structure(rbm)
    assert 0 < abs(new.weights.values).max() < 0.05


def test_a_frame_of_flags_is_read_by_the_names_of_the_data():
    frame = pd.DataFrame(ROWS, columns=[*"abcdef"])
    rbm = rj.init_rbm(KEY, 6, 4, data=frame, mask=pd.DataFrame(MASK, frame.columns)[::-1])
    assert_identical(rbm, rj.init_rbm(KEY, 6, 4, data=frame, mask=MASK))


@pytest.mark.slow
def test_an_estimator_keeps_the_mask_of_a_model_that_it_is_given():
    estimator = rj.sklearn.RBM(4).partial_fit(np.tile(ROWS, (2, 1)))
    estimator.model_ = twins("mask")[0]
    assert ((estimator.partial_fit(ROWS).components_.T != 0) == MASK).all()


def test_a_deep_dbm_has_no_edges_between_layers_that_do_not_touch():
    chain = rj.init_rbm(KEY, 5, 5, mask=np.eye(5))
    dbm = rj.DBM((chain.visible,) * 4, (chain.weights,) * 3)
    assert rj.dbm.as_rbm(dbm).weights.values.shape == (15,)
