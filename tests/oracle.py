"""Brute force in float64 NumPy, straight from the definitions. It shares no code with rbmjax."""

import itertools

import numpy as np
from scipy.special import comb, expit, log_softmax, logsumexp


def parameters(rbm):
    return [np.asarray(x, np.float64) for x in (rbm.visible.bias, rbm.hidden.bias, rbm.weights)]


def states(size):
    return np.array(list(itertools.product([0.0, 1.0], repeat=size)))


def index(rows):
    """Each row's place in `states`."""
    rows = np.asarray(rows).astype(int)
    return rows @ 2 ** np.arange(rows.shape[-1])[::-1]


def energies(rbm):
    """E[v, h] for every pair of states."""
    a, b, w = parameters(rbm)
    v, h = states(len(a)), states(len(b))
    return -(v @ a)[:, None] - h @ b - v @ w @ h.T


def log_z(rbm):
    return logsumexp(-energies(rbm))


def log_joint(rbm):
    return -energies(rbm) - log_z(rbm)


def log_marginal(rbm):
    return logsumexp(log_joint(rbm), axis=1)


def log_hidden_given_visible(rbm):
    """[v, h]"""
    return log_joint(rbm) - log_marginal(rbm)[:, None]


def log_visible_given_hidden(rbm):
    """[v, h]"""
    return log_joint(rbm) - logsumexp(log_joint(rbm), axis=0)


def sweep_matrix(rbm):
    """[v, v']: the chance that one Gibbs sweep takes v to v'."""
    return np.exp(log_hidden_given_visible(rbm)) @ np.exp(log_visible_given_hidden(rbm)).T


def histogram(rows, weight=None):
    counts = np.bincount(index(rows), weight, minlength=2 ** np.shape(rows)[-1])
    return counts / counts.sum()


def statistics(rbm, p_visible, m=0, offset=0):
    """The means of v, h and (v - m)(h - offset)' when v has these probabilities."""
    a, b, w = parameters(rbm)
    v = states(len(a))
    h = expit(b + v @ w)
    return p_visible @ v, p_visible @ h, (v - m).T @ (p_visible[:, None] * (h - offset))


def contrast(rbm, p_data, p_model, m=0, offset=0):
    """Data statistics less model ones: with the model's own p(v), the likelihood's gradient."""
    pairs = zip(*(statistics(rbm, p, m, offset) for p in (p_data, p_model)), strict=True)
    return [data - model for data, model in pairs]


def _along(table, first_axis, num_axes):
    return table.reshape((1,) * first_axis + table.shape + (1,) * (num_axes - first_axis - 2))


def labelled_log_joint(top):
    """log p[x, y, h] in an RBM of binary x and h, and a label y."""
    _, h, log_f = joint(top)
    return (log_f - logsumexp(log_f)).reshape(-1, top.visible.parts[1].bias.size, len(h))


def _top_log_joint(dbn, label=None):
    if not dbn.num_labels:
        return log_joint(dbn.layers[-1])
    table = labelled_log_joint(dbn.layers[-1])
    return logsumexp(table, axis=1) if label is None else table[:, label]


def dbn_log_joint(dbn, label=None):
    """log p[v, h1, ..., hL], beside this label or summed over all."""
    tables = [*map(log_visible_given_hidden, dbn.layers[:-1]), _top_log_joint(dbn, label)]
    return sum(_along(table, axis, len(tables) + 1) for axis, table in enumerate(tables))


def dbn_log_q(dbn):
    """log q[v, h1, ..., hL], whose last factor is the top's exact conditional."""
    lower = dbn.layers[:-1] if dbn.recognition is None else dbn.recognition
    tables = [*map(log_hidden_given_visible, lower), log_softmax(_top_log_joint(dbn), axis=1)]
    return sum(_along(table, axis, len(tables) + 1) for axis, table in enumerate(tables))


def _by_row(table):
    return table.reshape(len(table), -1)


