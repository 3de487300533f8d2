import itertools

import numpy as np
import pytest

import rbmjax as rj
from tests.helpers import KEY, assert_close, uneven

RING = np.array([np.roll(np.arange(6), shift) for shift in range(6)])
SWAPS = np.array([[*x, 3, 4, 5] for x in itertools.permutations(range(3))])  # they do not commute
PAIRS = np.array([[0, 1, 2, 3, 4, 5], [2, 3, 0, 1, 4, 5]])


@pytest.mark.parametrize(
    ("visible", "hidden", "group"),
    [
        (rj.Spin.init(6), rj.Spin.init(12), RING),
        (rj.Gaussian.init(6), 6, SWAPS[::-1]),
        (6, rj.DReLU.init(6), SWAPS),
        (rj.Categorical.init(3, 2), rj.Categorical.init(4, 3), PAIRS),
    ],
)
def test_the_free_energy_is_invariant_and_no_more_than_that(visible, hidden, group):
    rbm = uneven(rj.init_rbm(KEY, visible, hidden, symmetries=group))
    v = np.random.default_rng(0).normal(size=(5, 6))
    found = rj.free_energy(rbm, v[:, group])
    assert_close(found, np.broadcast_to(found[:, :1], found.shape))
    assert (abs(rj.free_energy(rbm, v[:, [0, 1, 2, 4, 3, 5]]) - found[:, 0]) > 1e-4).all()


def test_an_orbit_starts_at_the_mean_of_its_columns():
    rows = np.random.default_rng(0).random((4000, 6)) < [0.1, 0.2, 0.6, 0.5, 0.8, 0.9]
    rbm = rj.init_rbm(KEY, 6, 6, data=rows, symmetries=SWAPS)
    expected = [*[rows[:, :3].mean()] * 3, *rows[:, 3:].mean(axis=0)]
    assert_close(rbm.visible.mean(np.zeros(6)), np.array(expected), atol=1e-3)


@pytest.mark.parametrize(
    ("visible", "hidden", "group", "message"),
    [
        (6, 6, RING[:, :5], r"expected \(g, 6\)"),
        (6, 6, RING / 1, "must hold indices"),
        (6, 6, RING % 5, r"symmetries\[0\] is no permutation"),
        (6, 6, RING[[0, 3, 3]], r"symmetries\[1\] and symmetries\[2\] are the same"),
        (6, 5, RING[1:], "no group, since it lacks the identity"),
        (6, 6, RING[[0, 3, 1]], r"no group: the product symmetries\[2\]\[symmetries\[1\]\]"),
        (6, 8, RING, "does not divide the 8 hidden units.*try 12"),
        (rj.Categorical.init(3, 2), 6, RING, r"symmetries\[1\] parts or reorders"),
        (rj.Concat((rj.Spin.init(3), rj.Bernoulli.init(3))), 6, SWAPS, "of one type"),
    ],
)
def test_bad_symmetries_are_refused(visible, hidden, group, message):
    with pytest.raises((ValueError, TypeError), match=message):
        rj.init_rbm(KEY, visible, hidden, symmetries=group)


def test_what_would_untie_the_weights_is_refused():
    rbm = rj.init_rbm(KEY, 6, 6, symmetries=RING)
    with pytest.raises(ValueError, match="cannot join Symmetric"):
        rj.dbn.add_labels(rj.DBN((rbm,)), 2)


def test_a_picture_and_an_estimator_take_it():
    rbm = uneven(rj.init_rbm(KEY, 6, 12, symmetries=RING))
    assert rj.plot.filters(rbm, shape=(2, 3)).images and rj.plot.filters(rbm).images
    estimator = rj.sklearn.RBM(12)
    estimator.model_ = rbm
    assert_close(estimator.components_.T, np.asarray(rbm.weights))
