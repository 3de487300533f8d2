"""What each release pickled still opens, gives the same numbers, and can go on training."""

import pickle
from pathlib import Path

import jax
import numpy as np
import pytest

import rbmjax as rj
from tests.helpers import assert_close
from tests.promises.write_pickles import FRAME, KEY, LABELS, MEASURES, ROWS, RUN, outputs

pytestmark = [
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning"),
]
ESTIMATORS = {
    "RBM": ROWS,
    "DBN": ROWS,
    "DBNClassifier": MEASURES,
    "DBNRegressor": ROWS,
    "stream": ROWS,
    "young_stream": MEASURES,
}
NEW_CHUNKS = {"RBM": abs(ROWS - [1, 1, 1, 0, 0, 0]), "stream": ROWS, "young_stream": MEASURES}


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*/pickles")), ids=lambda x: x.parent.name)
def load(request):
    return lambda name: pickle.loads((request.param / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimator_predicts_as_it_did(load, name):
    estimator, expected = load(name)
    assert_close(outputs(estimator, ESTIMATORS[name]), np.array(expected))
    assert_close(
        outputs(pickle.loads(pickle.dumps(estimator)), ESTIMATORS[name]), np.array(expected)
    )


@pytest.mark.slow
def test_an_estimator_can_be_fitted_again(load):
    classifier = load("DBNClassifier")[0].set_params(pretrain_iter=0)
    assert classifier.fit(MEASURES, 1 - LABELS).score(MEASURES, 1 - LABELS) > 0.95


@pytest.mark.slow
@pytest.mark.parametrize("name", NEW_CHUNKS)
def test_a_stream_goes_on(load, name):
    (rbm, _), rows = load(name), NEW_CHUNKS[name]
    before = rbm.log_likelihood(rows).mean()
    assert rbm.partial_fit(rows).log_likelihood(rows).mean() > before
    if name == "stream":  # Adam has counted the batches of both chunks
        assert rbm._stream[1].optimizer[0][0].count == 2 * 26


@pytest.mark.parametrize("name", ["train", "up_down", "dbm", "fit", "table"])
def test_a_model_and_its_history_open(load, name):
    (model, history), leaves = load(name)
    for got, expected in zip(jax.tree.leaves(model), leaves, strict=True):
        np.testing.assert_array_equal(got, expected)
    assert "records, ending at" in repr(history)
    if name == "table":
        assert model.visible.decode(model.visible.encode(FRAME)).kind.tolist() == [*FRAME.kind]


@pytest.mark.slow
def test_a_history_gives_its_ladder(load):
    """It holds a key, whose pickle names a module that JAX 0.12 has moved."""
    test_a_model_and_its_history_open(load, "clusters")
    (_, history), _ = load("clusters")
    assert isinstance(history.ladder, rj.Ladder) and history.ladder.rung(0).visible.size == 40


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "train"), [("train", rj.train), ("up_down", rj.dbn.up_down), ("dbm", rj.dbm.train)]
)
def test_a_run_goes_on_from_its_state(load, name, train):
    (model, history), _ = load(name)
    trained, history = train(KEY, model, ROWS, state=history.state, **RUN)
    assert history.metrics["step"][-1] == 2 * RUN["num_steps"]
    assert np.isfinite(jax.tree.leaves(trained)[-1]).all()
