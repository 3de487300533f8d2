"""Pictures, and the summaries that models print."""

import jax
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

import rbmjax as rj
from tests.helpers import (
    assert_close,
    labelled,
    random_dbm,
    random_dbn,
    random_rbm,
    stacked,
    untied,
)

IMAGES = np.arange(5 * 16.0).reshape(5, 16)
STEPS = {"step": np.array([10, 20]), "hidden_activity": np.array([0.5, 0.25])}


@pytest.fixture
def ax():
    return Figure().subplots()


def pixels(ax):
    return ax.images[0].get_array().filled(np.nan)


def tile(ax, row, column, shape=(4, 4)):
    top, left = 1 + row * (shape[0] + 1), 1 + column * (shape[1] + 1)
    return pixels(ax)[top : top + shape[0], left : left + shape[1]].ravel()


def test_a_logo_stacks_letters_as_high_as_their_weights(ax):
    weights = np.float32([[6, 3, 3], [0, 0, 0]]).reshape(6, 1)  # 2, -1 and -1 in the gauge
    rbm = rj.RBM(rj.Categorical.init(2, 3), rj.Bernoulli.init(1), weights)
    rj.plot.logo(rbm, 0, letters="AC$", ax=ax)
    boxes = sorted(patch.get_path().get_extents().extents.tolist() for patch in ax.patches)
    assert_close(sorted((y0, y1) for _, y0, _, y1 in boxes), [(-2, -1), (-1, 0), (0, 2)])
    assert_close([(x0 + x1) / 2 for x0, _, x1, _ in boxes], [1, 1, 1])
    with pytest.raises(ValueError, match=r"4 letters, but the sites have \[3\]"):
        rj.plot.logo(rbm, 0, letters="ACGT", ax=ax)


def test_a_contact_map_shows_the_best_distant_pairs(ax):
    scores, truth = np.zeros((9, 9)), np.zeros((9, 9), bool)
    scores[0, 1], scores[0, 8], scores[2, 7], truth[8, 0] = 9, 2, 1, True
    rj.plot.contacts(scores + scores.T, truth=truth, count=2, ax=ax)
    assert ax.collections[0].get_offsets().tolist() == [[9, 1], [8, 3], [1, 9], [3, 8]]
    assert ax.get_title() == "1 of the top 2 pairs are contacts"
    with pytest.raises(ValueError, match="distances < 8"):
        rj.plot.contacts(scores, truth=scores, ax=ax)


def test_samples_fill_a_grid_in_reading_order(ax):
    assert rj.plot.samples(IMAGES, shape=(2, 8), columns=3, ax=ax) is ax
    assert_close([tile(ax, 0, 2, (2, 8)), tile(ax, 1, 1, (2, 8))], [IMAGES[2], IMAGES[4]])
    assert np.isnan(tile(ax, 1, 2, (2, 8))).all()


def test_colours_may_be_bytes(ax):
    rj.plot.samples(np.full((1, 2, 2, 3), [51, 102, 255], np.uint8), ax=ax)
    assert_close(ax.images[0].get_array().data[1, 1], np.array([0.2, 0.4, 1]))


def test_rows_that_are_no_images_make_a_table_on_new_axes():
    ax = rj.plot.samples(IMAGES[:, :7])
    assert_close(pixels(ax), IMAGES[:, :7])
    assert_close(pixels(rj.plot.samples(IMAGES, shape=(16,))), IMAGES)
    pyplot.close("all")


@pytest.mark.parametrize("model", [labelled(random_dbn((16, 3))), random_dbm((16, 3, 2))], ids=repr)
def test_the_strongest_filter_comes_first(ax, model):
    weights = np.array(model.weights[0] if isinstance(model, rj.DBM) else model.layers[0].weights)
    strongest = weights[:16, np.linalg.norm(weights[:16], axis=0).argmax()]
    assert_close(tile(rj.plot.filters(model, ax=ax), 0, 0), strongest / abs(strongest).max())


def test_a_chain_runs_to_the_right(ax):
    rj.plot.chain(np.stack([IMAGES, -IMAGES], axis=1), count=3, ax=ax)
    assert_close(tile(ax, 1, 1), -IMAGES[2])
    assert [label.get_text() for label in ax.get_xticklabels()] == ["0", "2", "4"]


