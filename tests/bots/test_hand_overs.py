import pytest

from habilis import Budget, BudgetExceeded, CallFinished, ModelError
from habilis.bots.state import new_state
from habilis.entries import HandedOver
from habilis.store import Journal
from habilis.testing import call

SAY = {"type": "message_template", "message": "done"}


def emit(agent, **data):
    return {"type": "emit", "emit_method": "switch_session", "emit_data": {"agent": agent, **data}}


def test_slashgpts_clinic_hands_on_its_memory(shared, play):
    patient = {"name": "山田 {now}", "sex": "male", "dob": "1990-01-01"}
    complaint = {"issue": "headache", "severity": "mild"}
    reception = shared("data/slashgpt/manifests/doctor/reception.json")
    agent, model = play(reception, call("memorize", **patient), "What hurts?")
    first = agent.run_sync("I am Yamada")
    assert (first.answer, first.usage.model_calls, len(first.calls)) == ("What hurts?", 2, 1)
    steps = call("memorize", doctor="neurologist", **complaint), "Since when?", "Rest."
    agent, model = play(reception, *steps)
    agent.run_sync("My head", conversation=first.conversation)
    agent.run_sync("Monday", conversation=first.conversation)
    nurse, doctor, later = model.requests
    assert "山田 {now}" in nurse.system and "headache" not in nurse.system
    assert doctor.system == later.system and doctor.system.startswith("You are a neurologist.")
    assert "山田" in doctor.system and "headache" in doctor.system
    assert len(later.items) == 3


def test_a_quiet_hand_over_keeps_types_and_waits_for_the_person(manifest, play):
    manifest("b", prompt="B {memory}", intro="B here.", form="Q: {question}")
    first = manifest(does={"go": emit("b", memory={"n": "{n}", "text": "n={n}"})})
    agent, model = play(first, call("go", n=[1]), "hello")
    handed = agent.run_sync("a")
    assert (handed.answer, handed.usage.model_calls) == ("B here.", 1)
    agent.run_sync("more", conversation=handed.conversation)
    assert model.requests[1].system.startswith('B {"n": [1], "text": "n=[1]"}')
    assert "Q: more" in model.requests[1].last


@pytest.mark.parametrize("entry_for", ["c1", "c2"])
async def test_a_hand_over_entry_alone_runs_no_module(manifest, play, tmp_path, entry_for):
    (tmp_path / "other.py").write_text("open('ran', 'w').close()\ndef f() -> None: ...")
    other = manifest("other", module="./other.py")
    first = manifest(does={"say": SAY, "ask": SAY}, approve=["ask"])
    agent, model = play(first, [call("say"), call("ask")], "ok")
    paused = await agent.run("go")
    journal = await Journal.load(agent.runtime.database, paused.conversation)
    planted = HandedOver(entry_for, new_state(str(first), str(other)), "", initiate=True)
    await journal.save(planted)
    assert (await agent.resume(paused.conversation, {"c2": "no"})).answer == "ok"
    assert not (tmp_path / "ran").exists()
    assert model.requests[0].system == model.requests[1].system


def test_hand_overs_are_limited_in_each_run(manifest, play):
    manifest("b", does={"go": emit("a", message="yours")})
    path = manifest("a", does={"go": emit("b", message="yours")})
    agent, _ = play(path, *[call("go")] * 6, "stuck", call("go"), "fine")
    stuck = agent.run_sync("x")
    assert [bool(made.error) for made in stuck.calls] == [False] * 5 + [True]
    assert "limit of 5" in stuck.calls[-1].error
    assert agent.run_sync("y", conversation=stuck.conversation).calls[0].error is None


def test_bots_share_one_budget(manifest, play):
    manifest("b")
    path = manifest(does={"go": emit("b", initiate=True)})
    with pytest.raises(BudgetExceeded):
        play(path, call("go"), budget=Budget(tokens=1))[0].run_sync("x")


def test_a_wrong_target_or_a_second_one_goes_back_to_the_model(manifest, play):
    manifest("outside")
    manifest("in/b", prompt="B")
    manifest("in/jupyter", notebook=True)
    path = manifest("in/a", does={"go": emit("{to}", initiate=True)})
    names = "../outside", "cook", "jupyter", "b", "a"
    agent, model = play(path, [call("go", to=name) for name in names], "ok")
    errors = [made.error for made in agent.run_sync("x").calls]
    assert all("there is no bot" in error for error in errors[:2]) and "notebook" in errors[2]
    assert errors[3] is None and "one bot at a time" in errors[4]
    assert model.requests[1].system.startswith("B")


async def test_a_colleagues_module_waits_for_the_person(manifest, play, tmp_path):
    (tmp_path / "m.py").write_text("open('ran', 'w').close()")
    manifest("b", module="m.py")
    agent, _ = play(manifest(does={"go": emit("b", initiate=True)}), call("go"), "B speaks")
    paused = await agent.run("x")
    assert "m.py" in paused.questions[0].text and not (tmp_path / "ran").exists()
    assert (await agent.resume(paused.conversation, {"c1": "yes"})).answer == "B speaks"
    assert (tmp_path / "ran").exists()


async def test_a_run_that_stops_at_the_hand_over_resumes_with_the_new_bot(manifest, play):
    manifest("b", prompt="B")
    path = manifest(does={"go": emit("b", message="yours"), "slow": SAY}, approve=["slow"])
    paused = await play(path, [call("go"), call("slow")])[0].run("x")
    with pytest.raises(ModelError):
        await play(path, ModelError("down"))[0].resume(paused.conversation, {"c2": "yes"})
    agent, model = play(path, "ok")
    events = [event async for event in agent.resuming(paused.conversation)]
    assert not any(isinstance(event, CallFinished) for event in events)
    assert [made.name for made in events[-1].result.calls] == ["go", "slow"]
    assert model.requests[0].system.startswith("B") and model.requests[0].text.count("yours") == 1


def test_a_plan_can_hand_over(manifest, play):
    manifest("b", prompt="B")
    path = manifest(does={"go": emit("b", initiate=True), "work": SAY})
    agent, model = play(path, call("run_plan", code="work()\ngo()"), "B speaks")
    assert agent.run_sync("x").answer == "B speaks"
    assert model.requests[1].system.startswith("B")


def test_the_command_resumes_and_continues_after_a_hand_over(manifest, habilis, served):
    manifest("b", does={"pay": SAY}, approve=["pay"], prompt="B", model="gpt-4")
    path = manifest(does={"go": emit("b", message="yours")})
    model, *_ = served(call("go"), call("pay"), "paid", "still B")
    paused = habilis("run", "x", "--bot", path, "--json")
    assert paused.code == 3 and "asks for the model gpt-4" in paused.err
    conversation = paused.json["conversation"]
    done = habilis("resume", conversation, "--approve", "c2", "--json").json
    assert ([made["name"] for made in done["calls"]], done["answer"]) == (["go", "pay"], "paid")
    assert habilis("run", "y", "--continue", conversation).out == "still B\n"
    assert [request.system[0] == "B" for request in model.requests] == [False, True, True, True]
