"""Networks that start from a DBN."""

import jax
import jax.numpy as jnp
from jax import Array

from rbmjax import couplings
from rbmjax._core.checks import check_count, check_width
from rbmjax._core.nnx import nnx, values_of
from rbmjax.data.arrays import ArrayInput, as_array, refuse_missing
from rbmjax.dbn.model import DBN, check_dbn, downward, upward
from rbmjax.rbm.labelled import Labelled, mean_over_labels
from rbmjax.rbm.model import RBM, transpose
from rbmjax.rbm.rescaling import rescale
from rbmjax.tables.naming import names_of
from rbmjax.tables.table import Table
from rbmjax.units.base import UnitsBase
from rbmjax.units.parts import log_conditional
from rbmjax.units.scaling import Scaling


class Layer(nnx.Module):
    """An RBM's upward mean as a layer: sigmoid(bias + x @ kernel) for Bernoulli units.

    `kernel` and the arrays of `units` are its parameters. For real-valued units they act on
    standardized values, so that one learning rate suits any scale of data. With `has_label`, the
    last visible site is a label, which is no input and is summed out.
    """

    def __init__(self, rbm: RBM, *, has_label: bool = False) -> None:
        label = Labelled.split(rbm) if has_label else None
        rbm = rbm if label is None else label.rbm
        below, above = Scaling.of(rbm.visible), Scaling.of(rbm.hidden)
        self.scalings = nnx.data(jax.tree.map(_Constant, (below, above)))
        standard = rescale(rbm, below.inverse, above.inverse)
        self.kernel = nnx.data(jax.tree.map(nnx.Param, standard.weights))
        self.units = nnx.data(jax.tree.map(nnx.Param, standard.hidden))
        if label is not None:
            # Standardizing h moves a share of the label's weights into its bias.
            bias = label.bias + couplings.down(label.weights, above.origin)
            weights = couplings.scaled(label.weights, 1, above.spread)
            parameters = jax.tree.map(nnx.Param, (bias, weights))
        self.label = nnx.data(None if label is None else parameters)

    def __call__(self, x: Array) -> Array:
        units, (_, above), field = values_of(self.units), values_of(self.scalings), self._field(x)
        if self.label is None:
            return above.origin + above.spread * units.mean(field)
        return above.origin + above.spread * mean_over_labels(units, field, *values_of(self.label))

    def _log_prob(self, x: Array, y: Array) -> Array:
        """log p(y | x), for units without a label beside them."""
        units, (_, above) = values_of(self.units), values_of(self.scalings)
        standard = log_conditional(units, above.standardize(y), self._field(x))
        return standard - jnp.log(above.spread).sum()

    def _field(self, x: Array) -> Array:
        kernel = values_of(self.kernel)
        check_width("x", x, kernel.shape[0])
        return couplings.products(kernel, kernel.dtype).up(
            values_of(self.scalings)[0].standardize(x)
        )


class _Encoder(nnx.Module):
    def __init__(self, dbn: DBN) -> None:
        check_dbn(dbn)
        top = Layer(dbn.layers[-1], has_label=bool(dbn.num_labels))
        self.encoder = nnx.List([*map(Layer, upward(dbn)[:-1]), top])
        # For reading frames: the columns' names and labels, without the arrays.
        visible, names = dbn.visible, names_of(dbn.visible)
        reader = (
            Table((), visible.columns) if isinstance(visible, Table) else UnitsBase(_names=names)
        )
        self.table = nnx.static(reader if isinstance(visible, Table) or names else None)

    def encode(self, x: ArrayInput) -> Array:
        """The top layer's activations, which start out as those of `rj.dbn.encode`."""
        x = as_array("x", x, self.table)
        refuse_missing("x", x)
        for layer in self.encoder:
            x = layer(x)
        return x


class Classifier(_Encoder):
    """A DBN's upward pass in `encoder`, then a linear `head`. A call gives the classes' logits.

    If the top layer is pooled, the head reads its pooled units.
    """

    _block_size = 1

    def __init__(self, key: Array, dbn: DBN, num_classes: int) -> None:
        super().__init__(dbn)
        check_count("num_classes", num_classes)
        top = dbn.layers[-1]
        self._block_size = getattr(top.hidden, "pool", 1) ** 2
        width = top.hidden.size // self._block_size
        self.head = nnx.Linear(width, num_classes, param_dtype=top.dtype, rngs=nnx.Rngs(key))

    def __call__(self, x: ArrayInput) -> Array:
        codes = self.encode(x)
        blocks = codes.shape[-1] // self._block_size, self._block_size
        return self.head(codes.reshape(*codes.shape[:-1], *blocks).sum(axis=-1))


class Autoencoder(_Encoder):
    """A DBN unrolled into `encoder` and `decoder`. A call gives the rows' reconstructions."""

    def __init__(self, dbn: DBN) -> None:
        super().__init__(dbn)
        self.decoder = nnx.List([Layer(transpose(rbm)) for rbm in reversed(downward(dbn))])

    def __call__(self, x: ArrayInput) -> Array:
        return self.decode(self.encode(x))

    def decode(self, codes: Array) -> Array:
        """The visible means, which start out as those of `rj.dbn.decode`."""
        return self.decoder[-1](self._last_input(codes))

    def loss(self, x: ArrayInput) -> Array:
        """-log p(x | its codes) for each row: for Bernoulli units, the cross-entropy."""
        x = as_array("x", x, self.table)
        return -self.decoder[-1]._log_prob(self._last_input(self.encode(x)), x)

    def _last_input(self, codes: Array) -> Array:
        for layer in self.decoder[:-1]:
            codes = layer(codes)
        return codes


def classifier(key: Array, dbn: DBN, num_classes: int) -> Classifier:
    """A network with the DBN's upward weights, and a new random head of `num_classes` logits.

    Args:
        key: A random key.
        dbn: The model.
        num_classes: The number of logits.

    Returns:
        An NNX module that maps `(..., visible)` to `(..., num_classes)`.

    Examples:
        >>> rj.nn.classifier(key, rj.init_dbn(key, (3, 2, 2)), 10)(np.eye(3)).shape
        (3, 10)
    """
    return Classifier(key, dbn, num_classes)


def autoencoder(dbn: DBN) -> Autoencoder:
    """The DBN unrolled, with its two halves untied (Hinton and Salakhutdinov 2006).

    The codes are the top layer's means, so Gaussian units there give linear codes.

    Args:
        dbn: The model.

    Returns:
        An NNX module that maps `(..., visible)` to the same shape.

    Examples:
        >>> rj.nn.autoencoder(rj.init_dbn(key, (3, 2, 2))).encode(np.eye(3)).shape
        (3, 2)
    """
    return Autoencoder(dbn)


class _Constant(nnx.Variable):
    """State that no optimiser touches."""