def dbn_log_prob(dbn, label=None):
    return logsumexp(_by_row(dbn_log_joint(dbn, label)), axis=1)


def dbn_elbo(dbn):
    log_p, log_q = _by_row(dbn_log_joint(dbn)), _by_row(dbn_log_q(dbn))
    return np.sum(np.exp(log_q) * (log_p - log_q), axis=1)


def dbn_posterior_kl(dbn):
    log_posterior = _by_row(dbn_log_joint(dbn)) - dbn_log_prob(dbn)[:, None]
    log_q = _by_row(dbn_log_q(dbn))
    return np.sum(np.exp(log_q) * (log_q - log_posterior), axis=1)


def layer(units):
    """The states of any layer, each with the log of exp(-U) times its cell of a grid, if real."""
    return _product([(x, log_w) for x, log_w, _ in sites(units)])


def sites(units):
    """The same for each site, with the log of that cell."""
    kind = type(units).__name__
    if kind in ("Concat", "Table"):
        return [site for part in units.parts for site in sites(part)]
    p = {name: np.asarray(x, np.float64) for name, x in vars(units).items() if hasattr(x, "shape")}
    each = [dict(zip(p, values, strict=True)) for values in zip(*p.values(), strict=True)]
    return [_site(kind, getattr(units, "trials", None), **site) for site in each]


def _site(kind, trials, *, bias=None, loc=None, log_scale=None, kink=None, skew=0, slope=0, gap=0):
    if kind == "Binomial":
        x = np.arange(trials + 1.0)
        return x[:, None], x * bias + np.log(comb(trials, x)), 0
    if bias is not None:
        x = {"Bernoulli": [[0], [1]], "Spin": [[-1], [1]]}.get(kind, np.eye(np.size(bias)))
        return np.array(x), np.array(x) @ np.atleast_1d(bias), 0
    d, cell = np.linspace(-40 * np.exp(log_scale), 40 * np.exp(log_scale), 8001, retstep=True)
    g, t = np.exp(-2 * (log_scale + np.sign(d) * skew)), slope + np.sign(d) * gap
    x = (d + (kink if loc is None else loc))[:, None]
    return x, t * d - g * d**2 / 2 + np.log(cell), np.log(cell)


def _product(layers):
    picks = np.indices([len(x) for x, _ in layers]).reshape(len(layers), -1)
    pairs = list(zip(layers, picks, strict=True))
    return np.hstack([x[i] for (x, _), i in pairs]), sum(log_w[i] for (_, log_w), i in pairs)


def joint(rbm):
    """The states of both layers of any RBM, and the log of exp(-E) times the cells, by [v, h]."""
    (v, log_v), (h, log_h) = layer(rbm.visible), layer(rbm.hidden)
    return v, h, log_v[:, None] + log_h + v @ np.asarray(rbm.weights, float) @ h.T


def dbm_log_f(dbm):
    """Each layer's states, and the log of exp(-E) times the cells, by [v, h1, ..., hL]."""
    xs, own = zip(*map(layer, dbm.units), strict=True)
    log_f = sum(np.meshgrid(*own, indexing="ij", sparse=True))
    for axis, weights in enumerate(dbm.weights):
        log_f = log_f + _along(
            xs[axis] @ np.asarray(weights, float) @ xs[axis + 1].T, axis, len(xs)
        )
    return xs, log_f


def dbm_log_prob(dbm):
    return log_softmax(logsumexp(_by_row(dbm_log_f(dbm)[1]), axis=1))


def dbm_bound(dbm, means):
    """E_q[log p(v, h) - log q(h)] for each v, where q has binary units with these means."""
    xs, log_f = dbm_log_f(dbm)
    hidden, m = states(sum(x.shape[1] for x in xs[1:])), np.hstack(means).astype(np.float64)
    log_q = np.log(m) @ hidden.T + np.log1p(-m) @ (1 - hidden).T
    return np.sum(np.exp(log_q) * (_by_row(log_f) - logsumexp(log_f) - log_q), axis=1)
