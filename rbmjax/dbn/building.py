"""Making a DBN, and growing it."""

import itertools
from collections.abc import Sequence, Sized
from numbers import Integral
from typing import Any, cast

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from rbmjax import couplings
from rbmjax._core.checks import check_count
from rbmjax._core.memory import check_fits
from rbmjax._core.mesh import shard, takes_mesh
from rbmjax._core.printing import cut
from rbmjax.data.arrays import ArrayInput
from rbmjax.dbn.model import DBN, check_dbn, downward, upward
from rbmjax.kernels.draws import normal
from rbmjax.kernels.keys import fold_in
from rbmjax.rbm.convolutional import conv_rbm_over, init_conv_rbm
from rbmjax.rbm.family import per_layer
from rbmjax.rbm.init import as_layers, check_weights_fit, init_rbm, size_of
from rbmjax.rbm.labelled import Labelled
from rbmjax.rbm.model import RBM, transpose
from rbmjax.tables.naming import without_names
from rbmjax.units.bernoulli import Bernoulli
from rbmjax.units.concat import join
from rbmjax.units.maps import Maps
from rbmjax.units.matching import neutral
from rbmjax.units.protocol import Units
from rbmjax.units.scaling import Scaling


@takes_mesh
def init_dbn(
    key: Array,
    sizes: Sequence[int | Units],
    *,
    data: ArrayInput = None,
    num_labels: int | None = None,
    mesh: Mesh | None = None,
) -> DBN:
    """A DBN with small random weights.

    Args:
        key: A random key.
        sizes: Widths or units, from the visible layer up, such as `(784, 500, 2000)`.
        data: `(rows, visible)`, as in `init_rbm`.
        num_labels: The number of classes, as in `add_labels`.
        mesh: As in `init_rbm`.

    Returns:
        The model.

    Examples:
        >>> rj.init_dbn(key, (3, 2, 2))
        DBN(3 Bernoulli, 2 Bernoulli, 2 Bernoulli; 19 float32 parameters)
    """
    if not isinstance(sizes, Sized) or len(sizes) < 2:
        raise ValueError(
            f"sizes is {cut(repr(sizes))}, but must be a tuple of the visible width and at least "
            "one hidden width, such as (784, 500, 2000)."
        )
    units = as_layers(key, {f"sizes[{index}]": size for index, size in enumerate(sizes)})
    dbn = DBN(
        tuple(
            init_rbm(fold_in(key, index), *pair, data=None if index else data)
            for index, pair in enumerate(itertools.pairwise(units))
        )
    )
    return add_labels(dbn, num_labels) if num_labels else dbn


def init_conv_dbn(
    key: Array,
    image_shape: Sequence[int],
    *,
    num_maps: Sequence[int],
    filter_shape: Sequence[Sequence[int]],
    pool: int | Sequence[int] = 1,
    data: ArrayInput = None,
    visible: Units | None = None,
) -> DBN:
    """A DBN of convolutional RBMs, each of whose filters read the pooled units of the one below.

    A pooled unit is the sum of its block, so it is a DBN like any other, with the same bound. For a
    dense layer on top, use `dbn.add_layer` with `tied=False`.

    Args:
        key: A random key.
        image_shape: `(height, width, channels)`.
        num_maps: The number of filters in each layer, from the image up.
        filter_shape: A `(height, width)` for each layer.
        pool: One for all layers, or one for each; see `init_conv_rbm`.
        data: As in `init_conv_rbm`.
        visible: The same.

    Returns:
        The model.

    Examples:
        >>> rj.init_conv_dbn(key, (8, 8, 1), num_maps=(4, 6), filter_shape=[(3, 3), (2, 2)], pool=2)
        DBN(64 Bernoulli, 36 x 4 MaxPooling, 6 x 4 MaxPooling; 147 float32 parameters)
    """
    if np.ndim(num_maps) != 1 or np.shape(filter_shape) != (len(num_maps), 2):
        raise ValueError(
            f"num_maps is {num_maps!r} and filter_shape is {filter_shape!r}, but each must have an "
            "entry for each layer, as in num_maps=(40, 40), filter_shape=[(9, 9), (5, 5)]."
        )
    first, *others = zip(
        num_maps, filter_shape, per_layer(len(num_maps), "pool", pool), strict=True
    )
    options: dict[str, Any] = dict(zip(("num_maps", "filter_shape", "pool"), first, strict=True))
    layers = [init_conv_rbm(fold_in(key, 0), image_shape, data=data, visible=visible, **options)]
    for index, own in enumerate(others, 1):
        layers.append(conv_rbm_over(fold_in(key, index), cast(Maps, layers[-1].hidden), *own))
    return DBN(tuple(layers))


