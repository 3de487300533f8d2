"""The likelihood of the observed cells, in data with missing ones."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import logsumexp

from rbmjax._families import Deep, depth, enumeration_cost, exact_log_prob, undirected
from rbmjax._hosts import to_host
from rbmjax._source import Source, row_chunks
from rbmjax.dbm.model import DBM, as_rbm
from rbmjax.dbn.model import DBN, top_log_f
from rbmjax.evaluation.scores import Effort, RowMean, mean_over_rows
from rbmjax.likelihood.observed import clamped_ais, sum_over_hidden_states
from rbmjax.rbm import RBM, free_energy, transpose
from rbmjax.units.parts import each_part
from rbmjax.units.protocol import Units
from rbmjax.units.states import count_states, states_at

_STATES_AT_ONCE, _ROWS_AT_ONCE, _CELLS_AT_ONCE = 2**14, 2**8, 2**21
_CHAINS_PER_ROW, _SHORTEST_SHARE_OF_STEPS = 16, 100


def exact_mean(
    model: Deep, data: Source, weight: np.ndarray | None, log_z: float, most_terms: float
) -> RowMean | None:
    """The mean log-likelihood plus log Z, by the shorter of two sums. None if both are too long."""
    costs = {_by_hidden_states: _cost_by_hidden_states, _by_completions: _cost_by_completions}
    terms = {
        way: sum(cost(model, data[rows]) for rows in row_chunks(data))
        for way, cost in costs.items()
    }
    way = min(terms, key=terms.__getitem__)
    if terms[way] > most_terms:
        return None
    return mean_over_rows(lambda rows: [way(model, data[rows], log_z)], data, weight)


def annealed_mean(
    key: Array, dbn: DBN, data: Source, weight: np.ndarray | None, filled: Array, effort: Effort
) -> tuple[RowMean, float]:
    """The same for one layer, by AIS with the observed cells clamped, and the bias taken from it.

    The log of a mean weight is too low, by twice as much from half the chains. So the jackknife
    adds the difference, and the error counts all of that as doubtful.
    """
    (rbm,), means, corrections = dbn.layers, jnp.mean(filled, axis=0), []
    num_holed = sum(np.isnan(data[rows]).any(axis=1).sum() for rows in row_chunks(data))
    share = max(_CHAINS_PER_ROW * num_holed / effort.num_chains, 1)
    num_steps = math.ceil(effort.num_steps / min(share, _SHORTEST_SHARE_OF_STEPS))
    keys = (jax.random.fold_in(key, block) for block in itertools.count())

    def anneal(rows: np.ndarray) -> np.ndarray:
        return to_host(clamped_ais(next(keys), rbm, rows, means, _CHAINS_PER_ROW, num_steps)).T

    def estimate(chunk: slice) -> list[Any]:
        rows = data[chunk]
        is_holed, halves = np.isnan(rows).any(axis=1), np.empty((2, len(rows)))
        halves[:] = to_host(top_log_f(dbn, np.nan_to_num(rows)))
        if is_holed.any():
            log_weights = _in_blocks(anneal, _widened(rows[is_holed], rbm), _ROWS_AT_ONCE)
            by_half = np.float64(log_weights.T.reshape(2, _CHAINS_PER_ROW // 2, -1))
            halves[:, is_holed] = logsumexp(by_half, axis=1, b=2 / _CHAINS_PER_ROW)
        correction = logsumexp(halves, axis=0, b=1 / 2) - halves.mean(axis=0)
        corrections.append(np.sum(correction if weight is None else correction * weight[chunk]))
        return list(halves + 2 * correction)

    found = mean_over_rows(estimate, data, weight)
    bias = float(sum(corrections) / (len(data) if weight is None else weight.sum()))
    return found._replace(stderr=math.hypot(found.stderr, bias)), bias


def _by_hidden_states(model: Deep, rows: np.ndarray, log_z: float) -> np.ndarray:
    """Given its neighbours, each visible site is on its own, and a missing one sums to 1."""
    rbm = _lowest_rbm(model)
    count, total = int(count_states(rbm.hidden)), np.full(len(rows), -np.inf)
    for start in range(0, count, _STATES_AT_ONCE):
        index = jnp.arange(start, min(start + _STATES_AT_ONCE, count))
        states = states_at(rbm.hidden, index, rbm.weights.dtype)
        if above := _layers_above(model):
            log_prior = exact_log_prob(above, states) + log_z
        else:
            log_prior = -free_energy(transpose(rbm), states)
        part = _in_blocks(
            lambda x, s=states, p=log_prior: to_host(sum_over_hidden_states(rbm, x, s, p)),  # type: ignore[misc]
            _widened(rows, rbm),
            _ROWS_AT_ONCE,
        )
        total = np.logaddexp(total, part)
    return total


def _cost_by_hidden_states(model: Deep, rows: np.ndarray) -> float:
    rbm, above = _lowest_rbm(model), _layers_above(model)
    if (count := count_states(rbm.hidden)) == math.inf:
        return math.inf
    blocks = -(-len(rows) // _ROWS_AT_ONCE)
    priors = enumeration_cost(above, int(min(count, _STATES_AT_ONCE))) if above else 0
    return (
        count * (len(rows) + blocks * rbm.visible.size) + max(count / _STATES_AT_ONCE, 1) * priors
    )


def _by_completions(model: Deep, rows: np.ndarray, log_z: float) -> np.ndarray:
    """Score each way of filling each row, as a row with no holes."""
    levels, columns, values = _sites(model.visible)
    options = np.where(np.isnan(rows[:, columns]), levels, 1)
    counts = options.prod(axis=1)
    ends, total = np.cumsum(counts), np.full(len(rows), -np.inf)
    length = min(_block_length(rows), ends[-1])
    for start in range(0, ends[-1], length):
        index = np.arange(start, start + length)
        owner = np.searchsorted(ends, index % ends[-1], side="right")
        filled, digits = rows[owner], index % ends[-1] - (ends - counts)[owner]
        for site in np.flatnonzero((options[owner] > 1).any(axis=0) | (levels == 1)):
            digits, level = np.divmod(digits, options[owner, site])
            cells = filled[:, columns[site] : columns[site] + values[site].shape[1]]
            cells[:] = np.where(np.isnan(cells), values[site][level], cells)
        is_shallow = isinstance(model, DBN) and depth(model) == 1
        scores = top_log_f(model, filled) if is_shallow else exact_log_prob(model, filled) + log_z  # type: ignore[arg-type]
        np.logaddexp.at(total, owner[index < ends[-1]], to_host(scores)[index < ends[-1]])
    return total


def _cost_by_completions(model: Deep, rows: np.ndarray) -> float:
    levels, columns, values = _sites(model.visible)
    holes = np.isnan(rows)
    if holes.sum() > np.sum(holes[:, columns] * [x.shape[1] for x in values]):
        return math.inf  # some have infinitely many states
    count = np.exp(np.minimum(holes[:, columns] @ np.log(levels), 100)).sum()
    if isinstance(model, DBN) and depth(model) == 1:
        return count * sum(undirected(model).weights.shape) * max(model.num_labels, 1)
    length = min(_block_length(rows), int(count))
    return count * rows.shape[1] + count / length * enumeration_cost(model, length)


def _sites(units: Units) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """For each site with finitely many states: their number, its first column, and the states."""
    columns, values = [], []
    for part, own in each_part(units, np.arange(units.size)):
        runs = [run.values for run in part.sites or () for _ in range(run.number)]
        columns += [*(own[0] + np.cumsum([0, *(x.shape[1] for x in runs)]))[:-1]]
        values += runs
    return np.array([*map(len, values)], int), np.array(columns, int), values


def _lowest_rbm(model: Deep) -> RBM:
    return as_rbm(model) if isinstance(model, DBM) else model.layers[0]


def _layers_above(model: Deep) -> DBN | None:
    """The DBN that gives the prior of the first hidden layer, if that is directed."""
    if isinstance(model, DBN) and depth(model) > 1:
        return DBN(model.layers[1:], None, model.num_labels)
    return None


def _widened(rows: np.ndarray, rbm: RBM) -> np.ndarray:
    """With a label, or a DBM's other even layers, as more missing cells."""
    return np.pad(rows, [(0, 0), (0, rbm.visible.size - rows.shape[1])], constant_values=np.nan)


def _block_length(rows: np.ndarray) -> int:
    return max(_CELLS_AT_ONCE // rows.shape[1], 1)


def _in_blocks(function: Callable[[np.ndarray], np.ndarray], rows: np.ndarray, most: int) -> Any:
    """`function` of the rows, in blocks whose few lengths are powers of two."""
    length = min(1 << (len(rows) - 1).bit_length(), most)
    blocks = np.resize(rows, (-(-len(rows) // length), length, rows.shape[1]))
    return np.concatenate([*map(function, blocks)])[: len(rows)]
