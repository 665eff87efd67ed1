"""Past conversations as lines to read."""

import time
from collections.abc import Iterator, Sequence

from habilis.api.conversation_log import (
    Attachment,
    ConversationLog,
    LoggedCall,
    LoggedRun,
    ModelCall,
    Spending,
    Step,
)
from habilis.api.conversations import ConversationSummary
from habilis.cli.display import count, one_line
from habilis.cli.report import unanswered
from habilis.values import as_text, show_call

SUBJECT = 40
BRIEF = "the contract, the request, profiles of attached files, and any code or tests under review"


def summary_line(summary: ConversationSummary) -> str:
    began = time.strftime("%Y-%m-%d %H:%M", time.localtime(summary.began))
    request = " ".join(summary.request[:SUBJECT].split())
    if len(summary.request) > SUBJECT:
        request += "…"
    return f"{summary.conversation}  {began}  {summary.status:<6}  {request}"


def lines(log: ConversationLog) -> Iterator[str]:
    yield f"Conversation {log.conversation}"
    for number, run in enumerate(log.runs, 1):
        yield f"\nRun {number}, {run.at[:19].replace('T', ' ')}"
        yield from _run(run)
    yield ""
    yield from totals(log)


def totals(log: ConversationLog) -> Iterator[str]:
    for provider in log.providers:
        yield f"Sent to {provider.model} at {provider.endpoint}, as {' and '.join(provider.roles)}"
        yield f"  {_spent(provider)}"
        yield from (f"  file, whole: {one_line(file, 480)}" for file in provider.files)
        if provider.media:
            yield f"  media: {_media(provider.media)}"
    yield f"Total: {_spent(log)}"


def _run(run: LoggedRun) -> Iterator[str]:
    if run.request:
        yield _block("  Asked: ", run.request)
    yield from (f"  Attached: {one_line(file)}" for file in run.files)
    for step in run.steps:
        first, *rest = _step(step)
        yield f"  {step.at[11:19]} {first}"
        yield from (f"{'':13}{line}" for line in rest)
    if run.answer:
        yield _block("  Answer: ", run.answer)
    yield f"  {run.status} · {_spent(run)}"


def _step(step: Step) -> Iterator[str]:
    if isinstance(step, ModelCall):
        yield from _exchange(step)
    elif isinstance(step, LoggedCall):
        yield f"{step.id} {one_line(show_call(step.name, step.arguments))}"
        yield from (f"tried again at {at[11:19]}, after an outage" for at in step.retries)
        if step.error is None:
            yield f"✓ {one_line(as_text(step.result))} ({step.seconds:.2f} s)"
        else:
            yield f"✗ {one_line(step.error, 480)}"
        verb = "saved" if step.error is None else "left"
        yield from (f"{verb} {one_line(path, 480)}" for path in step.artifacts)
    else:
        yield one_line(step.text, 480)


def _exchange(exchange: ModelCall) -> Iterator[str]:
    yield f"{exchange.role}: {exchange.model} at {exchange.endpoint}"
    if exchange.sent is None:
        yield f"sent: {_sent_by_tool(exchange)}"
    yield from (f"sent whole: {one_line(file, 480)}" for file in exchange.files)
    for sent in exchange.sent or ():
        media = f", with {_media(sent.media)}" if sent.media else ""
        yield f"sent: {sent.kind} of {count(len(sent.text), 'character')}{media}"
    if exchange.reply is None:
        yield "no reply came; the request may have been received"
        return
    if exchange.reply:
        yield f"said: {one_line(exchange.reply)}"
    if exchange.calls:
        yield f"asked for: {one_line(', '.join(exchange.calls))}"
    yield _tokens_and_cost(exchange)


def _sent_by_tool(exchange: ModelCall) -> str:
    if exchange.role != "plan":
        return BRIEF
    if exchange.characters is None:
        return "a plan's message, and perhaps a whole file, which was not recorded"
    return f"a plan's message of {count(exchange.characters, 'character')}"


def _spent(spending: Spending) -> str:
    parts = [count(spending.usage.model_calls, "model call"), _tokens_and_cost(spending)]
    return " · ".join([*parts, *unanswered(spending.unanswered_requests)])


def _tokens_and_cost(spent: Spending | ModelCall) -> str:
    usage = spent.usage
    cached = f" ({usage.cache_read_tokens:,} cached)" if usage.cache_read_tokens else ""
    cost = "cost unknown" if spent.cost is None else f"${spent.cost:.6f}"
    return f"{usage.input_tokens:,} tokens in{cached}, {usage.output_tokens:,} out · {cost}"


def _media(media: Sequence[Attachment]) -> str:
    return ", ".join(f"{one_line(m.name)} ({m.media_type}, {m.bytes:,} bytes)" for m in media)


def _block(label: str, text: str) -> str:
    """Indent a text, so that no line of it can pass for a step."""
    return label + text.strip().replace("\n", f"\n{'│':>{len(label) - 1}} ")
