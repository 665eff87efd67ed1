"""Build a model from `provider:model` and the environment."""

import os
from collections.abc import Mapping
from typing import Any

from habilis.errors import UsageError
from habilis.models.protocol import Model
from habilis.models.providers import PROVIDERS, Provider
from habilis.text import Text

_LIMIT_FIELDS = {field for provider in PROVIDERS.values() for field in provider.limit_fields}
_RESERVED_FIELDS = {"model", "messages", "input", "system", "tools", "tool_choice", "stream"}


def connect(
    spec: str | None,
    *,
    base_url: str | None = None,
    api_key: str | None = None,
    options: Mapping[str, Any] | None = None,
    environ: Mapping[str, str] = os.environ,
) -> Model:
    """Return the model that `spec` names as `provider:model`. Nothing is sent yet.

    `options` are extra fields for the request body; one set to None is left out, even if it would
    be sent by default. Keys, proxies and certificate authorities come from `environ`.
    """
    from habilis.models.endpoint import Endpoint
    from habilis.models.remote import RemoteModel

    prefix, name = _split_spec(spec or _default_spec(environ))
    provider = PROVIDERS[prefix]
    key = (api_key or environ.get(provider.key_variable, "")).strip()
    if provider.needs_key and not key and not base_url:
        raise UsageError(
            Text(
                "{prefix}:{name} needs a key: set {key_variable}.",
                prefix=prefix,
                name=name,
                key_variable=provider.key_variable,
            )
        )
    url = base_url or _default_url(prefix, environ)
    endpoint = Endpoint(url, key, provider.key_header, environ)
    for header, variable in provider.header_variables.items():
        if value := environ.get(variable, "").strip():
            endpoint.add_header(header, value, variable)
    options = _checked_options(options or {}, provider)
    if provider.self_hosted:
        from habilis.models.self_hosted import SelfHostedModel

        return SelfHostedModel(prefix, name, endpoint, options)
    return RemoteModel(prefix, name, endpoint, options)


def _default_spec(environ: Mapping[str, str]) -> str:
    for prefix, provider in PROVIDERS.items():
        if provider.default_model and environ.get(provider.key_variable, "").strip():
            return f"{prefix}:{provider.default_model}"
    raise UsageError(
        Text(
            "No model is set: set HABILIS_MODEL (such as ollama:qwen3), or a key such as "
            "OPENAI_API_KEY or ANTHROPIC_API_KEY."
        )
    )


def _split_spec(spec: str) -> tuple[str, str]:
    prefix, _, name = spec.strip().partition(":")
    if prefix not in PROVIDERS or not name.strip():
        raise UsageError(
            Text(
                "Write the model {spec!r} as PROVIDER:NAME, with one of: {providers}.",
                spec=spec,
                providers=", ".join(PROVIDERS),
            )
        )
    return prefix, name.strip()


def _default_url(prefix: str, environ: Mapping[str, str]) -> str:
    provider = PROVIDERS[prefix]
    url = provider.base_url
    if callable(url):
        return url(environ)
    if not url:
        raise UsageError(
            Text("A {prefix}: model needs its server's URL: set HABILIS_BASE_URL.", prefix=prefix)
        )
    gateway = environ.get(provider.gateway_variable, "").strip().rstrip("/")
    if gateway and gateway not in (url, url.removesuffix("/v1")):
        raise UsageError(
            Text(
                "{gateway_variable} is set, and Habilis does not read it. So that your key goes "
                "where you intend, set HABILIS_BASE_URL to that server, or to {url}.",
                gateway_variable=provider.gateway_variable,
                url=url,
            )
        )
    return url


def _checked_options(options: Mapping[str, Any], provider: Provider) -> dict[str, Any]:
    """Refuse reserved fields, and give an output limit the name that this server honours.

    A server silently ignores a limit under any other name.
    """
    if reserved := sorted(_RESERVED_FIELDS & options.keys()):
        raise UsageError(
            Text(
                "The model option {option!r} cannot be set: Habilis fills it in.",
                option=reserved[0],
            )
        )
    foreign = _LIMIT_FIELDS.difference(provider.limit_fields)
    return {
        provider.limit_fields[0] if field in foreign else field: value
        for field, value in options.items()
    }
