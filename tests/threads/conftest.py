import pytest

from runwire.search import finding, indexer
from runwire.store.search import matching, volumes


@pytest.fixture
def small_index(monkeypatch):
    """A handful of threads then need volumes, several stretches, and the full-text index."""
    monkeypatch.setattr(volumes, "_ROWS", 4)
    monkeypatch.setattr(matching, "_STRETCH_THREADS", 2)
    monkeypatch.setattr(finding, "_RARE_ROWS", 8)
    monkeypatch.setattr(indexer, "_GATHER_SECONDS", 0.01)
