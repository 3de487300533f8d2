"""Conditional RBMs: p(v | context), and sequences with their past frames as the context."""

from rbmjax.crbm import family as family
from rbmjax.crbm.model import given, with_encoder
from rbmjax.crbm.sampling import sample
from rbmjax.crbm.sequences import continuation, past_frames
from rbmjax.crbm.training import train

__all__ = ["continuation", "given", "past_frames", "sample", "train", "with_encoder"]
