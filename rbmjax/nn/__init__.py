"""Flax NNX modules, to train in a loop of your own: an RBM as a prior, and networks from a DBN."""

from rbmjax._core.nnx import nnx as nnx
from rbmjax.nn.networks import Autoencoder, Classifier, Layer, autoencoder, classifier
from rbmjax.nn.prior import Prior

__all__ = ["Autoencoder", "Classifier", "Layer", "Prior", "autoencoder", "classifier"]
