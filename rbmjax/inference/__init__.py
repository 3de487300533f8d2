"""The verbs that ask a model of any family, each on an exact sum or the annealer."""
