"""Models with far modes, and what is true of them, by enumerating the first hidden layer.

Given that layer the visible sites are independent, so every family is a mixture over its states.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy.special import logsumexp, softmax

import rbmjax as rj
from tests import oracle

SHARES = {3: [70, 25, 5], 12: [30, 20, 12, 10, 7, 5, 4, 3, 3, 2, 2, 2]}
_OVER_THE_BACKGROUND = 5.0  # nats, by which the modes outweigh the state with no unit on


class Mixture(NamedTuple):
    h: np.ndarray
    log_prior: np.ndarray
    sites: list  # for each, its states, log p[h, state], and the log of a state's width

    @classmethod
    def of(cls, rbm, log_prior=None):
        """The prior is the RBM's own, times exp(`log_prior`) if that is given."""
        h = oracle.states(rbm.hidden.size)
        sites, cgfs = _conditionals(rbm.visible, h @ np.float64(rbm.weights).T)
        own = cgfs + h @ np.float64(rbm.hidden.bias) + (0 if log_prior is None else log_prior)
        return cls(h, own - logsumexp(own), sites)

    def draw(self, rng, num_known):
        """A row with this many sites known, and those alone."""
        h, known = (
            rng.choice(len(self.h), p=softmax(self.log_prior / 2)),
            rng.permutation(len(self.sites)),
        )
        return np.concatenate(
            [
                rng.choice(x, p=softmax(log_p[h])) + (0 if i in known[:num_known] else np.nan)
                for i, (x, log_p, _) in enumerate(self.sites)
            ]
        )

    def given(self, row):
        """log p(row), the posterior over h, and the mean of the row."""
        log_joint, means = self.log_prior.copy(), []
        cells = np.split(row, np.cumsum([x.shape[1] for x, *_ in self.sites])[:-1])
        for own, (x, log_p, log_width) in zip(cells, self.sites, strict=True):
            means.append(np.exp(log_p) @ x)
            if not np.isnan(own).any():
                log_joint += log_p[:, abs(x - own).sum(axis=1).argmin()] - log_width
        posterior = softmax(log_joint)
        mean = np.where(np.isnan(row), posterior @ np.hstack(means), row)
        return logsumexp(log_joint), posterior, mean


def _conditionals(units, fields):
    sites, cgfs = [], 0
    for x, log_w, log_width in oracle.sites(units):
        own, fields = np.split(fields, [x.shape[1]], axis=1)
        log_f = log_w + own @ x.T
        cgfs = cgfs + (cgf := logsumexp(log_f, axis=1))
        sites.append((x, log_f - cgf[:, None], log_width))
    return sites, cgfs


def planted_rbm(visible, num_hidden, num_modes, strength, log_gains=0):
    """Each of the first hidden units makes a mode. The others stir the rows within them."""
    rng = np.random.default_rng(num_modes)
    weights = 0.06 * strength * rng.normal(size=(visible.size, num_hidden))
    weights[:, :num_modes] = strength * rng.choice([-1, 1], (visible.size, num_modes))
    stirring = weights[:, num_modes:].sum(axis=1) / 2
    cgfs = _conditionals(visible, np.vstack([0 * stirring, weights.T[:num_modes]]) + stirring)[1]
    bias = np.zeros(num_hidden)
    bias[:num_modes] = np.log(SHARES[num_modes]) + _OVER_THE_BACKGROUND + cgfs[0] - cgfs[1:]
    return rj.RBM(visible, rj.Bernoulli(jnp.float32(bias - log_gains)), jnp.float32(weights))


def rbm(num_modes):
    model = planted_rbm(rj.Bernoulli.init(48), 12, num_modes, 4.0)
    return model, Mixture.of(model)


def dbn(num_modes):
    """Its lower RBM's upward pass is no guide to the posterior."""
    top = planted_rbm(rj.Bernoulli.init(12), 12, num_modes, 8.0)
    weights = np.random.default_rng(1).normal(size=(48, 12)) * 1.5
    lower = rj.RBM(
        rj.Bernoulli(jnp.float32(-weights.sum(axis=1) / 2)), top.visible, jnp.float32(weights)
    )
    h = oracle.states(12)
    log_prior = np.logaddexp(0, np.float64(top.hidden.bias) + h @ np.float64(top.weights)).sum(1)
    return rj.DBN((lower, top)), Mixture.of(lower)._replace(
        log_prior=log_prior - logsumexp(log_prior)
    )


def dbm(num_modes):
    above = np.random.default_rng(2).normal(size=(12, 6))

    def cgf(h):
        return np.logaddexp(0, h @ above).sum(axis=1)

    first = planted_rbm(rj.Bernoulli.init(48), 12, num_modes, 4.0, cgf(np.eye(12)) - 6 * np.log(2))
    units = first.visible, first.hidden, rj.Bernoulli.init(6)
    model = rj.DBM(units, (first.weights, jnp.float32(above)))
    return model, Mixture.of(first, cgf(oracle.states(12)))


CONTEXT = np.array([1.0, -0.5])


def crbm(num_modes):
    """With its truth at `CONTEXT`."""
    rng, plain = np.random.default_rng(3), rbm(num_modes)[0]
    to_visible, to_hidden = 0.05 * rng.normal(size=(2, 48)), 0.5 * rng.normal(size=(2, 12))
    model = rj.CRBM(plain, *map(jnp.float32, (to_visible, to_hidden, np.zeros(2))), None, 2)
    visible = rj.Bernoulli(CONTEXT @ to_visible)
    hidden = rj.Bernoulli(np.float64(plain.hidden.bias) + CONTEXT @ to_hidden)
    return model, Mixture.of(rj.RBM(visible, hidden, plain.weights))
