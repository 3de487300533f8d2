"""Masked weights go through every algorithm, and give what their dense twin gives."""

import pickle

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from jax.sharding import Mesh

import rbmjax as rj
from tests import oracle
from tests.helpers import KEY, assert_close, assert_identical, clustered_rows, uneven

MASK = np.random.default_rng(0).random((6, 4)) < 0.6
ROWS = clustered_rows(129)
HOLED = np.where(np.eye(129, 6, dtype=bool), np.nan, ROWS)
RBM = uneven(rj.init_rbm(KEY, 6, 4, mask=MASK))  # with numbers under the mask, which must not count
TWIN = rj.RBM(RBM.visible, RBM.hidden, np.where(MASK, jax.tree.leaves(RBM.weights)[0], 0))
TOP = jax.tree.map(lambda x: 50 * x, rj.init_rbm(KEY, 4, 2, mask=MASK[:4, :2]))
SHORT = {"num_steps": 30, "batch_size": 16}
CHAINS = {"num_samples": 8, "num_steps": 5}

slow = pytest.mark.slow


def as_dbn(rbm):
    return rj.DBN((rbm, TOP))


def as_dbm(rbm):
    units = rbm.visible, rbm.hidden, TOP.hidden, rj.Bernoulli.init(2)
    return rj.DBM(units, (rbm.weights, TOP.weights, np.ones((2, 2), np.float32)))


def test_the_likelihood_is_that_of_the_weights_that_are_joined():
    log_p = rj.log_prob(RBM, oracle.states(6), log_z=rj.exact_log_partition(RBM))
    assert_close(log_p, oracle.log_marginal(TWIN))
    assert_identical(rj.to_dense(RBM), TWIN)
    assert_identical(rj.to_dense(rj.transpose(RBM)), rj.transpose(TWIN))
    np.testing.assert_array_equal(RBM.weights, TWIN.weights)


CALLS = {
    "gibbs": lambda x: rj.sample(KEY, x, sampler=rj.gibbs(compute_dtype="bfloat16"), **CHAINS),
    "ais": lambda x: rj.ais(KEY, x, num_steps=20, data=ROWS),
    "penalties": lambda x: [f(x) for f in (rj.penalties.l2, rj.penalties.l1_squared)],
    "sharpen": lambda x: rj.free_energy(rj.sharpen(x, 2), ROWS),
    "pseudo": lambda x: rj.pseudo_log_likelihood(x, ROWS),
}
SLOW_CALLS = {
    "tempering": lambda x: rj.sample(KEY, x, sampler=rj.parallel_tempering(), **CHAINS),
    "trajectory": lambda x: rj.sample(KEY, x, sampler=rj.trajectory_tempering(), **CHAINS),
    "exact draws": lambda x: rj.exact_sample(KEY, x, num_samples=8),
    "reverse": lambda x: rj.reverse_ais(KEY, x, ROWS[:2], num_steps=20, data=ROWS),
    "impute": lambda x: rj.impute(KEY, x, HOLED[:6], **CHAINS),
    "holes": lambda x: rj.evaluate(KEY, x, HOLED).log_likelihood,
    "chains": lambda x: rj.diagnostics.check_chains(KEY, x, num_steps=400).r_hat,
    "dbn": lambda x: rj.dbn.exact_elbo(as_dbn(x), ROWS),
    "labels": lambda x: rj.dbn.encode(rj.dbn.add_labels(rj.DBN((x,)), 2), ROWS),
    "tied": lambda x: rj.dbn.encode(rj.dbn.add_layer(KEY, rj.DBN((x,)), 7), ROWS),
    "dbm": lambda x: rj.dbm.elbo(KEY, as_dbm(x), ROWS, log_z=rj.dbm.exact_log_partition(as_dbm(x))),
    "network": lambda x: rj.nn.autoencoder(as_dbn(x))(ROWS),
    "picture": lambda x: np.array(rj.plot.filters(x).images[0].get_array()),
}


