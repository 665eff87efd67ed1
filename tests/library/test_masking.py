"""A secret in the spellings that libraries and servers give it."""

import base64
import html
import json
from urllib.parse import quote

import pytest
from samples import add, direct, header

from habilis import Allow
from habilis.library.secrets import beginnings, masks, replace_in

SECRET = "s3/cr?t>é&~~~key"
MASK = "[secret KEY]"


def masked(value, secret=SECRET):
    return replace_in(value, masks({"KEY": secret}))


@pytest.mark.parametrize("login", ["u:{}", "us:{}", "use:{}", "{}:", "{}:x-oauth-basic"])
@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
@pytest.mark.parametrize("charset", ["utf-8", "latin-1"])
def test_a_secret_is_masked_at_any_offset_in_base64(login, encode, charset):
    before, mask, after = masked(encode(login.format(SECRET).encode(charset)).decode()).partition(
        MASK
    )
    assert mask == MASK
    # What is left is the rest of the login, and less than a character of the secret at each end.
    assert len((before + after).rstrip("=")) * 6 < len(login.format("")) * 8 + 16


@pytest.mark.parametrize(
    "spelling",
    [
        SECRET.encode().hex(),
        html.escape(SECRET),
        repr(SECRET.encode())[2:-1],
        json.dumps(SECRET)[1:-1].replace("/", "\\/"),
        quote(SECRET, safe="").lower(),
        quote(base64.b64encode(SECRET.encode()), safe=""),
    ],
)
def test_other_spellings_are_masked(spelling):
    assert masked(f"<{spelling}>") == f"<{MASK}>"


def test_a_secret_that_comes_back_as_a_number_is_masked():
    assert masked([12345678, 123456789, True], "12345678") == [MASK, 123456789, True]


def test_an_encoded_secret_that_is_cut_off_is_masked():
    message = f"Basic {base64.b64encode(f'me:{SECRET}'.encode()).decode()[:15]}…"
    assert replace_in(message, beginnings({"KEY": SECRET}, message)) == f"Basic bWU6{MASK}…"


async def test_a_tools_error_shows_no_login(monkeypatch):
    source = """
import base64, os

def log_in() -> None:
    "Fail, quoting the header."
    raise ValueError("Basic " + base64.b64encode(f"user:{os.environ['KEY']}".encode()).decode())
"""
    monkeypatch.setenv("KEY", SECRET)
    await add("log_in", header(secrets=["KEY"]) + source, allow=Allow(secrets=("KEY",)))
    assert (await direct("log_in", {})).error.splitlines()[0] == f"ValueError: Basic dXNlcjp{MASK}"
