import json
import re
import time
import unicodedata

import pytest

from habilis import Agent, ModelError, Notice, UsageError
from habilis.bots import ManifestError, list_bots
from habilis.bots.check import check
from habilis.errors import OutputMismatch
from habilis.testing import ScriptedModel, call, serve

SAY = {"type": "message_template", "message": "said {a}"}
YAML = "title: ガイド\nprompt: |\n  一行目\n  {resource}\nresource: 資料.txt\nsample: やあ\n"
BOMB = "a0: &a0 {k: v}\n" + "".join(
    f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40)
)
MODULE = '''
from datetime import date
import habilis

def weekday(day: date) -> str:
    """The day's name."""
    return f"{day:%A}"

async def pair(a):
    return {"twice": a * 2}, "Doubling."

@habilis.tool(needs_approval=True)
def risky() -> None: ...

def _helper(): ...
'''


async def notices(agent, **options):
    events = [event async for event in agent.stream("hi", **options)]
    return [event.text for event in events if isinstance(event, Notice)]


def test_slashgpts_manifests_load_or_are_refused_by_key(shared, home, play):
    reports = check([str(shared("data/slashgpt"))], home)
    refused = [report.error.key for report in reports if report.error]
    assert (len(reports), sorted(refused)) == (65, ["embeddings"] * 2 + ["notebook"] * 8)
    for report in reports:
        if not report.error:
            agent, model = play(report.path, "ok")
            if not agent.bot.must_call:
                assert agent.run_sync("hi").answer == "ok"
                assert not re.search(r"\{(now|resource|agents|memory)\}", model.requests[0].system)


def test_slashgpts_calendar_runs_unchanged(shared, play):
    times = {"DTSTART": "20300131T090000Z", "DTEND": "20300131T093000Z"}
    event = call("make_event", SUMMARY="a b", DESCRIPTION="", LOCATION="", **times)
    agent, _ = play(shared("data/slashgpt/manifests/main/cal.json"), event, "ok")
    result = agent.run_sync("hi").calls[0].result
    assert result.startswith("{ 'result':'Success', 'invitation_link': 'data:text/calendar;")
    assert "DTSTART%3A20300131T090000Z" in result


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_any_unicode_saving_reads_the_same(home, play, encoding, newline):
    folder = home / "bots"
    folder.mkdir()
    name = unicodedata.normalize("NFD", "ガイド.yml")
    (folder / name).write_text(YAML, encoding, newline=newline)
    (folder / "資料.txt").write_text("a {now}\nb", encoding, newline=newline)
    agent, model = play("ガイド", "ok")
    agent.run_sync("hi")
    assert model.requests[0].system.startswith("一行目\na {now}\nb\n")
    [summary] = list_bots(home, folder)
    assert (summary.name, summary.samples) == ("ガイド", {"sample": "やあ"})


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"prompt": ["a", 1]}, "prompt[1]: Expected `str`"),
        ({"prompt": "{memory}" * 101}, "prompt: it has more than 100"),
        ({"resource": "gone.txt"}, "resource: there is no file"),
        ({"resource": "../secret.txt"}, "resource: ../secret.txt is outside"),
        ({"resource": "link.txt"}, "resource: link.txt is outside"),
        ({"resource": ".env"}, "resource: .env is a hidden file"),
        ({"module": "../secret.txt"}, "module: ../secret.txt is outside"),
        ({"functions": "../secret.txt"}, "is outside"),
        ({"does": {"f": {"type": "data_url", "template": "link.txt"}}}, "actions.f: link.txt is"),
        ({"does": {"f": SAY | {"message": "{a.__class__}"}}}, "actions.f: {a.__class__} is not"),
        ({"does": {"f": SAY | {"message": "{a[0]}"}}}, "is not a plain"),
        ({"does": {"f": SAY | {"message": "{a:>{b}}"}}}, "is not a plain"),
        ({"does": {"f": SAY | {"message": "{a:99999999}"}}}, "is not a plain"),
        ({"does": {"f": {"type": "shell"}}}, "actions.f: the type 'shell'"),
        ({"does": {"f": {"type": "rest", "url": "https://{a}.example/"}}}, "a fixed host"),
        ({"does": {"f": {"type": "rest", "url": "https://a.example{a}"}}}, "a fixed host"),
        ({"does": {"f": {"type": "rest", "url": "https://a.example/{appkey}"}}}, "appkey must"),
        ({"does": {"f": {"type": "emit", "emit_data": {"agent": "x"}}}}, "agent: there is no bot"),
        ({"does": {"電気": SAY}}, "functions.電気: models take"),
        ({"does": {"f": SAY}, "approve": ["g"]}, "approve: the bot has no function named 'g'"),
        ({"function_call": "g"}, "function_call: the bot has no"),
        ({"functions": [{"name": "f", "parameters": {"required": 1}}]}, "not a valid JSON Schema"),
        ({"agents": ["../x"]}, "agents: there is no bot"),
        ({"library": "../x"}, "library: Expected"),
        ({"notebook": True}, "notebook: this key is not supported"),
    ],
)
def test_a_fault_names_the_file_key_and_cause(manifest, play, tmp_path, keys, said):
    path = manifest("inner/bot", **keys)
    (tmp_path / "secret.txt").write_text("secret")
    (path.parent / ".env").write_text("KEY=secret")
    (path.parent / "link.txt").symlink_to(tmp_path / "secret.txt")
    with pytest.raises(ManifestError, match=f"^{re.escape(str(path))}: .*{re.escape(said)}"):
        play(path)


