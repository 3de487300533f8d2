import jax
import jax.numpy as jnp
from flax import struct

import rbmjax as rj
from rbmjax.storage.facts import _kinds_of_weights


class Factored(rj.Couplings):
    factors: tuple[jax.Array, jax.Array]
    gain: float = struct.field(pytree_node=False, default=1.0)


class Sum(rj.Couplings):
    terms: tuple[rj.Couplings, ...]


WEIGHTS = Factored((jnp.ones((6, 2)), jnp.ones((2, 4))))


def test_training_does_not_change_the_kind_of_weights():
    for weights in (WEIGHTS, Sum((WEIGHTS, WEIGHTS))):
        trained = jax.tree.map(lambda x: 2 * x, weights)
        assert _kinds_of_weights(trained) == _kinds_of_weights(weights)


def test_a_static_number_is_part_of_the_kind_at_any_depth():
    other = WEIGHTS.replace(gain=2.0)
    assert _kinds_of_weights(other) != _kinds_of_weights(WEIGHTS)
    assert _kinds_of_weights(Sum((other,))) != _kinds_of_weights(Sum((WEIGHTS,)))
