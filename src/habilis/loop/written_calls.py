"""Handling a reply in which the model wrote a tool call as text."""

from collections.abc import Iterator

import msgspec

from habilis.constants import BUILT_INS
from habilis.gate import Gate
from habilis.models.written_calls import Tools, WrittenCall, is_only, may_begin_call, written_calls
from habilis.store import Journal
from habilis.transcript import FILE_SAMPLE, Message, Reply, ToolCall, new_call_id
from habilis.values import as_text


class WrittenCalls:
    """Finds the written calls in one reply, and holds back streamed text that may be one."""

    def __init__(self, gate: Gate, tools: Tools) -> None:
        self._gate = gate
        self._tools = tools
        self._held = ""
        self._passing = not tools

    def screen(self, text: str) -> str:
        """Return the part of a streamed piece that may be shown now."""
        if self._passing:
            return text
        self._held += text
        self._passing = not may_begin_call(self._held[:200], self._tools)
        return self.release() if self._passing else ""

    def release(self) -> str:
        """Return the text that was held back, and hold it no longer."""
        held, self._held = self._held, ""
        return held

    def restart(self) -> None:
        """Forget a reply that is being asked for again."""
        self._held = ""
        self._passing = not self._tools

    def find(self, reply: Reply) -> tuple[list[WrittenCall], bool]:
        """Return the reply's written calls, and whether it holds nothing else.

        Prose that recounts calls which this run has made is an answer.
        """
        if reply.calls or not self._tools or not (calls := written_calls(reply.text, self._tools)):
            return [], False
        alone = is_only(calls, reply.text)
        made = {call.name for call in self._gate.journal.calls}
        return (calls if alone or any(call.name not in made for call in calls) else []), alone

    async def as_real(self, reply: Reply, calls: list[WrittenCall]) -> Reply | None:
        """Turn written calls into real ones, if they are harmless and the model's own idea."""
        real = []
        for call in calls:
            if call.arguments is None or reply.cut_off:
                return None
            arguments = call.arguments
            if not isinstance(arguments, str):
                arguments = msgspec.json.encode(arguments).decode()
            name = await self._gate.harmless_tool(call.name, arguments)
            if not name or name not in self._tools or _may_be_quoted(name, self._gate.journal):
                return None
            real.append(ToolCall(new_call_id(), call.name, arguments))
        return Reply("", tuple(real), reply.usage, small_model=reply.small_model)


def _may_be_quoted(name: str, journal: Journal) -> bool:
    """Tell whether an attachment or a result names the tool. An image always may."""
    if any(isinstance(entry, Message) and entry.media for entry in journal.entries):
        return True
    return any(name in text for text in _outside_texts(journal))


def _outside_texts(journal: Journal) -> Iterator[str]:
    for entry in journal.entries:
        if isinstance(entry, Message):
            yield from FILE_SAMPLE.findall(entry.text)
    for call in journal.finished.values():
        if call.name == "run_plan" or call.name not in BUILT_INS:  # The others name tools.
            yield call.error_for_model or as_text(call.result)
