"""The deep belief network's parameters: making them, growing them and checking them."""

import itertools
from collections.abc import Sequence, Sized
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from rbmjax._checks import check_count
from rbmjax._data import ArrayInput
from rbmjax.rbm import RBM, as_units, check_rbm, in_one_dtype, init_rbm, transpose
from rbmjax.units.bernoulli import Bernoulli
from rbmjax.units.concat import join
from rbmjax.units.matching import neutral
from rbmjax.units.parts import describe
from rbmjax.units.protocol import Units
from rbmjax.units.scaling import Scaling


class DBN(struct.PyTreeNode):
    """A stack of RBMs, from the visible layer up (Hinton, Osindero and Teh 2006).

    p(v, h1, ..., hL) = p(v | h1) p(h1 | h2) ... p_top(h(L-1), hL)

    `layers[-1]` is the undirected top. Each lower RBM lends its downward conditional to p, and
    its upward one to q, which stands in for the posterior. `DBN((rbm,))` is that RBM.
    """

    layers: tuple[RBM, ...]


def init_dbn(key: Array, sizes: Sequence[int | Units], *, data: ArrayInput = None) -> DBN:
    """A DBN with small random weights and these layers, such as `(784, 500, 2000)`.

    Sizes and `data` mean what they do in `init_rbm`.
    """
    if not isinstance(sizes, Sized) or len(sizes) < 2:
        raise ValueError(
            f"sizes is {sizes!r}, but must be a tuple of the visible width and at least one hidden "
            "width, such as (784, 500, 2000)."
        )
    units = in_one_dtype([as_units(f"sizes[{index}]", size) for index, size in enumerate(sizes)])
    return DBN(
        tuple(
            init_rbm(jax.random.fold_in(key, index), *pair, data=None if index else data)
            for index, pair in enumerate(itertools.pairwise(units))
        )
    )


def add_layer(key: Array, dbn: DBN, size: int | Units, *, tied: bool = True) -> DBN:
    """The DBN with a new top layer of `size` units. Train it with `first_layer=len(dbn.layers)`.

    Tied, the new top RBM is the old one transposed, so the bound starts where it was, and every
    gain in the new top's likelihood is a gain in the bound. That needs `size` to be at least the
    old top's visible width; the units beyond those are Bernoulli. Untied, it has small random
    weights, `size` may be any units, and nothing is promised.
    """
    check_dbn(dbn)
    top = dbn.layers[-1]
    if not tied:
        return DBN((*dbn.layers, init_rbm(key, neutral(top.hidden), as_units("size", size))))
    if not isinstance(size, Integral):
        raise TypeError("size must be an int in a tied layer. For units, pass tied=False.")
    extra = int(size) - top.visible.size
    if extra < 0:
        raise ValueError(
            f"size is {size}, but a tied layer copies the {top.visible.size} visible units of the "
            f"top RBM. Ask for at least {top.visible.size}, or pass tied=False."
        )
    if not extra:
        return DBN((*dbn.layers, transpose(top)))
    dtype = jnp.result_type(top.weights)
    coins = Bernoulli.init(extra, dtype=dtype)
    # With zero weights, an extra unit's centered gradient would stay zero. Noise this small has
    # only its mean effect, which the shifts undo; the rest is below rounding error.
    origin, spread = Scaling.of(top.hidden)
    noise = jnp.finfo(dtype).eps ** 0.5 * jax.random.normal(key, (top.hidden.size, extra), dtype)
    noise /= spread[:, None]
    visible = top.hidden.shifted(-jnp.sum(noise / 2, axis=1))
    hidden = join([top.visible, coins.shifted(-jnp.sum(origin[:, None] * noise, axis=0))])
    return DBN((*dbn.layers, RBM(visible, hidden, jnp.hstack([top.weights.T, noise]))))


def as_dbn(model: RBM | DBN) -> DBN:
    """Either kind of model, checked, as a DBN."""
    if isinstance(model, RBM):
        check_rbm(model, "model")
        return DBN((model,))
    if not isinstance(model, DBN):
        raise TypeError(
            f"model is a {type(model).__name__}, but must be an RBM or a DBN. Make one with "
            "rj.init_rbm or rj.init_dbn; training returns the pair (model, history)."
        )
    check_dbn(model)
    return model


def check_dbn(dbn: DBN) -> None:
    if not isinstance(dbn, DBN):
        raise TypeError(
            f"dbn is a {type(dbn).__name__}, but must be a DBN. For one RBM, use rj.DBN((rbm,))."
        )
    if not isinstance(dbn.layers, Sequence) or not dbn.layers:
        raise ValueError("dbn.layers must be a tuple of at least one RBM, as in rj.DBN((rbm,)).")
    for index, layer in enumerate(dbn.layers):
        check_rbm(layer, f"layers[{index}]")
    for index, (lower, upper) in enumerate(itertools.pairwise(dbn.layers)):
        if describe(lower.hidden) != describe(upper.visible):
            raise ValueError(
                f"layers[{index}] has {describe(lower.hidden)} hidden units, but "
                f"layers[{index + 1}] has {describe(upper.visible)} visible units. "
                "Make them equal."
            )


def check_first_layer(dbn: DBN, first_layer: int) -> None:
    check_count("first_layer", first_layer, least=0)
    if first_layer >= len(dbn.layers):
        raise ValueError(
            f"first_layer is {first_layer}, but the model's layers are numbered 0 to "
            f"{len(dbn.layers) - 1}."
        )


def per_layer(dbn: DBN, name: str, option: Any) -> tuple[Any, ...]:
    """An option given once or once a layer, as one value a layer."""
    # A NamedTuple is one value: a user's trainer may be one.
    if type(option) not in (tuple, list):
        return (option,) * len(dbn.layers)
    if len(option) != len(dbn.layers):
        raise ValueError(
            f"{name} has {len(option)} entries, but the model has {len(dbn.layers)} layers. Give "
            "one value for all, or one for each layer, trained or not."
        )
    return tuple(option)
