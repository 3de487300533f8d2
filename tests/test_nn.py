import jax
import numpy as np
import optax
import pandas as pd
import pytest
from scipy import stats

import rbmjax as rj
from rbmjax.nn import nnx
from tests.helpers import (
    KEY,
    assert_close,
    assert_identical,
    clustered_rows,
    labelled,
    paired,
    random_dbn,
    untied,
)

ROWS = clustered_rows(64)
REAL = rj.DBN(
    (
        paired(rj.Gaussian.init(6), rj.Bernoulli.init(4)),
        paired(rj.Bernoulli.init(4), rj.Gaussian.init(2)),
    )
)


@pytest.mark.parametrize(
    "dbn", [untied(random_dbn((6, 4, 3))), labelled(REAL)], ids=["untied", "real and labelled"]
)
def test_the_networks_start_as_the_dbn(dbn):
    codes = rj.dbn.encode(dbn, ROWS)
    assert_close(rj.nn.classifier(KEY, dbn, 5).encode(ROWS), codes)
    assert_close(rj.nn.autoencoder(dbn)(ROWS), rj.dbn.decode(dbn, codes))


def test_a_classifier_takes_any_head_and_any_number_of_rows():
    network = rj.nn.classifier(KEY, random_dbn((6, 4, 3)), 5)
    network.head = nnx.Sequential(nnx.Linear(3, 2, rngs=nnx.Rngs(0)))
    assert network(ROWS).shape == (64, 2) and network(ROWS[:0]).shape == (0, 2)


def test_a_data_frame_is_read_by_its_names():
    frame = pd.DataFrame({"size": [1.5, 4.0, 2.5], "kind": ["a", "b", "c"]})
    dbn = rj.DBN((paired(rj.Table.init(frame), rj.Bernoulli.init(2)),))
    assert_close(rj.nn.autoencoder(dbn).encode(frame[["kind", "size"]]), rj.dbn.encode(dbn, frame))


def test_the_loss_is_the_negative_log_density_of_the_rows():
    network, scale = rj.nn.autoencoder(REAL), np.exp(REAL.visible.log_scale)
    assert_close(network.loss(ROWS), -stats.norm.logpdf(ROWS, network(ROWS), scale).sum(axis=1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "loss"),
    [
        (
            lambda dbn: rj.nn.classifier(KEY, dbn, 2),
            lambda model: optax.softmax_cross_entropy_with_integer_labels(model(ROWS), ROWS[:, 0]),
        ),
        (rj.nn.autoencoder, lambda model: model.loss(ROWS)),
    ],
    ids=["classifier", "autoencoder"],
)
def test_they_train_in_an_ordinary_loop(make, loss):
    model = make(REAL)
    optimizer = nnx.Optimizer(model, optax.adam(0.03), wrt=nnx.Param)
    parameters, others = nnx.state(nnx.clone(model), nnx.Param, ...)

    @nnx.jit
    def step(model, optimizer):
        value, gradient = nnx.value_and_grad(lambda model: loss(model).mean())(model)
        optimizer.update(model, gradient)
        return value

    values = [step(model, optimizer) for _ in range(150)]
    assert values[-1] < values[0] / 3
    new_parameters, new_others = nnx.state(model, nnx.Param, ...)
    assert all(
        jax.tree.leaves(jax.tree.map(lambda a, b: (a != b).any(), parameters, new_parameters))
    )
    assert_identical(new_others, others)
