import socket
import ssl

import pytest
import trustme
from sandbox.support import QuietHandler, serving, tool

from habilis.errors import Outage, ToolError
from habilis.sandbox import Access
from habilis.sandbox.hosts import AllowedHosts, Target, is_public

FETCH = tool("""
    from urllib.request import urlopen
    def fetch(url: str, body: str = ""):
        return urlopen(url, body.encode() or None, timeout=20).read().decode()
""")
SPEAK = tool("""
    import os, socket
    def speak(request: str):
        port = int(os.environ["HTTP_PROXY"].rpartition(":")[2])
        with socket.create_connection(("127.0.0.1", port)) as proxy:
            proxy.sendall(request.encode())
            return proxy.makefile().read()
""")


class Site(QuietHandler):
    """Serves as an origin, and as a company's proxy for plain HTTP."""

    def do_GET(self):
        self.server.seen.append((self.path, dict(self.headers)))
        if "/to/" in self.path:
            self.reply(302, Location=self.path.partition("/to/")[2])
        else:
            self.reply(503 if self.path.endswith("/down") else 200, b"hello" * 100_000)

    def do_POST(self):
        self.reply(200, self.rfile.read(int(self.headers["Content-Length"])))

    def do_CONNECT(self):
        self.server.seen.append((self.path, dict(self.headers)))
        self.reply(502)


@pytest.fixture
def site():
    with serving(Site) as server:
        server.host = f"api.test:{server.port}"
        server.access = Access(internal_hosts=(server.host,))
        yield server


async def test_a_granted_host_is_reached(call, site):
    assert await call(FETCH, site.access, url=f"http://{site.host}/a?b=1") == "hello" * 100_000
    assert site.seen[0][0] == "/a?b=1"
    assert (
        await call(FETCH, site.access, url=f"http://{site.host}", body="円" * 99999) == "円" * 99999
    )


async def test_tls_works_with_the_users_authority_and_its_key_stays_out(
    call, tmp_path, monkeypatch
):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("api.test").configure_cert(tls)
    with serving(Site, tls) as server:
        url, access = (
            f"https://api.test:{server.port}",
            Access(internal_hosts=(f"api.test:{server.port}",)),
        )
        with pytest.raises(ToolError, match="CERTIFICATE_VERIFY_FAILED"):
            await call(FETCH, access, url=url)
        bundle = tmp_path / "company.pem"
        bundle.write_bytes(authority.private_key_pem.bytes() + authority.cert_pem.bytes())
        monkeypatch.setenv("SSL_CERT_FILE", str(bundle))
        assert await call(FETCH, access, url=url) == "hello" * 100_000
    read = tool("import os\ndef read(): return open(os.environ['SSL_CERT_FILE']).read()")
    assert "PRIVATE KEY" not in await call(read, access)


@pytest.mark.parametrize("access", [Access(), Access(hosts=("other.test",))])
async def test_an_ungranted_host_is_named_and_never_dialled(call, unconfined, site, access):
    url = f"http://127.0.0.1:{site.port}"
    assert unconfined(FETCH, url=url)
    with pytest.raises(ToolError, match=r"sandbox refused.*127\.0\.0\.1"):
        await call(FETCH, access, url=url)
    assert len(site.seen) == 1


async def test_a_redirect_does_not_widen_the_grant(call, unconfined, site, looked_up):
    here = f"http://127.0.0.1:{site.port}"
    assert unconfined(FETCH, url=f"{here}/to/{here}/")
    with pytest.raises(ToolError, match=r"other\.test:\d+ is not among the granted hosts"):
        await call(FETCH, site.access, url=f"http://{site.host}/to/http://other.test:{site.port}/")
    assert "other.test" not in looked_up


async def test_a_name_that_resolves_to_a_private_address_must_be_internal(call, site):
    with pytest.raises(ToolError, match="resolves to a private address"):
        await call(FETCH, Access(hosts=(site.host,)), url=f"http://{site.host}")
    assert not site.seen
    address = f"127.0.0.1:{site.port}"
    assert await call(FETCH, Access(hosts=(address,)), url=f"http://{address}")


@pytest.mark.parametrize("access", [Access(), Access(hosts=("api.test",))])
async def test_a_swallowed_refusal_is_still_known(sandbox, access):
    quiet = tool("""
        import contextlib, urllib.request
        def quiet():
            with contextlib.suppress(OSError):
                urllib.request.urlopen("https://other.test/")
    """)
    with sandbox.workspace() as workspace:
        assert await sandbox.call(quiet, {}, workspace, access) is None
        assert workspace.refused_hosts == ["other.test"]