@pytest.mark.parametrize("name", [*CALLS, *(pytest.param(x, marks=slow) for x in SLOW_CALLS)])
def test_a_masked_model_gives_what_its_dense_twin_gives(name):
    call = (CALLS | SLOW_CALLS)[name]
    assert_close(call(RBM), call(TWIN), atol=2e-4)


def test_the_gradient_is_the_dense_one_where_units_are_joined():
    trainer = rj.cd(optax.sgd(1), centered=False)
    ours, theirs = (trainer.step(KEY, trainer.init(KEY, x, ROWS), ROWS)[0].rbm for x in (RBM, TWIN))
    assert_close(rj.to_dense(ours), theirs.replace(weights=MASK * theirs.weights))


NOISY = optax.noisy_sgd(0.1, key=0)
TRAININGS = {
    "noisy": lambda x: rj.train(KEY, x, ROWS, trainer=rj.pcd(NOISY), **SHORT)[0],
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


@pytest.mark.parametrize(
    ("name", "units"),
    [
        ("noisy", rj.Bernoulli),
        *(pytest.param(x, rj.Bernoulli, marks=slow) for x in [*TRAININGS][1:]),
        pytest.param("default", rj.Gaussian, marks=slow),
    ],
)
@pytest.mark.filterwarnings("ignore:Training ended worse")
def test_training_leaves_masked_weights_at_exactly_zero(name, units):
    start = rj.init_rbm(KEY, units.init(6), 4, data=ROWS, mask=MASK)
    stored = np.asarray(jax.tree.leaves(TRAININGS[name](start).weights)[0])[:6]
    assert not stored[~MASK].any()
    assert (stored != np.asarray(start.weights))[MASK].all()


@slow
def test_files_and_checkpoints_keep_the_mask(tmp_path):
    start = rj.init_rbm(KEY, 6, 4, data=ROWS, mask=MASK)
    trainer = rj.pcd(optax.adam(0.03), sampler=rj.trajectory_tempering(num_replicas=3))
    call = {"trainer": trainer, "num_steps": 100, "checkpoint": tmp_path / "run"}
    rbm, history = rj.fit(KEY, start, ROWS, **call)
    assert_identical(rj.fit(KEY, start, ROWS, **call)[0], rbm)
    for model in (rbm, as_dbm(rbm), history.ladder):
        rj.save(tmp_path / "model", model)
        assert_identical(rj.load(tmp_path / "model"), model)
    assert_identical(pickle.loads(pickle.dumps(rbm)), rbm)
    with pytest.raises(ValueError, match="joins other pairs"):
        rj.ladder_log_partition(KEY, rj.to_dense(rbm), history.ladder)


def test_a_full_mask_is_the_dense_case():
    assert_identical(rj.init_rbm(KEY, 6, 4, mask=np.ones((6, 4))), rj.init_rbm(KEY, 6, 4))


@pytest.mark.parametrize(
    ("mask", "message"), [(MASK.T, r"expected \(6, 4\)"), (MASK / 2, "neither True nor False")]
)
def test_a_bad_mask_is_refused(mask, message):
    with pytest.raises(ValueError, match=message):
        rj.init_rbm(KEY, 6, 4, mask=mask)


def test_a_file_holds_zeros_under_the_mask(tmp_path):
    rj.save(tmp_path / "model", RBM)
    assert_identical(rj.load(tmp_path / "model").weights.values, TWIN.weights)


def test_a_frame_of_flags_is_read_by_the_names_of_the_data():
    frame = pd.DataFrame(ROWS, columns=[*"abcdef"])
    rbm = rj.init_rbm(KEY, 6, 4, data=frame, mask=pd.DataFrame(MASK, frame.columns)[::-1])
    assert_identical(rbm, rj.init_rbm(KEY, 6, 4, data=frame, mask=MASK))


@slow
def test_an_estimator_keeps_the_mask_of_a_model_that_it_is_given():
    estimator = rj.sklearn.RBM(4).partial_fit(np.tile(ROWS, (2, 1)))
    estimator.model_ = RBM
    assert ((estimator.partial_fit(ROWS).components_.T != 0) == MASK).all()
