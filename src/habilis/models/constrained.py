"""Tool calling through constrained decoding, for a model whose own calls cannot be relied on.

The model names one of the job's tools, or else a built-in, and then fills in its arguments. It
speaks only once it has declined them all: given free text as one more choice, a small model
takes it and guesses.
"""

import re
from collections import Counter
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

from habilis.constants import BUILT_INS, CONTEXT_TAG, MAX_CHECKED
from habilis.errors import MalformedCall
from habilis.events import Notice
from habilis.miscopies import (
    has_no_source,
    lacks_an_amount,
    near_misses,
    numbers_in,
)
from habilis.models import grammar
from habilis.models.codec import Json, as_object, result_text
from habilis.models.protocol import ReplyPiece, ToolChoice
from habilis.prompts import prompt
from habilis.text import Text
from habilis.transcript import (
    FILE_SAMPLE,
    Item,
    Message,
    Reply,
    ToolCall,
    ToolResult,
    ToolSpec,
    new_call_id,
)
from habilis.values import as_text

if TYPE_CHECKING:
    from habilis.models.remote import RemoteModel

# For one request. A model that decodes greedily would repeat a failure for ever.
MAX_TRIES, MAX_FAILURES = 2, 4
MIN_TOKENS, MAX_TOKENS = 128, 2048
_NOW = re.compile(r"\ANow: .*\n")
_FULL_DATE = re.compile(r"\d{4}[-/年]\d|\d, \d{4}|\d \w+ \d{4}")
_RELATIVE = re.compile(r"(?i)\b(today|tomorrow|yesterday|now)\b|[今本明昨]日|現在")


