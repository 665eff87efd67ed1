"""`habilis serve --queue`, with a worker and a real PostgreSQL."""

import asyncio

from web.support import running

from habilis import Agent, tool
from habilis.testing import ScriptedModel, call
from habilis.worker import Worker


@tool(needs_approval=True)
def pay(yen: int) -> str:
    return f"paid {yen}"


def before_any_worker(api):
    path = api.begin("never mind")
    state = next(api.events(f"{path}/view"))
    assert state["running"] and state["turns"][0]["request"] == "never mind"
    assert api.post(f"{path}/cancel").json()["status"] == "failed"


def with_a_worker(api):
    paused = api.ask("pay the bill", files=[api.upload("bill.txt", b"500 yen")])
    [question] = paused["questions"]
    answer = {"call": question["call"], "topic": question["topic"], "answer": "yes"}
    path = f"/api/conversations/{paused['conversation']}"
    api.post(f"{path}/resume", json={"answers": [answer]})
    [turn] = list(api.events(f"{path}/view"))[-1]["turns"]
    assert turn["status"] == "done" and turn["items"][0]["outcome"] == "paid 500"
    assert api.delete(path).status_code == 200


async def test_runs_wait_for_a_worker_and_are_answered_here(postgres):
    model = ScriptedModel(call("pay", yen=500), "Paid.")
    with running({}, queue=True) as api:
        await asyncio.to_thread(before_any_worker, api)
        worker = asyncio.create_task(Worker(Agent(model, tools=[pay], home="worker")).run())
        try:
            await asyncio.to_thread(with_a_worker, api)
        finally:
            worker.cancel()
            await asyncio.wait([worker])
    assert "500 yen" in model.requests[0].last


def test_a_plain_reply_needs_no_worker(postgres, served):
    served("A title")
    order = {"model": "habilis-plain", "messages": [{"role": "user", "content": "Name it."}]}
    with running({}, queue=True) as api:
        [choice] = api.post("/v1/chat/completions", json=order).json()["choices"]
    assert choice["message"]["content"] == "A title"
