"""The libraries that tools lean on most, under the real filter."""

import pytest
import yahoo
from sandbox.support import QuietHandler, real_lock, serving, tool

from habilis.errors import Outage, ToolError
from habilis.sandbox import Access

QUOTE = """
    import yfinance

    def quote(symbol: str):
        ticker = yfinance.Ticker(symbol)
        close = ticker.history(period="5d", raise_errors=True)["Close"].iloc[-1]
        info = ticker.info
        return [close, ticker.fast_info["last_price"], info["currentPrice"], info["currency"]]
"""


@pytest.fixture(scope="module")
def lock():
    return real_lock("pandas", "openpyxl", "matplotlib", "requests", "pillow", "pypdf")


async def test_pandas_and_openpyxl(sandbox, lock):
    total = tool(
        """
        import pandas as pd

        def total(file):
            pd.read_csv(file, encoding="cp932").to_excel("book.xlsx")
            return pd.read_excel("book.xlsx").groupby("店")["円"].sum().to_dict()
        """,
        lock,
    )
    with sandbox.workspace() as workspace:
        (file := workspace.inputs / "a.csv").write_text("店,円\na,1\nb,2\na,3", encoding="cp932")
        assert await sandbox.call(total, {"file": str(file)}, workspace) == {"a": 4, "b": 2}
    tests = """
from total import total
def test_it(tmp_path):
    (tmp_path / "a.csv").write_text("店,円\\na,1", encoding="cp932")
    assert total(tmp_path / "a.csv") == {"a": 1}
"""
    assert (await sandbox.test(total, tests)).passed


async def test_matplotlib_pillow_and_pypdf(sandbox, lock):
    chart = tool(
        """
        import matplotlib.pyplot as plt
        from PIL import Image
        from pypdf import PdfReader

        def chart():
            plt.figure(figsize=(2, 1)).gca().set_title("Sales")
            plt.savefig("chart.png", dpi=100)
            plt.savefig("chart.pdf")
            return [Image.open("chart.png").size, PdfReader("chart.pdf").pages[0].extract_text()]
        """,
        lock,
    )
    with sandbox.workspace() as workspace:
        size, text = await sandbox.call(chart, {}, workspace)
        assert sorted(file.name for file in workspace.work.iterdir()) == ["chart.pdf", "chart.png"]
        assert (workspace.work / "chart.png").read_bytes().startswith(b"\x89PNG")
    assert size == [200, 100]
    assert "Sales" in text


async def test_numpy_draws_new_numbers_in_each_call(call, lock):
    draw = tool("import numpy.random\ndef draw(): return numpy.random.rand()", lock)
    assert await call(draw) != await call(draw)


async def test_requests(call, lock):
    class Hello(QuietHandler):
        def do_GET(self):
            self.reply(200, b"[1]")

    get = tool("import requests\ndef get(url: str): return requests.get(url).json()", lock)
    with serving(Hello) as server:
        access = Access(internal_hosts=(f"api.test:{server.port}",))
        assert await call(get, access, url=f"http://api.test:{server.port}") == [1]
    with pytest.raises(ToolError, match=r"other\.test is not among the granted hosts"):
        await call(get, access, url="https://other.test")


async def test_yfinance_through_the_proxy(call, monkeypatch, looked_up):
    quote, access = tool(QUOTE, real_lock("yfinance")), Access(hosts=("*.yahoo.com",))
    with yahoo.serve() as stand_in:
        for name, value in stand_in.environ.items():
            monkeypatch.setenv(name, value)
        assert await call(quote, access, symbol="AAPL") == [231.5, 231.5, 231.5, "USD"]
        assert await call(quote, access, symbol="7203.T") == [2890, 2890, 2890, "JPY"]
        assert any("/chart/7203.T" in url for url in stand_in.seen)
        stand_in.down = True
        with pytest.raises(Outage, match=r"yahoo\.com"):
            await call(quote, access, symbol="AAPL")
    assert set(looked_up) <= {"127.0.0.1"}


async def test_numpys_and_pandass_times_come_back_as_times(call, lock):
    times = tool(
        """
        import numpy as np, pandas as pd

        def times():
            day, fine = "2026-01-05", "2026-01-05T00:00:00.000000001"
            return {
                "scalars": [np.datetime64(day, "ns"), pd.Timestamp(day), np.datetime64(day)],
                "array": np.array([[day, "NaT"]], "datetime64[ns]"),
                "records": np.array([(day, 1)], [("at", "datetime64[ns]"), ("n", int)]),
                "keys": {pd.Timestamp(day, tz="Asia/Tokyo"): pd.NaT},
                "fine": [np.datetime64(fine), pd.Timestamp(fine)],
                "durations": [np.timedelta64(90 * 10**9, "ns"), pd.Timedelta(seconds=90)],
            }
        """,
        lock,
    )
    midnight = "2026-01-05T00:00:00"
    assert await call(times) == {
        "scalars": [midnight, midnight, "2026-01-05"],
        "array": [[midnight, None]],
        "records": [[midnight, 1]],
        "keys": {f"{midnight}+09:00": None},
        "fine": [f"{midnight}.000000001"] * 2,
        "durations": ["PT90S"] * 2,
    }
