"""Runs spread over machines: `QueuedAgent` queues them in PostgreSQL, and `Worker` takes them."""

from habilis.api.agent import Agent, BaseAgent
from habilis.api.runtime import Runtime, Setting
from habilis.entries import Allow
from habilis.errors import UsageError
from habilis.gate import Approver, Budget
from habilis.runner.request import RunRequest
from habilis.settings import load_settings
from habilis.team.messages import queue_name
from habilis.text import Text


class QueuedAgent(BaseAgent):
    """Runs as `Agent` does, on a worker, whose model, instructions and functions it uses.

    A run continues when its submitter leaves, and `resume` follows it again. `bot` is the name of
    the bot that the worker must serve. Other keywords are settings, such as `database_url`.
    """

    def __init__(
        self,
        *,
        bot: str | None = None,
        max_rounds: int | None = None,
        budget: Budget | None = None,
        allow: Allow | None = None,
        approve: Approver | None = None,
        **settings: Setting,
    ) -> None:
        defaults = RunRequest(
            bot=bot, queue=True, max_rounds=max_rounds, budget=budget, allow=allow, approve=approve
        )
        super().__init__(Runtime(load_settings(**settings)), defaults)
        self.runtime.check(defaults)

    async def is_open(self, conversation: str) -> bool:
        """Whether a run of the conversation waits for a worker, or is on one."""
        return await self.runtime.queue.is_open(conversation)

    async def stop(self, conversation: str) -> None:
        """End the open run. The worker finishes the step that it is in, and takes no other."""
        await self.runtime.queue.stop(conversation)


class Worker:
    """Serves `agent` to whoever submits, `concurrency` runs at a time.

    The agent's `allow` is what runs may use of this machine, and its budget caps theirs. A worker
    that is silent for `stall_seconds` loses its runs. `queue` defaults to the one that a
    `QueuedAgent` with the same toolset and bot uses.
    """

    def __init__(
        self,
        agent: Agent,
        *,
        concurrency: int = 8,
        stall_seconds: float = 30,
        queue: str | None = None,
    ) -> None:
        if concurrency < 1 or stall_seconds <= 0:
            raise UsageError(Text("A worker's concurrency and stall_seconds must be above 0."))
        self._concurrency, self._stall_seconds = concurrency, stall_seconds
        runtime, defaults = agent.runtime, agent.defaults
        self.queue = queue or queue_name(runtime.settings.toolset, defaults.bot)
        database = runtime.postgres
        from habilis.team.worker import QueueConsumer, ServedAgent  # It needs the postgres extra.

        served = ServedAgent(runtime.start, runtime.resume, defaults, _manifests(agent))
        self._consumer = QueueConsumer(database, served)

    async def run(self) -> None:
        """Take runs until cancelled. They then get a moment to end, or pass to other workers."""
        await self._consumer.run(self.queue, self._concurrency, self._stall_seconds)


def _manifests(agent: Agent) -> list[str]:
    """List the agent's own bot, and those whose modules this home has agreed to run."""
    if agent.bot is None:
        return []
    from habilis.bots import discovery

    known = discovery.known_bots(agent.runtime.home).values()
    return [str(path) for path in (agent.bot.path, *map(discovery.resolve_links, known))]
