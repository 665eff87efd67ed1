"""The JSON API, over a real socket."""

import asyncio
import os
import time
from pathlib import Path

from samples import NAIVE, RIGHT, add, header, leap_tests, use
from web.support import COPY, HOLD, eventually, refused

from habilis import Agent, Allow
from habilis.errors import ModelError
from habilis.testing import ScriptedModel, call
from habilis.web import runs

PLAIN_YEARS = leap_tests(plain=(2023, False), fourth=(2024, True))


def texts(events):
    return "".join(each["text"] for each in events if each["type"] == "text_delta")


def test_a_run_outlasts_its_followers_and_runs_alone(server):
    api = server(f"one\n{HOLD}two", "three")
    path = api.begin("count")
    assert next(e for e in api.events(f"{path}/events") if "text" in e)["text"] == "one\n"
    assert api.get(path).json()["status"] == "running"
    assert api.get("/api/conversations").json()[0]["status"] == "running"
    again = {"prompt": "more", "conversation": path.rpartition("/")[2]}
    for response in api.post("/api/runs", json=again), api.post(f"{path}/resume"), api.delete(path):
        assert "is running" in refused(response, 409)

    api.model.release.set()
    events = list(api.events(f"{path}/events"))
    assert texts(events) == "one\ntwo" and events[-1]["result"]["status"] == "done"
    assert list(api.events(f"{path}/events?after=2")) == events[2:]
    assert api.ask(**again)["answer"] == "three" and "count" in api.model.requests[1].text
    assert [run["request"] for run in api.get(f"{path}/log").json()["runs"]] == ["count", "more"]


def test_a_cancelled_or_failed_run_carries_on(server):
    api = server(f"one\n{HOLD}two", ModelError("The model is down."), RuntimeError("a bug"), "fine")
    path = api.begin("count")
    eventually(lambda: api.model.requests)
    assert api.post(f"{path}/cancel").json()["error"] == "Interrupted."
    assert list(api.events(f"{path}/events"))[-1]["result"]["status"] == "failed"
    results = [api.post(f"{path}/resume", json={"wait": True}).json() for _ in range(3)]
    assert [each["error"] for each in results] == [
        "The model is down.",
        "RuntimeError: a bug",
        None,
    ]
    assert results[-1]["answer"] == "fine"


def test_only_the_question_that_was_shown_can_be_answered(server):
    api = server([call("mail", to="Ann"), call("mail", to="Bob")], "done")
    paused = api.ask("write to both")
    path = f"/api/conversations/{paused['conversation']}/resume"
    ann, bob = ({"call": q["call"], "topic": q["topic"]} for q in paused["questions"])
    stale = {"answers": [ann | {"topic": bob["topic"], "answer": "yes"}]}
    assert "not waiting" in refused(api.post(path, json=stale), 409) and api.sent == []

    answers = [ann | {"answer": "yes"}, bob | {"answer": "no"}]
    assert api.post(path, json={"answers": answers, "wait": True}).json()["status"] == "done"
    refused(api.post(path, json={"answers": answers}), 409)
    assert api.sent == ["Ann"]


def test_finished_runs_leave_memory_but_not_the_journal(server, monkeypatch):
    monkeypatch.setattr(runs, "KEPT_RUNS", 2)
    monkeypatch.setattr(runs, "KEPT_BYTES", 10_000)
    api = server("a", "b", "c", "d" * 10_000)

    def replayed(result):
        events = list(api.events(f"/api/conversations/{result['conversation']}/events"))
        assert events[-1]["result"] == result
        return texts(events)

    assert [*map(replayed, [api.ask("go") for _ in range(3)])] == ["", "b", "c"]
    assert replayed(api.ask("go")) == ""


def test_uploads_and_artifacts_go_with_their_conversations(server, home, habilis):
    asyncio.run(add("clone", COPY))
    api = server(use("clone", source="明細 1.csv"), "copied", "seen")
    upload = api.upload("明細 1.csv", b"a,b\n1,2\n")
    first, second = (api.ask("copy it", files=[upload])["conversation"] for _ in range(2))
    files = api.get(f"/api/conversations/{first}").json()["files"]
    assert [each["name"] for each in files] == ["明細 1.csv", "copy.txt"]
    copied = api.get(files[1]["url"])
    assert copied.content == b"a,b\n1,2\n"
    assert copied.headers["content-type"] == "application/octet-stream"
    assert copied.headers["content-disposition"].startswith("attachment")

    assert api.delete(f"/api/conversations/{first}").status_code == 200
    refused(api.get(files[1]["url"]), 404)
    asyncio.run(add("is_leap", RIGHT))  # The search index went too, from under the server.
    assert api.get("/api/tools?q=うるう年").json()["total"] == 1
    assert api.get(f"/api/conversations/{second}/files/0").content == b"a,b\n1,2\n"
    assert habilis("log", second, "--delete").code == 0
    assert list((home / "outputs").rglob("*")) == [home / "outputs" / "uploads"]


