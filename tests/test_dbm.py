import functools
import itertools

import jax
import numpy as np
import optax
import pytest
from scipy.special import logsumexp, softmax

import rbmjax as rj
from rbmjax.dbm.inference import best_bound
from tests import oracle
from tests.helpers import (
    KEY,
    Tally,
    assert_close,
    assert_frequencies,
    assert_identical,
    assert_mean,
    clustered_rows,
    random_dbm,
)

V = oracle.states(4)
DBM = random_dbm((4, 3, 2, 2))
STATES, LOG_F = oracle.dbm_log_f(DBM)
LOG_Z = logsumexp(LOG_F)


def test_energy():
    states = [x.reshape(len(x), *(1,) * (3 - i), -1) for i, x in enumerate(STATES)]
    assert_close(rj.dbm.energy(DBM, states), -LOG_F)


@pytest.mark.parametrize(
    "sizes",
    [(4, 3), (4, 3, 2, 2), (rj.Gaussian.init(1), rj.Spin.init(2), rj.Categorical.init(1, 3))],
    ids=["one", "three", "mixed"],
)
@pytest.mark.oracle
def test_exact_likelihood(sizes):
    dbm = random_dbm(sizes, scale=1)
    v = oracle.layer(dbm.visible)[0]
    cell = 1 if dbm.visible.sites else v[1, 0] - v[0, 0]
    near = oracle.dbm_log_prob(dbm) > -12
    assert_close(rj.dbm.exact_log_prob(dbm, v[near]), oracle.dbm_log_prob(dbm)[near] - np.log(cell))


@pytest.mark.oracle
def test_samples_follow_the_model():
    rows = rj.dbm.sample(KEY, DBM, num_samples=20_000, num_steps=50)
    assert_frequencies(rows, np.exp(oracle.dbm_log_prob(DBM)))


def test_a_sweep_leaves_the_joint_distribution_alone():
    p = softmax(LOG_F).ravel()
    picks = np.unravel_index(np.random.default_rng(0).choice(len(p), 50_000, p=p), LOG_F.shape)
    before = [x[pick] for x, pick in zip(STATES, picks, strict=True)]
    after = rj.dbm.gibbs_step(KEY, DBM, before)
    assert_frequencies(np.hstack(after), p)
    assert all((old != new).any() for old, new in zip(before, after, strict=True))


def test_the_bound_is_that_of_its_means_and_never_falls():
    bounds = [rj.dbm.elbo(KEY, DBM, V, log_z=LOG_Z, num_steps=n) for n in (0, 1, 2, 3, 50)]
    for n, bound in [(0, bounds[0]), (50, bounds[-1])]:
        assert_close(bound, oracle.dbm_bound(DBM, rj.dbm.mean_field(DBM, V, num_steps=n)))
    assert np.diff([*bounds, oracle.dbm_log_prob(DBM)], axis=0).min() > -2e-6
    assert np.mean(bounds[1] - bounds[0]) > 0.01


def test_more_starts_escape_a_local_optimum():
    # The hidden layers are all off or all on, and the pass up finds the lighter mode.
    units = tuple(rj.Bernoulli(np.full(n, bias, "f")) for n, bias in [(4, 0), (3, -6), (3, -5)])
    dbm = rj.DBM(units, (np.full((4, 3), 0.1, "f"), np.full((3, 3), 4, "f")))
    log_p, log_z = oracle.dbm_log_prob(dbm), logsumexp(oracle.dbm_log_f(dbm)[1])
    one, many = (rj.dbm.elbo(KEY, dbm, V, log_z=log_z, num_samples=n) for n in (1, 30))
    assert (one + 2 < many).all() and (many < log_p).all()


def test_missing_cells_are_summed_out_of_the_bound():
    dbm = random_dbm((4, 3, 2), scale=0.5)
    rows = np.where(np.arange(4) < 2, V[::4], np.nan)
    exact = logsumexp(oracle.dbm_log_f(dbm)[1].reshape(4, -1), axis=1)
    gap = exact - best_bound(KEY, dbm, rows, ~np.isnan(rows), 1, 20)
    assert 0 < gap.min() <= gap.max() < 0.02