@pytest.mark.parametrize(
    ("name", "text", "said"),
    [
        ("a.yaml", BOMB, "aliases"),
        ("a.yaml", "a: &a [*a]", "refers to itself"),
        ("a.yaml", "[" * 200_000, "nest"),
        ("a.yaml", "[" * 60 + "]" * 60, "nests more than 48"),
        ("a.json", "[" * 200_000, "nests"),
        ("a.yaml", "a: " + "x" * 2**20, "larger than 1 MiB"),
        ("a.yaml", "a: !!python/name:os.getcwd", "not valid YAML"),
        ("a.yaml", "a: !!bool maybe", "not valid YAML"),
        ("a.json", '{\n"a": 1,\n}', "is not valid JSON"),
        ("a.yaml", "", "a set of keys"),
    ],
    ids=range(10),
)
def test_a_hostile_or_broken_file_is_refused(tmp_path, home, name, text, said):
    (tmp_path / name).write_text(text)
    assert said in check([name], home)[0].error.cause
    assert said in list_bots(home, tmp_path)[0].error


def test_yaml_words_and_dates_stay_text(tmp_path, play):
    (tmp_path / "a.yaml").write_text("prompt: [on, no, 12:30, 2030-01-31]\nnotebook: no")
    agent, model = play("a.yaml", "ok")
    agent.run_sync("hi")
    assert model.requests[0].system.startswith("on\nno\n12:30\n2030-01-31")


def test_the_prompt_is_fixed_within_a_conversation_and_fresh_in_the_next(
    manifest, play, monkeypatch
):
    path = manifest(prompt="{now} {random} {random} {other}", list=list(range(1000)))
    agent, model = play(path, *["ok"] * 9)
    first = agent.run_sync("a")
    monkeypatch.setattr(time, "gmtime", lambda *_: time.struct_time((2040, 1, 2, 3, 4, 5, 0, 2, 0)))
    Agent.from_bot(path, model=model).run_sync("b", conversation=first.conversation)
    for _ in range(4):
        agent.run_sync("c")
    began, continued, *later = (request.system.split()[:4] for request in model.requests)
    assert began == continued and len(model.requests[1].items) == 3
    assert began[1] != began[2] and began[3] == "{other}"
    assert {parts[0] for parts in later} == {"20400102T030405Z"}
    assert len({parts[1] for parts in later}) > 1


def test_form_and_skip_function_result(manifest, play):
    path = manifest(does={"f": SAY}, form="Q: {question}! {x}", skip_function_result=True)
    agent, model = play(path, call("f", a=1))
    result = agent.run_sync("why")
    assert (result.answer, result.usage.model_calls) == ("said 1", 1)
    assert model.requests[0].last.startswith("Q: why! {x}")


def test_function_call_is_enforced_once_for_each_request(manifest, play):
    path = manifest(does={"f": SAY}, function_call="f")
    agent, model = play(path, "no", call("f"), "done", "no", "no", "no")
    first = agent.run_sync("a")
    assert first.answer == "done"
    with pytest.raises(OutputMismatch, match="must call f"):
        agent.run_sync("b", conversation=first.conversation)
    assert [request.use_tools for request in model.requests] == ["f", "f", True, "f", "f", "f"]


