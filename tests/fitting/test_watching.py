import numpy as np
import pytest

import rbmjax as rj
from tests.helpers import KEY, assert_close, assert_identical

ROWS = np.random.default_rng(0).random((64, 4)) < 0.3


def norm(dbn):
    return {"norm": abs(dbn.layers[-1].weights).sum(), "depth": len(dbn.layers)}


@pytest.mark.slow
def test_a_callback_sees_each_record_and_may_stop_a_run_that_resumes(tmp_path):
    start, seen = rj.init_dbn(KEY, (4, 3, 4), data=ROWS), []

    def log(dbn, record):
        seen.append(record)
        assert_close(record["norm"], norm(dbn)["norm"])
        return [7, (None, [1]), np.ones(2, bool)][len(seen) % 3]  # as loggers and plots do

    whole, history = rj.fit(KEY, start, ROWS, num_steps=3, monitor=norm, callback=log)
    expected = [(stage, step, stage + 1) for stage in (0, 1) for step in (1, 2, 3)]
    assert [(x["stage"], x["step"], x["depth"]) for x in seen] == expected
    assert_close(history.metrics[1]["norm"], np.array([x["norm"] for x in seen[3:]]))

    options = {"num_steps": 3, "checkpoint": tmp_path}
    part, history = rj.fit(KEY, start, ROWS, callback=lambda _, x: x["step"] == 2, **options)
    assert history.metrics[0]["step"].tolist() == [1, 2]
    assert_identical(part.layers[1], start.layers[1])
    resumed, history = rj.fit(KEY, start, ROWS, monitor=norm, **options)
    assert_identical(resumed, whole)
    assert np.isnan(history.metrics[0]["norm"]).tolist() == [True, True, False]


@pytest.mark.slow
def test_an_rbm_is_watched_as_an_rbm():
    start = rj.init_rbm(KEY, 4, 3, data=ROWS)
    rbm, history = rj.fit(KEY, start, ROWS, num_steps=3, monitor=lambda x: {"w": x.weights})
    assert_close(history.metrics["w"][-1], rbm.weights)
    with pytest.raises(TypeError, match="dict from names to arrays"):
        rj.fit(KEY, start, ROWS, num_steps=3, monitor=lambda x: x.weights)
