import functools
import pickle
import signal

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
import scipy.stats
import tqdm

import rbmjax as rj
from rbmjax.data.source import Source
from rbmjax.data.support import has_means
from rbmjax.fitting import defaults, loop
from rbmjax.fitting.trainer import trainer_for
from rbmjax.rbm.family import as_model
from tests import oracle
from tests.helpers import (
    KEY,
    Tally,
    assert_identical,
    assert_mean,
    clustered_rows,
    random_rbm,
)

DATA, VALID = clustered_rows(129), clustered_rows(300, seed=1)  # one row past a batch
RBM = rj.init_rbm(KEY, 6, 4, data=DATA)
DBN = rj.init_dbn(KEY, (6, 4, 4), data=DATA)


fit = functools.partial(rj.fit, num_steps=600)


def log_likelihood(rbm, rows):
    return oracle.histogram(rows) @ oracle.log_marginal(rbm)


def test_a_dbn_is_fitted_layer_by_layer():
    dbn, history = fit(KEY, DBN, DATA, valid=VALID, num_steps=(1000, 600))
    assert oracle.histogram(VALID) @ oracle.dbn_elbo(dbn) > log_likelihood(RBM, VALID) + 0.1
    assert [metrics["step"][-1] for metrics in history.metrics] == [1000, 600]
    again, history = fit(KEY, dbn, DATA, first_layer=1)
    assert_identical(again.layers[0], dbn.layers[0])
    assert history.metrics[0] == history.settings[0] == {}


@pytest.mark.slow
def test_the_model_that_validates_best_is_returned():
    trainer = rj.pcd(optax.adam(0.01))
    rbm, history = fit(KEY, RBM, DATA[:12], valid=VALID, trainer=trainer, num_steps=1000)
    scores = history.metrics["valid_log_likelihood"]
    assert history.settings["best_step"] == history.metrics["step"][scores.argmax()] < 1000
    assert log_likelihood(rbm, VALID) == pytest.approx(scores.max(), abs=1e-4)


def test_the_result_does_not_depend_on_the_clock(monkeypatch):
    first = fit(KEY, RBM, DATA)
    monkeypatch.setattr(loop, "_SECONDS_PER_PIECE", 0)
    assert_identical(fit(KEY, RBM, DATA), first)


@pytest.mark.slow
@pytest.mark.parametrize(
    "convert",
    [
        np.bool_,
        np.float64,
        np.ndarray.tolist,
        jnp.asarray,
        lambda rows: pd.DataFrame(rows).astype({0: bool, 1: "Int64", 2: float}),
    ],
    ids=["bool", "float64", "list", "jax", "mixed DataFrame"],
)
def test_any_kind_of_table_gives_the_same_model(convert):
    rbm, _ = fit(KEY, rj.init_rbm(KEY, 6, 4, data=convert(DATA)), convert(DATA))
    assert_identical(*map(jax.tree.leaves, (rbm, fit(KEY, RBM, DATA)[0])))  # a frame gives names
    assert rj.evaluate(KEY, rbm, convert(DATA)) == rj.evaluate(KEY, rbm, DATA)


@pytest.mark.slow
@pytest.mark.parametrize(
    "rows",
    [DATA[:1], DATA[:, :1], DATA * np.uint8([0, 1, 1, 0, 1, 1]) | np.uint8([1, 0, 0, 0, 0, 0])],
    ids=["one row", "one column", "constant columns"],
)
def test_awkward_data_just_work(rows):
    rbm, _ = fit(KEY, rj.init_rbm(KEY, rows.shape[1], 4, data=rows), rows)
    p = oracle.histogram(rows)
    assert log_likelihood(rbm, rows) > p[p > 0] @ np.log(p[p > 0]) - 0.2


@pytest.mark.slow
def test_grey_levels_train_and_validate():
    _, history = fit(KEY, RBM, 0.05 + 0.9 * DATA, valid=0.05 + 0.9 * VALID)
    assert history.settings["best_step"] > 0


