"""Settle where requests go, through which proxy and with which credentials."""

import re
from base64 import b64encode
from collections.abc import Mapping
from urllib.parse import SplitResult, unquote, urlsplit

from habilis.errors import UsageError
from habilis.text import Text

_CA_FILE_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
_LOOPBACK = "localhost 127.0.0.0/8 ::1 0.0.0.0"  # A proxy would take these for its own machine.


class Endpoint:
    """A base URL with its headers, proxy and certificate authorities, all settled once."""

    def __init__(self, url: str, key: str, key_header: str, environ: Mapping[str, str]) -> None:
        parts = _parse(url, Text("The base URL"))
        self.base = f"{parts.scheme}://{_host(parts)}{parts.path.rstrip('/')}"
        self.query = parts.query and f"?{parts.query}"
        self.headers = {"content-type": "application/json", "user-agent": "habilis"}
        self._secrets = [key, parts.query]
        if key:
            value = f"Bearer {key}" if key_header == "authorization" else key
            self.add_header(key_header, value, "The API key")
        if parts.username:
            password = unquote(parts.password or "")
            token = b64encode(f"{unquote(parts.username)}:{password}".encode()).decode()
            self.headers["authorization"] = f"Basic {token}"
            self._secrets += [password, token]
        self.proxy = _proxy(parts, environ)
        if self.proxy:
            self._secrets.append(urlsplit(self.proxy).password or "")
        self.ca_file = next(filter(None, map(environ.get, _CA_FILE_VARIABLES)), None)
        self.ca_folder = environ.get("SSL_CERT_DIR") or None

    def add_header(self, name: str, value: str, source: str) -> None:
        """Send a header with every request. `source` names the value in an error."""
        if not (value.isascii() and value.isprintable()):
            raise UsageError(
                Text("{source} holds a line break or a character that is not ASCII.", source=source)
            )
        self.headers[name] = value

    def redact(self, text: str) -> str:
        """Remove credentials from `text`, since servers quote the ones that they reject."""
        for secret in filter(None, self._secrets):
            # A placeholder key such as "x" would otherwise be found inside ordinary words.
            pattern = re.escape(secret) if len(secret) >= 8 else rf"\b{re.escape(secret)}\b"
            text = re.sub(pattern, "***", text)
        return text


def _parse(url: str, what: Text) -> SplitResult:
    try:
        parts = urlsplit(url.strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts
    except ValueError:
        pass
    # The URL may hold a password, so it is not quoted.
    raise UsageError(
        Text("{what} must have the form http://HOST[:PORT]/... or https://HOST/...", what=what)
    )


def _host(parts: SplitResult) -> str:
    return parts.netloc.rpartition("@")[2]


def _proxy(target: SplitResult, environ: Mapping[str, str]) -> str | None:
    """Return the URL of the proxy that the environment names for this target, if any."""

    def setting(name: str) -> str:
        return environ.get(name) or environ.get(name.upper(), "")

    proxy = setting(f"{target.scheme}_proxy") or setting("all_proxy")
    if not proxy or _is_exempt(target, f"{_LOOPBACK} {setting('no_proxy')}"):
        return None
    url = proxy if "://" in proxy else f"http://{proxy}"
    return _parse(
        url, Text("The proxy in {scheme}_PROXY or ALL_PROXY", scheme=target.scheme.upper())
    ).geturl()


def _is_exempt(target: SplitResult, no_proxy: str) -> bool:
    """Whether NO_PROXY names the host, a domain above it, its host:port or its network.

    urllib's rule, which the sandbox's proxy uses, knows no networks and is slow to import.
    """
    from ipaddress import ip_address, ip_network

    host = target.hostname or ""
    for entry in no_proxy.lower().replace(",", " ").split():
        suffix = "." + entry.lstrip("*.")
        if entry == "*" or any(
            f".{name}".endswith(suffix) for name in (host, _host(target).lower())
        ):
            return True
        try:
            if ip_address(host) in ip_network(entry, strict=False):
                return True
        except ValueError:
            continue
    return False
