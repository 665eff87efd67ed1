"""Repairing tools with hosts and secrets, against a loopback server that each test starts."""

import json
import os

import pytest
from library.stock import fix
from samples import add, direct, fenced, header, runtime, use
from sandbox.support import QuietHandler, serving

from habilis import Allow
from habilis.testing import call

SECRET = "s3cret-value"
SOURCE = '''
import json, os, urllib.request

def fetch(item):
    url = f"http://HOST/{item}?key={os.environ['SHOP_KEY']}"
    return json.load(urllib.request.urlopen(url))["FIELD"]

def price(item: str) -> int:
    """An item's price."""
    return fetch(item)
'''
TESTS = """
from price import price
import pytest

@pytest.mark.parametrize("yen", [1, 2])
def test_price(monkeypatch, yen):
    monkeypatch.setattr("price.fetch", lambda *args: yen)
    assert price("tea") == yen
"""


class Shop(QuietHandler):
    def do_GET(self):
        self.server.seen.append(self.path)
        reply = {self.server.field: 120, "asked": self.path, "next_token": "issued-by-shop"}
        self.reply(200, json.dumps(reply).encode())


@pytest.fixture
def shop(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    runtime().toolset.secrets.set("SHOP_KEY", SECRET)
    with serving(Shop) as server:
        server.host, server.field = f"127.0.0.1:{server.port}", "yen"
        server.allow = Allow(hosts=(server.host,), secrets=("SHOP_KEY",))
        yield server


def source(shop, field, read_only):
    top = header(hosts=[shop.host], secrets=["SHOP_KEY"], read_only=read_only or "false")
    return top + SOURCE.replace("HOST", shop.host).replace("FIELD", field)


def repairing(team, shop, *steps, read_only, **options):
    staff = {"writer": [fenced(source(shop, "cost", read_only))], "examiner": [fenced(TESTS)]}
    return team(*steps, fix("It fails.", "price"), "ok", **staff, **options)


@pytest.mark.parametrize("read_only", [True, False])
async def test_the_writer_sees_the_masked_reply_only_if_the_call_is_safe_to_repeat(
    team, shop, read_only
):
    await add("price", source(shop, "yen", read_only), TESTS, allow=shop.allow)
    assert (await direct("price", {"item": "tea"})).status == "done"
    shop.field = "cost"
    steps = [use("price", item="tea")]
    crew = repairing(team, shop, *steps, read_only=read_only, approve=lambda _: "yes")
    await crew.agent.run("What does tea cost?")
    brief = crew.writer.requests[0].last
    assert ('"cost": 120' in brief, len(shop.seen)) == (read_only, 2 + read_only)
    assert SECRET not in brief and "issued-by-shop" not in brief
    assert (await direct("price", {"item": "tea"}, allow=shop.allow)).calls[0].result == 120


@pytest.mark.parametrize(("read_only", "questions"), [(True, 1), (False, 2)])
async def test_a_repair_asks_now_what_the_routines_next_run_would(team, shop, read_only, questions):
    await add("price", source(shop, "yen", read_only), TESTS, allow=shop.allow)
    plan = call("run_plan", code="price('tea')", keep_as="tea_price")
    await team(plan, "ok", approve=lambda _: "always").agent.run("go")
    crew = repairing(team, shop, read_only=read_only)
    result = await crew.agent.run("The shop has renamed yen to cost")
    assert "SHOP_KEY" in result.questions[0].text
    assert (await direct("tea_price", {})).status == "done"
    for _ in range(questions):
        result = await crew.agent.resume(result.conversation, {"c1": "yes"})
    shop.field = "cost"
    assert (result.status, (await direct("tea_price", {})).calls[0].result) == ("done", 120)
