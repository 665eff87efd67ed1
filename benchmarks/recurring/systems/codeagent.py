"""smolagents' CodeAgent with its default prompt. It runs model-written code in this process."""

import asyncio
import json
import os
from argparse import Namespace
from pathlib import Path

import smolagents
from smolagents.models import remove_content_after_stop_sequences

from ..jobs import Job
from ..results import Outcome, estimate_tokens

IMPORTS = [
    *("bisect", "calendar", "codecs", "csv", "decimal", "fractions", "functools", "io", "json"),
    *("operator", "pathlib", "string", "textwrap", "urllib.parse", "zoneinfo"),
]
BUILTINS = {each.__name__: each for each in (open, repr, format, bytes, frozenset)}
PREVIEW_LINES = 5


class _CountedModel(smolagents.OpenAIModel):
    def __init__(self, options: Namespace, outcome: Outcome, sampling: dict) -> None:
        super().__init__(
            options.model,
            api_base=options.base_url,
            api_key=os.environ.get("OPENAI_API_KEY") or "unused",
            client_kwargs={"timeout": 3600, "max_retries": 0},
            retry=False,
            **sampling,
        )
        self._outcome = outcome

    def generate(self, messages, stop_sequences=None, **more):
        reply = super().generate(messages, stop_sequences, **more)
        usage = reply.token_usage
        self._outcome.count(usage.input_tokens, usage.output_tokens, with_prefix=True)
        # Some servers ignore `stop`.
        reply.content = remove_content_after_stop_sequences(reply.content, stop_sequences)
        return reply


class CodeAgent:
    """`tools_for` gives a job's tools, and `sampling` further fields for each request."""

    def __init__(self, options: Namespace, tools_for=lambda job: [], max_steps=20, sampling=None):
        self._options, self._tools_for = options, tools_for
        self._max_steps, self._sampling = max_steps, sampling or {}

    async def solve(self, job: Job, file: Path | None) -> Outcome:
        outcome = Outcome()
        agent = smolagents.CodeAgent(
            tools=self._tools_for(job),
            max_steps=self._max_steps,
            model=_CountedModel(self._options, outcome, self._sampling),
            additional_authorized_imports=IMPORTS,
            executor_kwargs={"additional_functions": BUILTINS},
            verbosity_level=smolagents.LogLevel.OFF,
        )
        outcome.prefix_tokens = estimate_tokens(agent.system_prompt)
        try:
            answer = await asyncio.to_thread(agent.run, self._task(job, file))
        except smolagents.AgentError as error:
            outcome.error = str(error)
        else:
            outcome.answer = _as_text(answer)
        return outcome

    def _task(self, job: Job, file: Path | None) -> str:
        if job.file is None:
            return job.request
        task = f"{job.request}\n\nAttached (read it with open): {file}"
        if self._options.system == "codeagent":
            return task
        head = job.file.text.splitlines()[:PREVIEW_LINES]
        return "\n".join([task, f"It is in {job.file.encoding} and begins:", *head])


def _as_text(answer: object) -> str:
    """`str` of a container would show a date inside it as a constructor call."""
    if isinstance(answer, dict | list | tuple):
        return json.dumps(answer, ensure_ascii=False, default=str, skipkeys=True)
    return str(answer)