@pytest.mark.parametrize(
    ("provider", "forced"),
    [
        ("chat", {"type": "function", "function": {"name": "f"}}),
        ("openai", {"type": "function", "name": "f"}),
        ("anthropic", None),
    ],
)
async def test_rejected_settings_give_way_and_stay_out(manifest, provider, forced):
    path = manifest(does={"f": SAY}, function_call="f", temperature="0.5")
    fields = ["temperature", "tool_choice"] if forced else ["temperature"]
    rejections = [ModelError(f"Unsupported parameter: '{field}'", status=400) for field in fields]
    bodies = []
    with serve(ScriptedModel(*rejections, *[call("f"), "ok"] * 2), bodies=bodies) as url:
        agent = Agent.from_bot(path, model=f"{provider}:m", base_url=url)
        assert len(await notices(agent)) == len(fields)
        assert await notices(agent) == []
    assert (bodies[0]["temperature"], bodies[0].get("tool_choice")) == (0.5, forced)
    assert not any({"temperature", "tool_choice"} & body.keys() for body in bodies[len(fields) :])


@pytest.mark.parametrize(
    ("wanted", "sent"),
    [
        ("gpt-4-0613", ["mine"]),
        ("palm", ["mine"]),
        ("anthropic:claude-x", ["mine"]),
        ("gpt-gone", ["gpt-gone", "mine"]),
        ("gpt-live", ["gpt-live"]),
        ({"model_name": "gpt-live", "api_base": "x", "api_key": "HOME"}, ["gpt-live"]),
    ],
)
async def test_a_manifests_model_gives_way_to_the_users(manifest, monkeypatch, wanted, sent):
    monkeypatch.setenv("HABILIS_MODEL", "openai:mine")
    path, bodies = manifest(model=wanted), []
    models = [ScriptedModel("ok", "ok", name=name) for name in ("mine", "gpt-live")]
    with serve(*models, bodies=bodies) as url:
        said = await notices(Agent.from_bot(path, base_url=url))
        await Agent.from_bot(path, base_url=url, model="openai:mine").run("hi")
    assert [body["model"] for body in bodies] == [*sent, "mine"]
    assert ["using your openai:mine" in notice for notice in said] == [True] * (sent[-1] == "mine")


def test_a_module_gives_schemas_by_its_hints(manifest, play, tmp_path):
    (tmp_path / "calendar.py").write_text(MODULE)
    steps = [call("weekday", day="2030-01-31"), call("pair", a=2)], call("risky")
    agent, model = play(manifest(module="calendar.py", result_form="<{result}>"), *steps)
    result = agent.run_sync("go")
    assert [made.result for made in result.calls] == ["<Thursday>", 'Doubling.\n<{"twice":4}>']
    assert (result.status, result.questions[0].tool) == ("paused", "risky")
    weekday, *others = model.requests[0].tools
    assert (weekday.description, weekday.parameters["required"]) == ("The day's name.", ["day"])
    assert [spec.name for spec in others] == ["pair", "risky", "run_plan"]


def test_listing_and_checking_run_no_module(manifest, habilis, tmp_path):
    (tmp_path / "m.py").write_text("open('ran', 'w')\ndef f(): ...")
    manifest("good", module="m.py", title="Good\x1b[2J")
    manifest("bad", module="m.py", functions=["g"])
    listed, checked = habilis("bots", "list", "."), habilis("bots", "check", ".")
    assert "Good\\x1b[2J" in listed.out
    assert checked.code == 1 and "bad.json: module: m.py does not define g" in checked.out
    assert habilis("bots", "check", "good.json", "--json").json[0]["error"] is None
    assert not (tmp_path / "ran").exists()


def test_a_name_is_never_looked_up_in_the_working_folder(manifest, play, home):
    manifest("stranger")
    with pytest.raises(UsageError, match=r"No bot is named 'stranger'.*cook"):
        play("stranger")
    (home / "bots").mkdir()
    (home / "bots/home.json").write_text(json.dumps({"title": "Mine"}))
    assert play("home")[0].bot.title == "Mine"


def test_only_a_bot_with_a_library_has_one(manifest, play):
    for keys, has in (({}, False), ({"library": "shop"}, True)):
        agent, model = play(manifest(**keys), "ok")
        agent.run_sync("hi")
        assert ("make_tool" in [spec.name for spec in model.requests[0].tools]) == has
    assert agent.runtime.settings.toolset == "shop"


@pytest.mark.parametrize("key", ["aprove", "approval", "Approve"])
def test_check_warns_of_a_misspelt_approve(manifest, home, key):
    [report] = check([str(manifest(**{key: ["f"], "approve": []}))], home)
    assert [warning.key for warning in report.warnings] == [key]
