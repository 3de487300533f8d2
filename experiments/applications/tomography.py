"""Reconstruct a quantum state from its measurements, by `fit` with no options.

The file has `measurements`, and the true `amplitudes` with the first site as the highest bit.
"""

import itertools

import numpy as np

import rbmjax as rj
from experiments.recipe import Run


def main() -> None:
    run = Run(__doc__, files="one .npz file")
    with np.load(run.options.files[0]) as arrays:
        rows, amplitudes = arrays["measurements"], arrays["amplitudes"]
    size = rows.shape[1]
    rbm = run.fit("RBM", rj.init_rbm(run.key(), size, size, data=rows), rows)
    states = np.array([*itertools.product([0, 1], repeat=size)])
    log_p = rj.log_prob(rbm, states, log_z=rj.exact_log_partition(rbm))
    print(f"fidelity: {(amplitudes @ np.exp(np.float64(log_p) / 2)) ** 2:.4f}")


if __name__ == "__main__":
    main()
