"""Connections, limits, proxies and certificates."""

import asyncio
import gzip
import socket
import ssl
import subprocess
import sys
from base64 import b64encode
from contextlib import suppress

import pytest
import trustme
from models.stub import Answer, ask, chat_stream, error, hello, reply_of, start, unfinished_stream

from habilis.errors import ModelError, UsageError
from habilis.events import Retrying
from habilis.models import transport
from habilis.models.endpoint import Endpoint
from habilis.testing import ScriptedModel, serve
from habilis.transcript import Reply


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_events_in_every_form_split_at_any_two_places(newline):
    body = b"\xef\xbb\xbfdata: a\n\n: data: no\n\nevent: e\ndata:b\ndata: c\nid: 1\n\n\ndata: d\n\n"
    body = body.replace(b"\n", newline)
    for first in range(1, len(body)):
        for second in range(first + 1, len(body)):
            parser = transport.EventParser()
            chunks = body[:first], body[first:second], body[second:]
            assert [e for chunk in chunks for e in parser.feed(chunk)] == [b"a", b"b\nc", b"d"]


async def test_one_connection_serves_many_runs(stub):
    server = await stub(chat_stream({"content": "Hi"}), error(500), hello("chat"))
    for stream in (True, False, False):
        await ask(server.open("chat"), stream)
    assert len(server.handlers) == 1


async def test_a_connection_that_the_server_closed_is_replaced_quietly(stub):
    server = await stub(hello("chat"))
    await ask(server.open("chat"))
    server.handlers[0].cancel()
    assert [type(piece) for piece in await ask(server.open("chat"))] == [Reply]


async def test_200_runs_are_in_flight_at_once(stub):
    server = await stub(Answer(unfinished_stream("chat"), end="stall"))
    runs = [server.open("chat").reply(stream=True) for _ in range(200)]
    async with asyncio.timeout(30):
        for run in runs:
            await anext(run)
    assert len(server.handlers) == 200
    for run in runs:
        await run.aclose()


async def test_closing_the_generator_frees_the_connection(stub):
    server = await stub(Answer(unfinished_stream("chat"), end="stall"))
    pieces = server.open("chat").reply(stream=True)
    await anext(pieces)
    await pieces.aclose()
    await asyncio.wait_for(server.hung_up.wait(), 10)


@pytest.mark.parametrize("end", ["unsent", "stall"])
async def test_cancelling_frees_the_connection(stub, end):
    server = await stub(Answer("{", end=end))
    task = asyncio.create_task(ask(server.open("chat")))
    while not server.seen:
        await asyncio.sleep(0.01)
    task.cancel()
    await asyncio.wait_for(server.hung_up.wait(), 10)
    assert task.cancelled()


@pytest.mark.parametrize("end", ["unsent", "stall"])
async def test_silence_times_out(stub, monkeypatch, end):
    monkeypatch.setattr(transport, "SILENCE_SECONDS", 0.1)
    pieces = (await stub(Answer(": wait\n\n", end=end))).open("chat").reply(stream=True)
    retrying = await anext(pieces)
    await pieces.aclose()
    assert isinstance(retrying, Retrying) and "timed out" in retrying.reason


async def test_a_stream_that_is_kept_alive_without_end_times_out(stub, monkeypatch):
    monkeypatch.setattr(transport, "SILENCE_SECONDS", 1)
    monkeypatch.setattr(transport, "TOTAL_SECONDS", 0)
    pieces = (await stub(Answer([b": wait\n\n"] * 10**6))).open("chat").reply(stream=True)
    retrying = await asyncio.wait_for(anext(pieces), 20)
    await pieces.aclose()
    assert "timed out" in retrying.reason


async def test_a_stream_left_open_after_its_last_event_does_not_hang(stub):
    server = await stub(Answer(chat_stream({"content": "Hi"}), end="stall"))
    assert (await asyncio.wait_for(reply_of(server.open("chat"), True), 10)).text == "Hi"


async def test_a_server_that_is_not_there(provider):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/v1"
        with pytest.raises(ModelError, match=f"the connection to {url} failed"):
            await ask(start(provider, url))