async def test_a_host_that_is_down_is_an_outage_and_a_bug_is_not(call, site):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = f"api.test:{closed.getsockname()[1]}"
        with pytest.raises(Outage, match=f"could not reach {host}"):
            await call(FETCH, Access(internal_hosts=(host,)), url=f"https://{host}")
    with pytest.raises(Outage, match="answered 503"):
        await call(FETCH, site.access, url=f"http://{site.host}/down")
    with pytest.raises(ToolError, match="unknown url type") as raised:
        await call(FETCH, site.access, url="nonsense")
    assert not isinstance(raised.value, Outage)


async def test_a_client_that_ignores_the_proxy_is_told_what_to_use(call, site):
    direct = tool("import socket\ndef direct(): socket.create_connection(('api.test', 80))")
    with pytest.raises(ToolError, match="honours HTTPS_PROXY"):
        await call(direct, site.access)


async def test_the_companys_proxy_is_used_and_its_password_stays_outside(
    call, site, monkeypatch, looked_up
):
    for variable in ("HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.setenv(variable, f"http://me:p%40ss@127.0.0.1:{site.port}")
    access = Access(hosts=("*.shop.test",))
    assert await call(FETCH, access, url="http://a.shop.test/x")
    with pytest.raises(Outage, match="the proxy answered 502"):
        await call(FETCH, access, url="https://a.shop.test/x")
    assert [place for place, _ in site.seen] == ["http://a.shop.test/x", "a.shop.test:443"]
    assert {headers["Proxy-Authorization"] for _, headers in site.seen} == {"Basic bWU6cEBzcw=="}
    assert "a.shop.test" not in looked_up
    assert "p%40ss" not in await call(tool("import os\ndef f(): return str(os.environ)"), access)
    monkeypatch.setenv("NO_PROXY", "api.test")
    await call(FETCH, site.access, url=f"http://{site.host}/direct")
    assert site.seen[-1][0] == "/direct"


async def test_one_connection_carries_one_plain_request_to_the_granted_name(call, monkeypatch):
    class Recorder(Site):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.connection.settimeout(0.2)
            try:
                rest = self.rfile.read1()
            except TimeoutError:
                rest = b""
            self.reply(200, self.headers["Host"].encode() + b"|" + rest)

    request = "GET http://{}/ HTTP/1.1\r\nHost: other.test\r\n\r\n"
    with serving(Recorder) as company:
        monkeypatch.setenv("HTTP_PROXY", f"127.0.0.1:{company.port}")
        both = request.format("api.test") + request.format("other.test")
        assert (await call(SPEAK, Access(hosts=("api.test",)), request=both)).endswith(
            "\napi.test|"
        )


@pytest.mark.parametrize(
    "head",
    [
        "GET / HTTP/1.1",
        "CONNECT {}/x HTTP/1.1",
        "GET http://{}/ HTTP/1.1\r\nA: b\nHost: other.test",
        "POST http://{}/ HTTP/1.1\r\nTransfer-Encoding: chunked",
        "POST http://{}/ HTTP/1.1\r\nContent-Length: -1",
    ],
)
async def test_a_malformed_request_goes_nowhere(call, site, head):
    reply = await call(SPEAK, site.access, request=head.format(site.host) + "\r\n\r\n")
    assert reply.startswith("HTTP/1.1 400")
    assert not site.seen


@pytest.mark.parametrize("host", ["*", "a.*.test", "https://api.test", "api.test:99999", ""])
async def test_a_malformed_grant_is_refused(call, host):
    with pytest.raises(ToolError, match="granted host is not valid"):
        await call(FETCH, Access(hosts=(host,)), url="")


@pytest.mark.parametrize(
    ("grant", "asked", "covered"),
    [
        ("api.test", "API.test.:443", True),
        ("api.test", "api.test:22", False),
        ("api.test:8443", "api.test:443", False),
        ("api.test", "x.api.test:443", False),
        ("*.api.test", "x.y.api.test:80", True),
        ("*.api.test", "api.test:80", False),
        ("*.api.test", "xapi.test:80", False),
        ("*.0.0.1", "127.0.0.1:80", False),
        ("例え.test", "xn--r8jz45g.test:80", True),
    ],
)
def test_what_a_grant_covers(grant, asked, covered):
    assert AllowedHosts([grant]).allows(Target.parse(asked, 0)) is covered


def test_private_addresses_are_known_in_every_spelling():
    plain = [
        "127.0.0.1",
        "10.1.2.3",
        "169.254.1.1",
        "100.64.0.1",
        "0.0.0.0",
        "224.0.0.1",
        "fe80::1",
    ]
    wrapped = ["::1", "::ffff:10.1.2.3", "::10.1.2.3", "64:ff9b::a01:203", "2002:a01:203::"]
    assert not any(map(is_public, plain + wrapped))
    assert all(map(is_public, ["11.1.2.3", "64:ff9b::b01:203", "2600::1"]))