def test_layers_of_a_history_stand_end_to_end(ax):
    rj.plot.history(rj.History(({}, STEPS, STEPS)), ax=ax)
    assert ax.lines[-1].get_xydata().tolist() == [[30, 0.5], [40, 0.25]]
    assert ax.get_legend_handles_labels()[1] == ["hidden_activity"]


def test_hidden_units_are_sorted_by_activity(ax):
    rbm = random_rbm(16, 3)
    means = np.array(rj.hidden_mean(rbm, IMAGES % 2))
    rj.plot.hidden_activity(rbm, IMAGES % 2, ax=ax)
    assert_close(pixels(ax), means[:, means.mean(axis=0).argsort()])


def test_samples_are_projected_on_the_components_of_the_data(ax):
    data = np.array([[-3, 0, 0], [3, 0, 0], [0, 1, 0], [0, -1, 0]])
    rj.plot.projection(data, [[2, 5, 100]], ax=ax)
    assert_close(abs(ax.collections[1].get_offsets()), np.array([[2, 5]]))


def test_both_estimates_are_drawn_against_the_length(ax):
    reports = [rj.Report(-n, 0.1, "ais", 0, (), 0, 1, 50, n, -2 * n, 0.2) for n in (30, 10)]
    forward, reverse = rj.plot.annealing(reports, ax=ax).containers
    assert forward[0].get_xydata().tolist() == [[10, -10], [30, -30]]
    assert reverse[0].get_ydata().tolist() == [-20, -60]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ax: rj.plot.samples(IMAGES, shape=(3, 5), ax=ax), "height and width of 16"),
        (lambda ax: rj.plot.history(rj.History(STEPS), metrics="loss", ax=ax), "hidden_activity"),
        (lambda ax: rj.plot.annealing([], ax=ax), "two-sided rj.evaluate"),
        (lambda ax: rj.plot.projection(IMAGES, IMAGES.T, ax=ax), "unlike shapes"),
        (lambda ax: rj.plot.chain(IMAGES[0], ax=ax), "steps, chains, pixels"),
    ],
)
def test_bad_input(ax, call, message):
    with pytest.raises(ValueError, match=message):
        call(ax)


@pytest.mark.parametrize(
    ("thing", "text"),
    [
        (random_rbm(784, 500), "RBM(784 Bernoulli, 500 Bernoulli; 393,284 float32 parameters)"),
        (labelled(untied(random_dbn((4, 3, 2)))), "2 Bernoulli, 3 labels, untied; "),
        (random_dbm((4, 3, 2)), "DBM(4 Bernoulli, 3 Bernoulli, 2 Bernoulli; 27 float32"),
        (stacked(random_rbm(), random_rbm()), "weights=float32[2, 4, 3])"),
        (jax.tree.map(lambda _: None, random_rbm()), "weights=None"),
        (rj.Gaussian.init(999), "Gaussian(loc=float32[999], log_scale=float32[999])"),
        (rj.Estimate(*np.float32([215.138, 0.25, 30])), "value=215.138, stderr=0.25, ess=30"),
        (rj.History(STEPS), "2 records, ending at step=20, hidden_activity=0.25"),
        (rj.History(({}, STEPS)), "layers[0]: no records"),
    ],
)
def test_things_print_briefly(thing, text):
    assert text in repr(thing) and len(repr(thing)) < 200


def test_a_sweep_has_a_band_over_its_seeds_and_a_curve_for_each_setting():
    loss = np.random.default_rng(0).random((2, 3, 4))
    sweep = rj.History({"step": np.broadcast_to(np.arange(4), loss.shape), "loss": loss})
    ax = rj.plot.history(sweep, labels=np.float32([0.1, 0.3]))
    assert ax.get_legend_handles_labels()[1] == ["loss, 0.1", "loss, 0.3"]
    np.testing.assert_allclose([x.get_ydata() for x in ax.lines], loss.mean(axis=1))
    band = ax.collections[1].get_paths()[0].vertices[:, 1]
    assert set(band) == {*loss[1].min(axis=0), *loss[1].max(axis=0)}

    seeds = jax.tree.map(lambda x: x[0], sweep)
    ax = rj.plot.history(seeds)
    assert len(ax.lines) == len(ax.collections) == 1
    assert len(rj.plot.history(seeds, labels="abc").lines) == 3
    with pytest.raises(ValueError, match=r"sweep of shape \(3,\)"):
        rj.plot.history(seeds, labels="ab")
