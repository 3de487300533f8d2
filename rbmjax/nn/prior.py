"""An RBM as the prior of a network's codes."""

import jax
from jax import Array

from rbmjax._core.checks import check_count
from rbmjax._core.memory import check_chains_fit, check_steps_fit
from rbmjax._core.nnx import nnx, values_of
from rbmjax.data.arguments import compiled
from rbmjax.data.arrays import ArrayInput
from rbmjax.kernels.keys import split
from rbmjax.likelihood.probability import surrogate_log_prob
from rbmjax.rbm.model import RBM, check_rbm, in_one_dtype
from rbmjax.sampling.chains import chain_ends
from rbmjax.sampling.gibbs import gibbs, take_steps

_FIRST_SWEEPS = 100


class Prior(nnx.Module):
    """An RBM whose arrays are `nnx.Param`s, with persistent Gibbs chains that no optimiser touches.

    Args:
        key: A random key, for the chains' start.
        rbm: The model to start from. Its visible units are the codes.
        num_chains: Persistent chains.

    Examples:
        >>> prior = rj.nn.Prior(key, rj.init_rbm(key, 3, 2), num_chains=8)
        >>> prior.update_chains(key, num_steps=5)
        >>> prior.log_prob(jnp.array([[0.1, 0.9, 1.0]])).shape
        (1,)
    """

    def __init__(self, key: Array, rbm: RBM, *, num_chains: int = 128) -> None:
        check_rbm(rbm)
        check_count("num_chains", num_chains)
        check_chains_fit("num_chains", num_chains, rbm)
        rbm = in_one_dtype(rbm)
        self.params = nnx.data(jax.tree.map(nnx.Param, rbm))
        self.chains = _Chains(chain_ends(key, rbm, num_chains, _FIRST_SWEEPS))

    @property
    def rbm(self) -> RBM:
        """The model as it is now, for the rest of the library."""
        return values_of(self.params)

    def update_chains(self, key: Array, *, num_steps: int = 1) -> None:
        """Move the chains by this many sweeps. Call it before each update, with a new key."""
        check_steps_fit("num_steps", num_steps)
        self.chains[...] = _swept(key, jax.lax.stop_gradient(self.rbm), self.chains[...], num_steps)

    def log_prob(self, z: ArrayInput) -> Array:
        """`rj.surrogate_log_prob` of states that may be relaxed. Its value lacks the true log Z."""
        return surrogate_log_prob(self.rbm, z, samples=self.chains[...])


class _Chains(nnx.Variable):
    pass


@compiled("num_steps")
def _swept(key: Array, rbm: RBM, v: Array, num_steps: int) -> Array:
    sampler = gibbs()
    return take_steps(sampler, split(key, num_steps), rbm, sampler.init(key, rbm, v), None).v
