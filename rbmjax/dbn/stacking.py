"""Greedy training, as one scan over the layers."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.sharding import Mesh
from jax.tree_util import Partial

from rbmjax._core.compiling import low_effort_jit
from rbmjax._core.mesh import takes_mesh
from rbmjax.data.arguments import CellMask, ClassLabels, RowWeights, TrainingRows, compiled
from rbmjax.data.batch import Batch
from rbmjax.data.labels import check_has_labels
from rbmjax.data.minibatches import make_minibatches
from rbmjax.dbn.model import DBN, check_dbn, check_first_layer, upward, with_layers
from rbmjax.kernels.keys import fold_in, split
from rbmjax.rbm.family import per_layer
from rbmjax.rbm.model import RBM, in_one_dtype
from rbmjax.rbm.sweep import sweep_products
from rbmjax.sampling.missing import fill
from rbmjax.tables.naming import named_like, without_names
from rbmjax.training.history import History, by_layer
from rbmjax.training.loop import Monitor, scan_updates
from rbmjax.training.protocol import Trainer
from rbmjax.training.supervised import check_unsupervised

Propagate = Literal["sample", "mean"]

# Neighbouring layers that one program can train form a group. The scan carries each group's
# parameters and records, stacked along a leading axis.
_Carry = tuple[list[RBM], list[History]]


@takes_mesh
@compiled("trainer", "num_steps", "batch_size", "first_layer", "propagate", "monitor", "every")
def greedy_stack(
    key: Array,
    dbn: DBN,
    data: TrainingRows,
    *,
    trainer: Trainer | Sequence[Trainer],
    num_steps: int | Sequence[int],
    batch_size: int,
    labels: ClassLabels = None,
    first_layer: int = 0,
    propagate: Propagate = "sample",
    sample_weight: RowWeights = None,
    observed: CellMask = None,
    monitor: Monitor | None = None,
    every: int | None = None,
    mesh: Mesh | None = None,
) -> tuple[DBN, History]:
    """Train each RBM in turn on what those below make of `data` (Hinton, Osindero and Teh 2006).

    It is one `lax.scan` over the layers. Neighbours with the same shape, trainer and step count
    share a branch of its body, so a deeper stack of them is no larger a program, and unequal widths
    are never padded. Options that are not arrays are static; see `train` for the rest.

    Args:
        key: A random key.
        dbn: The parameters to train. None are drawn anew, so a tied start survives.
        data: Training rows, of shape `(rows, visible)`.
        trainer: One for all layers, or one for each.
        num_steps: One for all layers, or one for each.
        batch_size: Rows an update.
        labels: `(rows,)`, for a DBN with labels; -1 for a row without one.
        first_layer: Layers below this one stay as they are, and their metrics are empty. In the
            others, q is tied to p again.
        propagate: `"sample"` draws each batch afresh from q, which is what raises the bound;
            `"mean"` passes means up instead.
        sample_weight: `(rows,)`, as in `rj.train`.
        observed: False at missing cells, which the first layer draws for those above it too.
        monitor: A pure function from the model to a dict of arrays to record.
        every: Steps between records.
        mesh: Devices to split the work over, as in `fit`.

    Returns:
        The trained DBN, and a `History` with an entry for each layer.

    Examples:
        >>> options = dict(trainer=rj.pcd(optax.adam(0.01)), num_steps=10, batch_size=3)
        >>> dbn, history = rj.greedy_stack(key, rj.init_dbn(key, (3, 2, 2)), np.eye(3), **options)
        >>> len(history.metrics)
        2
    """
    check_dbn(dbn)
    check_first_layer(dbn, first_layer)
    check_has_labels(labels, dbn.num_labels)
    table = Batch(data, sample_weight, observed, labels).check("data", dbn.visible.size)
    if propagate not in ("sample", "mean"):
        raise ValueError(f"propagate is {propagate!r}, but must be 'sample' or 'mean'.")
    trainers = per_layer(len(dbn.layers), "trainer", trainer)
    check_unsupervised(trainers[first_layer:-1])
    lengths = per_layer(len(dbn.layers), "num_steps", num_steps)
    layers = (*upward(dbn)[:first_layer], *dbn.layers[first_layer:])
    own_labels = [None] * (len(layers) - 1) + [labels]
    recipes = [
        (i < first_layer, i == 0 and observed is not None, not own_labels[i], *recipe)
        for i, recipe in enumerate(zip(trainers, lengths, strict=True))
    ]
    spans = _group(layers, recipes)
    trained = [group for group, span in enumerate(spans) if span.start >= first_layer]

    @jax.jit(static_argnums=0)  # so that it is traced once, for its shapes and for its branch
    def train_layer(group: int, stacks: list[RBM], position: Array) -> tuple[RBM, History]:
        span = spans[group]
        # Only in a group of several can a layer have another of its own group below it.
        own = (stacks[group], position) if len(span) > 1 else None
        below = Partial(functools.partial(_pass_up, propagate), stacks[:group], own)
        rows = table.replace(labels=own_labels[span.start])
        batches = make_minibatches(rows, batch_size, upward_pass=below if span.stop > 1 else None)
        layer_key = fold_in(key, span.start + position)
        rule, length = trainers[span.start], lengths[span.start]
        start = _pick(stacks[group], position)
        rbm, history = scan_updates(layer_key, start, batches, rule, length, None, monitor, every)
        return rbm, history.replace(state=None)

    def blank_records(group: int) -> History:
        if group not in trained:
            return History({})
        _, history = train_layer.eval_shape(group, stacks, jnp.int32(0))
        return jax.tree.map(lambda x: jnp.zeros((len(spans[group]), *x.shape), x.dtype), history)

    def branch(group: int, carry: _Carry, position: Array) -> _Carry:
        stacks, records = list(carry[0]), list(carry[1])
        stacks[group], records[group] = jax.tree.map(
            lambda stacked, new: stacked.at[position].set(new),
            (stacks[group], records[group]),
            train_layer(group, stacks, position),
        )
        return stacks, records

    def scan_body(carry: _Carry, place: Array) -> tuple[_Carry, None]:
        branches = [functools.partial(branch, group) for group in trained]
        return lax.switch(place[0] - trained[0], branches, carry, place[1]), None

    stacks = [in_one_dtype(_stack(layers[span.start : span.stop])) for span in spans]
    records = [blank_records(group) for group in range(len(spans))]
    places = [(group, position) for group in trained for position in range(len(spans[group]))]
    (stacks, records), _ = lax.scan(scan_body, (stacks, records), jnp.array(places, jnp.int32))
    results = [*map(named_like, _unstack(stacks, spans), dbn.layers)]
    dbn = with_layers(dbn, first_layer, results[first_layer:])
    return dbn, by_layer(_unstack(records, spans))


def pass_through(layers: Sequence[RBM]) -> Partial | None:
    """The `UpwardPass` that draws from q through these layers."""
    return Partial(_draw_through, [_stack([rbm]) for rbm in layers]) if layers else None


def _pass_up(
    propagate: Propagate,
    stacks: list[RBM],
    own: tuple[RBM, Array] | None,
    key: Array,
    x: Array,
    observed: Array | None,
) -> Array:
    """Carry rows up through whole `stacks`, then through the first layers of the layer's own."""

    def up(stack: RBM, key: Array, position: Any, x: Array) -> Array:
        rbm = _pick(stack, position)
        field = sweep_products(rbm).up(x)
        if propagate == "mean":
            return rbm.hidden.mean(field)
        return rbm.hidden.sample(fold_in(key, position), field)

    if observed is not None:
        key, fill_key = split(key)
        x = fill(fill_key, _pick(stacks[0], 0), x, observed)
    climbs = [*((stack, _height(stack)) for stack in stacks), *([own] if own else [])]
    for (stack, height), stack_key in zip(climbs, split(key, len(climbs)), strict=True):
        step = functools.partial(up, stack, stack_key)
        x = x.astype(stack.dtype)
        # A layer that changes the width is alone in its group, and cannot be a loop's body.
        x = step(0, x) if _height(stack) == 1 else lax.fori_loop(0, height, step, x)
    return x


