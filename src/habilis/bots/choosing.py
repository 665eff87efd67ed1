"""What becomes of a manifest's `model` and `temperature`."""

import re
from typing import Any

from habilis.bots.manifest import Manifest
from habilis.errors import ModelError
from habilis.models import Model
from habilis.models.model import RemoteModel

_FAMILIES = {"openai": r"gpt-|o\d", "anthropic": "claude-", "gemini": "gemini-"}
# The generations that SlashGPT's files name. Any other is tried, and the server decides.
_RETIRED = re.compile(r"gpt-3|gpt-4(-|$)|claude-(instant|[123])|gemini-(pro|1)")


def choose(manifest: Manifest, users: Model, may_differ: bool) -> tuple[Model, str]:
    """The model to ask, and a notice if it is not the manifest's.

    A manifest can pick among the models of the user's own provider, and nothing more: the
    endpoint and the key are always the user's.
    """
    given = manifest.model
    wanted = (
        str(given.get("model_name") or given.get("name", "")) if isinstance(given, dict) else given
    )
    name = _name_at(users.name.partition(":")[0], wanted) if may_differ else None
    model = users
    if isinstance(users, RemoteModel):
        wishes: dict[str, Any] = {"temperature": manifest.temperature}
        model = users.variant(name, wishes if manifest.temperature is not None else {})
    if not wanted or wanted in (model.name, model.name.partition(":")[2]):
        return model, ""
    return model, f"The bot asks for the model {wanted}; using your {model.name} instead."


def is_unknown_model(error: ModelError) -> bool:
    about_model = re.search(r"\bmodel(\b|_)", f"{error.code} {error}", re.I)
    return type(error) is ModelError and (
        error.status == 404 or (error.status in (400, 403, 410) and bool(about_model))
    )


def _name_at(provider: str, wanted: str) -> str | None:
    name = wanted.removeprefix(f"{provider}:")
    belongs = name != wanted or (provider in _FAMILIES and re.match(_FAMILIES[provider], name))
    return name if belongs and not _RETIRED.match(name) else None
