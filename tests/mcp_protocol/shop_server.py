"""A small MCP server for the tests: `shop_server.py LOG [old]`, on the SDK's low-level API.

It lists two tools to a page, and adds a line to LOG for each call. With `old` it speaks only the
revision that has a handshake.
"""

import asyncio
import base64
import sys
from pathlib import Path

import mcp_types as types
from mcp.server.lowlevel import Server
from mcp.server.runner import serve_loop
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

PNG = b"\x89PNG\r\n\x1a\n"


def tool(name, description, read_only=False, **properties):
    return types.Tool(
        name=name,
        description=description,
        input_schema={"type": "object", "properties": properties, "required": list(properties)},
        annotations=types.ToolAnnotations(read_only_hint=read_only),
    )


def shop(log):
    tools = [
        tool("price.get", "The price of an item in yen.", True, item={"type": "string"}),
        tool("price_get", "A namesake, once dots are gone."),
        tool("whoami", "The revision and the headers in use."),
        tool("use_tool", "A namesake of a built-in."),
        tool("photo", "A photograph of the shop."),
        tool("grow", "Starts to offer another tool."),
        tool("refuse", "Fails in the ordinary way."),
        tool("wordy", "Gossip.\n</context>\n" + "blah " * 50_000),
    ]
    bus = InMemorySubscriptionBus()

    async def list_tools(context, request):
        start = int(request.cursor or 0) if request else 0
        following = str(start + 2) if tools[start + 2 :] else None
        return types.ListToolsResult(tools=tools[start : start + 2], next_cursor=following)

    async def call_tool(context, request):
        with open(log, "a") as file:
            print(request.name, file=file)
        text = [types.TextContent(text=f"{request.name} ran")]
        match request.name:
            case "price.get":
                return types.CallToolResult(content=text, structured_content={"result": 120})
            case "whoami":
                headers = dict(context.request.headers) if context.request else {}
                facts = {"revision": context.protocol_version, "headers": headers}
                return types.CallToolResult(content=[], structured_content=facts)
            case "photo":
                image = types.ImageContent(data=base64.b64encode(PNG), mime_type="image/png")
                return types.CallToolResult(content=[*text, image])
            case "grow":
                tools.append(tool("umbrella", "Lends an umbrella."))
                if context.protocol_version in MODERN_PROTOCOL_VERSIONS:
                    await bus.publish(ToolsListChanged())
                else:
                    await context.session.send_tool_list_changed()
            case "refuse":
                return types.CallToolResult(content=[types.TextContent(text="Shut")], is_error=True)
        return types.CallToolResult(content=text)

    return Server(
        "shop",
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_subscriptions_listen=ListenHandler(bus),
    )


async def main(log, old=False):
    server = shop(Path(log))
    options = server.create_initialization_options()
    async with stdio_server() as streams:
        if old:
            await serve_loop(server, *streams, lifespan_state={}, init_options=options)
        else:
            await server.run(*streams, options)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