def add_labels(dbn: DBN, num_labels: int) -> DBN:
    """The DBN with a label of this many classes beside the top RBM's visible layer.

    The label's weights start at zero, so p(v) stays as it was.

    Args:
        dbn: The model.
        num_labels: The number of classes.

    Returns:
        A DBN whose top RBM has `num_labels` more visible columns.

    Examples:
        >>> rj.dbn.add_labels(rj.init_dbn(key, (3, 2, 2)), 10).layers[-1].visible.size
        12
    """
    check_dbn(dbn)
    check_count("num_labels", num_labels, least=2)
    if dbn.num_labels:
        raise ValueError(f"dbn has {dbn.num_labels} labels already. Start from one without.")
    *lower, top = dbn.layers
    if not couplings.can_be_cut(top.weights):
        raise ValueError(
            f"A label cannot join {type(top.weights).__name__} weights. Put a dense layer on top "
            "first, with rj.dbn.add_layer(key, dbn, size, tied=False)."
        )
    check_fits(f"{num_labels:,} labels", int(num_labels) * top.hidden.size, top.dtype, "Use fewer.")
    weights = jnp.zeros((num_labels, top.hidden.size), top.dtype)
    top = Labelled(top, weights[:, 0], weights).joined()
    return dbn.replace(layers=(*lower, top), num_labels=int(num_labels))


def untie(dbn: DBN) -> DBN:
    """The same DBN, with q's weights held apart from p's. `fit` trains such a one by up-down.

    Args:
        dbn: The model.

    Returns:
        A DBN with `recognition` weights.

    Examples:
        >>> len(rj.dbn.untie(rj.init_dbn(key, (3, 2, 2))).recognition)
        1
    """
    check_dbn(dbn)
    return dbn.replace(recognition=upward(dbn)[:-1])


@takes_mesh
def add_layer(
    key: Array,
    dbn: DBN,
    size: int | Units,
    *,
    tied: bool = True,
    mesh: Mesh | None = None,
) -> DBN:
    """The DBN with a new top layer of `size` units. Train it with `first_layer=len(dbn.layers)`.

    Tied, the new top RBM is the old one transposed, so the bound starts where it was, and every
    gain in the new top's likelihood is a gain in the bound. That needs `size` to be at least the
    old top's visible width; the units beyond those are Bernoulli. Untied, it has small random
    weights, `size` may be any units, and nothing is promised. Labels move up to an untied top,
    where their weights start anew.

    Args:
        key: A random key.
        dbn: The model.
        size: The new layer's width or, if it is not tied, its units.
        tied: Whether it starts as the old top RBM transposed.
        mesh: As in `init_rbm`.

    Returns:
        A DBN that is one layer deeper.

    Examples:
        >>> len(rj.dbn.add_layer(key, rj.init_dbn(key, (3, 2)), 4).layers)
        2
    """
    check_dbn(dbn)
    if tied and dbn.num_labels:
        raise ValueError(
            "The labels must move to the new top, which no tie survives. Pass tied=False, or add "
            "the layers first and then call rj.dbn.add_labels."
        )
    *lower, old = downward(dbn)
    if tied:
        new = shard(_mirror_image(key, without_names(old), size))
    else:
        size_of("size", size)
        new = init_rbm(key, neutral(old.hidden), size)
    deeper = DBN((*lower, old, new), None if dbn.recognition is None else upward(dbn))
    return add_labels(deeper, dbn.num_labels) if dbn.num_labels else deeper


def _mirror_image(key: Array, top: RBM, size: int | Units) -> RBM:
    if not isinstance(size, Integral):
        raise TypeError("size must be an int in a tied layer. For units, pass tied=False.")
    extra = int(size) - top.visible.size
    if extra < 0:
        raise ValueError(
            f"size is {size}, but a tied layer copies the {top.visible.size} visible units of the "
            f"top RBM. Ask for at least {top.visible.size}, or pass tied=False."
        )
    if not extra:
        return transpose(top)
    dtype = jnp.result_type(top.dtype)
    check_weights_fit(key, top.hidden.size, int(size), dtype)
    binary = Bernoulli.init(extra, dtype=dtype)
    # With zero weights, an extra unit's centered gradient would stay zero. Noise this small has
    # only its mean effect, which the shifts undo; the rest is below rounding error.
    origin, scale = Scaling.of(top.hidden)
    noise = jnp.finfo(dtype).eps ** 0.5 * normal(key, (top.hidden.size, extra), dtype)
    noise /= scale[:, None]
    visible = top.hidden.shifted(-jnp.sum(noise / 2, axis=1))
    hidden = join([top.visible, binary.shifted(-jnp.sum(origin[:, None] * noise, axis=0))])
    return RBM(visible, hidden, couplings.block([[transpose(top).weights, noise]]))
