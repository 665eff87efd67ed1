import json
from datetime import UTC, date, datetime
from urllib.parse import parse_qs, unquote, urlsplit

import icalendar
import pytest

from habilis.testing import call

KEY = "s3cret/+key=42"
EVENT = "BEGIN:VEVENT\nDTSTART:{start}\nSUMMARY:{text}\nATTENDEE;CN={name}:mailto:{to}\nEND:VEVENT"


def rest(url, **keys):
    return {"type": "rest", "url": url, **keys}


@pytest.fixture
def keyed(monkeypatch):
    monkeypatch.setenv("SLASH_GPT_ENV_SHOP", KEY)
    return {"appkey": "SHOP", "headers": {"Authorization": "Bearer {appkey}"}}


@pytest.fixture
def document(act, tmp_path):
    async def fill(template, mime_type="text/calendar", **arguments):
        (tmp_path / "template").write_text(template)
        action = {"type": "data_url", "template": "template", "mime_type": mime_type}
        return await act(action, **arguments)

    return fill


def content(finished):
    return unquote(finished.result.partition(",")[2])


async def test_a_template_fills_once_and_leaves_out_what_is_missing(act):
    action = {"type": "message_template", "message": "{{{a}}} {b:.1f} [{c}] {d}"}
    done = await act(action, a="{b.__class__}", b=2, d=["x"])
    assert done.result == "{{b.__class__}} 2.0 [] ['x']"
    assert "'b'" in (await act(action, b="two")).error


async def test_debug_shows_the_arguments_and_no_type_succeeds(act, manifest, play):
    assert (await act({"url": "ignored"})).result == "Success"
    agent, _ = play(manifest(does={"f": {"type": "debug"}}), call("f", a="あ"))
    assert json.loads((await agent.run("go")).answer) == {"a": "あ"}


async def test_arguments_stay_data_in_a_url(act, web):
    server, odd = web(), "a&admin=1#/ 東京%2e?{appkey}"
    done = await act(rest(server.url + "/店/{id}?q={q}&on={on}"), id="a/b?c", q=odd, on=True)
    url = urlsplit(server.seen[0].path)
    assert (url.path, done.result) == ("/%E5%BA%97/a%2Fb%3Fc", {"ok": True})
    assert parse_qs(url.query) == {"q": [odd], "on": ["true"]}


@pytest.mark.parametrize("piece", ["..", ".", "", "../admin", "a\\..\\b"])
async def test_an_argument_cannot_leave_its_path(act, web, piece):
    server = web()
    assert "path" in (await act(rest(server.url + "/users/{id}/posts"), id=piece)).error
    assert not server.seen


async def test_a_post_is_json_and_a_header_stays_one_line(act, web, keyed):
    server = web()
    keyed["headers"]["X-Name"] = "{name}"
    action = rest(server.url, method="POST", **keyed)
    await act(action, name="Ann", appkey="mine")
    assert "line break" in (await act(action, name="a\r\nX-Admin: 1")).error
    [seen] = server.seen
    assert (seen.method, json.loads(seen.body)) == ("POST", {"name": "Ann", "appkey": "mine"})
    assert (seen.headers["authorization"], seen.headers["x-name"]) == (f"Bearer {KEY}", "Ann")


@pytest.mark.parametrize("status", [200, 401])
async def test_an_echoed_key_reaches_neither_model_nor_journal(act, web, keyed, home, status):
    server = web(lambda seen: (status, json.dumps([seen.path, seen.headers["authorization"]]), {}))
    done = await act(rest(server.url + "/?key={appkey}", **keyed))
    assert str(done.error or done.result).count("[secret SLASH_GPT_ENV_SHOP]") == 2
    assert b"s3cret" not in b"".join(path.read_bytes() for path in home.glob("habilis.db*"))


async def test_a_key_goes_only_to_its_host(act, web, keyed, monkeypatch):
    server = web()
    action = rest(server.url, **keyed)
    monkeypatch.setenv("SLASH_GPT_ENV_SHOP", f"shop.example,{KEY}")
    assert "another host" in (await act(action)).error
    monkeypatch.delenv("SLASH_GPT_ENV_SHOP")
    monkeypatch.setenv("SHOP", KEY)
    assert "must set SLASH_GPT_ENV_SHOP" in (await act(action)).error
    monkeypatch.setenv("SLASH_GPT_ENV_SHOP", f"127.0.0.1,{KEY}")
    await act(action)
    assert [seen.headers["authorization"] for seen in server.seen] == [f"Bearer {KEY}"]


