"""Making a convolutional RBM, and reading its hidden layer as images."""

from collections.abc import Sequence, Sized

import jax.numpy as jnp
from jax import Array

from rbmjax._core.checks import check_count, check_width
from rbmjax._core.memory import check_fits
from rbmjax.couplings.convolution import Convolution
from rbmjax.data.arguments import HiddenStates, compiled
from rbmjax.data.arrays import ArrayInput
from rbmjax.kernels.draws import normal
from rbmjax.rbm.init import INITIAL_WEIGHT_SCALE, in_own_units, matched_to_data
from rbmjax.rbm.model import RBM, check_rbm
from rbmjax.units.bernoulli import Bernoulli
from rbmjax.units.maps import Maps
from rbmjax.units.matching import parameter_dtype
from rbmjax.units.parts import count_sites
from rbmjax.units.protocol import Units

_HIDDEN_BIAS = -4.0  # so that a unit is on 2% of the time


def init_conv_rbm(
    key: Array,
    image_shape: Sequence[int],
    *,
    num_maps: int,
    filter_shape: Sequence[int],
    pool: int = 1,
    data: ArrayInput = None,
    visible: Units | None = None,
) -> RBM:
    """A convolutional RBM with small random filters (Lee, Grosse, Ranganath and Ng 2009).

    Each filter slides over the image, without padding, and gives one map of binary hidden units. A
    map shares one bias, and so does a channel of the image. Images are flat rows in (height, width,
    channel) order. `rbm.weights.filters` has shape `(*filter_shape, channels, num_maps)`.

    Args:
        key: A random key.
        image_shape: `(height, width, channels)`.
        num_maps: The number of filters.
        filter_shape: `(height, width)`.
        pool: Above 1, the maps are cut into squares of this side, in each of which at most one unit
            is on: probabilistic max-pooling. It must divide a map's height and width.
        data: `(rows, height * width * channels)`. Each channel starts at its moments.
        visible: The units of one pixel, such as `rj.Gaussian.init(3)`; by default Bernoulli.

    Returns:
        An RBM, whose hidden units start mostly off.

    Examples:
        >>> rj.init_conv_rbm(key, (28, 28, 1), num_maps=8, filter_shape=(5, 5), pool=2)
        RBM(784 Bernoulli, 1152 x 4 MaxPooling; 209 float32 parameters)
    """
    height, width, channels = _counts("image_shape", image_shape, "height", "width", "channels")
    pixel = Bernoulli.init(channels) if visible is None else visible
    if not hasattr(pixel, "cgf") or not pixel.size == count_sites(pixel) == channels:
        raise ValueError(
            f"visible is {visible!r}, but must be the units of one pixel, of one type and with a "
            f"column for each channel, such as rj.Gaussian.init({channels})."
        )
    below = matched_to_data(Maps(pixel, height, width), data)
    return conv_rbm_over(key, below, num_maps, filter_shape, pool)


def conv_rbm_over(
    key: Array, below: Maps, num_maps: int, filter_shape: Sequence[int], pool: int
) -> RBM:
    """One whose filters read this layer or, if it is pooled, its pooled units."""
    check_count("num_maps", num_maps)
    check_count("pool", pool)
    window, dtype = _counts("filter_shape", filter_shape, "height", "width"), parameter_dtype(below)
    *image, channels = below.layout.pooled_shape
    height, width = (ours - theirs + 1 for ours, theirs in zip(image, window, strict=True))
    what = f"Filters of {window[0]} x {window[1]} on images of {image[0]} x {image[1]}"
    if min(height, width) < 1:
        raise ValueError(f"{what} do not fit. Lower filter_shape.")
    if height % pool or width % pool:
        raise ValueError(
            f"{what} give maps of {height} x {width}, which pool={pool} does not divide. Try "
            f"filter_shape=({window[0] + height % pool}, {window[1] + width % pool})."
        )
    check_fits(f"{num_maps:,} maps", int(num_maps) * height * width, dtype, "Lower num_maps.", 1)
    filters = INITIAL_WEIGHT_SCALE * normal(key, (*window, channels, num_maps), dtype)
    above = Maps(Bernoulli(jnp.full(num_maps, _HIDDEN_BIAS, dtype)), height, width, int(pool))
    weights = Convolution(filters, (image[0], image[1]), (below.pool, above.pool))
    return in_own_units(RBM(below, above, weights))


@compiled()
def pooled_maps(rbm: RBM, h: HiddenStates) -> Array:
    """A convolutional RBM's hidden layer as images, with each block of `pool` x `pool` summed.

    Args:
        rbm: A model from `init_conv_rbm`, or a layer of one from `init_conv_dbn`.
        h: Hidden states or means, of shape `(..., hidden)`.

    Returns:
        The pooled units, of shape `(..., height, width, maps)`. Of means, each is the probability
        that a unit of its block is on.

    Examples:
        >>> rbm = rj.init_conv_rbm(key, (28, 28, 1), num_maps=8, filter_shape=(5, 5), pool=2)
        >>> rj.pooled_maps(rbm, rj.hidden_mean(rbm, np.zeros((3, 784)))).shape
        (3, 12, 12, 8)
    """
    check_rbm(rbm)
    if not isinstance(rbm.hidden, Maps):
        raise TypeError("rbm has no maps of hidden units. Make one with rj.init_conv_rbm.")
    check_width("h", h, rbm.hidden.size)
    return rbm.hidden.layout.pooled(h)


def _counts(name: str, values: Sequence[int], *meanings: str) -> list[int]:
    if not isinstance(values, Sized) or len(values) != len(meanings):
        raise ValueError(f"{name} is {values!r}, but must be ({', '.join(meanings)}).")
    for value, meaning in zip(values, meanings, strict=True):
        check_count(f"The {meaning} in {name}", value)
    return [int(value) for value in values]