@pytest.mark.slow
def test_rows_count_by_their_weights_whatever_their_scale():
    weight = np.zeros(len(DATA))
    weight[:5] = [8, 1, 1, 1, 1]
    # Plain maximum likelihood matches the rows' means, which the default's strata do only roughly.
    adam = optax.adam(optax.cosine_decay_schedule(0.03, 2000))
    trainer = rj.pcd(adam, penalty=lambda rbm: 0.03 * rj.penalties.l2(rbm))
    options = {"sample_weight": weight * 1e-60, "num_steps": 2000, "trainer": trainer}
    rbms = [fit(key, RBM, DATA, **options)[0] for key in jax.random.split(KEY, 12)]
    means = np.exp([*map(oracle.log_marginal, rbms)]) @ oracle.states(6)
    assert_mean(means, np.average(DATA, axis=0, weights=weight))
    assert scipy.stats.sem(means).max() < 0.02 / 4.5  # so that means 0.02 out would fail


@pytest.mark.parametrize(("available", "precision"), [(True, "bfloat16"), (False, "float32")])
def test_the_fast_path_is_taken_where_it_helps(monkeypatch, available, precision):
    monkeypatch.setattr(defaults, "_has_fast_bfloat16", lambda: available)
    (trainable,) = as_model(random_rbm(300, 200)).trainables(0, False).values()
    settings = defaults.choose_settings(trainable, defaults.Options(), 1000)
    trainer = trainer_for(trainable, defaults.Options(), settings)
    assert settings["precision"] == trainer.precision == precision
    assert fit(KEY, RBM, DATA)[1].settings["precision"] == "float32"


def test_the_precision_of_a_given_trainer_is_recorded():
    trainer = rj.cd(optax.sgd(0.1), sampler=rj.gibbs(compute_dtype=jnp.bfloat16))
    assert fit(KEY, RBM, DATA, trainer=trainer)[1].settings["precision"] == "bfloat16"


def test_the_bar_shows_the_time_left_and_is_quiet_in_a_log(capsys):
    fit(KEY, RBM, DATA)
    assert capsys.readouterr().err == ""
    fit(KEY, RBM, DATA, progress=True)
    assert "600/600" in (shown := capsys.readouterr().err)
    assert "<00:00" in shown


def interrupt_after(monkeypatch, num_steps):
    """Send this process a real SIGINT once that many steps are done."""
    done = []

    def update(bar, length):
        done.append(length)
        if sum(done) >= num_steps:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(tqdm.tqdm, "update", update)


@pytest.mark.parametrize("valid", [None, VALID], ids=["no valid", "valid"])
def test_ctrl_c_returns_the_model_so_far(monkeypatch, ctrl_c, valid):
    interrupt_after(monkeypatch, 100)
    with pytest.warns(UserWarning, match="interrupted after 1.. steps"):
        rbm, history = fit(KEY, RBM, DATA, valid=valid)
    assert 0 < history.settings["best_step"] <= history.metrics["step"][-1] < 200
    assert log_likelihood(rbm, DATA) > log_likelihood(RBM, DATA) + 0.1


def test_ctrl_c_in_a_stack_keeps_the_finished_layers(monkeypatch, ctrl_c):
    whole, _ = fit(KEY, DBN, DATA)
    interrupt_after(monkeypatch, 700)
    with pytest.warns(UserWarning, match=r"of layers\[1\]"):
        dbn, _ = fit(KEY, DBN, DATA)
    assert_identical(dbn.layers[0], whole.layers[0])
    assert (dbn.layers[1].weights != DBN.layers[1].weights).all()


@pytest.mark.slow
def test_a_diverged_run_raises_with_the_last_good_model():
    trainer = rj.pcd(optax.adam(lambda step: jnp.where(step < 137, 0.02, jnp.inf)))
    with pytest.raises(rj.DivergenceError, match=r"after 137 steps.*Lower the learning") as caught:
        fit(KEY, RBM, DATA, trainer=trainer)
    error = pickle.loads(pickle.dumps(caught.value))  # as when it crosses processes
    assert_identical(error.model, fit(KEY, RBM, DATA, trainer=trainer, num_steps=137)[0])
    assert error.history.metrics["step"][-1] == 137


def test_the_last_good_model_is_from_before_the_weights_blew_up():
    rate = optax.piecewise_constant_schedule(0.5, {1000: 20})
    trainer = rj.pcd(optax.sgd(rate), penalty=lambda rbm: 0.15 * jnp.sum(rbm.weights**2))
    with pytest.raises(rj.DivergenceError) as caught:
        fit(KEY, RBM, DATA, trainer=trainer, num_steps=3000)
    assert caught.value.history.metrics["step"][-1] > 1050
    assert jnp.abs(caught.value.model.weights).max() < 10


