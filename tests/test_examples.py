import json
import runpy
import sys
from pathlib import Path

import yahoo
from samples import fenced, header, use

from habilis import Library
from habilis.testing import call

EXAMPLES = Path(__file__).parents[1] / "examples"
QUOTE = '''
import yfinance

def fetch(symbol):
    info = yfinance.Ticker(symbol).fast_info
    return {"price": info["last_price"], "currency": info["currency"]}

def stock_quote(symbol: str) -> str:
    """A stock's price (株価) and currency."""
    return "{price} {currency}".format(**fetch(symbol))
'''
QUOTE_TESTS = """
from stock_quote import stock_quote
import pytest

@pytest.mark.parametrize("price", [1.5, 2.0])
def test_quote(monkeypatch, price):
    monkeypatch.setattr("stock_quote.fetch", lambda *args: {"price": price, "currency": "EUR"})
    assert stock_quote("X") == f"{price} EUR"
"""


def run(name):
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")


def echo(request):
    return request.last


def test_calculator(served, capsys):
    model, *_ = served(
        *(call("add", a=3, b=5), echo),
        *(lambda request: call("multiply", a=float(request.items[-2].text), b=2), echo),
        *(call("multiply", a=6, b=7), lambda request: call("add", a=20, b=float(request.last))),
        *(lambda request: call("subtract", a=float(request.last), b=35), echo),
        *(call("divide", a=1, b=0), echo),
    )
    run("calculator.py")
    answers = capsys.readouterr().out.splitlines()[1::2]
    assert [float(each) for each in answers[:3]] == [8, 16, 27]
    assert "ZeroDivisionError" in answers[3] and "language" in model.requests[0].system


def test_stock_quote_with_the_real_yfinance(served, capsys, monkeypatch, habilis):
    needs = {"packages": ["yfinance"], "hosts": ["*.yahoo.com"]}
    order = call(
        "make_tool",
        name="stock_quote",
        signature="(symbol: str) -> str",
        requirement="Price and currency.",
        needs=needs,
        first_call={"symbol": "AAPL"},
    )
    again = use("stock_quote", symbol="7203.T"), echo
    draft = fenced(header(**needs, read_only=True) + QUOTE)
    model, writer, _ = served(
        order, echo, *again, *again, writer=[draft], examiner=[fenced(QUOTE_TESTS)]
    )
    asked = []
    monkeypatch.setattr("builtins.input", lambda text: asked.append(text) or "y")
    with yahoo.serve() as stand_in:
        for name, value in stand_in.environ.items():
            monkeypatch.setenv(name, value)
        run("stock_quote.py")
        tomorrow = habilis("run", "トヨタは？", "--json").json
    printed = capsys.readouterr().out
    assert "231.5 USD" in printed and "2890.0 JPY" in printed
    assert len(asked) == 1 and "yfinance" in asked[0] and "*.yahoo.com" in asked[0]
    assert tomorrow["calls"][0]["result"] == "2890.0 JPY" and len(writer.requests) == 1
    assert model.requests[-2].tools[-1].name == "stock_quote"


def test_a_library_tool_in_pydantic_ai(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["with_pydantic_ai.py"])
    run("with_pydantic_ai.py")
    assert json.loads(capsys.readouterr().out) == {"tax": 0}  # Its test model passes yen=0.
    [use] = Library(toolset="example").runs_sync("tax")
    assert (use.calls, use.failures) == (1, 0)
    assert "tax" not in sys.modules


def test_the_demo_builds_then_reuses(habilis):
    ran = habilis("demo")
    assert ran.code == 0 and "recorded" in ran.out
    assert ran.err.count("kept as version 1") == 1 and "(reused, version 1)" in ran.err
    assert ran.err.count("0 failed") == 2
