"""An RBM with each kind of weights, and its matrix as the definition gives it."""

import jax
import jax.numpy as jnp
import numpy as np

import rbmjax as rj
from tests.helpers import KEY, uneven

MASK = np.random.default_rng(0).random((6, 4)) < 0.6
EDGES = np.array([[5, 0], [0, 3], [2, 3], [1, 1], [4, 2], [3, 0], [0, 0]])
MIRROR = np.array([[0, 1, 2, 3, 4, 5], [4, 3, 2, 1, 0, 5]])


@rj.register_couplings
class Band(rj.Couplings):
    """Hidden unit j sees the visible units j, j + 1 and j + 2. It writes only `up`."""

    taps: jax.Array

    @property
    def shape(self):
        return self.taps.shape[1] + 2, self.taps.shape[1]

    def up(self, v):
        return sum(v[:, k : k + self.shape[1]] * self.taps[k] for k in range(3))


@rj.register_couplings
class Toeplitz(rj.Couplings):
    """It writes only `dense`."""

    diagonals: jax.Array
    shape = 6, 4

    def dense(self):
        return jnp.asarray(self.diagonals)[np.arange(6)[:, None] - np.arange(4) + 3]


def start(kind, visible=6, data=None):
    if kind in ("band", "toeplitz"):
        own = Band(jnp.full((3, 4), 0.01)) if kind == "band" else Toeplitz(jnp.linspace(0, 0.01, 9))
        return rj.init_rbm(KEY, visible, 4, data=data).replace(weights=own)
    options = {"mask": MASK, "edges": EDGES, "symmetries": MIRROR}
    return rj.init_rbm(KEY, visible, 4, data=data, **{kind: options[kind]})


def twins(kind):
    """A random model, and a dense one that is worked out by hand."""
    rbm, matrix = uneven(start(kind)), np.zeros((6, 4), np.float32)
    a, b, x = jax.tree.leaves(rbm)
    if kind == "symmetries":
        a, b, matrix = a[[0, 1, 2, 1, 0, 3]], np.tile(b, 2), np.hstack([x, x[MIRROR[1]]])
    if kind in ("mask", "edges"):
        matrix[*(EDGES if kind == "edges" else np.argwhere(MASK)).T] = x
    for i, j in np.ndindex(6, 4):
        if kind == "toeplitz" or (kind == "band" and 0 <= i - j < 3):
            matrix[i, j] = x[i - j + 3] if kind == "toeplitz" else x[i - j, j]
    return rbm, rj.RBM(rj.Bernoulli(a), rj.Bernoulli(b), matrix)
