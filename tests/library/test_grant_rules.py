"""What must be asked for, and what is remembered, as tables of cases."""

import pytest
from msgspec.structs import replace

from habilis import Allow
from habilis.errors import NotAdmitted
from habilis.library import Needs
from habilis.library.grants import Grant, Missing, merge, missing, package_name
from habilis.sandbox.hosts import checked_host, is_plainly_private

SHOP, KEY, DATA, LOCAL = ("shop.example",), ("KEY",), ("/data/books",), ("localhost:8000",)
NOTHING, NO_FLAGS = Missing(), Allow()
MISSING = {
    "no needs": (Grant(), Needs(), NO_FLAGS, True, NOTHING),
    "all new": (
        Grant(),
        Needs(("pandas>2",), SHOP, KEY),
        NO_FLAGS,
        True,
        Missing(("pandas>2",), SHOP, secrets=KEY),
    ),
    "all held": (
        Grant(("py-yaml",), SHOP, secrets=KEY, write=DATA),
        Needs(("Py_YAML>=6",), SHOP, KEY),
        NO_FLAGS,
        False,
        NOTHING,
    ),
    "all in flags": (
        Grant(write=DATA),
        Needs(("pandas",), SHOP, KEY, read_only=True),
        Allow(("*.example",), packages=("Pandas",), secrets=KEY, write=("/data",)),
        True,
        NOTHING,
    ),
    "new code keeps packages and hosts, but no secret or folder": (
        Grant(("pandas",), SHOP, secrets=KEY, write=DATA),
        Needs(("pandas",), SHOP, KEY),
        NO_FLAGS,
        True,
        Missing(secrets=KEY, folders=DATA),
    ),
    "an extra": (Grant(("a",)), Needs(("a[all]",)), NO_FLAGS, False, Missing(("a[all]",))),
    "extras respelled": (Grant(("a[y, x]",)), Needs(("a[x,y]",)), NO_FLAGS, False, NOTHING),
    "a new claim to only read": (
        Grant(hosts=SHOP),
        Needs(hosts=SHOP, read_only=True),
        NO_FLAGS,
        False,
        Missing(hosts=SHOP),
    ),
    "that claim dropped": (
        Grant(hosts=SHOP, read_only=True),
        Needs(hosts=SHOP),
        NO_FLAGS,
        False,
        NOTHING,
    ),
    "another port": (
        Grant(hosts=SHOP),
        Needs(hosts=("shop.example:443", "shop.example:22")),
        NO_FLAGS,
        False,
        Missing(hosts=("shop.example:22",)),
    ),
    "localhost held as public": (
        Grant(hosts=LOCAL),
        Needs(hosts=LOCAL),
        Allow(hosts=LOCAL),
        False,
        Missing(private_hosts=LOCAL),
    ),
    "localhost in its flag": (
        Grant(),
        Needs(hosts=LOCAL),
        Allow(internal_hosts=LOCAL),
        True,
        NOTHING,
    ),
}


@pytest.mark.parametrize("case", MISSING)
def test_what_is_missing(case):
    held, needs, allow, changed, expected = MISSING[case]
    assert missing(held, needs, allow, changed=changed) == expected


SENDER = Grant(hosts=SHOP, always=True, source="old")
KEYED = replace(SENDER, secrets=KEY)
WRITER = Grant(write=DATA, update=DATA, always=True, source="old")
SENDS, USES_KEY = Needs(hosts=SHOP), Needs(hosts=SHOP, secrets=KEY)
# What is held, the needs, the code, what was just approved, whether testing, and what changes.
MERGED = {
    "nothing is stored for a plain tool": (Grant(), Needs(), "new", NOTHING, False, {}),
    "the same code": (KEYED, USES_KEY, "old", NOTHING, False, {}),
    "new code with only hosts": (SENDER, SENDS, "new", NOTHING, False, {"source": "new"}),
    "more needs": (
        SENDER,
        Needs(("A_b>1",), SHOP),
        "old",
        Missing(("A_b>1",)),
        False,
        {"packages": ("a-b",), "always": False},
    ),
    "new code with a secret": (
        KEYED,
        USES_KEY,
        "new",
        NOTHING,
        False,
        {"source": "new", "always": False},
    ),
    "new code with a folder": (
        WRITER,
        Needs(),
        "new",
        NOTHING,
        False,
        {"source": "new", "always": False, "update": ()},
    ),
    "a secret given up": (KEYED, SENDS, "new", NOTHING, False, {"source": "new", "secrets": ()}),
    "tests pass no secret on to new code": (KEYED, USES_KEY, "new", NOTHING, True, {}),
    "tests pass no folder on": (WRITER, Needs(), "new", NOTHING, True, {}),
    "a private host": (
        Grant(source="old"),
        Needs(hosts=LOCAL),
        "old",
        Missing(private_hosts=LOCAL),
        False,
        {"hosts": LOCAL, "internal_hosts": LOCAL},
    ),
    "a public host": (
        Grant(source="old"),
        SENDS,
        "old",
        Missing(hosts=SHOP),
        False,
        {"hosts": SHOP},
    ),
}


@pytest.mark.parametrize("case", MERGED)
def test_what_is_remembered(case):
    held, needs, source, approved, testing, changes = MERGED[case]
    merged = merge(held, needs, NO_FLAGS, source, approved=approved, testing=testing)
    assert merged == replace(held, **changes)


def test_a_flag_makes_only_the_tools_own_hosts_internal():
    allow = Allow(internal_hosts=(*SHOP, *LOCAL))
    assert merge(Grant(), SENDS, allow, "", approved=NOTHING, testing=False).internal_hosts == SHOP


@pytest.mark.parametrize(
    "host", ["a.example:99999", "a.example:0", f"{'a' * 64}.example", "[:::]", "*.com", "a.*.test"]
)
def test_a_host_that_could_never_be_called_cannot_be_declared(host):
    with pytest.raises(NotAdmitted):
        checked_host(host)


def test_which_hosts_are_private_by_their_spelling():
    private = ["localhost:1", "a.localhost", "wiki", "*.a.internal", "10.0.0.1", "[::1]:80"]
    public = ["shop.example", "localhost.example", "local.example", "*.shop.example"]
    assert [host for host in private + public if is_plainly_private(host)] == private


@pytest.mark.parametrize("text", ["alpha.tar.gz", "alpha beta", "alpha>", "alpha[]x", "é", "a@b"])
def test_a_package_that_could_never_be_installed_cannot_be_granted(text):
    with pytest.raises(NotAdmitted):
        package_name(text)
