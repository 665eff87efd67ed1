"""Call the web service behind a `rest` or `graphQL` action, and keep its key out of the reply."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import msgspec

from habilis.bots.templates import Arguments, Template
from habilis.errors import Outage, Rejected, ToolError, UsageError
from habilis.gate import CallContext
from habilis.models.endpoint import Endpoint
from habilis.settings import environment
from habilis.text import Text
from habilis.values import as_text, clip

KEY_PREFIX = "SLASH_GPT_ENV_"
MAX_ERROR_BODY = 1000
_URL = re.compile(r"(https?://[^/?#{}\s]+)(/[^?#]*|)(\?[^#]*|)(?:#.*)?", re.I | re.DOTALL)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_ROUTING_HEADERS = ("host", "content-length", "transfer-encoding")
_CONTROL = re.compile("[\x00-\x1f\x7f]")


class Service:
    """A URL, headers and key from a manifest. No argument can change the host."""

    def __init__(self, url: str, headers: Mapping[str, str], appkey: str) -> None:
        if not (match := _URL.fullmatch(url.strip())):
            raise ValueError(Text("the url must start with http:// or https:// and a fixed host"))
        for name in headers:
            if not _HEADER_NAME.fullmatch(name) or name.lower() in _ROUTING_HEADERS:
                raise ValueError(Text("the header {name!r} cannot be set", name=name))
        try:
            self._origin, self.host = match[1], urlsplit(Endpoint(match[1], "", "", {}).base)
        except UsageError:
            raise ValueError(Text("the url's host or port is not valid")) from None
        self._path, self._query = Template(match[2]), Template(match[3])
        self._headers = {name.lower(): Template(text) for name, text in headers.items()}
        templates = [self._path, self._query, *self._headers.values()]
        names = [name for template in templates for name in template.names]
        self.names = [name for name in names if name != "appkey"]
        self.variable = KEY_PREFIX + appkey if "appkey" in names else None
        if self.variable and not re.fullmatch(r"\w+", appkey, re.ASCII):
            raise ValueError(
                Text("it uses {{appkey}}, so appkey must name a key, such as SHOP_API_KEY")
            )

    async def call(self, arguments: Arguments, context: CallContext, body: Any = None) -> Any:
        """POST `body` as JSON, or GET without one. The key is in nothing that comes back."""
        from habilis.bots.http import send_request
        from habilis.library.secrets import masks, replace_in

        environ = environment([self.variable] if self.variable else [])
        key = self._key(environ)
        hidden = masks({self.variable: key}) if self.variable else {}
        values = {name: _as_json_text(value) for name, value in arguments.items()} | {"appkey": key}
        endpoint = Endpoint(self._origin, "", "", environ)
        headers = {name: text.fill(values, _header_value) for name, text in self._headers.items()}
        target = self._target(values)
        try:
            status, text = await send_request(endpoint, target, headers, body, bool(key), context)
        except ToolError as error:
            raise type(error)(replace_in(str(error), hidden)) from None
        reply = replace_in(_decode_json(replace_in(text, hidden)), hidden)
        if status >= 300:
            excerpt = clip(as_text(reply), MAX_ERROR_BODY)
            failure = {4: Rejected, 5: Outage}.get(status // 100, ToolError)
            raise failure(
                Text(
                    "{host} answered HTTP {status}: {excerpt}",
                    host=self.host.netloc,
                    status=status,
                    excerpt=excerpt,
                )
            )
        return reply

    def _key(self, environ: Mapping[str, str]) -> str:
        """Read the key from the environment, and refuse one that is bound to another host."""
        if not self.variable:
            return ""
        host, comma, rest = environ.get(self.variable, "").partition(",")
        key = (rest if comma else host).strip()
        if not key:
            raise ToolError(
                Text("The key is not set. The user must set {variable}.", variable=self.variable)
            )
        if comma and host.strip().lower() not in (self.host.netloc.lower(), self.host.hostname):
            raise ToolError(
                Text(
                    "{variable} is bound to another host than {host}, so nothing was sent.",
                    variable=self.variable,
                    host=self.host.netloc,
                )
            )
        return key

    def _target(self, values: Arguments) -> str:
        """Fill in the URL's path and query."""
        path = self._path.fill(values, _path_segment)
        if self._path.names and {".", ".."} & set(re.split(r"[/\\]", unquote(path))):
            raise ToolError(Text("An argument must not put . or .. into the URL's path."))
        # The manifest's own text may hold spaces or Japanese.
        return quote(path + self._query.fill(values, _percent_encode), safe="%/?:@!$&'()*+,;=[]")


def graphql_body(arguments: Arguments) -> dict[str, Any]:
    """Build a GraphQL request.

    It is always a query, as in SlashGPT, so a bot that holds a key cannot change data with it.
    """
    query = str(arguments.get("query", "")).strip()
    if re.match(r"(mutation|subscription)\b", query):
        raise ToolError(Text("Only a query can be sent."))
    body = {"query": query if re.match(r"query\b", query) else f"query {query}"}
    variables = arguments.get("variables")
    if isinstance(variables, str):
        variables = _decode_json(variables)
    if variables and not isinstance(variables, dict):
        raise ToolError(Text("The variables must be a JSON object."))
    return body | ({"variables": variables} if variables else {})


def _as_json_text(value: Any) -> Any:
    """Write a flag, list or object as JSON. Servers read `true` and `["a"]`, not Python's."""
    return as_text(value) if isinstance(value, bool | list | dict) else value


def _percent_encode(text: str) -> str:
    return quote(text, safe="")


def _path_segment(text: str) -> str:
    if not text:  # /users/{id} would turn into the list of all users.
        raise ToolError(Text("An argument in the URL's path must not be empty."))
    return _percent_encode(text)


def _header_value(text: str) -> str:
    if _CONTROL.search(text):
        raise ToolError(
            Text("A value in a header must not hold a line break or a control character.")
        )
    return text


def _decode_json(text: str) -> Any:
    """Decode a text that is a JSON object or array, so that a plan can use its parts."""
    try:
        return msgspec.json.decode(text) if text.lstrip().startswith(("{", "[")) else text
    except (ValueError, RecursionError):
        return text
