"""A server with no SDK, which starts at once: `plain_server.py LOG`. It has only the handshake."""

import json
import os
import signal
import sys
import time

TEXT = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
TOOLS = [
    {"name": "echo", "description": "Echoes a text.", "inputSchema": TEXT},
    *({"name": name, "inputSchema": {"type": "object"}} for name in ("whoami", "die", "hang")),
]
TOOLS[0]["annotations"] = {"readOnlyHint": True}
if "ODD" in os.environ:
    print("Welcome! This line is not JSON.", flush=True)
    TOOLS.append(
        {"name": "odd", "inputSchema": {"type": "object", "properties": {"a": {"type": 7}}}}
    )
if "MIRROR" in os.environ:  # Its arguments are its reply.
    fields = {"type": "object", "properties": {"content": {}, "structuredContent": {}}}
    TOOLS.append({"name": "mirror", "inputSchema": fields})
if "TASKS" in os.environ:
    TOOLS += [
        {"name": need, "inputSchema": TEXT, "execution": {"taskSupport": need}}
        for need in ("optional", "required")
    ]


def call(name, arguments):
    with open(sys.argv[1], "a") as log:
        print(name, file=log)
    if name == "mirror":
        return arguments
    if name == "die":
        sys.exit("out of tea")
    if name == "hang":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        time.sleep(120)
    if name == "whoami":
        facts = {"pid": os.getpid(), "env": dict(os.environ), "cwd": os.getcwd()}
        return {"content": [], "structuredContent": facts}
    return {"content": [{"type": "text", "text": arguments["text"]}]}


def reply(method, params):
    if method == "initialize":
        info = {"serverInfo": {"name": "plain", "version": "1"}, "capabilities": {"tools": {}}}
        return {
            "result": info
            | {"protocolVersion": "2025-11-25" if "TASKS" in os.environ else "2025-06-18"}
        }
    if method == "tools/list":
        return {"result": {"tools": TOOLS} | ({"nextCursor": "1"} if "LOOP" in os.environ else {})}
    if method == "tools/call":
        return {"result": call(params["name"], params.get("arguments"))}
    return {"error": {"code": -32601, "message": "Method not found"}}


for request in map(json.loads, sys.stdin):
    if "id" in request:
        answer = reply(request["method"], request.get("params"))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | answer), flush=True)
