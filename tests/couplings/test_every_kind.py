"""Each kind of weights goes through every algorithm, and gives what its dense twin gives."""

import pickle

import jax
import numpy as np
import optax
import pytest
from jax.sharding import Mesh

import rbmjax as rj
from tests import oracle
from tests.couplings.kinds import MASK, start, twins
from tests.helpers import KEY, assert_close, assert_identical, clustered_rows

slow = pytest.mark.slow
KINDS = "mask", "edges", "symmetries", "band", "toeplitz"
ROWS = clustered_rows(129)
HOLED = np.where(np.eye(129, 6, dtype=bool), np.nan, ROWS)
TOP = jax.tree.map(lambda x: 50 * x, rj.init_rbm(KEY, 4, 2, mask=MASK[:4, :2]))
SHORT = {"num_steps": 30, "batch_size": 16}
CHAINS = {"num_samples": 8, "num_steps": 5}


def as_dbn(rbm):
    return rj.DBN((rbm, TOP))


def as_dbm(rbm):
    units = rbm.visible, rbm.hidden, TOP.hidden, rj.Bernoulli.init(2)
    return rj.DBM(units, (rbm.weights, TOP.weights, np.ones((2, 2), np.float32)))


@pytest.mark.parametrize("kind", KINDS)
def test_the_likelihood_is_that_of_the_matrix(kind):
    rbm, twin = twins(kind)
    rj.testing.check_couplings(KEY, rbm.weights)
    log_p = rj.log_prob(rbm, oracle.states(6), log_z=rj.exact_log_partition(rbm))
    assert_close(log_p, oracle.log_marginal(twin))
    assert_identical(rj.to_dense(rbm), twin)
    assert_identical(rj.to_dense(rj.transpose(rbm)), rj.transpose(twin))
    assert_identical(rj.transpose(rj.transpose(rbm)), rbm)
    np.testing.assert_array_equal(rbm.weights, twin.weights)


CALLS = {
    "gibbs": lambda x: rj.sample(KEY, x, **CHAINS),
    "sharpen": lambda x: rj.free_energy(rj.sharpen(x, 2), ROWS),
    "pseudo": lambda x: rj.pseudo_log_likelihood(x, ROWS),
}
SLOW_CALLS = {
    "bfloat16": lambda x: rj.sample(KEY, x, sampler=rj.gibbs(compute_dtype="bfloat16"), **CHAINS),
    "ais": lambda x: (
        rj.ais(KEY, x, num_steps=20, data=np.vstack([ROWS, ROWS[:, [4, 3, 2, 1, 0, 5]]])).value
    ),
    "tempering": lambda x: rj.sample(KEY, x, sampler=rj.parallel_tempering(), **CHAINS),
    "trajectory": lambda x: rj.sample(KEY, x, sampler=rj.trajectory_tempering(), **CHAINS),
    "exact draws": lambda x: rj.exact_sample(KEY, x, num_samples=8),
    "impute": lambda x: rj.impute(KEY, x, HOLED[:6], **CHAINS),
    "holes": lambda x: rj.evaluate(KEY, x, HOLED).log_likelihood,
    "dbn": lambda x: rj.dbn.exact_elbo(as_dbn(x), ROWS),
    "tied": lambda x: rj.dbn.encode(rj.dbn.add_layer(KEY, rj.DBN((x,)), 7), ROWS),
    "network": lambda x: rj.nn.autoencoder(as_dbn(x))(ROWS),
}
OF_UNSHARED_WEIGHTS = {
    "penalties": lambda x: [f(x) for f in (rj.penalties.l2, rj.penalties.l1_squared)],
    "reverse": lambda x: rj.reverse_ais(KEY, x, ROWS[:2], num_steps=20, data=ROWS),
    "chains": lambda x: rj.diagnostics.check_chains(KEY, x, num_steps=400).r_hat,
    "labels": lambda x: rj.dbn.encode(rj.dbn.add_labels(rj.DBN((x,)), 2), ROWS),
    "dbm": lambda x: rj.dbm.elbo(KEY, as_dbm(x), ROWS, log_z=rj.dbm.exact_log_partition(as_dbm(x))),
    "picture": lambda x: np.array(rj.plot.filters(x).images[0].get_array()),
}


@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        *((name, KINDS) for name in CALLS),
        *(pytest.param(name, KINDS[1:4], marks=slow) for name in SLOW_CALLS),
        *(pytest.param(name, KINDS[1:2], marks=slow) for name in OF_UNSHARED_WEIGHTS),
    ],
)
def test_a_model_gives_what_its_dense_twin_gives(name, kinds):
    call = (CALLS | SLOW_CALLS | OF_UNSHARED_WEIGHTS)[name]
    for kind in kinds:
        rbm, twin = twins(kind)
        assert_close(call(rbm), call(twin), atol=2e-4)


