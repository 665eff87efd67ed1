"""The JSON API for runs: start, follow, answer, cancel, and their files."""

import os
import re
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route

from habilis.api.conversations import Conversation
from habilis.api.reports import as_json
from habilis.bots import list_bots
from habilis.errors import UsageError
from habilis.events import Event, RunFinished
from habilis.web.http import KEEP_ALIVE, body_of, event_stream, frame, query_of, reply
from habilis.web.runs import LiveRun
from habilis.web.state import Decision, ServerState, site_of

SUBJECT = 120


class _RunBody(Struct, forbid_unknown_fields=True):
    prompt: str = ""
    bot: str | None = None
    conversation: str | None = None
    files: list[str] = []
    wait: bool = False


class _ResumeBody(Struct, forbid_unknown_fields=True):
    answers: list[Decision] = []
    wait: bool = False


class _Query(Struct):
    name: str = ""
    limit: Annotated[int, Meta(ge=1, le=10_000)] = 50
    after: Annotated[int, Meta(ge=0)] = 0


async def status(request: Request) -> Response:
    site = site_of(request)
    model = problem = None
    try:
        queued = site.defaults.queue
        model = "the workers' model" if queued else site.runtime.prepare().name
    except UsageError as error:
        problem = str(error)
    return reply({"model": model, "problem": problem, "bots": list_bots(site.runtime.home)})


async def upload(request: Request) -> Response:
    name = query_of(request, _Query).name
    return reply({"id": await site_of(request).uploads.save(name, request.stream())}, 201)


async def ask(request: Request) -> Response:
    given = await body_of(request, _RunBody)
    run = await site_of(request).ask(given.prompt, given.bot, given.conversation, given.files)
    return await begun(run, given.wait)


async def resume(request: Request) -> Response:
    given = await body_of(request, _ResumeBody)
    run = await site_of(request).resume(request.path_params["id"], given.answers)
    return await begun(run, given.wait)


async def begun(run: LiveRun, wait: bool) -> Response:
    if wait:
        return reply(as_json(await run.finished()))
    return reply({"status": "running", "conversation": run.conversation}, 202)


async def recent(request: Request) -> Response:
    site, limit = site_of(request), query_of(request, _Query).limit
    return reply(
        [
            summary._asdict()
            | {"request": summary.request[:SUBJECT]}
            | ({"status": "running"} if site.runs.is_running(summary.conversation) else {})
            for summary in await site.runtime.conversations.list(limit, chats_only=True)
        ]
    )


async def show(request: Request) -> Response:
    site, id = site_of(request), request.path_params["id"]
    running, run = site.runs.is_running(id), site.runs.latest(id)
    stored = await site.conversation(id)
    never_taken = run.result if run and stored.run_count < run.turn else None
    whole = as_json(never_taken or stored.result) | {"files": files_of(site, stored)}
    if running or (stored.status == "unfinished" and not never_taken):
        whole |= {"status": "running" if running else "unfinished", "error": None}
    return reply(whole)


async def cancel(request: Request) -> Response:
    await site_of(request).runs.cancel(request.path_params["id"])
    return await show(request)


async def delete(request: Request) -> Response:
    site, conversation = site_of(request), request.path_params["id"]
    with site.runs.holding(conversation):
        await site.conversation(conversation)
        await site.runtime.conversations.delete(conversation)
        site.runs.drop(conversation)
    return reply({"deleted": conversation})


async def log(request: Request) -> Response:
    site = site_of(request)
    stored = await site.conversation(request.path_params["id"])
    return reply(await site.runtime.conversations.read(stored.id))


async def events(request: Request) -> Response:
    """Stream a run's events. One that is no longer in memory has only its result left."""
    site, conversation = site_of(request), request.path_params["id"]
    if run := site.runs.latest(conversation):
        return event_stream(_frames(run, query_of(request, _Query).after))
    last = frame(_as_json(RunFinished((await site.conversation(conversation)).result)))
    return Response(last, media_type="text/event-stream")


async def download(request: Request) -> Response:
    """Send a file by its number, never by path, and never as a type that a browser would show."""
    site = site_of(request)
    files = files_of(site, await site.conversation(request.path_params["id"]))
    for file in files:
        if file["url"].endswith(f"/files/{request.path_params['number']}"):
            kind = "application/octet-stream"
            return FileResponse(file["path"], media_type=kind, filename=file["name"])
    raise HTTPException(404, "The conversation has no such file.")


def files_of(site: ServerState, conversation: Conversation) -> list[dict[str, Any]]:
    """List the files that may be downloaded. One outside the home's outputs is the user's own."""
    return [
        {
            "name": Path(path).name,
            "path": path,
            "bytes": os.path.getsize(path),
            "url": f"/api/conversations/{conversation.id}/files/{number}",
        }
        for number, path in enumerate(conversation.files)
        if Path(os.path.realpath(path)).is_relative_to(site.runtime.outputs)
        and os.path.isfile(path)
    ]


async def _frames(run: LiveRun, seen: int) -> AsyncIterator[bytes]:
    async for batch in run.follow(seen):
        numbered = enumerate(batch, seen + 1)
        yield b"".join(b"id: %d\n%b" % (n, frame(_as_json(e))) for n, e in numbered) or KEEP_ALIVE
        seen += len(batch)


def _as_json(event: Event) -> dict[str, Any]:
    kind = {"type": re.sub(r"\B(?=[A-Z])", "_", type(event).__name__).lower()}
    if isinstance(event, RunFinished):
        return kind | {"result": as_json(event.result)}
    return kind | msgspec.structs.asdict(event)


_ONE = "/api/conversations/{id}"
ROUTES = [
    Route("/api/runs", ask, methods=["POST"]),
    Route("/api/status", status),
    Route("/api/uploads", upload, methods=["POST"]),
    Route("/api/conversations", recent),
    Route(_ONE, show),
    Route(_ONE, delete, methods=["DELETE"]),
    Route(f"{_ONE}/events", events),
    Route(f"{_ONE}/resume", resume, methods=["POST"]),
    Route(f"{_ONE}/cancel", cancel, methods=["POST"]),
    Route(f"{_ONE}/log", log),
    Route(f"{_ONE}/files/{{number}}", download),
]
