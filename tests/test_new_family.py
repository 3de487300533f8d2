"""A family of models from outside goes through `fit`, `evaluate` and files, with no edit there."""

import dataclasses

import optax
import pytest
from flax import struct

import rbmjax as rj
from rbmjax.rbm.family import as_model
from rbmjax.rbm.trainable import Trainable
from tests import oracle
from tests.helpers import KEY, assert_identical, clustered_rows, interrupted_after

ROWS = clustered_rows(129)


@rj.register_units
class Flipped(struct.PyTreeNode):
    """An RBM of the data with their columns in reverse."""

    rbm: rj.RBM


def flip(rbm):
    return rbm.replace(visible=rj.Bernoulli(rbm.visible.bias[::-1]), weights=rbm.weights[::-1])


@dataclasses.dataclass
class FlippedModel:
    parameters: Flipped
    num_labels = context_size = 0
    undirected = property(lambda self: flip(self.parameters.rbm))
    rbms = property(lambda self: [self.undirected])

    def describe(self):
        return "flipped RBM"

    def with_parameters(self, parameters):
        return FlippedModel(parameters)

    def trainables(self, first_layer, fine_tune):
        return {0: Trainable(self.undirected, self.undirected, as_model)}

    def with_trained(self, first_layer, results):
        return FlippedModel(Flipped(flip(results[0]))) if results else self

    def to_undirected(self, key, rows):
        return rows

    def variational_bound(self, key, rows, num_draws):
        return [-rj.free_energy(self.parameters.rbm, rows[:, ::-1])]


as_model.register(Flipped, FlippedModel)


def test_it_trains_resumes_is_scored_and_is_saved(tmp_path):
    start = rj.init_rbm(KEY, 6, 4, data=ROWS)
    call = {"trainer": rj.pcd(optax.adam(0.01)), "num_steps": 200}
    with interrupted_after(50):
        rj.fit(KEY, Flipped(flip(start)), ROWS, checkpoint=tmp_path, **call)
    model, _ = rj.fit(KEY, Flipped(flip(start)), ROWS, checkpoint=tmp_path, **call)
    assert_identical(flip(model.rbm), rj.fit(KEY, start, ROWS, **call)[0])
    truth = oracle.histogram(ROWS[:, ::-1]) @ oracle.log_marginal(model.rbm)
    assert rj.evaluate(KEY, model, ROWS).log_likelihood == pytest.approx(truth, abs=1e-5)
    rj.save(tmp_path / "model", model)
    assert_identical(rj.load(tmp_path / "model"), model)
