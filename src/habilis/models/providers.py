"""List the providers. To add one that speaks a known API, add a row to `PROVIDERS`."""

import re
from collections.abc import Callable, Mapping
from typing import Literal

from msgspec import Struct

from habilis.errors import UsageError
from habilis.text import Text

IMAGES = frozenset({"image/png", "image/jpeg", "image/gif", "image/webp"})
PDF = "application/pdf"


class Provider(Struct, frozen=True):
    """What sets one provider apart from others on the same API."""

    # The wire format. `remote.CODECS` has the class that speaks each.
    api: Literal["anthropic", "chat", "responses"]
    key_variable: str
    # The default URL, or a function that finds it in the environment.
    base_url: str | Callable[[Mapping[str, str]], str] = ""
    default_model: str = ""
    needs_key: bool = True
    key_header: str = "authorization"
    # Further headers, each with the variable that holds its value.
    header_variables: dict[str, str] = {}
    # The names that the server honours for a limit on output, the preferred one first.
    limit_fields: tuple[str, ...] = ("max_tokens",)
    media_types: frozenset[str] = IMAGES | {PDF}
    # The variable that points the provider's own SDK at a gateway.
    gateway_variable: str = ""
    # The provider's id in genai-prices, if that is not its name here.
    price_list: str = ""
    # The server is the user's own, so it is asked what it is and what it can do.
    self_hosted: bool = False


def _azure_url(environ: Mapping[str, str]) -> str:
    if resource := environ.get("AZURE_OPENAI_ENDPOINT"):
        return resource.rstrip("/").removesuffix("/openai/v1") + "/openai/v1"
    raise UsageError(
        Text("An azure: model needs a URL: set AZURE_OPENAI_ENDPOINT or HABILIS_BASE_URL.")
    )


def _ollama_url(environ: Mapping[str, str]) -> str:
    """Read OLLAMA_HOST, which may lack a scheme or a port, or be a listening address."""
    host = environ.get("OLLAMA_HOST", "").strip()
    if "://" not in host:
        name, *port = re.split(r":(?=\d+$)", host.rstrip("/"))
        host = f"http://{name or 'localhost'}:{port[0] if port else 11434}"
    return re.sub(r"//(0\.0\.0\.0|\[::\])(?=[:/]|$)", "//localhost", host).rstrip("/") + "/v1"


# With no model named, the first provider that has a default model and a key is chosen.
PROVIDERS = {
    "openai": Provider(
        "responses",
        "OPENAI_API_KEY",
        "https://api.openai.com/v1",
        "gpt-6.2-sol",
        limit_fields=("max_output_tokens",),
        gateway_variable="OPENAI_BASE_URL",
    ),
    "anthropic": Provider(
        "anthropic",
        "ANTHROPIC_API_KEY",
        "https://api.anthropic.com/v1",
        "claude-sonnet-5-6",
        key_header="x-api-key",
        header_variables={"anthropic-workspace-id": "ANTHROPIC_WORKSPACE_ID"},
        gateway_variable="ANTHROPIC_BASE_URL",
    ),
    "gemini": Provider(
        "chat",
        "GEMINI_API_KEY",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "gemini-flash-latest",
        price_list="google",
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
        _azure_url,
        key_header="api-key",
        limit_fields=("max_output_tokens",),
    ),
    "ollama": Provider(
        "chat", "OLLAMA_API_KEY", _ollama_url, needs_key=False, media_types=IMAGES, self_hosted=True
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
"""The environment variables that hold providers' keys."""
