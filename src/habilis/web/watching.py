"""The page's stream. Each frame is a state, not a change, so a reload can miss nothing."""

import asyncio
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from habilis.bots.listing import name_of
from habilis.bots.seats import first_bot
from habilis.entries import Asked, Ended
from habilis.events import Event, TextDelta
from habilis.store import Journal
from habilis.web.conversations import files_of
from habilis.web.markup import rendered
from habilis.web.runs import Run, turns_in
from habilis.web.site import Site, site_of
from habilis.web.turns import Reader, draft_in
from habilis.web.wire import KEEP_ALIVE, event_stream, frame

FRAME_SECONDS = 0.04
# The pause after a frame is this many times what it took to draw, so no page hogs the server.
RESTRAINT = 10


async def watch(request: Request) -> Response:
    site, conversation = site_of(request), request.path_params["id"]
    await site.journal(conversation)
    return event_stream(_frames(site, conversation))


async def _frames(site: Site, conversation: str) -> AsyncIterator[bytes]:
    """The first has every turn. Later ones have the last turn, or only its streaming text."""
    run = site.runs.latest(conversation)
    seen = len(run.events) if run else 0
    state = await _state(site, conversation, run, 0)
    yield frame(state)
    if run is None or not state["running"]:
        return
    last = len(state["turns"]) - 1
    async for batch in run.follow(seen):
        began = time.perf_counter()
        if not batch:
            drawn = KEEP_ALIVE
        elif all(isinstance(event, TextDelta) for event in batch):
            drawn = frame({"draft": await asyncio.to_thread(rendered, draft_in(run.events))})
        else:
            drawn = frame(await _state(site, conversation, run, last))
        pause = max(FRAME_SECONDS, RESTRAINT * (time.perf_counter() - began))
        yield drawn
        await asyncio.sleep(pause)


async def _state(site: Site, conversation: str, run: Run | None, first: int) -> dict[str, Any]:
    running = run is not None and run.result is None
    events: list[Event] = [*run.events] if run else []
    journal = await site.journal(conversation)
    if run and turns_in(journal) < run.turn:
        journal.add(Asked(run.request))
    files = {file["path"]: file for file in files_of(site, journal)}
    reader = await asyncio.to_thread(Reader, journal, files, first)
    if run and not running and _has_moved_on(journal, run):
        events = []
    reader.overlay(events)
    manifest = first_bot(journal)
    return {
        "first": first,
        "turns": reader.turns,
        "draft": await asyncio.to_thread(rendered, draft_in(events)),
        "running": running,
        "bot": manifest and name_of(Path(manifest)),
    }


def _has_moved_on(journal: Journal, run: Run) -> bool:
    """Another process, such as `habilis resume`, has added to the conversation since."""
    assert run.result
    last = next(each for each in reversed(journal.entries) if isinstance(each, Asked | Ended))
    if isinstance(last, Asked):
        return run.result.status != "failed"
    return (last.status, last.answer) != (run.result.status, run.result.answer)


ROUTES = [Route("/api/conversations/{id}/view", watch)]