@pytest.mark.slow
@pytest.mark.oracle
def test_ais_and_evaluate():
    found = rj.dbm.ais(KEY, DBM, num_steps=200, data=V)
    assert abs(found.value - LOG_Z) < 4 * found.stderr < 0.1
    assert rj.evaluate(KEY, DBM, V).log_likelihood == pytest.approx(oracle.dbm_log_prob(DBM).mean())
    report = rj.evaluate(KEY, DBM, V, train=V, force_ais=True)
    bound = oracle.dbm_bound(DBM, rj.dbm.mean_field(DBM, V)).mean()
    assert (report.method, report.bound) == ("clamped+ais", pytest.approx(bound, abs=0.05))
    truth = oracle.dbm_log_prob(DBM).mean()
    assert abs(report.log_likelihood - truth) < 4 * report.stderr < truth - bound


@pytest.mark.slow
def test_annealing_closes_the_gap_of_mean_field():
    found = rj.dbm.annealed_log_prob(KEY, DBM, V, log_z=LOG_Z, num_chains=64)
    gaps = oracle.dbm_log_prob(DBM) - rj.dbm.elbo(KEY, DBM, V, log_z=LOG_Z)
    assert (abs(found.value - oracle.dbm_log_prob(DBM)) < 4 * found.stderr).all()
    assert 4 * found.stderr.mean() < gaps.mean()


def pair_moments(p):
    """E[x y'] for each two neighbouring layers, under a table of joint probabilities."""
    pairs = (p.sum(axis=tuple({0, 1, 2, 3} - {i, i + 1})) for i in range(3))
    return [STATES[i].T @ x @ STATES[i + 1] for i, x in enumerate(pairs)]


@pytest.mark.parametrize("sweeps", [0, 30], ids=["of the bound", "of the likelihood"])
def test_a_step_follows_the_gradient(sweeps):
    trainer = rj.cd(optax.sgd(1.0), sampler=rj.gibbs(num_sweeps=40), centered=False)
    step = functools.partial(
        rj.dbm.train, trainer=trainer, num_steps=1, batch_size=5, posterior_sweeps=sweeps
    )
    after = jax.vmap(lambda key: step(key, DBM, V[:5])[0])(jax.random.split(KEY, 8000))
    means = [V[:5], *rj.dbm.mean_field(DBM, V[:5])]
    positive = [x.T @ y / 5 for x, y in itertools.pairwise(means)]
    if sweeps:
        posterior = softmax(LOG_F, axis=(1, 2, 3))
        posterior[5:] = 0
        positive = pair_moments(posterior / 5)
    for i, negative in enumerate(pair_moments(softmax(LOG_F))):
        assert_mean(after.weights[i] - DBM.weights[i], positive[i] - negative)


@pytest.mark.slow
@pytest.mark.mostly_runs
def test_the_default_fit_keeps_the_top_layer_at_work(tmp_path):
    digits = rj.datasets.digits()
    train, valid = digits.train, digits.valid
    start = rj.init_dbm(KEY, (64, 10, 8), data=train)
    options = {"valid": valid, "num_steps": 1500}
    dbm, history = rj.fit(KEY, start, train, checkpoint=tmp_path, **options)
    plain, _ = rj.fit(KEY, start, train, fine_tune=False, **options)
    ours, theirs = (rj.dbm.mean_field(x, valid)[-1].std(axis=0).mean() for x in (dbm, plain))
    assert ours > 3 * theirs
    exact, log_z = rj.dbm.exact_log_prob(dbm, valid).mean(), rj.dbm.exact_log_partition(dbm)
    bound = rj.dbm.elbo(KEY, dbm, valid, log_z=log_z).mean()
    assert abs(history.metrics["valid_log_likelihood"][-1] - exact) < (exact - bound) / 2
    with pytest.raises(ValueError, match="fine_tune: True there"):
        rj.fit(KEY, start, train, checkpoint=tmp_path, fine_tune=False, **options)


