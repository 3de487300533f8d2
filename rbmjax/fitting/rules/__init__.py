"""The rules that `fit` applies between stretches of training. None knows of another."""
