"""Asking a self-hosted server what it is, and what its model can do."""

import re
from contextlib import suppress
from typing import NamedTuple

import msgspec
from msgspec import Struct

from habilis.errors import ModelError
from habilis.models.endpoint import Endpoint
from habilis.models.failures import Transient
from habilis.models.ollama import OllamaModel

# Under this many parameters, a model's own tool calling is too unsure to be tried first.
SMALL_MODEL = 5e9
# What llama.cpp, vLLM, LM Studio and Ollama give as a model's owner.
_CONSTRAINING = {"llamacpp", "vllm", "organization_owner", "library"}
_BILLIONS = re.compile(r"(?<![a-z\d.])(\d+(?:\.\d+)?)b(?![a-z\d])", re.IGNORECASE)


class Server(NamedTuple):
    """What a server can do, and what it says of the model."""

    can_constrain: bool = False
    is_small: bool = False
    has_tools: bool = True
    ollama: OllamaModel | None = None


class _Meta(Struct):
    n_params: int = 0


class _Listed(Struct):
    id: str = ""
    owned_by: str | None = None
    meta: _Meta | None = None


class _Models(Struct):
    data: list[_Listed]


class _Version(Struct):
    version: str


async def inspect_server(endpoint: Endpoint, provider: str, model: str) -> Server:
    """What the server says of itself. One that says nothing is taken for plain Chat Completions.

    Raises Transient if Ollama cannot be reached, and ModelError if it lacks the model.
    """
    from habilis.models.transport import Transport

    if provider == "ollama":
        transport = Transport(endpoint, endpoint.base.removesuffix("/v1"))
        try:
            msgspec.json.decode(await transport.query("/api/version"), type=_Version)
        except (ModelError, ValueError) as error:  # A gateway may pass on only /v1.
            if isinstance(error, Transient) and error.status is None:
                raise
        else:
            with suppress(ValueError):
                known = await OllamaModel.find(transport, model)
                is_small = 0 < known.parameter_count < SMALL_MODEL
                return Server(True, is_small, known.has_tools, known)
    try:
        listed = msgspec.json.decode(await Transport(endpoint).query("/models"), type=_Models).data
    except (ModelError, ValueError):
        return Server()
    if not any(entry.owned_by in _CONSTRAINING for entry in listed):
        return Server()
    # llama.cpp serves its one model under any name.
    served = next((entry for entry in listed if entry.id == model or len(listed) == 1), _Listed())
    named = _BILLIONS.findall(f"{model} {served.id}")
    size = served.meta.n_params if served.meta else max(map(float, named), default=0) * 1e9
    return Server(True, 0 < size < SMALL_MODEL)
