"""A stand-in for Yahoo Finance, good enough for the real yfinance. Its prices are invented.

It poses as a company's proxy that inspects TLS, so the environment alone sends a program to it:

    with yahoo.serve() as stand_in:
        subprocess.run(["habilis", ...], env=os.environ | stand_in.environ)

It dials nothing, so `environ` also tells uv to take yfinance from a cache filled beforehand.
"""

import contextlib
import json
import ssl
import tempfile
import time
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import trustme
from sandbox.support import UV_CACHE, QuietHandler, real_lock, serving

QUOTES = {
    "AAPL": {"price": 231.5, "currency": "USD", "zone": "America/New_York", "name": "Apple Inc."},
    "7203.T": {"price": 2890.0, "currency": "JPY", "zone": "Asia/Tokyo", "name": "Toyota Motor"},
}
_DAY = 86400


@contextlib.contextmanager
def serve():
    """Yields the server: `environ`, `seen` (the URLs asked for) and `down` (set it for 503s)."""
    real_lock("yfinance")
    authority = trustme.CA()
    with serving(_Proxy) as server, tempfile.TemporaryDirectory() as folder:
        server.down = False
        server.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("*.yahoo.com", "*.finance.yahoo.com").configure_cert(server.tls)
        bundle = Path(folder, "authority.pem")
        authority.cert_pem.write_to_path(bundle)
        proxies = ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy")
        server.environ = {
            **dict.fromkeys(proxies, f"http://127.0.0.1:{server.port}"),
            **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1,localhost"),
            **UV_CACHE,
            "SSL_CERT_FILE": str(bundle),
            "UV_OFFLINE": "1",
        }
        yield server


class _Proxy(QuietHandler):
    def do_CONNECT(self):
        if self.server.down or not self.path.endswith(".yahoo.com:443"):
            self.reply(503)
            return
        self.wfile.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        with self.server.tls.wrap_socket(self.connection, server_side=True) as tunnel:
            _Yahoo(tunnel, self.client_address, self.server)


class _Yahoo(QuietHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.seen.append(f"https://{self.headers['Host']}{self.path}")
        url = urlsplit(self.path)
        route, _, last = url.path.rpartition("/")
        symbol = parse_qs(url.query).get("symbols", [last])[0]
        if self.headers["Host"] == "fc.yahoo.com":
            self.reply(404, Set_Cookie="A3=stand-in; Domain=.yahoo.com; Path=/; Max-Age=86400")
        elif last == "getcrumb":
            self.reply(200, b"crumb")
        elif symbol in QUOTES and (answer := _ROUTES.get(route)):
            self._json(200, answer(symbol, QUOTES[symbol]))
        else:
            error = {"code": "Not Found", "description": "No data found, symbol may be delisted"}
            self._json(404, {"chart": {"result": None, "error": error}})

    def _json(self, status, body):
        self.reply(status, json.dumps(body).encode(), Content_Type="application/json")


def _chart(symbol, quote):
    times = [int(time.time()) - _DAY * back for back in (2, 1, 0)]
    prices = [quote["price"] - 2, quote["price"] - 1, quote["price"]]
    period = {"timezone": "UTC", "start": times[-1] - 3600, "end": times[-1] + 3600, "gmtoffset": 0}
    meta = {
        "symbol": symbol,
        "currency": quote["currency"],
        "exchangeName": "TEST",
        "instrumentType": "EQUITY",
        "firstTradeDate": times[0],
        "regularMarketTime": times[-1],
        "regularMarketPrice": prices[-1],
        "chartPreviousClose": prices[-2],
        "gmtoffset": 0,
        "timezone": "UTC",
        "exchangeTimezoneName": quote["zone"],
        "priceHint": 2,
        "currentTradingPeriod": dict.fromkeys(("pre", "regular", "post"), period),
        "tradingPeriods": [[period]],
        "dataGranularity": "1d",
        "validRanges": ["1d", "5d", "1mo", "3mo", "6mo", "1y", "2y", "5y", "10y", "ytd", "max"],
    }
    bars = dict.fromkeys(("open", "high", "low", "close"), prices) | {"volume": [1000] * 3}
    indicators = {"quote": [bars], "adjclose": [{"adjclose": prices}]}
    return _found("chart", {"meta": meta, "timestamp": times, "indicators": indicators})


def _quote(symbol, quote):
    fields = {"symbol": symbol, "currency": quote["currency"], "shortName": quote["name"]}
    return _found("quoteResponse", fields | {"regularMarketPrice": quote["price"]})


def _summary(symbol, quote):
    return _found("quoteSummary", {"financialData": {"currentPrice": quote["price"]}})


def _found(kind, result):
    return {kind: {"result": [result], "error": None}}


_ROUTES = {
    "/v8/finance/chart": _chart,
    "/v7/finance": _quote,
    "/v10/finance/quoteSummary": _summary,
    "/ws/fundamentals-timeseries/v1/finance/timeseries": lambda *_: _found("timeseries", {}),
}
