"""A server's "try again later" inside TLS, where only the tool's exception shows the status."""

import ssl

import pytest
import trustme
from sandbox.support import QuietHandler, real_lock, serving, tool

from habilis.errors import Outage, ToolError
from habilis.sandbox import Access

CLIENTS = {
    "urllib.request": "urllib.request.urlopen(url)",
    "requests": "requests.get(url).raise_for_status()",
    "httpx": "httpx.get(url).raise_for_status()",
}
HANDLING = """
    import urllib.request
    def get(url: str):
        try:
            urllib.request.urlopen(url)
        except OSError as error:
            {}
"""


class Status(QuietHandler):
    def do_GET(self):
        self.server.seen.append(self.path)
        self.reply(int(self.path[1:]))


@pytest.fixture
def failure(call, tmp_path, monkeypatch):
    """The type of error that a tool ends in when an HTTPS server answers it with a status."""
    authority = trustme.CA()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("api.test").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))

    async def failure(program, status):
        host = f"api.test:{server.port}"
        with pytest.raises(ToolError) as raised:
            await call(program, Access(internal_hosts=(host,)), url=f"https://{host}/{status}")
        assert server.seen.pop() == f"/{status}"
        return raised.type

    with serving(Status, tls) as server:
        yield failure


@pytest.mark.parametrize("client", CLIENTS)
async def test_a_clients_status_error_is_an_outage_if_the_server_says_to_try_later(failure, client):
    lock = "" if client == "urllib.request" else real_lock("requests", "httpx")
    get = tool(f"import {client}\ndef get(url: str): {CLIENTS[client]}", lock)
    expected = dict.fromkeys((429, 502, 503, 504), Outage) | {404: ToolError, 500: ToolError}
    assert {status: await failure(get, status) for status in expected} == expected


@pytest.mark.parametrize(
    ("handler", "expected"),
    [
        ("raise ValueError('no quote') from error", Outage),
        ("return misspelt", ToolError),
        ("raise ValueError(str(error)) from None", ToolError),
        ("raise type('HTTPError', (Exception,), {'code': 503})()", ToolError),
        ("error.code = None; raise", ToolError),
        ("error.code = 404; raise error from error", ToolError),
    ],
)
async def test_only_the_error_itself_or_a_stated_cause_counts(failure, handler, expected):
    assert await failure(tool(HANDLING.format(handler)), 503) is expected


@pytest.mark.parametrize("access", [Access(), Access(internal_hosts=("api.test",))])
async def test_a_status_error_is_no_outage_if_no_host_was_reached(call, access):
    invent = tool("""
        from urllib.error import HTTPError
        def invent():
            raise HTTPError("https://api.test", 503, "Unavailable", None, None)
    """)
    with pytest.raises(ToolError, match="503") as raised:
        await call(invent, access)
    assert raised.type is ToolError
