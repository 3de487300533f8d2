"""The updates that train all of a DBN at once, with q untied from p."""

import dataclasses

import jax
import jax.numpy as jnp
from flax import struct
from jax import Array

from rbmjax._core.checks import check_count
from rbmjax._core.mesh import interleaved_rows
from rbmjax.data.batch import Batch
from rbmjax.dbn.bounds import resampled_states
from rbmjax.dbn.model import DBN, upward
from rbmjax.dbn.passes import draw_down, draw_up
from rbmjax.kernels.keys import split
from rbmjax.rbm.energies import visible_field
from rbmjax.rbm.model import RBM, transpose
from rbmjax.sampling.missing import fill_any
from rbmjax.training.contrastive import Contrastive
from rbmjax.training.descent import Descent, DescentState
from rbmjax.training.history import DeepState
from rbmjax.training.protocol import BatchTrainer, Info
from rbmjax.units.parts import log_conditional

NUM_SAMPLES = 10


class _Pairs(struct.PyTreeNode):
    """Examples from which a layer learns the distribution of `targets`, given `inputs`."""

    inputs: Array
    targets: Array
    weight: Array


class _UpDownState(DeepState):
    """Its parts are p's lower layers, then the top, then q's layers.

    Those are transposed, so that each lower part learns its visible layer given its hidden one.
    """

    num_labels: int = struct.field(pytree_node=False)

    @property
    def depth(self) -> int:
        return len(self.parts) // 2

    @property
    def model(self) -> DBN:
        rbms = tuple(part.rbm for part in self.parts)
        recognition = tuple(map(transpose, rbms[self.depth + 1 :]))
        return DBN(rbms[: self.depth + 1], recognition, self.num_labels)


@dataclasses.dataclass(frozen=True)
class UpDown(BatchTrainer):
    """A trainer of an untied DBN, whose batches end in any labels' one-hots."""

    top: Contrastive

    def init(self, key: Array, dbn: DBN, data: Array) -> _UpDownState:
        (up_key, top_key), q = split(key), dbn.recognition or ()
        v, one_hots = jnp.split(data.astype(dbn.layers[0].dtype), [dbn.visible.size], 1)
        states = draw_up(up_key, q, v)
        lower = map(self.top.start, dbn.layers[:-1], states)
        recognition = map(self.top.start, map(transpose, q), states[1:])
        top = self.top.init(top_key, dbn.layers[-1], jnp.hstack([states[-1], one_hots]))
        return _UpDownState((*lower, top, *recognition), dbn.num_labels)

    def update(self, key: Array, state: _UpDownState, batch: Batch) -> tuple[_UpDownState, Info]:
        dbn, depth, parts = state.model, state.depth, list(state.parts)
        fill_key, up_key, top_key, *down_keys = split(key, 3 + depth)
        width, observed = dbn.visible.size, batch.observed
        v, one_hots = jnp.split(batch.values.astype(dbn.layers[0].dtype), [width], axis=1)
        if observed is not None and depth:
            v = fill_any(fill_key, upward(dbn)[0], v, observed[:, :width])
        wake, info = self.wake_states(up_key, dbn, batch.replace(values=jnp.hstack([v, one_hots])))
        if observed is not None and depth:  # only a label can be missing at the top
            observed = jnp.hstack([jnp.ones(wake[-1].shape, bool), observed[:, width:] != 0])
            observed = observed if dbn.num_labels else None
        at_top = batch.replace(values=jnp.hstack([wake[-1], one_hots]), observed=observed)
        parts[depth], top_info, negative = self.top.update_with_samples(
            top_key, parts[depth], at_top
        )
        sleep = draw_down(down_keys, dbn.layers[:-1], negative[:, : wake[-1].shape[1]])

        weight = batch.normalized(v.dtype).weight
        even = jnp.full(len(negative), weight.sum() / len(negative))
        rule_of_q = dataclasses.replace(self.top, penalty=None)  # fresh draws cannot be overfitted
        info |= top_info | {"wake": 0.0, "sleep": 0.0}
        for i, j in enumerate(range(depth + 1, len(parts))):
            parts[i], log_p = _learn(self.top, parts[i], _Pairs(wake[i + 1], wake[i], weight))
            awake = _Pairs(wake[i] if i else v, wake[i + 1], weight)
            pairs = self.pairs_for_q(awake, _Pairs(sleep[i], sleep[i + 1], even))
            parts[j], log_q = _learn(rule_of_q, parts[j], pairs)
            info |= {"wake": info["wake"] + log_p, "sleep": info["sleep"] + log_q}
        return state.replace(parts=tuple(parts)), info

    def wake_states(self, key: Array, dbn: DBN, batch: Batch) -> tuple[list[Array], Info]:
        """The states to fit p to, from the data up. The batch's holes are filled for q to read."""
        return draw_up(key, upward(dbn)[:-1], batch.values[:, : dbn.visible.size]), {}

    def pairs_for_q(self, wake: _Pairs, sleep: _Pairs) -> _Pairs:
        return sleep


@dataclasses.dataclass(frozen=True)
class WakeSleep(UpDown):
    """Reweighted wake-sleep, which learns from one of several draws, chosen by its weight.

    That has the mean of the weighted gradient over all of them, at the cost of one.
    """

    num_samples: int = NUM_SAMPLES

    def __post_init__(self) -> None:
        check_count("num_samples", self.num_samples)

    def wake_states(self, key: Array, dbn: DBN, batch: Batch) -> tuple[list[Array], Info]:
        v, allowed_labels = jnp.split(batch.values, [dbn.visible.size], axis=1)
        if len(dbn.layers) == 1:
            return [v], {}
        observed = None
        if batch.observed is not None:
            observed, has_label = jnp.split(batch.observed != 0, [dbn.visible.size], axis=1)
            allowed_labels = jnp.where(has_label, allowed_labels, 1)
        states, ess = resampled_states(key, dbn, v, self.num_samples, observed, allowed_labels)
        return states, {"ess": jnp.sum(batch.normalized(v.dtype).weight * ess)}

    def pairs_for_q(self, wake: _Pairs, sleep: _Pairs) -> _Pairs:
        if self.num_samples == 1:  # its own draw has nothing to teach it
            return sleep
        both = jax.tree.map(lambda *rows: interleaved_rows(*rows)[0], wake, sleep)
        return both.replace(weight=both.weight / 2)


def _learn(rule: Descent, state: DescentState, pairs: _Pairs) -> tuple[DescentState, Array]:
    """Fit an RBM's p(v | h) to these pairs, and give its score on them."""
    batch, h = Batch(state.standard_v(pairs.targets), pairs.weight), state.standard_h(pairs.inputs)

    def loss(rbm: RBM) -> Array:
        log_p = log_conditional(rbm.visible, batch.values, visible_field(rbm, h))
        return -jnp.sum(batch.weight * log_p)

    state = state.centered_on(batch, h)
    value, gradient = state.value_and_gradient(loss)
    return rule.descend(state, gradient, batch), -value
