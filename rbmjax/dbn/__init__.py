"""Deep belief networks: growing them, inference, sampling, fine-tuning and likelihoods."""

from rbmjax.dbn import family as family
from rbmjax.dbn.bounds import elbo, log_joint, log_prob
from rbmjax.dbn.building import add_labels, add_layer, untie
from rbmjax.dbn.exact import exact_elbo, exact_log_prob, exact_posterior_kl
from rbmjax.dbn.passes import decode, encode, label_log_prob, sample
from rbmjax.dbn.wake_sleep import up_down

__all__ = [
    "add_labels",
    "add_layer",
    "decode",
    "elbo",
    "encode",
    "exact_elbo",
    "exact_log_prob",
    "exact_posterior_kl",
    "label_log_prob",
    "log_joint",
    "log_prob",
    "sample",
    "untie",
    "up_down",
]
