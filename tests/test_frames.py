"""A model that was fitted on named columns reads any frame by name."""

import dataclasses
import pickle
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import optax
import pandas as pd
import polars as pl
import pytest

import rbmjax as rj
from rbmjax.tables.naming import names_of
from tests.helpers import KEY, assert_close, assert_identical, clustered_rows, uneven

ROWS = clustered_rows(60)
FRAME = pd.DataFrame(ROWS, columns=list("abcdef"))
NAMES = tuple(FRAME)
TURNED = FRAME[list("cfabed")]
SHORT = {"trainer": rj.pcd(optax.adam(0.05)), "num_steps": 20, "batch_size": 30}
RBM = uneven(rj.init_rbm(KEY, 6, 6, data=FRAME))
DBN = uneven(rj.init_dbn(KEY, (6, 6, 6), data=FRAME, num_labels=2))
DBM = uneven(rj.init_dbm(KEY, (6, 4, 2), data=FRAME))


def polars(frame):
    return pl.DataFrame(frame.to_dict("list"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "call",
    [
        lambda x: rj.free_energy(RBM, x),
        lambda x: rj.log_prob(RBM, x, log_z=0),
        lambda x: rj.evaluate(KEY, RBM, x).log_likelihood,
        lambda x: rj.impute(KEY, RBM, x, num_samples=2, num_steps=1),
        lambda x: rj.sample(KEY, RBM, num_samples=60, num_steps=1, start=x, clamp=x),
        lambda x: rj.dbn.label_log_prob(DBN, x),
        lambda x: rj.hidden_mean(DBN.layers[0], x),
        lambda x: rj.nn.autoencoder(DBN).loss(x),
        lambda x: rj.dbm.mean_field(DBM, x),
        lambda x: rj.dbm.energy(DBM, [x, np.ones(4), np.ones(2)]),
        lambda x: rj.train(KEY, RBM, x, **SHORT)[0],
        lambda x: rj.fit(KEY, rj.init_rbm(KEY, 6, 4), FRAME, valid=x, **SHORT)[1].metrics,
        lambda x: rj.diagnostics.check_samples(FRAME, x).mean_error,
    ],
)
@pytest.mark.filterwarnings("ignore:Training ended worse")
def test_the_order_of_the_columns_does_not_matter(call):
    expected = call(ROWS)
    for frame in (TURNED, polars(TURNED), TURNED.assign(note="text"), pd.DataFrame(ROWS)):
        assert_close(call(frame), expected, atol=1e-6)


def start(*sizes, **options):
    return rj.init_dbn(KEY, sizes, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "train",
    [
        lambda x: rj.init_rbm(KEY, rj.Gaussian.init(6), 6, data=x),
        lambda x: rj.fit(KEY, start(6, 6, 6), x, **SHORT)[0],
        lambda x: rj.fit(KEY, start(6, 3, num_labels=2), x, labels=ROWS[:, 0], **SHORT)[0],
        lambda x: rj.train(KEY, start(6, 6).layers[0], x, **SHORT)[0],
        lambda x: rj.greedy_stack(KEY, start(6, 6, 6), x, **SHORT)[0],
        lambda x: rj.dbn.up_down(KEY, start(6, 3, 2), x, **SHORT)[0],
        lambda x: rj.dbm.pretrain(KEY, rj.init_dbm(KEY, (6, 3, 2)), x, **SHORT)[0],
        lambda x: rj.sklearn.RBM(3, n_iter=30, random_state=0).fit(x).model_,
    ],
    ids=["init", "fit", "labels", "train", "stack", "up-down", "DBM", "estimator"],
)
@pytest.mark.filterwarnings("ignore:Training ended worse")
def test_training_leaves_the_names_of_its_own_call_alone(train, tmp_path):
    def score(model, rows):
        return rj.evaluate(KEY, model, rows).log_likelihood

    # In this order, the later calls meet what was compiled for the earlier.
    frame = polars(FRAME).cast(pl.UInt8)  # as ROWS; another type's program may round another way
    before, named, after = train(ROWS), train(frame), train(ROWS)
    assert_close(named, before, atol=0)
    rj.save(tmp_path / "model", named)
    for model in (named, rj.load(tmp_path / "model"), pickle.loads(pickle.dumps(named))):
        assert score(model, TURNED) == score(before, ROWS)
    assert score(after, TURNED) == score(before, TURNED.to_numpy()) != score(before, ROWS)
    if isinstance(named, rj.DBN) and len(named.layers) > 1:
        codes = pd.DataFrame(np.ones((1, named.layers[1].visible.size))).add_prefix("h")
        assert np.isfinite(rj.free_energy(named.layers[1], codes)).all()


def test_a_row_is_read_by_name_too():
    assert_close(rj.free_energy(RBM, TURNED.iloc[0]), rj.free_energy(RBM, ROWS[0]))


def test_other_names_are_refused_even_in_the_same_places():
    renamed = [x.rename(columns={"a": "A"}) for x in (FRAME, TURNED)]
    for frame in (*renamed, FRAME.drop(columns="a")):
        with pytest.raises(ValueError, match=r"lacks the model's columns \['a'\].*to_numpy"):
            rj.free_energy(RBM, frame)
    with pytest.raises(TypeError, match="collect it first"):
        rj.free_energy(RBM, polars(FRAME).lazy())


def test_a_table_takes_a_polars_frame_with_holes():
    columns = {"x": [1500.0, None, 1700], "n": [3, 5, None], "ok": [True, None, False]}
    columns |= {"kind": ["a", None, "b"], "size": ["s", "l", None]}
    theirs = pl.DataFrame(columns, schema_overrides={"size": pl.Enum([*"sml"])})
    ours = pd.DataFrame(columns).astype({"size": pd.CategoricalDtype([*"sml"], ordered=True)})
    table = rj.Table.init(theirs)
    assert [x.labels for x in table.columns] == [x.labels for x in rj.Table.init(ours).columns]
    np.testing.assert_array_equal(table.encode(theirs[:, ::-1]), table.encode(ours))
    rbm = uneven(rj.init_rbm(KEY, table, 2))
    assert_close(rj.free_energy(rbm, theirs[:1, ::-1]), rj.free_energy(rbm, ours[:1]))


HOLED = FRAME.astype(float).mask(np.eye(60, 6, -3, dtype=bool))


@pytest.mark.parametrize(
    ("call", "cure"),
    [
        (lambda: rj.hidden_mean(RBM, HOLED), "rj.impute"),
        (lambda: rj.free_energy(RBM, polars(HOLED)), "rj.impute"),
        (lambda: rj.visible_mean(RBM, HOLED.to_numpy()), "rj.impute"),
        (lambda: rj.dbn.encode(DBN, HOLED), "rj.impute"),
        (lambda: rj.dbm.mean_field(DBM, HOLED), "rj.impute"),
        (lambda: rj.dbm.gibbs_step(KEY, DBM, [HOLED, np.ones(4), np.ones(2)]), "rj.impute"),
        (lambda: rj.nn.classifier(KEY, DBN, 2)(HOLED), "rj.impute"),
        (lambda: rj.sample(KEY, RBM, num_samples=60, start=HOLED), "rj.impute"),
        (lambda: rj.sample(KEY, RBM, num_samples=60, start=HOLED, clamp=True), "clamp False"),
        (lambda: rj.train(KEY, RBM, HOLED, **SHORT), "pass observed"),
    ],
)
def test_holes_never_come_back_as_nan(call, cure):
    with pytest.raises(ValueError, match=f"6 cells that are missing.* row 3, column 0.*{cure}"):
        call()


@pytest.mark.slow
def test_an_array_of_flags_follows_the_frame_beside_it():
    turned = HOLED[list("cfabed")]
    expected, _ = rj.train(KEY, RBM, turned, observed=turned.notna(), **SHORT)
    assert_identical(
        rj.train(KEY, RBM, turned, observed=turned.notna().to_numpy(), **SHORT)[0], expected
    )


def test_a_row_with_no_weight_may_hold_nan():
    weight = HOLED.notna().all(axis=1).to_numpy()
    assert np.isfinite(rj.train(KEY, RBM, HOLED, sample_weight=weight, **SHORT)[0].weights).all()


def test_numbers_that_have_moved_are_not_read_by_position():
    numbered = pd.DataFrame(ROWS)
    from_one = numbered.rename(columns=lambda x: x + 1)
    for own, other in [
        (from_one, numbered),
        (numbered, numbered.iloc[:, ::-1].rename(columns=str)),
    ]:
        with pytest.raises(ValueError, match="lacks the model's columns"):
            rj.free_energy(rj.init_rbm(KEY, 6, 2, data=own), other)


def test_a_users_jit_keeps_each_models_own_names():
    halve = jax.jit(lambda rbm: jax.tree.map(lambda x: x / 2, rbm))
    for data in (ROWS, FRAME, TURNED, ROWS):
        rbm = uneven(rj.init_rbm(KEY, 6, 6, data=data))
        assert names_of(halve(rbm).visible) == names_of(rbm.visible)


@pytest.mark.slow
def test_training_under_a_users_jit_keeps_the_names():
    train = jax.jit(lambda rbm: rj.train(KEY, rbm, ROWS, **SHORT)[0])
    assert names_of(train(RBM).visible) == NAMES
    assert names_of(train(rj.init_rbm(KEY, 6, 6)).visible) is None


@pytest.mark.slow
def test_training_on_a_frame_goes_under_scan_and_vmap():
    def train(rbm, key):
        return rj.train(key, rbm, TURNED, **SHORT)[0], None

    keys = jax.random.split(KEY, 2)
    for rbm in (RBM, rj.init_rbm(KEY, 6, 6)):
        assert names_of(jax.lax.scan(train, rbm, keys)[0].visible) == names_of(rbm.visible)
    unnamed = jax.vmap(lambda key: rj.init_rbm(key, 6, 6))(keys)
    assert names_of(jax.vmap(train)(unnamed, keys)[0].visible) == tuple(TURNED)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Training ended worse")
@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda: rj.init_rbm(KEY, rj.DReLU.init(6), 3, data=FRAME), {}),
        (lambda: start(6, 3, num_labels=2, data=FRAME), {"labels": ROWS[:, 0]}),
        (lambda: rj.dbn.add_layer(KEY, start(6, 6, data=FRAME), 6), {}),
        (lambda: rj.dbn.untie(start(6, 3, 2, data=FRAME)), {}),
        (lambda: DBM, {}),
    ],
    ids=["dReLU", "labels", "tied", "untied", "DBM"],
)
def test_a_fit_leaves_the_structure_of_a_named_model(make, options):
    before = make()
    after, _ = rj.fit(KEY, before, TURNED, **SHORT, **options)
    assert jax.tree.structure(after) == jax.tree.structure(before)


