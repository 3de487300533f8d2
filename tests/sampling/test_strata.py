import numpy as np

from rbmjax.sampling.strata import Regions


def test_rounding_does_not_choose_between_twin_centres():
    rng = np.random.default_rng(0)
    patterns = np.float32(rng.random((2, 50)) < 0.5)
    for _ in range(10):
        centres = np.tile(patterns, (16, 1)) + np.float32(rng.normal(0, 1e-4, (32, 50)))
        assert Regions(centres, np.ones(50, np.float32)).of(patterns).tolist() == [0, 1]
