import pytest

from rbmjax.couplings import edges


@pytest.fixture(autouse=True)
def few_edges_count_as_sparse(monkeypatch):
    """Models that can be enumerated would all run as matrices. The mask still does."""
    monkeypatch.setattr(edges, "_COST_OF_AN_EDGE", 2)
