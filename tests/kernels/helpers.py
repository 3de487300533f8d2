import jax
import numpy as np

from rbmjax.kernels.primitive import use_kernels


def by_xla(function, *arguments, **options):
    with use_kernels(False):
        return function(*arguments, **options)


def kernels_in(function, *arguments):
    """The handlers that the program for a CPU calls."""
    text = jax.jit(function).lower(*arguments).as_text()
    names = "product", "chains", "convolve", "adam", "softplus", "edge_fields", "edge_sums"
    return {name for name in names if f"@rbmjax_{name}" in text}


def assert_same_chains(found, expected):
    """Draw for draw, but for a chain in which rounding has put one draw on the other side.

    Fields agree to about 1e-6, so that befalls one draw in some millions.
    """
    found, expected = (np.reshape(x, (-1, x.shape[-1])) for x in (found, expected))
    is_in_a_bin = (expected > 0) & (expected < 1)  # where a place follows the field's last digits
    is_equal = np.isclose(found, expected, rtol=0, atol=1e-4 * is_in_a_bin, equal_nan=True)
    assert np.count_nonzero(~is_equal.all(axis=1)) <= len(found) // 16
