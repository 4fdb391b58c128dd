import pytest

from sot.methods.running import tier


@pytest.fixture
def without_retracing(monkeypatch):
    """The first unit meets every case, however many of them take exits."""
    monkeypatch.setattr(tier, "STALE", 1 << 60)
    monkeypatch.setattr(tier, "HOT", 1 << 60)
    monkeypatch.setattr(tier, "_EXITS", 1 << 60)
