"""Input past a limit is refused before any work, and a message is short and names the real cure."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from flax import struct

import rbmjax as rj
from tests.helpers import KEY, clustered_rows

ROWS = clustered_rows(60)
RBM = rj.init_rbm(KEY, 6, 2)
# Without columns, so that a check which comes too late meets another error and fills no memory.
TOO_MANY = np.zeros((2**30 + 1, 0))


@pytest.mark.parametrize(
    "call",
    [
        lambda: rj.fit(KEY, RBM, TOO_MANY),
        lambda: rj.fit(KEY, RBM, ROWS, valid=TOO_MANY),
        lambda: rj.init_rbm(KEY, 6, 2, data=TOO_MANY),
        lambda: rj.evaluate(KEY, RBM, TOO_MANY),
        lambda: rj.train(KEY, RBM, TOO_MANY, trainer=Means(0.1), num_steps=1, batch_size=1),
        lambda: rj.Table.init(pd.DataFrame(TOO_MANY, copy=False)),
        lambda: rj.sklearn.RBM(2).fit(TOO_MANY),
    ],
    ids=["fit", "valid", "init", "evaluate", "train", "Table", "estimator"],
)
def test_too_many_rows_are_refused_first(call):
    with pytest.raises(ValueError, match=r"1,073,741,825 rows.*2\^30.*sample"):
        call()


def test_counts_past_the_limit_are_refused():
    counts = np.zeros(len(ROWS), int)
    counts[:2] = 2**29
    rj.init_rbm(KEY, 6, 2, data=ROWS, sample_weight=counts)
    counts[2] = 1
    for call in (rj.fit, rj.evaluate):
        with pytest.raises(ValueError, match=r"limit is 2\^30.*divide them by their sum"):
            call(KEY, RBM, ROWS, sample_weight=counts)


def many_labels():
    frame = pd.DataFrame({"town": pd.Categorical([f"town {i}" for i in range(5000)])})
    rj.Table.init(frame, version=2, quiet=True).encode(pd.DataFrame({"town": ["elsewhere"]}))


WIDE = pd.DataFrame(np.eye(2, 100)).add_prefix("column ")


@pytest.mark.parametrize(
    "call",
    [
        many_labels,
        lambda: rj.Table.init(WIDE, kinds={"other": "count"}),
        lambda: rj.Table.init(WIDE, quiet=True).encode(WIDE.add_suffix("!")),
        lambda: rj.free_energy(RBM, np.array([["prose " * 999] * 6], object)),
        lambda: rj.init_rbm(KEY, [*range(5000)], 2),
    ],
    ids=["labels", "kinds", "columns", "text", "list"],
)
def test_no_message_lists_without_bound(call):
    with pytest.raises((TypeError, ValueError)) as raised:
        call()
    assert len(str(raised.value)) < 500


class State(NamedTuple):
    rbm: rj.RBM


class MeansRule:
    """It never looks at `observed`."""

    def init(self, key, rbm, data):
        return State(rbm)

    def step(self, key, state, batch, *, sample_weight=None, observed=None):
        visible = state.rbm.visible.shifted(self.rate * batch.mean(axis=0))
        return State(state.rbm.replace(visible=visible)), {}


@dataclasses.dataclass(frozen=True)
class Means(MeansRule):
    rate: Any


class NodeOfMeans(MeansRule, struct.PyTreeNode):
    rate: Any


@pytest.mark.slow
@pytest.mark.parametrize(("rate", "cure"), [(0.1, "observed is False"), (np.inf, "Lower the")])
def test_a_trainer_that_reads_holes_is_told_so(rate, cure):
    rows = np.where(np.eye(60, 6, -30), np.nan, ROWS)
    with pytest.raises(rj.DivergenceError, match=cure):
        rj.fit(KEY, RBM, rows, trainer=Means(rate), num_steps=30, batch_size=4)


def test_a_dataclass_under_vmap_is_pointed_to_what_works():
    def search(kind):
        def run(rate):
            return rj.train(KEY, RBM, ROWS, trainer=kind(rate), num_steps=2, batch_size=4)[0]

        return jax.vmap(run)(jnp.array([0.1, 0.2]))

    with pytest.raises(TypeError, match=r"trainer cannot be hashed.*struct\.PyTreeNode"):
        search(Means)
    assert search(NodeOfMeans).weights.shape == (2, 6, 2)
