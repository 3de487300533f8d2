"""What units share whose sites have a rule for how many of their columns are on."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from rbmjax.units.linear import LinearUnits

# Nats for each 1 too many or too few. Such states then add too little to Z for float32 to hold, so
# sums and draws leave them out.
_COST_OF_A_BREACH = 30.0
_ROUNDING = 1e-3  # by which a site's probabilities may miss their sum


class OneHotUnits(LinearUnits):
    """With `bias` of shape `(sites, columns a site)`, and from `_fewest_ones` to one 1 in each."""

    # Whether the rule was only found in some rows, so that later ones may break it.
    _is_lenient: bool = struct.field(pytree_node=False, default=False, kw_only=True, repr=False)
    _fewest_ones = 1

    def energy(self, x: Array) -> Array:
        return super().energy(x) + self._cost_of_breaches(x)

    def supports(self, x: Any, *, means: bool = False) -> Any:
        cells = self._by_site(x)
        fit = (cells >= 0) & (cells <= 1 + _ROUNDING) if means else (cells == 0) | (cells == 1)
        is_whole = fit.all(axis=-1) & (self._is_lenient | (abs(self._excess(x)) < _ROUNDING))
        return is_whole.repeat(self.bias.shape[1], axis=-1)

    def _cost_of_breaches(self, x: Array) -> Array | float:
        if not self._is_lenient:
            return 0.0
        excess = self._excess(jnp.asarray(x, self.bias.dtype))
        # Adding a number to all of a site's biases changes no lawful state's odds, nor these.
        level = jax.nn.logsumexp(self.bias, axis=-1)
        return jnp.sum(_COST_OF_A_BREACH * abs(excess) + level * excess, axis=-1)

    def _excess(self, x: Any) -> Any:
        total = self._by_site(x).sum(axis=-1) * 1.0
        return total - total.clip(self._fewest_ones, 1)