@pytest.mark.slow
def test_a_top_layer_that_moves_is_not_taken_for_stuck_chains():
    rows = np.random.default_rng(0).random((500, 6)) < 0.2
    start = rj.init_dbm(KEY, (6, 4, 64), data=rows)
    dbm, history = rj.fit(KEY, start, rows, num_steps=500, fine_tune=True)
    before, after = (rj.dbm.mean_field(x, rows)[-1].mean(axis=0) for x in (start, dbm))
    assert np.sum((after - before) ** 2) > 0.2 * rows.var(axis=0).sum()
    assert history.settings["sampler"] == "gibbs"


@pytest.mark.slow
def test_fit_trains_a_dbm_and_files_keep_it(tmp_path):
    rows = clustered_rows(300)
    holed = np.where(np.random.default_rng(0).random(rows.shape) < 0.1, np.nan, rows)
    trainer = rj.pcd(
        optax.adam(optax.cosine_decay_schedule(0.03, 1500)), sampler=rj.gibbs(num_sweeps=5)
    )
    start = rj.init_dbm(KEY, (6, 4, 2, 2), data=holed)
    dbm, history = rj.fit(KEY, start, holed, trainer=trainer, num_steps=1500, valid=rows)
    p = oracle.histogram(rows)
    assert p @ oracle.dbm_log_prob(dbm) > p[p > 0] @ np.log(p[p > 0]) - 0.2
    is_best = history.metrics["step"] == history.settings["best_step"]
    (score,) = history.metrics["valid_log_likelihood"][is_best]
    assert score == pytest.approx(p @ oracle.dbm_log_prob(dbm), abs=1e-5)
    rj.save(tmp_path / "dbm", dbm)
    assert_identical(rj.load(tmp_path / "dbm"), dbm)


@pytest.mark.slow
def test_layers_that_do_not_touch_stay_apart():
    _, history = rj.dbm.train(KEY, DBM, V, optimizer=optax.adam(0.1), num_steps=3, batch_size=5)
    assert not history.state.trainer.parts[0].rbm.weights[:4, 3:].any()


def test_pretraining_doubles_the_inputs_and_leaves_no_doubling():
    options = {"trainer": Tally(), "num_steps": 1, "batch_size": 1, "propagate": "mean"}
    dbm, history = rj.dbm.pretrain(KEY, DBM, V[5:6], **options)
    assert_close(dbm, DBM, atol=1e-6)
    x = V[5:6]
    for i in (1, 2):
        x = DBM.units[i].mean(2 * x @ DBM.weights[i - 1])
        assert_close(history.metrics[i]["batch"][0], x)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rj.dbm.mean_field(DBM.replace(weights=DBM.weights[::-1]), V), r"weights\[0\] has"),
        (lambda: rj.dbm.mean_field(DBM.replace(weights=DBM.weights[:1]), V), "each pair of"),
        (lambda: rj.dbm.mean_field(DBM, V[:, :3]), "the layer has 4 units"),
        (lambda: rj.init_dbm(KEY, (4, 3, rj.Gaussian.init(2))), "finitely many states"),
        (lambda: rj.dbm.energy(DBM, STATES[:2]), "states has 2 entries, but expected 4"),
        (lambda: rj.dbm.exact_log_prob(random_dbm((4, 31, 31)), V), "too large.*rj.dbm.elbo"),
        (lambda: rj.dbm.sample(KEY, rj.dbm.as_rbm(DBM), num_samples=1), "must be a DBM"),
        (lambda: rj.dbm.annealed_log_prob(KEY, DBM, V, log_z=0, num_steps=0), "num_steps is 0"),
        (lambda: rj.dbm.annealed_log_prob(KEY, DBM, V, log_z=0, num_chains=1), "num_chains is 1"),
        (lambda: rj.fit(KEY, DBM, V, num_steps=(1, 2, 3)), "all its layers at once"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
