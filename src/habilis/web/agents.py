"""The one place where the server gets its agents."""

import os
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from starlette.exceptions import HTTPException

from habilis.agent import Agent
from habilis.bots import listing
from habilis.worker import QueuedAgent

Runner = Agent | QueuedAgent
PLAIN = "habilis"
KEPT_AGENTS = 64


class Agents:
    """`options` are those of `Agent`. None has an approver, so a question pauses its run."""

    def __init__(self, home: Path, options: Mapping[str, Any], queue: bool) -> None:
        self._home, self._options, self._queue = home, options, queue
        self._assembled = lru_cache(KEPT_AGENTS)(self._assemble)

    def named(self, name: str) -> Runner:
        return self.at(self._manifest(name))

    def local(self, name: str) -> Agent:
        """Return an agent that runs in this process, even if runs go to a queue."""
        manifest = self._manifest(name)
        agent = self._assembled(manifest, None, False, _edited(manifest))
        assert isinstance(agent, Agent)
        return agent

    def at(self, manifest: str | None, toolset: str | None = None, queue: bool = False) -> Runner:
        return self._assembled(manifest, toolset, queue or self._queue, _edited(manifest))

    def _manifest(self, name: str) -> str | None:
        """A request names a bot, never a path: a manifest can run a module."""
        if name == PLAIN:
            return None
        known = listing.known_bots(self._home)
        if path := known.get(listing.normal(name)):
            return str(listing.real(path))
        raise HTTPException(404, f"No bot is named {name!r}. Use: {', '.join([PLAIN, *known])}.")

    def _assemble(
        self, manifest: str | None, toolset: str | None, queue: bool, edited: float
    ) -> Runner:
        options = {**self._options, "toolset": toolset} if toolset else self._options
        if queue:
            return QueuedAgent(bot=manifest, **options)
        return Agent.from_bot(manifest, **options) if manifest else Agent(**options)


def _edited(manifest: str | None) -> float:
    return os.path.getmtime(manifest) if manifest and os.path.isfile(manifest) else 0