@slow
@pytest.mark.parametrize("kind", ["edges", "symmetries"])
def test_the_annealer_finds_the_exact_log_z(kind):
    rbm, twin = jax.tree.map(lambda x: 4 * x, twins(kind))
    report = rj.evaluate(KEY, rbm, ROWS, force_ais=True, two_sided=False)
    expected = oracle.log_marginal(twin)[oracle.index(ROWS)].mean()
    assert abs(report.log_likelihood - expected) < 4 * report.stderr < 0.2


@pytest.mark.parametrize("kind", KINDS)
def test_the_gradient_is_the_dense_one_by_the_chain_rule(kind):
    trainer, (rbm, twin) = rj.cd(optax.sgd(1), centered=False), twins(kind)
    ours, theirs = (
        optax.tree.sub(trainer.step(KEY, trainer.init(KEY, x, ROWS), ROWS)[0].rbm, x)
        for x in (rbm, twin)
    )
    assert_close(ours, jax.vjp(rj.to_dense, rbm)[1](theirs)[0])


NOISY = optax.noisy_sgd(0.1, key=0)
TRAININGS = {
    "default": lambda x: rj.fit(KEY, x, HOLED, valid=ROWS, num_steps=100)[0],
    "mesh": lambda x: rj.train(
        KEY,
        x,
        ROWS,
        trainer=rj.cd(NOISY),
        mesh=Mesh(np.reshape(jax.devices("cpu"), (2, 2)), ("a", "b")),
        **SHORT,
    )[0],
    "stack": lambda x: rj.greedy_stack(KEY, as_dbn(x), ROWS, trainer=rj.cd(NOISY), **SHORT)[
        0
    ].layers[0],
    "q": lambda x: rj.dbn.up_down(KEY, as_dbn(x), ROWS, optimizer=NOISY, **SHORT)[0].recognition[0],
    "hybrid": lambda x: rj.fit(
        KEY,
        rj.dbn.add_labels(rj.DBN((x,)), 2),
        ROWS,
        labels=ROWS[:, 0],
        trainer=rj.hybrid(NOISY),
        **SHORT,
    )[0].layers[0],
    "dbm": lambda x: rj.dbm.train(KEY, as_dbm(x), ROWS, optimizer=NOISY, **SHORT)[0],
    "pretrain": lambda x: rj.dbm.pretrain(KEY, as_dbm(x), ROWS, trainer=rj.cd(NOISY), **SHORT)[0],
}


@slow
@pytest.mark.parametrize(
    ("name", "kind", "units"),
    [
        *((name, "edges", rj.Bernoulli) for name in TRAININGS),
        *((name, "symmetries", rj.Bernoulli) for name in ("mesh", "q")),
        ("stack", "band", rj.Bernoulli),
        ("default", "mask", rj.Gaussian),
        ("default", "symmetries", rj.Gaussian),
    ],
)
@pytest.mark.filterwarnings("ignore:Training ended worse")
def test_training_moves_the_weights_that_there_are_and_no_others(name, kind, units):
    before = start(kind, units.init(6), ROWS)
    weights = TRAININGS[name](before).weights
    old, new = (
        np.asarray(before.weights),
        np.asarray(weights[0] if type(weights) is tuple else weights),
    )
    np.testing.assert_array_equal(new[:6] != old, old != 0)


@slow
@pytest.mark.parametrize("kind", KINDS[1:4])
def test_files_and_checkpoints_keep_the_kind(kind, tmp_path):
    first = start(kind, data=ROWS)
    trainer = rj.pcd(optax.adam(0.03), sampler=rj.trajectory_tempering(num_replicas=3))
    call = {"trainer": trainer, "num_steps": 100, "checkpoint": tmp_path / "run"}
    rbm, history = rj.fit(KEY, first, ROWS, **call)
    assert_identical(rj.fit(KEY, first, ROWS, **call)[0], rbm)
    for model in (rbm, rj.transpose(rbm), history.ladder):
        rj.save(tmp_path / "model", model)
        assert_identical(rj.load(tmp_path / "model"), model)
    assert_identical(pickle.loads(pickle.dumps(rbm)), rbm)
    with pytest.raises(ValueError, match="joins other pairs"):
        rj.ladder_log_partition(KEY, rj.to_dense(rbm), history.ladder)