@pytest.mark.parametrize(
    ("opening", "filling", "status", "complaint"),
    [
        (b"{", b"x", 200, "response is larger"),
        (b" ", b" ", 200, "response is larger"),
        (b"no", b"x", 500, "response is larger"),
        (b"data: ", b"x", 200, "event is larger"),
        (b":", b":" * 1022 + b"\n\n", 200, "stream is longer"),
    ],
    ids=["body", "white space", "error", "event", "stream"],
)
async def test_sizes_are_bounded(stub, monkeypatch, opening, filling, status, complaint):
    monkeypatch.setattr(transport, "MAX_STREAM_BYTES", 20 * 2**20)
    packed = gzip.compress(opening + filling * (33 * 2**20 // len(filling)), 1)
    server = await stub(Answer([packed], status, {"content-encoding": "gzip"}))
    with pytest.raises(ModelError, match=complaint):
        await ask(server.open("chat"), stream=True)
    assert len(server.seen) == 1


MANY_LOOPS = """
import asyncio, sys, threading
from habilis.models import connect, KEY_VARIABLES
from habilis.transcript import Message

model = connect("chat:m", base_url=sys.argv[1], environ={})
model.open("", [])
assert not {"aiohttp", "genai_prices"} & sys.modules.keys()

async def run():
    context = model.open("", [])
    context.append(Message("Hello"))
    print([piece async for piece in context.reply(stream=False)][-1].text)

asyncio.run(run())
asyncio.run(run())
thread = threading.Thread(target=asyncio.run, args=(run(),))
thread.start()
thread.join()
forever = asyncio.new_event_loop()
threading.Thread(target=forever.run_forever, daemon=True).start()
asyncio.run_coroutine_threadsafe(run(), forever).result()
if sys.argv[2] == "by hand":
    for closed in (True, False, True):
        loop = asyncio.new_event_loop()
        loop.run_until_complete(run())
        if closed:
            loop.close()
"""


@pytest.mark.parametrize(
    ("loops", "warnings", "runs"), [("tidy", "always", 4), ("by hand", "ignore", 7)]
)
def test_nobody_has_to_close_anything(loops, warnings, runs):
    with serve(ScriptedModel(*["Hi"] * runs)) as url:
        command = [sys.executable, "-W", warnings, "-c", MANY_LOOPS, url, loops]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.stdout, done.stderr) == ("Hi\n" * runs, "")


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "ALL_PROXY"])
async def test_a_proxy_is_used_with_its_password(stub, variable):
    proxy = await stub(hello("chat", "Proxied"))
    environ = {variable: f"me:secret@127.0.0.1:{proxy.port}", "NO_PROXY": "example.com,0.0.1.5"}

    assert (
        await reply_of(start("chat", "http://model.test/v1", environ=environ))
    ).text == "Proxied"
    assert proxy.seen[0].line.startswith("POST http://model.test/v1/chat/completions")
    assert proxy.seen[0].headers["proxy-authorization"].endswith(b64encode(b"me:secret").decode())


@pytest.mark.parametrize(
    ("no_proxy", "exempt"),
    [
        ("*", True),
        ("a.test, 192.0.2.7", True),
        ("192.0.2.0/24", True),
        ("192.0.2.7:81", True),
        ("192.0.2.7:82", False),
        ("", False),
    ],
)
def test_no_proxy(no_proxy, exempt):
    environ = {"HTTP_PROXY": "http://proxy.test", "NO_PROXY": no_proxy}
    assert (Endpoint("http://192.0.2.7:81", "", "", environ).proxy is None) == exempt


async def test_a_loopback_model_is_never_sent_through_a_proxy(stub):
    server, proxy = await stub(hello("chat")), await stub(hello("chat", "Proxied"))
    environ = {"HTTP_PROXY": proxy.url}
    assert (await reply_of(server.open("chat", environ=environ))).text == "Hi"


async def test_netrc_is_not_read(stub, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login me password secret")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    server = await stub(hello("chat"))
    await ask(server.open("chat"))
    assert "authorization" not in server.seen[0].headers


@pytest.fixture
async def secure(stub, tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1", "model.test").configure_cert(tls)
    server = await stub(hello("chat"), tls=tls)
    server.ca_file = str(tmp_path / "ca.pem")
    authority.cert_pem.write_to_path(server.ca_file)
    yield server
    await server.stop()
    await asyncio.sleep(0.05)  # TLS takes a round trip to close


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"])
async def test_a_private_authority_is_trusted_only_when_named(secure, variable):
    assert (await reply_of(secure.open("chat", environ={variable: secure.ca_file}))).text == "Hi"
    with pytest.raises(ModelError, match="set SSL_CERT_FILE"):
        await anext(secure.open("chat").reply(stream=False))


async def test_a_missing_ca_file_is_named(secure):
    with pytest.raises(UsageError, match=r"ca\.pem\.gone"):
        await ask(secure.open("chat", environ={"SSL_CERT_FILE": f"{secure.ca_file}.gone"}))


async def test_https_is_tunnelled_and_the_proxy_never_sees_the_key(secure):
    heads = []

    async def copy(reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", secure.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    proxy = await asyncio.start_server(tunnel, "127.0.0.1", 0)
    address = f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
    environ = {"HTTPS_PROXY": address, "SSL_CERT_FILE": secure.ca_file}
    reply = await reply_of(
        start("chat", "https://model.test", api_key="sk-0123456789", environ=environ)
    )
    proxy.close()

    assert reply.text == "Hi"
    assert heads[0].startswith("CONNECT model.test:443") and "sk-" not in heads[0]


async def test_a_proxy_that_refuses_does_not_show_its_password(secure, stub):
    proxy = await stub(Answer("", 407))
    environ = {"HTTPS_PROXY": f"http://me:secret@127.0.0.1:{proxy.port}"}
    with pytest.raises(ModelError, match="the proxy answered 407") as raised:
        await ask(start("chat", "https://model.test/v1", environ=environ))
    assert "secret" not in str(raised.value)
