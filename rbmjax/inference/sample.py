"""`sample`: draws from an RBM."""

from jax import Array
from jax.sharding import Mesh

from rbmjax._core.mesh import takes_mesh
from rbmjax.data.arguments import CellMask, StartingStates, compiled
from rbmjax.inference.drawing import anneals, draw_rows, held_cells
from rbmjax.rbm.model import RBM, check_rbm
from rbmjax.sampling.chains import chain_ends, check_sampling, checked_start
from rbmjax.sampling.protocol import Sampler


@takes_mesh
@compiled("num_samples", "num_steps", "sampler")
def sample(
    key: Array,
    rbm: RBM,
    *,
    num_samples: int,
    num_steps: int = 1000,
    sampler: Sampler | None = None,
    start: StartingStates = None,
    clamp: CellMask = None,
    mesh: Mesh | None = None,
) -> Array:
    """Draw from p(v), or from p(v | the clamped cells), with each mode in its true share.

    The draws are exact where a layer is cheap to sum. Otherwise chains anneal from inside each
    mode, and their ends are drawn by weight. With a `sampler`, or a `start` that nothing clamps,
    they are the ends of plain, independent Markov chains. The counts and the sampler are static.

    Args:
        key: A random key.
        rbm: The model.
        num_samples: The number of draws.
        num_steps: The most sweeps that a chain may spend. A plain one takes them all.
        sampler: The Markov chain for plain chains, such as `rj.gibbs()`.
        start: `(visible,)` for all draws, or `(num_samples, visible)`. Without it, plain chains
            start below random hidden units.
        clamp: True at the cells that keep their value in `start`. The others may be NaN there.
        mesh: It splits the chains, and any second axis the hidden units.

    Returns:
        States of shape `(num_samples, visible)`.

    Examples:
        >>> rj.sample(key, rj.init_rbm(key, 3, 2), num_samples=4).shape
        (4, 3)
    """
    check_rbm(rbm)
    check_sampling(num_samples, num_steps, rbm)
    starts = checked_start(start, clamp, num_samples, rbm.visible.size)
    if anneals(num_steps, sampler, start, clamp):
        return draw_rows(key, rbm, num_samples, num_steps, held_cells(start, clamp))
    return chain_ends(key, rbm, num_samples, num_steps, sampler, starts, clamp)
