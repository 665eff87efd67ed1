"""Every name, parameter, command, flag, JSON field and event type of Habilis 0.1.0 still exists."""

import json

import pytest
from compat.interface import PARTS
from compat.snapshots import read


@pytest.mark.parametrize("part", PARTS)
def test_nothing_is_gone(ids, part):
    released = json.loads(read("interface.json"))[part]
    assert sorted(set(released) - set(PARTS[part]())) == []