@pytest.mark.parametrize("valid", [None, VALID], ids=["no valid", "valid"])
def test_a_fit_that_ends_worse_than_independent_units_warns(valid):
    trainer = rj.pcd(optax.adam(100.0))
    with pytest.warns(UserWarning, match="worse than independent units"):
        fit(KEY, RBM, DATA, valid=valid, trainer=trainer, num_steps=200)


def with_cells(value, *places):
    rows = np.float32(np.tile(DATA, (2000, 1)))  # several chunks
    for place in places:
        rows[place] = value
    return rows


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": DATA[:, :5]}, r"shape \(129, 5\).*\(rows, 6\).*Give the model 5 visible"),
        ({"data": DATA.T}, "Transpose it"),
        ({"data": DATA[0]}, r"reshape\(1, -1\)"),
        ({"data": DATA.reshape(-1, 2, 3)}, "Flatten each row"),
        ({"data": DATA[:0]}, "no rows"),
        ({"data": []}, "no rows"),
        ({"data": [[0] * 6, [1]]}, "every row the same length"),
        ({"data": pd.DataFrame(DATA).assign(x="yes")}, "encode text as numbers"),
        ({"data": with_cells(np.inf, (200_000, 2), (250_000, 0))}, "2 cells.*row 200000, column 2"),
        ({"data": with_cells(-np.inf, (3, 1))}, "1 cell that is infinite.*-inf at row 3"),
        ({"data": DATA * 255}, r"255 at row 0.*divide grey levels by their maximum \(255"),
        ({"data": 2.0 * DATA - 1}, r"are spins: use rj\.Spin"),
        ({"learning_rate": 0}, "learning_rate is 0.0, but must be a number above 0"),
        ({"weight_decay": -1}, "weight_decay is -1.0"),
        ({"learning_rate": 0.1, "trainer": Tally()}, "Leave trainer out"),
        ({"valid": VALID * 255}, "valid has .* out of range"),
        ({"sample_weight": np.ones(5)}, "one weight a row"),
        ({"sample_weight": 3 - np.arange(129)}, "-1.0 at row 4"),
        ({"sample_weight": np.zeros(129)}, "zero in every row"),
        ({"num_steps": 0}, "num_steps is 0"),
        ({"batch_size": 0}, "batch_size is 0"),
        ({"trainer": optax.adam(0.1)}, r"rj\.pcd\(optimizer\)"),
        ({"model": (RBM, None)}, "must be an RBM, a DBN or a DBM"),
        ({"model": jax.tree.map(lambda x: x / 0, RBM)}, "NaN or infinite parameters"),
    ],
)
def test_bad_input_is_refused_before_any_training(monkeypatch, options, message):
    monkeypatch.setattr(loop, "begin", None)
    with pytest.raises((TypeError, ValueError), match=message):
        fit(KEY, **{"model": RBM, "data": DATA} | options)


@pytest.mark.filterwarnings("ignore:Training ended worse")
def test_grey_levels_are_drawn_afresh_unless_refused():
    grey = np.float32([[0, 0.25, 0.5, 0.75, 1, 1]] * 4)
    options = {"trainer": Tally(), "num_steps": 100}
    batches = fit(KEY, RBM, grey, **options)[1].metrics["batch"]
    assert np.isin(batches, [0, 1]).all()
    assert_mean(batches.reshape(-1, 6), grey[0])
    assert (fit(KEY, RBM, grey, draw_states=False, **options)[1].metrics["batch"] == grey).all()


def test_one_grey_level_among_many_rows_is_found():
    rows = np.zeros((400_000, 6), np.float16)
    assert not has_means(RBM.visible, Source(rows))
    rows[-1, -1] = 0.5
    assert has_means(RBM.visible, Source(rows))


@pytest.mark.parametrize(("call", "cure"), [(fit, "rj.train"), (rj.evaluate, "rj.score")])
def test_a_host_call_under_vmap_names_the_pure_function(call, cure):
    with pytest.raises(TypeError, match=f"cannot go under jax.jit, vmap.*{cure}"):
        jax.vmap(lambda key: call(key, RBM, DATA))(jax.random.split(KEY, 2))
