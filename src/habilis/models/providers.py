"""From `provider:model` and the environment to a model."""

import os
import re
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from habilis.errors import UsageError
from habilis.models.protocol import Model

IMAGES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
PDF = "application/pdf"


class Provider(Struct, frozen=True):
    """What sets one provider apart from others on the same API."""

    api: str
    key_variable: str
    base_url: str = ""
    default_model: str = ""
    needs_key: bool = True
    key_header: str = "authorization"
    # The names that the server honours for a limit on output, the preferred one first.
    limit_fields: tuple[str, ...] = ("max_tokens",)
    media_types: frozenset[str] = IMAGES | {PDF}
    # The variable with which the provider's own SDK is sent to a gateway.
    url_variable: str = ""
    # The server is the user's own, so it is asked what it is and what it can do.
    self_hosted: bool = False


# With no model named, the first provider that has a default model and a key is chosen.
PROVIDERS = {
    "openai": Provider(
        "responses",
        "OPENAI_API_KEY",
        "https://api.openai.com/v1",
        "gpt-6.2-sol",
        limit_fields=("max_output_tokens",),
        url_variable="OPENAI_BASE_URL",
    ),
    "anthropic": Provider(
        "anthropic",
        "ANTHROPIC_API_KEY",
        "https://api.anthropic.com/v1",
        "claude-sonnet-5-6",
        key_header="x-api-key",
        url_variable="ANTHROPIC_BASE_URL",
    ),
    "gemini": Provider(
        "chat",
        "GEMINI_API_KEY",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "gemini-flash-latest",
    ),
    "openrouter": Provider(
        "chat", "OPENROUTER_API_KEY", "https://openrouter.ai/api/v1", "openrouter/auto"
    ),
    "deepseek": Provider(
        "chat",
        "DEEPSEEK_API_KEY",
        "https://api.deepseek.com/v1",
        "deepseek-flash",
        media_types=IMAGES,
    ),
    "azure": Provider(
        "responses",
        "AZURE_OPENAI_API_KEY",
        key_header="api-key",
        limit_fields=("max_output_tokens",),
    ),
    "ollama": Provider(
        "chat", "OLLAMA_API_KEY", needs_key=False, media_types=IMAGES, self_hosted=True
    ),
    # No default URL, so that the key and the prompt go only where the user sent them.
    "chat": Provider(
        "chat",
        "OPENAI_API_KEY",
        needs_key=False,
        limit_fields=("max_tokens", "max_completion_tokens"),
        self_hosted=True,
    ),
}
KEY_VARIABLES = tuple(dict.fromkeys(provider.key_variable for provider in PROVIDERS.values()))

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
    """The model that `spec` names as `provider:model`. Nothing is sent until the first reply.

    `options` are extra fields for the request body; one set to None is left out, even if it
    would be sent by default. Keys, proxies and certificate authorities come from `environ`.
    """
    from habilis.models.endpoint import Endpoint
    from habilis.models.model import RemoteModel

    prefix, name = _split(spec or _default_spec(environ))
    provider = PROVIDERS[prefix]
    key = (api_key or environ.get(provider.key_variable, "")).strip()
    if provider.needs_key and not key and not base_url:
        raise UsageError(f"{prefix}:{name} needs a key: set {provider.key_variable}.")
    url = base_url or _default_url(prefix, environ)
    endpoint = Endpoint(url, key, provider.key_header, environ)
    if prefix == "anthropic" and (workspace := environ.get("ANTHROPIC_WORKSPACE_ID", "").strip()):
        endpoint.add_header("anthropic-workspace-id", workspace, "ANTHROPIC_WORKSPACE_ID")
    return RemoteModel(prefix, name, endpoint, _spell(options or {}, provider))


def _default_spec(environ: Mapping[str, str]) -> str:
    for prefix, provider in PROVIDERS.items():
        if provider.default_model and environ.get(provider.key_variable, "").strip():
            return f"{prefix}:{provider.default_model}"
    raise UsageError(
        "No model is set: set HABILIS_MODEL (such as ollama:qwen3), "
        "or a key such as OPENAI_API_KEY or ANTHROPIC_API_KEY."
    )


def _split(spec: str) -> tuple[str, str]:
    prefix, _, name = spec.strip().partition(":")
    if prefix not in PROVIDERS or not name.strip():
        raise UsageError(
            f"Write the model {spec!r} as PROVIDER:NAME, with one of: {', '.join(PROVIDERS)}."
        )
    return prefix, name.strip()


def _default_url(prefix: str, environ: Mapping[str, str]) -> str:
    provider = PROVIDERS[prefix]
    if url := provider.base_url:
        gateway = environ.get(provider.url_variable, "").strip().rstrip("/")
        if gateway and gateway not in (url, url.removesuffix("/v1")):
            raise UsageError(
                f"{provider.url_variable} is set, and Habilis does not read it. So that your key "
                f"goes where you intend, set HABILIS_BASE_URL to that server, or to {url}."
            )
        return url
    if prefix == "ollama":
        return _ollama_url(environ.get("OLLAMA_HOST", "").strip())
    if prefix != "azure":
        raise UsageError(f"A {prefix}: model needs its server's URL: set HABILIS_BASE_URL.")
    if resource := environ.get("AZURE_OPENAI_ENDPOINT"):
        return resource.rstrip("/").removesuffix("/openai/v1") + "/openai/v1"
    raise UsageError("An azure: model needs a URL: set AZURE_OPENAI_ENDPOINT or HABILIS_BASE_URL.")


def _ollama_url(host: str) -> str:
    """The URL that OLLAMA_HOST names. It may lack a scheme or a port, or be a listening address."""
    if "://" not in host:
        name, *port = re.split(r":(?=\d+$)", host.rstrip("/"))
        host = f"http://{name or 'localhost'}:{port[0] if port else 11434}"
    return re.sub(r"//(0\.0\.0\.0|\[::\])(?=[:/]|$)", "//localhost", host).rstrip("/") + "/v1"


def _spell(options: Mapping[str, Any], provider: Provider) -> dict[str, Any]:
    """Give a limit on output the name that this server honours; others ignore it silently."""
    if reserved := sorted(_RESERVED_FIELDS & options.keys()):
        raise UsageError(f"The model option {reserved[0]!r} cannot be set: Habilis fills it in.")
    foreign = _LIMIT_FIELDS.difference(provider.limit_fields)
    return {
        provider.limit_fields[0] if field in foreign else field: value
        for field, value in options.items()
    }