class ConstrainedTurn:
    """The requests that lead to one reply."""

    def __init__(
        self, model: "RemoteModel", system: str, items: Sequence[Item], is_small: bool
    ) -> None:
        self._model, self._system, self._items = model, system, [*items]
        self._is_small = is_small
        self._outcomes = _latest_outcomes(items)
        self._last = Reply()

    async def reply(
        self, tools: Sequence[ToolSpec], stream: bool, use_tools: ToolChoice
    ) -> AsyncGenerator[ReplyPiece, None]:
        """The pieces of the reply. Each request before the last is yielded as its `Usage`."""
        name, stages = self._options(tools) if use_tools is True else (use_tools, [])
        for stage in stages:
            question = _choice(stage, '{"tool": NAME}')
            if not all(failed for _, failed in self._outcomes):
                question += f" {prompt('choose_again')}"
            async for piece in self._ask(
                [*self._items, Message(question)], grammar.choice_among(stage), stage
            ):
                yield piece
            yield self._last.usage
            name = (as_object(self._last.text) or {}).get("tool", "")
            if any(tool.name == name for tool in stage):
                if self._is_small and stage[1:] and name not in BUILT_INS:
                    async for piece in self._compare(stage):
                        yield piece
                    yield self._last.usage
                    name = (as_object(self._last.text) or {}).get("tool") or name
                break
        if tool := next((tool for tool in tools if tool.name == name), None):
            async for piece in self._ask(self._form_for(tool), grammar.arguments_of(tool), [tool]):
                yield piece
            arguments = grammar.read_arguments(self._last.text, tool)
            is_forced = use_tools == name
            if arguments is None:
                yield self._last.usage
                if self._last.cut_off:
                    raise MalformedCall(Text("its arguments were cut off"))
                raise MalformedCall(Text("its arguments are not a JSON object"))
            for field, meant in self._near_misses(tool, arguments).items():
                yield self._last.usage
                async for piece in self._ask_again(tool, arguments, field, meant):
                    yield piece
                arguments = grammar.with_changes(arguments, self._last.text, field)
            if not is_forced and self._is_invented(tool, arguments):
                yield Notice(f"{name} was not run: the request does not give its figures.")
            elif is_forced or not self._has_worked(tool.name, arguments):
                call = ToolCall(new_call_id(), tool.name, arguments)
                yield Reply("", (call,), self._last.usage)
                return
            yield self._last.usage
        async for piece in self._ask([*self._items, Message(prompt("no_tool"))], None, [], stream):
            yield piece
        yield self._last

    def _compare(self, tools: list[ToolSpec]) -> AsyncGenerator[ReplyPiece, None]:
        """Ask which of several tools it is, once the model has said that one fits.

        Saying first what result is wanted tells similar tools apart. In the first question, it
        would also make the model take a tool for plain talk.
        """
        question = _choice(tools, prompt("compare_tools"))
        return self._ask([*self._items, Message(question)], grammar.comparison_of(tools), tools)

    def _options(self, tools: Sequence[ToolSpec]) -> tuple[str, list[list[ToolSpec]]]:
        """The tool to try again, or else the sets of tools to choose from, in turn."""
        failures = Counter(call.name for call, failed in self._outcomes if failed)
        worked = {call.name for call, failed in self._outcomes if not failed}
        if failures.total() >= MAX_FAILURES:
            return "", []
        for call, failed in self._outcomes[-1:]:
            if failed and failures[call.name] < MAX_TRIES:
                return call.name, []
        # A small model would call a tool that has worked again, in other words.
        done = worked if self._is_small else ()
        left = [tool for tool in tools if failures[tool.name] < MAX_TRIES and tool.name not in done]
        # Once the tool for the job has failed, the next best would answer some other question.
        gave_up = any(name not in BUILT_INS for name in failures.keys() - worked)
        if gave_up and self._is_small:  # It would order a repair for its own wrong arguments.
            return "", []
        own = [tool for tool in left if tool.name not in BUILT_INS and not gave_up]
        needless = {"use_tool", *worked} if worked.issubset(BUILT_INS) else BUILT_INS
        built_ins = [tool for tool in left if tool.name in BUILT_INS and tool.name not in needless]
        return "", [*filter(None, [own, built_ins])]

    def _form_for(self, tool: ToolSpec) -> list[Item]:
        """The conversation, arranged to ask for a tool's arguments.

        A small model copies what it read last. So the request follows the parameters and their
        examples, and a failed call is not shown again: only what was wrong with it.
        """
        items, errors = [*self._items], []
        while (
            isinstance(result := items[-1], ToolResult)
            and result.is_error
            and isinstance(items[-2], Reply)
        ):
            errors.append(result.text)
            del items[-2:]
        form = Message(
            prompt("parameters").format(
                tool=tool.name, summary=tool.description, parameters=grammar.describe(tool)
            )
        )
        items.insert(len(items) - isinstance(items[-1], Message), form)
        faults = [f"A first try failed: {error}" for error in errors[:1]]
        return [
            *items,
            Message("\n".join([*faults, prompt("give_arguments").format(tool=tool.name)])),
        ]

    def _near_misses(self, tool: ToolSpec, arguments: str) -> dict[str, Any]:
        """Return the request's value for each parameter that a small model nearly copied."""
        requests = [item.text for item in self._items if isinstance(item, Message)]
        request = requests[-1].partition(CONTEXT_TAG)[0]
        if not self._is_small or tool.name in BUILT_INS or len(request) > MAX_CHECKED:
            return {}
        seen = "\n".join(self._sources())[-10 * MAX_CHECKED :]
        fields = tool.parameters.get("properties", {}).items()
        defaults = {name: field.get("default") for name, field in fields if isinstance(field, dict)}
        return near_misses(as_object(arguments) or {}, defaults, request, seen)

    def _ask_again(
        self, tool: ToolSpec, arguments: str, field: str, meant: Any
    ) -> AsyncGenerator[ReplyPiece, None]:
        """Ask for one value again. Asked for all, the model repeats its slip or makes another."""
        written = (as_object(arguments) or {})[field]
        question = prompt("check_value").format(name=field, meant=as_text(meant))
        items = [*self._form_for(tool)[:-1], Message(question)]
        return self._ask(items, grammar.value_among(field, [meant, written]), [tool])

    def _sources(self) -> list[str]:
        """Return the texts from which a value may be copied: not errors, nor the local time."""
        texts = []
        for item in self._items:
            words, _, notes = item.text.partition(CONTEXT_TAG)
            if not (isinstance(item, ToolResult) and item.is_error):
                texts += [words, *FILE_SAMPLE.findall(notes)]
        return texts

    def _has_worked(self, name: str, arguments: str) -> bool:
        """Whether this very call has been answered already, so that only words are left to give."""
        made = [(call.name, call.arguments) for call, failed in self._outcomes if not failed]
        return (name, arguments) in made

    def _is_invented(self, tool: ToolSpec, arguments: str) -> bool:
        """Whether a call needs a figure that nothing in the conversation could have given.

        A small model makes one up when it takes a tool for a greeting, or one that nearly fits.
        """
        has_media = any(isinstance(item, Message) and item.media for item in self._items)
        if tool.name in BUILT_INS or has_media:
            return False
        given = as_object(arguments) or {}
        required = [given.get(name) for name in tool.parameters.get("required", ())]
        seen = "\n".join([*map(str, numbers_in(self._system)), *self._sources()])
        return has_no_source(required, seen) or (
            self._is_small and lacks_an_amount(required, given, seen)
        )

    async def _ask(
        self, items: list[Item], schema: Json | None, tools: list[ToolSpec], stream: bool = False
    ) -> AsyncGenerator[ReplyPiece, None]:
        """Yield what comes before the reply, and leave the reply in `_last`."""
        # A grammar lets a model go on with a list for ever. One that only copies needs little room.
        copies = self._is_small and not any(tool.name in BUILT_INS for tool in tools)
        said = sum(len(FILE_SAMPLE.sub("", item.text)) for item in self._items)
        limit = min(MIN_TOKENS + said if copies else MAX_TOKENS, MAX_TOKENS)
        context = self._model.open_native(self._system, [], schema, limit)
        for turn in _as_turns(items, calls_as_json=bool(schema)):
            # A small model takes values from a file's sample that it should take from the request.
            if isinstance(turn, Message) and any(map(grammar.needs_no_sample, tools)):
                turn = Message(FILE_SAMPLE.sub("", turn.text), turn.media)
            context.append(turn)
        async with aclosing(context.reply(stream=stream)) as pieces:
            async for piece in pieces:
                if isinstance(piece, Reply):
                    self._last = piece
                else:
                    yield piece


