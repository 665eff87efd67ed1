"""`habilis tools grants`."""

from typing import Annotated

from habilis.cli.declaring import Argument, Option, command
from habilis.cli.options import Home, Json, Names
from habilis.cli.terminal import note, out, print_json
from habilis.errors import UsageError


@command
async def grants(
    home: Home,
    name: Annotated[str | None, Argument(help="Only this tool.")] = None,
    revoke: Annotated[bool, Option("--revoke", help="Take back all that it was granted.")] = False,
    always: Annotated[bool, Option("--always", help="Let its calls run without asking.")] = False,
    internal: Annotated[
        Names, Option(metavar="HOST", help="Let that host of the tool's have a private address.")
    ] = None,
    update: Annotated[
        Names, Option(metavar="PATH", help="Let it replace that file, or files in that folder.")
    ] = None,
    as_json: Json = False,
) -> None:
    """List what tools have been granted, or change one tool's grants."""
    import msgspec

    from habilis.upkeep import moves

    library = home.runtime().library
    if name is None and (revoke or always or internal or update):
        raise UsageError("Name the tool whose grants are to change.")
    if name is not None:
        if revoke:
            await moves.revoke(library, name)
        elif always or internal or update:
            await moves.widen(
                library, name, always=always, internal_hosts=internal or [], update=update or ()
            )
        else:
            await library.require(name)
    held = {
        tool: {
            kind: value for kind, value in msgspec.to_builtins(grant).items() if kind != "source"
        }
        for tool, grant in (await library.grants.all()).items()
        if name in (None, tool)
    }
    held = {tool: grant for tool, grant in held.items() if grant.keys() - {"read_only"}}
    if as_json:
        return print_json([{"name": tool} | grant for tool, grant in held.items()])
    for tool, grant in held.items():
        out(tool)
        for kind, value in grant.items():
            out(f"    {kind.replace('_', ' ')}: {'yes' if value is True else ', '.join(value)}")
    if not held:
        note("Nothing is granted.")
    return None
