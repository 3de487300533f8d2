"""Drawing from a DBN, freely or given some cells of a row."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh

from rbmjax._core.checks import check_count
from rbmjax._core.memory import check_chains_fit, check_steps_fit
from rbmjax._core.mesh import by_rows, takes_mesh
from rbmjax.data.arguments import CellMask, ClassLabels, StartingStates, compiled
from rbmjax.data.arrays import ArrayInput
from rbmjax.data.batch import Batch
from rbmjax.data.labels import Labels, check_one_a_row
from rbmjax.dbn.model import DBN, check_dbn, upward
from rbmjax.dbn.passes import draw_down, draw_up
from rbmjax.dbn.posterior import posterior_sweep
from rbmjax.kernels.keys import split
from rbmjax.rbm.energies import sample_visible, visible_mean
from rbmjax.sampling import chains
from rbmjax.sampling.missing import checked_holes, impute_by, impute_in_rbm
from rbmjax.sampling.protocol import Sampler

_FEWEST_STARTING_PASSES, _UNITS_VISITED_PER_PASS = 30, 50


@takes_mesh
@compiled("num_samples", "num_steps", "sampler")
def sample(
    key: Array,
    dbn: DBN,
    *,
    num_samples: int,
    num_steps: int = 1000,
    sampler: Sampler | None = None,
    labels: ClassLabels = None,
    start: StartingStates = None,
    clamp: CellMask = None,
    mesh: Mesh | None = None,
) -> Array:
    """Run chains in the top RBM, as `rj.sample` does, then draw once down through each layer.

    With a `clamp` below the top RBM, the chains are those of `impute` instead, whose steps cost far
    more. The counts and the sampler are static.

    Args:
        key: A random key.
        dbn: The model.
        num_samples: The number of chains.
        num_steps: Steps that each takes.
        sampler: The top RBM's Markov chain; by default one Gibbs sweep a step.
        labels: The class to hold the chains to: one for all, or `(num_samples,)`, where -1 leaves a
            chain free.
        start: `(visible,)` for all chains, or `(num_samples, visible)`, which q carries upwards.
        clamp: True at the cells that keep their value in `start`. The others may be NaN there.
        mesh: Devices to split the work over, as in `fit`.

    Returns:
        States of shape `(num_samples, visible)`.

    Examples:
        >>> rj.dbn.sample(key, rj.init_dbn(key, (3, 2, 2)), num_samples=4, num_steps=10).shape
        (4, 3)
    """
    check_dbn(dbn)
    check_count("num_samples", num_samples)
    start = chains.checked_start(start, clamp, num_samples, dbn.visible.size)
    if labels is not None and not labels.codes.shape:
        labels = labels.replace(codes=jnp.full(num_samples, labels.codes))
    check_one_a_row("labels", labels, num_samples)
    *lower, top = dbn.layers
    if start is not None:
        (key, start_key), start = split(key), start.astype(top.dtype)
        if clamp is not None and lower:
            _refuse_sampler(sampler)
            h = _posterior_draws(start_key, dbn, start, clamp != 0, labels, num_steps)
            return by_rows(jnp.where(clamp != 0, start, sample_visible(key, lower[0], h)))
        start = draw_up(start_key, upward(dbn)[:-1], start)[-1]
    top_key, *keys = split(key, len(dbn.layers))
    x = _top_chains(top_key, dbn, num_samples, num_steps, sampler, start, clamp, labels)
    return draw_down(keys, lower, x)[0]


def impute(
    key: Array,
    dbn: DBN,
    v: ArrayInput,
    *,
    num_samples: int = 100,
    num_steps: int = 50,
    sampler: Sampler | None = None,
    draws: bool = False,
) -> Array:
    """Replace each NaN by its mean given the rest of its row, under the whole DBN.

    The chains move one hidden unit at a time, on the true posterior given the observed cells, so a
    step costs as much as a pass through the model for each unit. They seldom cross between far
    clusters, so if the observed cells leave several open, their odds can be well off. A label is
    summed out. The options are static.

    Args:
        key: A random key.
        dbn: The model.
        v: Rows with NaN at missing cells, of shape `(..., visible)`.
        num_samples: Chains for each row.
        num_steps: Sweeps over the hidden units that each takes.
        sampler: For a DBN of one layer, whose chains are those of `rj.impute`.
        draws: Whether to return the chains' states instead of the means.

    Returns:
        `v` with its holes filled or, with `draws`, states of shape `(num_samples, ..., visible)`.

    Examples:
        >>> rj.dbn.impute(key, rj.init_dbn(key, (3, 2, 2)), [1, np.nan, 0]).round(1).tolist()
        [1.0, 0.5, 0.0]
    """
    check_dbn(dbn)
    v = checked_holes(v, dbn.visible)
    if len(dbn.layers) == 1:
        return impute_in_rbm(key, dbn.layers[0], v, num_samples, num_steps, sampler, draws)
    _refuse_sampler(sampler)
    return _impute(key, dbn, v, num_samples, num_steps, draws)


@compiled("num_samples", "num_steps", "draws")
def _impute(key: Array, dbn: DBN, v: Array, num_samples: int, num_steps: int, draws: bool) -> Array:
    first = dbn.layers[0]

    def complete(keys: Array, row: Array) -> tuple[Array, Array]:
        rows = jnp.broadcast_to(row, (num_samples, len(row)))
        h = _posterior_draws(keys[0], dbn, rows, ~jnp.isnan(row), None, num_steps)
        return sample_visible(keys[1], first, h), visible_mean(first, h)

    return impute_by(complete, key, v.astype(first.dtype), num_samples, num_steps, draws)


def _top_chains(
    key: Array,
    dbn: DBN,
    num_samples: int,
    num_steps: int,
    sampler: Sampler | None = None,
    start: Array | None = None,
    clamp: Array | None = None,
    labels: Labels | None = None,
) -> Array:
    """The ends of chains in the top RBM. Neither they, `start` nor `clamp` has a label's cells."""
    top = dbn.layers[-1]
    shape = (num_samples, top.visible.size - dbn.num_labels)
    if dbn.num_labels and (labels is not None or start is not None):
        labels = labels or Labels(jnp.full(num_samples, -1), dbn.num_labels, are_complete=False)
        x = jnp.full(shape, jnp.nan, top.dtype) if start is None else start
        is_held = jnp.broadcast_to(False if clamp is None else clamp, shape)
        held = Batch(x, None, is_held, labels).with_label_columns()
        is_unknown = ~held.observed & (jnp.arange(top.visible.size) >= shape[1])
        start, clamp = jnp.where(is_unknown, jnp.nan, held.values), held.observed
    options: dict[str, Any] = {"sampler": sampler, "start": start, "clamp": clamp}
    ends = chains.sample(key, top, num_samples=num_samples, num_steps=num_steps, **options)
    return ends[:, : shape[1]]


