"""The two systems, each with the tools in tools.json. Only the one in use need be installed."""

import json
from argparse import Namespace
from pathlib import Path

from habilis import Agent, RunRequest
from habilis.api.runtime import Runtime, result_of
from habilis.conversion import Signature, to_json
from habilis.settings import load_settings

from ..recurring.systems.habilis import Habilis

TOOLS = Path(__file__).with_name("tools.json")
# CodeAgent's defaults are 20 steps and no limit on a reply, which take a small model hours.
PEER_STEPS, PEER_REPLY_TOKENS = 6, 1024


async def habilis(options: Namespace, home: Path) -> Habilis:
    """Habilis with default settings, and every tool in its library."""
    runtime = Runtime(load_settings(home=home))
    for tool in json.loads(options.tools.read_bytes()).values():
        await result_of(runtime.start(RunRequest(tool="add_tool", arguments=tool, by_user=True)))
    return Habilis(Agent(f"ollama:{options.model}", base_url=options.base_url, home=home))


def codeagent(options: Namespace):
    """CodeAgent, which is given just the right tool for each job."""
    from ..recurring.systems.codeagent import CodeAgent

    tools = json.loads(options.tools.read_bytes())
    return CodeAgent(
        options,
        lambda job: [_peer_tool(tools[job.family])],
        max_steps=PEER_STEPS,
        sampling={"temperature": 0, "max_tokens": PEER_REPLY_TOKENS},
    )


def _peer_tool(tool: dict[str, str]):
    """The tool with its whole docstring. As in Habilis, text will do for a date or a Decimal."""
    import smolagents

    scope = {"__name__": __name__}
    exec(tool["source"], scope)
    function = scope[tool["name"]]
    signature = Signature(function)
    schema = signature.schema()

    class Wrapped(smolagents.Tool):
        name, description, output_type = tool["name"], function.__doc__, "any"
        skip_forward_signature_validation = True
        inputs = {  # noqa: RUF012
            name: {"type": field.get("type", "any"), "description": json.dumps(field)}
            for name, field in schema["properties"].items()
        }

        def __call__(self, *values, **named):
            given = dict(zip(self.inputs, values, strict=False)) | named
            return function(**signature.bind(to_json(given)))

    return Wrapped()
