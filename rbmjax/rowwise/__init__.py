"""Training the `RowwiseRBM`, at a cost that grows with the observed cells."""

from rbmjax.rowwise import family

__all__ = ["family"]