@pytest.mark.slow
def test_a_state_and_a_ladder_serve_a_model_that_has_since_been_named():
    trainer = rj.pcd(optax.adam(0.05), sampler=rj.trajectory_tempering(num_replicas=3))
    options = SHORT | {"trainer": trainer}
    rbm, history = rj.train(KEY, rj.init_rbm(KEY, 6, 3), ROWS, **options)
    rbm, _ = rj.train(KEY, rbm, FRAME, state=history.state, **options)
    assert names_of(rbm.visible) == NAMES
    sampler = rj.trajectory_tempering(ladder=history.ladder)
    assert rj.sample(KEY, rbm, num_samples=2, num_steps=2, sampler=sampler).shape == (2, 6)


class Rebuilt(rj.Bernoulli):
    def shifted(self, field):
        return Rebuilt(self.bias + field)


class State(NamedTuple):
    rbm: rj.RBM


@dataclasses.dataclass(frozen=True)
class Rebuilding:
    def init(self, key, rbm, data):
        return State(rbm)

    def step(self, key, state, batch, **_):
        return State(state.rbm.replace(visible=rj.Bernoulli(batch.mean(axis=0)))), {}


@pytest.mark.slow
def test_a_users_units_and_trainers_need_not_know_of_names():
    for units, trainer in (Rebuilt.init(6), SHORT["trainer"]), (6, Rebuilding()):
        rbm, _ = rj.train(KEY, rj.init_rbm(KEY, units, 2), FRAME, **SHORT | {"trainer": trainer})
        assert names_of(rbm.visible) == NAMES


