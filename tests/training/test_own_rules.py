"""A user's rule, made of the parts of `cd` and `pcd`, and the check of a trainer."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import rbmjax as rj
from tests import oracle
from tests.helpers import KEY, assert_close, assert_identical, paired, random_rbm, rows_from, uneven

RBM, SGD = random_rbm(), optax.sgd(1.0)
ROWS, WEIGHT = rows_from(random_rbm(seed=1), 40), np.arange(40.0)


class ByEnumeration(rj.TrainerBase):
    def learn(self, key, state, v, weight):
        states = jnp.asarray(oracle.states(v.shape[1]), v.dtype)
        return self.contrast(
            state, v, weight, states, jnp.exp(-rj.free_energy(state.rbm, states))
        ), {}


class ByLoss(rj.TrainerBase):
    def learn(self, key, state, v, weight):
        def loss(rbm):
            return weight @ (rj.free_energy(rbm, v) + rj.exact_log_partition(rbm))

        state, value = self.minimize(state, v, weight, loss)
        return state, {"loss": value}


def one_step(trainer, rbm=RBM, rows=ROWS, weight=WEIGHT):
    return trainer.step(KEY, trainer.init(KEY, rbm, rows), rows, sample_weight=weight)


@pytest.mark.parametrize("rule", [ByEnumeration, ByLoss])
@pytest.mark.parametrize("centered", [False, True])
def test_both_parts_take_the_step_of_the_centered_likelihood(rule, centered):
    p = oracle.histogram(ROWS, WEIGHT)
    m, offset = oracle.statistics(RBM, p)[:2] if centered else (np.zeros(4), np.zeros(3))
    da, db, dw = oracle.contrast(RBM, p, np.exp(oracle.log_marginal(RBM)), m, offset)
    state, _ = one_step(rule(SGD, centered=centered))
    assert_close(optax.tree.sub(state.rbm, RBM), [da - dw @ offset, db - m @ dw, dw])


@pytest.mark.parametrize("rule", [ByEnumeration, ByLoss])
def test_a_batch_without_weight_teaches_nothing(rule):
    trainer = rule(SGD, penalty=rj.penalties.l2)
    assert_identical(one_step(trainer, weight=0 * WEIGHT)[0].rbm, RBM)


def test_shared_biases_are_centered_as_differentiation_would_have_it():
    """The rows are not symmetric, so an orbit's mean differs from its columns'."""
    rbm = uneven(rj.init_rbm(KEY, 4, 4, symmetries=[[0, 1, 2, 3], [1, 0, 3, 2]]))
    assert_close(*(one_step(rule(SGD), rbm)[0].rbm for rule in (ByEnumeration, ByLoss)))


def test_a_loss_sees_the_model_in_the_units_of_the_data():
    rbm, rows = paired(rj.Gaussian.init(4), rj.Bernoulli.init(3)), 3 + 2.0 * ROWS
    expected = np.average(rj.free_energy(rbm, rows), weights=WEIGHT) + rj.exact_log_partition(rbm)
    assert one_step(ByLoss(SGD), rbm, rows)[1]["loss"] == pytest.approx(float(expected), rel=1e-5)


@dataclasses.dataclass(frozen=True)
class Persistent(rj.TrainerBase):
    num_chains: int

    def init(self, key, rbm, data):
        return (
            super().init(key, rbm, data).replace(chains=jnp.zeros((self.num_chains, data.shape[1])))
        )

    def learn(self, key, state, v, weight):
        chains = rj.gibbs_step(key, state.rbm, state.chains)
        return self.contrast(state.replace(chains=chains), v, weight, chains), {}


@pytest.mark.slow
def test_such_a_rule_resumes_and_runs_on_a_mesh(tmp_path):
    call = {"trainer": Persistent(optax.adam(0.05), 64), "num_steps": 100}
    rbm, _ = rj.fit(KEY, RBM, ROWS, checkpoint=tmp_path, **call)
    assert_identical(rj.fit(KEY, RBM, ROWS, checkpoint=tmp_path, **call)[0], rbm)
    mesh = jax.sharding.Mesh(jax.devices("cpu"), ("rows",))
    split, _ = rj.train(KEY, RBM, ROWS, batch_size=40, mesh=mesh, **call)
    assert (
        np.mean((oracle.log_marginal(split) - oracle.log_marginal(RBM))[oracle.index(ROWS)]) > 0.5
    )


@dataclasses.dataclass(frozen=True)
class Faulty:
    fault: str
    inner: rj.Trainer

    def init(self, key, rbm, data):
        return self.inner.init(key, rbm, data)

    def step(self, key, state, batch, *, sample_weight=None, observed=None):
        if self.fault == "has no weights":
            sample_weight = None
        if self.fault == "reads holes" or (
            self.fault == "takes holes for 0" and observed is not None
        ):
            batch, observed = (
                (batch if self.fault == "reads holes" else jnp.where(observed, batch, 0)),
                None,
            )
        state, info = self.inner.step(
            key, state, batch, sample_weight=sample_weight, observed=observed
        )
        return state.replace(chains=batch) if self.fault == "grows" else state, info


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "rate", "message"),
    [
        ("grows", 0.02, "changed the state's structure"),
        ("climbs", -0.02, "'plain rows'.*sign of its gradient"),
        ("has no weights", 0.02, "'weighted rows'"),
        ("reads holes", 0.02, "reads missing cells"),
        ("takes holes for 0", 0.02, "'rows with holes': after"),
    ],
)
def test_the_check_names_a_fault(fault, rate, message):
    with pytest.raises(AssertionError, match=message):
        rj.testing.check_trainer(KEY, Faulty(fault, rj.cd(optax.adam(rate))), num_steps=500)


@pytest.mark.slow
@pytest.mark.parametrize("trainer", [rj.cd(optax.sgd(0.1)), Persistent(optax.adam(0.01), 64)])
def test_the_check_passes_a_right_trainer(trainer):
    assert len(rj.testing.check_trainer(KEY, trainer)) == 3
