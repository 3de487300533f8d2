"""Deep belief networks: growing them, inference, sampling and likelihoods."""

from rbmjax.dbn.bounds import elbo, log_joint, log_prob
from rbmjax.dbn.exact import exact_elbo, exact_log_prob, exact_posterior_kl
from rbmjax.dbn.model import add_layer
from rbmjax.dbn.passes import decode, encode, sample

__all__ = [
    "add_layer",
    "decode",
    "elbo",
    "encode",
    "exact_elbo",
    "exact_log_prob",
    "exact_posterior_kl",
    "log_joint",
    "log_prob",
    "sample",
]