def test_an_old_pickle_keeps_its_names_and_drops_its_training_rows():
    old = (Path(__file__).parent / "promises" / "named_with_centres.pickle").read_bytes()
    rbm, cell = pickle.loads(old), np.float32(1234.5).tobytes()
    assert names_of(rbm.visible) == ("a", "b")
    assert cell in old and cell not in pickle.dumps(rbm)


def test_a_trainer_takes_the_names_at_its_start():
    rbm = SHORT["trainer"].init(KEY, uneven(rj.init_rbm(KEY, 6, 6)), HOLED).rbm
    assert_close(rj.free_energy(rbm, TURNED), rj.free_energy(rbm, ROWS))


def mixed(seed, shift=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "port": rng.choice(["a", "$b^$"], 400),
            "fare $": 1000 * rng.normal(size=400),
            "age": pd.array(rng.poisson(3 + shift, 400), "Int64"),
        }
    )
    return frame.mask(rng.random(frame.shape) < 0.1)


def test_samples_are_checked_in_frames_with_labels_and_holes():
    report = rj.diagnostics.check_samples(mixed(0), mixed(1).iloc[:, ::-1], train=mixed(2))
    shares = [(mixed(seed).port.dropna() == "a").mean() for seed in (0, 1)]
    assert report.column_distances["port"] == pytest.approx(abs(np.diff(shares)[0]))
    with pytest.warns(UserWarning) as raised:
        rj.diagnostics.check_samples(mixed(0, shift=2), mixed(1))
    assert "means" in str(raised[0].message) and "['age']" in str(raised[-1].message)
    with pytest.raises(ValueError, match=r"table\.decode"):
        rj.diagnostics.check_samples(np.zeros((9, 7)), mixed(1))


@pytest.mark.slow
def test_pictures_take_such_frames_and_show_their_names():
    data, samples = mixed(0), mixed(1)
    panels = rj.plot.marginals(data, samples).child_axes
    names = ["port", r"fare \$", "age"]
    assert [panel.get_title() for panel in panels] == names
    heights = sorted(bar.get_height() for bar in panels[0].containers[1])
    assert heights == pytest.approx(sorted(samples.port.value_counts(normalize=True)))
    assert len(rj.plot.projection(data, samples).collections) == 2
    rbm = rj.init_rbm(KEY, rj.Table.init(data), 2)
    for ax in rj.plot.samples(data), rj.plot.filters(rbm), panels[0]:
        ax.figure.canvas.draw()
        assert ax is panels[0] or {x.get_text() for x in ax.get_xticklabels()} == {*names}
    rj.plot.axes.pyplot.close("all")


def test_a_warning_points_at_the_users_call():
    with pytest.warns(UserWarning, match="as identifiers have") as caught:
        rj.Table.init(pd.DataFrame({"id": range(30)}), quiet=True)
    assert caught[0].filename == __file__