def test_an_upload_that_is_never_used_is_swept(server, home):
    api = server("seen")
    used, unused = api.upload("used.txt", b"1"), api.upload("unused.txt", b"2")
    api.ask("look", files=[used])
    for each in (home / "outputs" / "uploads").iterdir():
        os.utime(each, (0, time.time() - 90_000))
    server()
    assert [(home / "outputs" / "uploads" / id).exists() for id in (used, unused)] == [True, False]


def test_no_request_can_name_a_path_on_the_server(server):
    asyncio.run(add("clone", COPY))
    (private := Path("private.txt").resolve()).write_text("mine")
    Path("bot.yaml").write_text("prompt: Hello.")
    by_terminal = Agent(ScriptedModel("seen")).run_sync("look", files=[private]).conversation
    api = server("unused")
    upload = api.upload("a.txt", b"uploaded")

    for file in str(private), f"{upload}/../../../habilis.db", "..":
        assert "no upload" in api.ask("look", files=[file])["error"]["message"]
    assert "No bot" in api.ask("hi", bot=str(Path("bot.yaml").resolve()))["error"]["message"]
    for name in "../a.txt", "..", "", "a\0", "長" * 100:
        assert "name" in refused(api.post("/api/uploads", params={"name": name}), 400)
    refused(api.get(f"/api/conversations/{by_terminal}/files/0"), 404)
    for source in str(private), "private.txt":
        assert "not attached or granted" in api.run("clone", source=source)["error"]
    [made] = api.run("clone", source=upload)["calls"][0]["artifacts"]
    assert "never given to a tool" in api.run("clone", source=made)["error"]


def test_bad_requests_are_told_why(server):
    api = server("unused")
    assert "JSON is wrong" in refused(api.post("/api/runs", content=b"{"), 400)
    assert "JSON is wrong" in refused(api.post("/api/runs", content=b'{"prompt": "\xff"}'), 400)
    assert "`allow`" in refused(api.post("/api/runs", json={"prompt": "a", "allow": {}}), 400)
    assert "empty" in refused(api.post("/api/runs", json={"prompt": " "}), 400)
    assert "limit" in refused(api.get("/api/conversations?limit=x"), 400)
    assert "no conversation" in refused(api.get("/api/conversations/none/events"), 404)
    assert api.get("/api/conversations").json() == []


def test_the_library_works_with_no_model(server):
    asyncio.run(add("is_leap", NAIVE, PLAIN_YEARS))
    asyncio.run(add("is_leap", RIGHT, PLAIN_YEARS))
    asyncio.run(add("clone", COPY))
    api = server()
    assert "HABILIS_MODEL" in api.get("/api/status").json()["problem"]
    assert "HABILIS_MODEL" in api.ask("hello")["error"]["message"]

    def found(query):
        return [t["summary"]["name"] for t in api.get(f"/api/tools?{query}").json()["tools"]]

    assert found("") == ["clone", "is_leap"] and found("page=2") == []
    assert found("q=うるう年") == found("q=s_le") == ["is_leap"]
    assert api.run("is_leap", year=1900)["calls"][0]["result"] is False
    assert "-    return year % 4 == 0\n" in api.get("/api/tools/is_leap/diff").json()["diff"]
    api.post("/api/tools/is_leap/rollback", json={"version": 1})
    assert api.run("is_leap", year=1900)["calls"][0]["result"] is True
    assert "no version 9" in refused(api.get("/api/tools/is_leap?version=9"), 400)
    refused(api.post("/api/tools/add_tool/run"), 404)
    days = api.get("/api/usage?tool=is_leap").json()["days"]
    assert sum(day["calls"] for day in days[-2:]) == 2 and not any(d["failures"] for d in days)


def test_a_call_asks_for_its_grants_and_they_can_be_revoked(server):
    source = header(hosts=["shop.example"]) + RIGHT
    asyncio.run(add("is_leap", source, allow=Allow(hosts=("shop.example",))))
    api = server()
    assert api.run("is_leap", year=2000)["status"] == "done"
    by_program = {"arguments": {"year": 2000}, "wait": True}
    assert api.post("/api/tools/is_leap/run", json=by_program).json()["status"] == "paused"

    api.delete("/api/tools/is_leap/grants")
    paused = api.run("is_leap", year=2000)
    [question] = paused["questions"]
    answer = {"call": question["call"], "topic": question["topic"], "answer": "yes"}
    path = f"/api/conversations/{paused['conversation']}/resume"
    assert api.post(path, json={"answers": [answer], "wait": True}).json()["status"] == "done"
    assert api.get("/api/tools/is_leap").json()["grant"]["hosts"] == ["shop.example"]
