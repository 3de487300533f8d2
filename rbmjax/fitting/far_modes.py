"""Taking the mass out of modes that neither the training chains nor plain AIS have visited."""

import jax
import numpy as np
from jax import Array

from rbmjax._core.hosts import to_host
from rbmjax._core.random import fold_in, split_keys
from rbmjax.fitting.balancing import fitted_to_rows
from rbmjax.fitting.modes import weigh_modes
from rbmjax.likelihood.estimate import Estimate
from rbmjax.rbm.energies import free_energy
from rbmjax.rbm.model import RBM
from rbmjax.sampling.strata import find_cells

_HIDDEN_NATS = 2  # of log Z, beyond the error of the estimate that missed them
_GAINED_NATS, _MOST_ROUNDS = 0.5, 4


def without_far_modes(
    key: Array, rbm: RBM, rows: np.ndarray, plain: Estimate, num_steps: int
) -> RBM:
    """The model itself or, if scattered chains find far more mass than `plain`, with new biases.

    One such mode can hide another, so the search goes on for as long as the rows gain by it.
    """
    cell_key, key = split_keys(key)
    cells = jax.tree.map(to_host, find_cells(cell_key, rbm.visible, rows))
    annealed = weigh_modes(fold_in(key, 0), rbm, cells.centres, num_steps)
    if not annealed.log_z > float(plain.value) + 2 * float(plain.stderr) + _HIDDEN_NATS:
        return rbm
    for count in range(_MOST_ROUNDS):
        before = _mean_log_f(rbm, rows) - annealed.log_z
        moved = fitted_to_rows(rbm, cells, rows, annealed)
        annealed = weigh_modes(fold_in(key, count + 1), moved, cells.centres, num_steps)
        if not _mean_log_f(moved, rows) - annealed.log_z > before + _GAINED_NATS:
            break
        rbm = moved
    return rbm


def _mean_log_f(rbm: RBM, rows: np.ndarray) -> float:
    return -float(to_host(free_energy(rbm, rows)).mean(dtype=np.float64))
