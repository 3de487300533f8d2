"""The deep belief network's parameters, and checks that they fit together."""

import itertools
from collections.abc import Sequence

import jax
from flax import struct
from jax import Array

from rbmjax._core.checks import check_count
from rbmjax._core.printing import Brief, model_summary
from rbmjax._core.registry import register_type
from rbmjax.rbm.energies import hidden_field
from rbmjax.rbm.labelled import Labelled, count_labels
from rbmjax.rbm.model import RBM, check_rbm
from rbmjax.units.parts import describe
from rbmjax.units.protocol import Units


@register_type
class DBN(Brief):
    """A stack of RBMs, from the visible layer up (Hinton, Osindero and Teh 2006).

    p(v, h1, ..., hL) = p(v | h1) p(h1 | h2) ... p_top(h(L-1), hL)

    `layers[-1]` is the undirected top. Each lower RBM lends its downward conditional to p, and
    its upward one to q, which stands in for the posterior. `DBN((rbm,))` is that RBM.

    Attributes:
        recognition: Once q is untied from p, an RBM for each layer below the top, whose upward
            conditional q uses instead.
        num_labels: The number of classes, or 0. The top RBM's visible layer is then a `Concat`
            that ends in one categorical site, the label.
    """

    layers: tuple[RBM, ...]
    recognition: tuple[RBM, ...] | None = None
    num_labels: int = struct.field(pytree_node=False, default=0)

    @property
    def visible(self) -> Units:
        """The units of the data's columns, without the label."""
        return downward(self)[0].visible

    def _summary(self) -> str:
        words = describe_layers(self)
        return model_summary(self, words if self.recognition is None else [*words, "untied"])


def describe_layers(dbn: DBN) -> list[str]:
    words = [describe(dbn.visible), *(describe(rbm.hidden) for rbm in dbn.layers)]
    return [*words, f"{dbn.num_labels} labels"] if dbn.num_labels else words


def downward(dbn: DBN) -> tuple[RBM, ...]:
    """The layers, with any labels cut from the top."""
    *lower, top = dbn.layers
    return (*lower, Labelled.split(top).rbm if dbn.num_labels else top)


def upward(dbn: DBN) -> tuple[RBM, ...]:
    """`downward`, but with q's RBMs below the top."""
    *lower, top = downward(dbn)
    return (*(dbn.recognition or lower), top)


def top_log_f(dbn: DBN, x: Array, allowed_labels: Array | None = None) -> Array:
    """-F(x) in the top RBM, with any label summed out."""
    top = downward(dbn)[-1]
    own_energy = top.visible.energy(x.astype(top.dtype))
    return top_cgf(dbn, hidden_field(top, x), allowed_labels) - own_energy


def top_cgf(dbn: DBN, field: Array, allowed_labels: Array | None = None) -> Array:
    """G(field) of the top layer, with a label summed out over the classes that it may have."""
    top = dbn.layers[-1]
    if not dbn.num_labels:
        return top.hidden.cgf(field)
    return jax.nn.logsumexp(Labelled.split(top).logits_at(field), axis=-1, b=allowed_labels)


def with_layers(dbn: DBN, first_layer: int, layers: Sequence[RBM]) -> DBN:
    """The DBN with these RBMs from `first_layer` up, each serving both p and q again."""
    stop = first_layer + len(layers)

    def spliced(old: Sequence[RBM]) -> tuple[RBM, ...]:
        return (*old[:first_layer], *layers, *old[stop:])[: len(old)]

    stays_untied = dbn.recognition is not None and first_layer > 0
    recognition = spliced(dbn.recognition or ()) if stays_untied else None
    return dbn.replace(layers=spliced(dbn.layers), recognition=recognition)


def check_dbn(dbn: DBN) -> None:
    if not isinstance(dbn, DBN):
        raise TypeError(
            f"dbn is a {type(dbn).__name__}, but must be a DBN. For one RBM, use rj.DBN((rbm,))."
        )
    if not isinstance(dbn.layers, Sequence) or not dbn.layers:
        raise ValueError("dbn.layers must be a tuple of at least one RBM, as in rj.DBN((rbm,)).")
    for index, layer in enumerate(dbn.layers):
        check_rbm(layer, f"layers[{index}]")
    if dbn.num_labels and count_labels(dbn.layers[-1]) != dbn.num_labels:
        raise ValueError(
            f"num_labels is {dbn.num_labels}, but the top RBM has "
            f"{describe(dbn.layers[-1].visible)} visible units, which must be a Concat that ends "
            f"in 1 x {dbn.num_labels} Categorical. Build it with rj.dbn.add_labels."
        )
    if dbn.recognition is not None:
        _check_recognition(dbn.recognition, dbn.layers[:-1])
    for index, (lower, upper) in enumerate(itertools.pairwise(downward(dbn))):
        if describe(lower.hidden) != describe(upper.visible):
            raise ValueError(
                f"layers[{index}] has {describe(lower.hidden)} hidden units, but "
                f"layers[{index + 1}] has {describe(upper.visible)} visible units. "
                "Make them equal or, to stack on pooled maps, use rj.init_conv_dbn."
            )


def _check_recognition(recognition: Sequence[RBM], lower: Sequence[RBM]) -> None:
    if not isinstance(recognition, Sequence) or len(recognition) != len(lower):
        raise ValueError(
            f"recognition must be a tuple of {len(lower)} RBMs, one for each layer below the top. "
            "Make it with rj.dbn.untie."
        )
    for index, pair in enumerate(zip(recognition, lower, strict=True)):
        check_rbm(pair[0], f"recognition[{index}]")
        ours, theirs = (f"{describe(rbm.visible)} to {describe(rbm.hidden)}" for rbm in pair)
        if ours != theirs:
            raise ValueError(
                f"recognition[{index}] joins {ours} units, but layers[{index}] joins {theirs}. "
                "Make them equal."
            )


def check_first_layer(dbn: DBN, first_layer: int) -> None:
    check_count("first_layer", first_layer, least=0)
    if first_layer >= len(dbn.layers):
        raise ValueError(
            f"first_layer is {first_layer}, but the model's layers are numbered 0 to "
            f"{len(dbn.layers) - 1}. To fine-tune without stacking, fit rj.dbn.untie(dbn) with "
            "fine_tune=True."
        )
