"""`fit`: the one host loop, with its defaults and its choice of the best model."""
