"""Scoring a model on the host, exactly where that is cheap."""
