"""`generate`: equilibrium samples of any model, or a warning."""

import math
from typing import Any

import numpy as np
from jax import Array
from jax.sharding import Mesh

from rbmjax._core.checks import check_count, check_steps
from rbmjax._core.memory import check_chains_fit
from rbmjax._core.mesh import off_the_mesh, shard, takes_mesh
from rbmjax._core.printing import warn
from rbmjax._core.random import numpy_generator, split_keys, systematic_draws
from rbmjax.data.arrays import check_finite_model, check_untraced
from rbmjax.evaluation.partition import mode_centres
from rbmjax.likelihood.modes import Annealed, anneal_in_modes, most_rounds
from rbmjax.rbm.family import as_model
from rbmjax.rbm.model import RBM
from rbmjax.sampling.chains import sample

_FIRST_STEPS, _LENGTHENING = 100, 3
_FEWEST_WANTED, _MOST_WANTED = 200, 5000  # effective chains
_LEAST_OF_WANTED = 1 / 4
_MOST_DRIFT = 0.2  # nats of log Z, from one anneal to the next, beyond their errors
_LAST_SWEEPS = 500


@takes_mesh
def generate(
    key: Array, model: Any, *, num_samples: int, max_steps: int = 3000, mesh: Mesh | None = None
) -> Array:
    """Draw rows from a model, with each of its modes in its true share.

    Chains anneal from inside each mode that `fit` noted, and from any that scattered chains find.
    Their ends are resampled by importance weight, and Gibbs sweeps then part the copies. The anneal
    grows until log Z has settled, and a warning tells if it never does. This runs on the host;
    under `jit`, or to hold some cells fixed, use `sample`.

    Args:
        key: A random key.
        model: An RBM, a DBN or a DBM. A label is summed out.
        num_samples: The number of rows.
        max_steps: The longest that the anneal may grow.
        mesh: Devices to split the work over, as in `fit`.

    Returns:
        States of shape `(num_samples, visible)`.

    Examples:
        >>> up = rj.Spin(jnp.zeros(20))
        >>> magnet = rj.RBM(up, rj.Spin(jnp.zeros(4)), jnp.ones((20, 4)))
        >>> round(float((rj.generate(key, magnet, num_samples=2000)[:, 0] > 0).mean()), 1)
        0.5
    """
    check_untraced("generate", "rj.sample", key, model)
    view = as_model(model)
    view = view.with_parameters(shard(view.parameters))
    check_finite_model(view.parameters)
    check_count("num_samples", num_samples)
    check_steps("max_steps", max_steps)
    check_chains_fit("num_samples", num_samples, rbm := view.undirected)
    centre_key, anneal_key, choice_key, sweep_key, down_key = split_keys(key, 5)
    centres = mode_centres(centre_key, as_model(model))
    wanted = min(max(2 * num_samples, _FEWEST_WANTED), _MOST_WANTED)
    annealed = _anneal_until_settled(anneal_key, rbm, centres, wanted, max_steps)
    rng = numpy_generator(choice_key)
    chosen = systematic_draws(np.exp(annealed.truncated), num_samples, rng.random())
    start = annealed.v[rng.permutation(chosen)]
    ends = sample(sweep_key, rbm, num_samples=num_samples, num_steps=_LAST_SWEEPS, start=start)
    return off_the_mesh(view.from_undirected(down_key, ends))


def _anneal_until_settled(
    key: Array, rbm: RBM, centres: np.ndarray | None, wanted: int, max_steps: int
) -> Annealed:
    """Each anneal is checked against a shorter one, which also tells how many chains it needs."""
    steps, (key, own_key) = min(_FIRST_STEPS, max_steps), split_keys(key)
    annealed = anneal_in_modes(own_key, rbm, centres, steps // _LENGTHENING)
    while True:
        shorter, (key, own_key) = annealed, split_keys(key)
        # No more work in all than two rounds of the longest anneal.
        most = min(most_rounds(rbm), max(2 * max_steps // steps, 1))
        rounds = min(math.ceil(shorter.num_rounds * wanted / shorter.truncated_ess), most)
        annealed = anneal_in_modes(own_key, rbm, centres, steps, rounds)
        error = 2 * math.hypot(shorter.stderr, annealed.stderr)
        drift = abs(annealed.log_z - shorter.log_z)
        has_chains = min(annealed.truncated_ess, 4 * annealed.ess) >= _LEAST_OF_WANTED * wanted
        if has_chains and drift <= _MOST_DRIFT + error:
            return annealed
        if steps >= max_steps:
            warn(
                f"generate could not reach equilibrium in {steps} steps: the samples rest on "
                f"{annealed.ess:.0f} effective chains, and log Z last moved by {drift:.2f} nats. "
                f"The modes may have the wrong shares. Raise max_steps above {max_steps}."
            )
            return annealed
        steps = min(_LENGTHENING * steps, max_steps)
