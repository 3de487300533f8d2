"""Passes up and down a DBN."""

import jax
from jax import Array

from rbmjax._checks import check_count, check_width
from rbmjax._compile import compiled
from rbmjax._data import ArrayInput
from rbmjax.dbn.model import DBN, check_dbn
from rbmjax.rbm import RBM, hidden_mean, sample_visible, visible_mean
from rbmjax.sampling import chains
from rbmjax.sampling.protocol import Sampler


@compiled("depth")
def encode(dbn: DBN, v: ArrayInput, *, depth: int | None = None) -> Array:
    """Pass means up through the first `depth` RBMs, by default all. `depth` is static.

    `(..., visible)` gives `(..., width of that layer)`.
    """
    layers = _first_layers(dbn, depth)
    for rbm in layers:
        v = hidden_mean(rbm, v)
    check_width("v", v, _width(dbn, len(layers)))
    return v


@compiled("depth")
def decode(dbn: DBN, h: ArrayInput, *, depth: int | None = None) -> Array:
    """Pass means down to the visible layer from codes that `encode` made at this `depth`."""
    layers = _first_layers(dbn, depth)
    check_width("h", h, _width(dbn, len(layers)))
    for rbm in reversed(layers):
        h = visible_mean(rbm, h)
    return h


@compiled("num_samples", "num_steps", "sampler")
def sample(
    key: Array,
    dbn: DBN,
    *,
    num_samples: int,
    num_steps: int = 1000,
    sampler: Sampler | None = None,
) -> Array:
    """Run chains in the top RBM, as `rj.sample` does, then draw once down through each layer.

    The result has shape `(num_samples, visible)`. The counts and the sampler are static.
    """
    check_dbn(dbn)
    *lower, top = dbn.layers
    top_key, *keys = jax.random.split(key, len(dbn.layers))
    x = chains.sample(top_key, top, num_samples=num_samples, num_steps=num_steps, sampler=sampler)
    for layer_key, rbm in zip(keys, reversed(lower), strict=True):
        x = sample_visible(layer_key, rbm, x)
    return x


def _first_layers(dbn: DBN, depth: int | None) -> tuple[RBM, ...]:
    check_dbn(dbn)
    if depth is not None:
        check_count("depth", depth, least=0)
        if depth > len(dbn.layers):
            raise ValueError(
                f"depth is {depth}, but must be at most {len(dbn.layers)} in this DBN."
            )
    return dbn.layers[:depth]


def _width(dbn: DBN, depth: int) -> int:
    return dbn.layers[depth - 1].hidden.size if depth else dbn.layers[0].visible.size