def _choice(tools: list[ToolSpec], form: str) -> str:
    return prompt("choose_tool").format(tools="\n".join(map(grammar.outline, tools)), form=form)


def _latest_outcomes(items: Sequence[Item]) -> list[tuple[ToolCall, bool]]:
    """The calls made since the last answer in words, and whether each failed."""
    calls: dict[str, ToolCall] = {}
    outcomes = []
    for item in items:
        if isinstance(item, ToolResult):
            outcomes.append((calls[item.call_id], item.is_error))
        elif isinstance(item, Reply) and item.calls:
            calls |= {call.id: call for call in item.calls}
        elif isinstance(item, Reply) or CONTEXT_TAG in item.text:
            outcomes = []
    return outcomes


def _as_turns(items: Sequence[Item], calls_as_json: bool) -> list[Message | Reply]:
    """The conversation as plain turns that alternate, as many chat templates demand.

    Before an answer in words, calls are not shown as the model's own, or it would write more.
    """
    turns: list[Message | Reply] = []
    calls: dict[str, ToolCall] = {}
    for item in items:
        if isinstance(item, Reply):
            calls |= {call.id: call for call in item.calls}
            lines = [f'{{"tool": "{c.name}", "arguments": {c.arguments}}}' for c in item.calls]
            if text := "\n".join([item.text, *(lines if calls_as_json else ())]).strip():
                turns.append(Reply(text))
            continue
        if isinstance(item, ToolResult):
            call = calls[item.call_id]
            source = call.name if calls_as_json else f"{call.name} {call.arguments}"
            message = Message(f"Result of {source}:\n{result_text(item)}")
        else:
            # Put last, the person's words outweigh a file's sample as the source of a value.
            words, tag, notes = item.text.partition(CONTEXT_TAG)
            if calls_as_json and _FULL_DATE.search(words) and not _RELATIVE.search(words):
                notes = _NOW.sub("", notes)  # Or today's date is taken for the request's.
            message = Message(f"{tag.lstrip()}{notes}\n\n{words}", item.media) if tag else item
        if turns and isinstance(before := turns[-1], Message):
            turns[-1] = Message(f"{before.text}\n\n{message.text}", before.media + message.media)
        else:
            turns.append(message)
    return turns
