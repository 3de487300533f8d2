"""Pictures. Each function draws on `ax`, or on a new pyplot figure, and returns the axes."""

from rbmjax.plot.curves import annealing, history
from rbmjax.plot.marginals import marginals
from rbmjax.plot.rows import chain, filters, hidden_activity, projection, samples
from rbmjax.plot.sites import contacts, logo

__all__ = [
    "annealing",
    "chain",
    "contacts",
    "filters",
    "hidden_activity",
    "history",
    "logo",
    "marginals",
    "projection",
    "samples",
]
