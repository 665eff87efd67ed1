"""Habilis through its Python API, with default settings."""

from pathlib import Path

import msgspec

from habilis import Agent, HabilisError, ModelReplied, Result, RunFinished

from ..jobs import Job
from ..results import Outcome, estimate_tokens


class Habilis:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        prefix = self._agent.prefix
        tools = [{"type": "function", "function": msgspec.to_builtins(t)} for t in prefix.tools]
        self._prefix_tokens = estimate_tokens([prefix.system, tools])

    async def solve(self, job: Job, file: Path | None) -> Outcome:
        outcome, replies = Outcome(prefix_tokens=self._prefix_tokens), []
        try:
            async for event in self._agent.stream(
                job.request, files=[file] if file else [], deltas=False
            ):
                if isinstance(event, ModelReplied):
                    replies.append(event)
                elif isinstance(event, RunFinished):
                    _record(outcome, event.result, replies)
        except HabilisError as error:
            outcome.error = str(error)
        return outcome


def _record(outcome: Outcome, result: Result, replies: list[ModelReplied]) -> None:
    outcome.answer, outcome.conversation = result.answer, result.conversation
    if result.status == "paused":
        outcome.error = "Paused: " + " ".join(question.text for question in result.questions)
    calls = {call.id: call for call in result.calls}
    for reply in replies:
        usage, call = reply.usage, calls.get(reply.call)
        outcome.count(usage.input_tokens, usage.output_tokens, with_prefix=reply.call is None)
        # A build that paused has no finished call.
        if reply.call and (call is None or call.name in ("make_tool", "fix_tool")):
            outcome.build_tokens += usage.input_tokens + usage.output_tokens
    consulting = {reply.call for reply in replies}
    worked = [call for call in result.calls if call.error is None]
    outcome.built = [
        call.arguments["name"]
        for call in worked
        if call.name == "make_tool" and call.id in consulting
    ]
    outcome.used = sorted({call.name for call in worked if call.version is not None})
