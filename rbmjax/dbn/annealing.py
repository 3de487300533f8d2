"""A DBN's likelihood by annealing its hidden layers."""

from jax import Array
from jax.typing import ArrayLike

from rbmjax.data.arrays import ArrayInput
from rbmjax.data.support import checked_states
from rbmjax.dbn.model import DBN, check_dbn
from rbmjax.inference import sums
from rbmjax.likelihood.estimate import Estimate


def annealed_log_prob(
    key: Array,
    dbn: DBN,
    v: ArrayInput,
    *,
    log_z: ArrayLike,
    num_chains: int = 16,
    num_steps: int = 100,
) -> Estimate:
    """log p(v) by annealing the hidden layers, as `rj.score` does, with each row's error.

    The mean weight has no bias, so its log errs low. The counts are static.

    Args:
        key: A random key.
        dbn: The model.
        v: Visible states, of shape `(..., visible)`.
        log_z: As in `elbo`. Its own error is not in the result's.
        num_chains: Chains for each row.
        num_steps: The longest that they anneal.

    Returns:
        An `Estimate` whose arrays have shape `(...)`.

    Examples:
        >>> dbn = rj.init_dbn(key, (3, 2, 2))
        >>> estimate = rj.dbn.annealed_log_prob(key, dbn, [1, 0, 1], log_z=np.log(16))
        >>> round(float(estimate.value), 1)
        -2.1
    """
    check_dbn(dbn)
    v = checked_states("v", v, dbn.visible)
    return sums.annealed_log_prob(key, dbn, v, log_z, num_chains, num_steps)
