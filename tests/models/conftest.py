import pytest
from models.stub import PROVIDERS, Stub

from habilis.models import failures, remote


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(failures, "FIRST_WAIT_SECONDS", 0.001)
    monkeypatch.setattr(remote, "FIRST_POLL_SECONDS", 0.001)


@pytest.fixture
async def stub():
    started = []

    async def start(*answers, tls=None):
        started.append(server := Stub(answers))
        await server.start(tls)
        return server

    yield start
    for server in started:
        await server.stop()


@pytest.fixture(params=PROVIDERS)
def provider(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param
