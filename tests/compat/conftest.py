import json

import pytest
from compat.snapshots import restore_home


@pytest.fixture
def ids(home, monkeypatch):
    """Restores the home that Habilis 0.1.0 made, and gives its conversations' ids."""
    monkeypatch.delenv("HABILIS_DATABASE_URL", raising=False)
    restore_home(home)
    return json.loads((home / "conversations.json").read_text())