@low_effort_jit
def _draw_through(stacks: list[RBM], key: Array, x: Array, observed: Array | None) -> Array:
    return _pass_up("sample", stacks, None, key, x, observed)


def _group(layers: Sequence[RBM], recipes: Sequence[Any]) -> list[range]:
    """Split the layers into runs of neighbours with the same structure, shapes and recipe."""

    def signature(index: int) -> Any:
        leaves, structure = jax.tree.flatten(without_names(layers[index]))
        return structure, [(x.shape, x.dtype) for x in leaves], recipes[index]

    runs = [list(run) for _, run in itertools.groupby(range(len(layers)), signature)]
    return [range(run[0], run[-1] + 1) for run in runs]


def _stack(layers: Sequence[RBM]) -> RBM:
    return jax.tree.map(
        lambda *leaves: jnp.stack(leaves), *(named_like(x, layers[0]) for x in layers)
    )


def _pick(stack: Any, position: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf[position], stack)


def _unstack(stacks: Sequence[Any], spans: Sequence[range]) -> tuple[Any, ...]:
    pairs = zip(stacks, spans, strict=True)
    return tuple(_pick(stack, position) for stack, span in pairs for position in range(len(span)))


def _height(stack: RBM) -> int:
    return len(jax.tree.leaves(stack)[0])
