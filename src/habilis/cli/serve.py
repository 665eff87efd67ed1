"""`habilis serve`."""

from typing import Annotated

from habilis.cli.command import Option, command
from habilis.cli.options import ModelOptions, Names, Permissions, RunLimits, request_from
from habilis.cli.terminal import note, out
from habilis.constants import LOOPBACK


@command
async def serve(
    models: ModelOptions,
    permissions: Permissions,
    limits: RunLimits,
    port: Annotated[int, Option(min=0, max=65535, help="The port. 0 picks a free one.")] = 8642,
    host: Annotated[str, Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    name: Annotated[Names, Option(metavar="HOST", help="Answer to that host name too.")] = None,
    queue: Annotated[bool, Option("--queue", help="Queue runs for `habilis worker`.")] = False,
) -> None:
    """Serve the web page, its API, an OpenAI-compatible endpoint and MCP."""
    import gc
    import secrets

    from msgspec.structs import replace

    from habilis.web.server import Server
    from habilis.web.state import ServerState

    runtime = models.runtime()
    defaults = replace(request_from(permissions, limits, queue=queue), approve=None)
    token = runtime.settings.token or secrets.token_urlsafe(24)
    server = Server(ServerState(runtime, defaults), token, host, port, name or ())
    out(f"Open {server.link}")
    note(f"Clients use {server.url}/v1 or {server.url}/mcp, with that token as the key.")
    if host not in LOOPBACK:
        note("This is plain HTTP: beyond this machine, put it behind a proxy that adds TLS.")
    await server.warm_up()
    gc.freeze()  # A full collection would otherwise walk every module while all streams wait.
    await server.run_site()
