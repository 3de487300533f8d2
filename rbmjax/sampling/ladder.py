"""The snapshots that trajectory tempering keeps."""

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from rbmjax._core.registry import register_type
from rbmjax.rbm.energies import hidden_field
from rbmjax.rbm.model import RBM, check_rbm
from rbmjax.rbm.sweep import Conditionals, product_dtype
from rbmjax.sampling.exchange import Rungs, from_rung
from rbmjax.tables.naming import named_like


@register_type
class Ladder(struct.PyTreeNode):
    """Snapshots of a model in training, from independent units up.

    Attributes:
        rbms: One RBM whose arrays have the snapshots on a leading axis. The first has weights
            of zero, so that its log Z is known.
        steps: The step of the sampler at which each was taken; for a blend, its parents' mean.
        log_z: The running estimate of each one's log Z.
    """

    rbms: RBM
    steps: Array
    log_z: Array

    def rung(self, index: int) -> RBM:
        """One snapshot. The last is the model as the sampler last saw it."""
        return jax.tree.map(lambda stack: stack[index], self.rbms)

    def __repr__(self) -> str:
        return f"Ladder(weights={getattr(self.rbms.weights, 'shape', None)}, steps={self.steps})"


def check_ladder(ladder: Ladder, rbm: RBM | None = None) -> None:
    if not isinstance(ladder, Ladder):
        raise TypeError(
            f"ladder is of type {type(ladder).__name__}, but must be the history.ladder of a run "
            "with rj.trajectory_tempering(); for a DBN, history.ladder[-1]. A run with another "
            "sampler has None, so sample its model with rj.gibbs or rj.parallel_tempering."
        )
    if len({jnp.shape(x)[:1] for x in jax.tree.leaves(ladder)}) != 1:
        raise ValueError(
            "ladder's arrays differ in their number of rungs. Cut or extend them all alike, as "
            "jax.tree.map does."
        )
    if rbm is not None:
        check_rbm(rbm)
        if (shape := jax.eval_shape(Ladder.rung, ladder, 0).weights.shape) != rbm.weights.shape:
            raise ValueError(
                f"ladder has weights of shape {shape}, but the model has "
                f"{rbm.weights.shape}. Pass the ladder from this model's own training."
            )
        if len({jax.tree.structure(x.weights) for x in (ladder.rbms, rbm)}) > 1:
            raise ValueError(
                "ladder joins other pairs of units than the model does. Pass the model that it was "
                "trained with, not its rj.to_dense."
            )


def with_last_rung(ladder: Ladder, rbm: RBM) -> Ladder:
    """The ladder with `rbm` as its last rung."""
    rbms = named_like(ladder.rbms, rbm)
    rbms = jax.tree.map(lambda stack, x: stack.astype(x.dtype).at[-1].set(x), rbms, rbm)
    return ladder.replace(rbms=rbms, log_z=ladder.log_z.astype(rbm.dtype))


def snapshot_rungs(ladder: Ladder) -> Rungs:
    def conditionals(rbm: RBM) -> Conditionals:
        return Conditionals(rbm.visible, rbm.hidden, rbm.weights, dtype=product_dtype(rbm))

    def hidden_fields(v: Array, shift: int) -> Array:
        return jax.vmap(hidden_field)(ladder.rbms, from_rung(v, shift))

    return Rungs(ladder.rbms, conditionals, hidden_fields)