async def test_redirects_carry_no_key_and_stay_on_the_host(act, web, keyed):
    other = web()
    places = {"/away": other.url, "/old": "/new", "/loop": "/loop"}
    server = web(
        lambda r: (302, "", {"location": places[r.path]}) if r.path in places else (200, "here", {})
    )
    assert "not followed" in (await act(rest(server.url + "/away", **keyed))).error
    assert "not followed" in (await act(rest(server.url + "/away"))).error
    assert "not followed" in (await act(rest(server.url + "/old", **keyed))).error
    assert "more than 5" in (await act(rest(server.url + "/loop"))).error
    assert (await act(rest(server.url + "/old"))).result == "here"
    assert not other.seen


async def test_a_get_is_sent_once_and_its_reply_is_bounded(act, web, keyed, monkeypatch):
    silent = web(lambda seen: None)
    assert (await act(rest(silent.url + "/?key={appkey}", **keyed))).in_doubt
    assert len(silent.seen) == 1
    assert "4 MiB" in (await act(rest(web(lambda _: (200, "x" * 2**23, {})).url))).error
    monkeypatch.setattr("habilis.bots.actions.RestAction.timeout", 0.05)
    silent.delays["/"] = 0.3
    assert "Timed out" in (await act(rest(silent.url))).error


async def test_requests_go_through_the_proxy(act, web, monkeypatch):
    server, proxy = web(), web()
    monkeypatch.delenv("no_proxy", raising=False)
    monkeypatch.delenv("NO_PROXY", raising=False)
    monkeypatch.setenv("http_proxy", proxy.url)
    await act(rest("http://service.test/a"))
    await act(rest(server.url + "/b"))
    assert [seen.path for seen in proxy.seen] == ["http://service.test/a"]
    assert [seen.path for seen in server.seen] == ["/b"], "loopback is never proxied"


async def test_graphql_sends_queries_only(act, web):
    server = web()
    action, variables = {"type": "graphQL", "url": server.url}, {"id": '"} evil {'}
    await act(action, query="{ a }", variables=json.dumps(variables))
    await act(action, query="query Q { b }")
    assert "Only a query" in (await act(action, query=" mutation { drop }")).error
    assert [json.loads(seen.body) for seen in server.seen] == [
        {"query": "query { a }", "variables": variables},
        {"query": "query Q { b }"},
    ]
    server.reply = lambda _: (200, '{"errors": [{"message": "no field a"}]}', {})
    assert "no field a" in (await act(action, query="{ a }")).error


async def test_arguments_stay_data_in_a_calendar(document):
    text = "会議; a, b + c \\ 100%\nEND:VEVENT\nATTENDEE:mailto:x@example.com" + "長" * 80
    good = {"start": "2030-01-31T08:00:00+09:00", "text": text, "name": "Ann", "to": "a@b.example"}
    written = content(await document(EVENT, **good))
    event = icalendar.Event.from_ical(written)
    assert (event["SUMMARY"], event["ATTENDEE"]) == (text, "mailto:a@b.example")
    assert event["DTSTART"].dt == datetime(2030, 1, 30, 23, tzinfo=UTC)
    assert max(len(line.encode()) for line in written.split("\r\n")) <= 75
    all_day = content(await document(EVENT, **good | {"start": "2030-01-31"}))
    assert icalendar.Event.from_ical(all_day)["DTSTART"].dt == date(2030, 1, 31)
    for bad in ({"start": "2030-01-31T08:00"}, {"start": "soon"}, {"name": "a:b"}, {"to": "a\nb"}):
        assert "must" in (await document(EVENT, **good | bad)).error


async def test_other_documents_escape_for_their_type(document):
    page = await document("<p>{a}</p>", "text/html", a="<script>")
    data = await document('{{"a": "{a}"}}', "application/json", a='", "b": "')
    assert content(page) == "<p>&lt;script&gt;</p>"
    assert json.loads(content(data)) == {"a": '", "b": "'}
