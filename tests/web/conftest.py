import os
from contextlib import ExitStack

import pytest
from web.support import HeldModel, running

from habilis import tool


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def server():
    """Starts one with scripted models, and a tool `mail` that asks first and notes in `sent`."""
    with ExitStack() as stack:

        def start(*steps, writer=(), examiner=()):
            sent = []

            def mail(to: str) -> str:
                """Send a letter."""
                sent.append(to)
                return "sent"

            options = {
                "model": HeldModel(*steps, name="agent"),
                "writer_model": HeldModel(*writer, name="writer"),
                "examiner_model": HeldModel(*examiner, name="examiner"),
                "tools": [tool(mail, needs_approval=True)],
            }
            api = stack.enter_context(running(options if steps else {}))
            api.model, api.examiner, api.sent = options["model"], options["examiner_model"], sent
            return api

        yield start