def _posterior_draws(
    key: Array, dbn: DBN, rows: Array, observed: Array, labels: Labels | None, num_steps: int
) -> Array:
    """The first hidden layer at the ends of chains on p(h | the observed cells of each row).

    Passes up and down, with those cells put back each time, find a likely start at little cost.
    They do most of the travelling, so there are more of them where a sweep is dear.
    """
    check_steps_fit("num_steps", num_steps, least=0)
    *lower, _ = dbn.layers
    for rbm in dbn.layers:
        check_chains_fit("num_samples", len(rows), rbm)

    def up_and_down(states: list[Array], key: Array) -> tuple[list[Array], None]:
        up_key, top_key, *down_keys = split(key, 2 + len(lower))
        x = draw_up(up_key, upward(dbn)[:-1], jnp.where(observed, rows, states[0]))[-1]
        x = _top_chains(top_key, dbn, len(rows), 1, start=x, labels=labels)
        return draw_down(down_keys, lower, x), None

    def sweep(states: list[Array], key: Array) -> tuple[list[Array], None]:
        allowed = None if labels is None else labels.allowed(rows.dtype)
        return posterior_sweep(key, dbn, states, observed=observed, allowed_labels=allowed), None

    top_key, pass_key, sweep_key, *down_keys = split(key, 3 + len(lower))
    states = draw_down(down_keys, lower, _top_chains(top_key, dbn, len(rows), 1, labels=labels))
    states[0] = jnp.where(jnp.isnan(rows), states[0], rows)
    visits = num_steps * sum(rbm.hidden.size for rbm in lower)
    num_passes = max(visits // _UNITS_VISITED_PER_PASS, _FEWEST_STARTING_PASSES)
    check_steps_fit("num_steps", num_passes)
    states, _ = lax.scan(up_and_down, states, split(pass_key, num_passes))
    return lax.scan(sweep, [rows, *states[1:]], split(sweep_key, num_steps))[0][1]


def _refuse_sampler(sampler: Sampler | None) -> None:
    if sampler is not None:
        raise ValueError(
            "A sampler runs in the top RBM alone, so it cannot feel cells that are held below it. "
            "Leave sampler out."
        )
