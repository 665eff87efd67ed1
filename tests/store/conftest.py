import pytest
from samples import runtime


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, monkeypatch):
    monkeypatch.delenv("HABILIS_DATABASE_URL", raising=False)
    if request.param == "postgres":
        monkeypatch.setenv("HABILIS_DATABASE_URL", request.getfixturevalue("postgres"))
    return runtime().database
