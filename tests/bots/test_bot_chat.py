from habilis.testing import call


def chat(habilis, bot, *lines):
    return habilis("chat", *(["--bot", bot] if bot else []), stdin="\n".join(lines))


def test_commands_follow_a_hand_over(habilis, served):
    to_home = call("categorize", category="home", question="lights")
    model, *_ = served(to_home, call("fill_bath"), "first", "second")
    lines = "/verbose", "/sample home", "/manifest", "/sample2", "/new", "/prompt", "/functions"
    ran = chat(habilis, "dispatcher", *lines)
    assert ran.code == 0
    assert model.requests[0].last.startswith("リビングの電気を付けて")
    assert model.requests[-1].last.startswith("Fill the bath")
    assert "c2 fill_bath() → The bath is filling." in ran.err
    shown = '"title": "Home"', "second", "cook: Cooks a dish", '"name": "categorize"'
    places = [ran.out.index(text) for text in shown]
    assert places == sorted(places)


def test_switching_among_slashgpts_folders(habilis, served, shared):
    model, *_ = served("どうしたの", "Hello")
    lines = "/help", "/switch roles1", "/doraemon 宿題", "/switch doctor", "/samples", "hi", "/code"
    ran = chat(habilis, shared("data/slashgpt/manifests/main/dispatcher.json"), *lines)
    assert "/weather" in ran.out and "ドラえもん:" in ran.err and "no command /code" in ran.err
    doraemon, reception = model.requests
    assert doraemon.last.startswith("宿題") and "ドラえもん" in doraemon.system
    assert (len(reception.items), reception.tools[0].name) == (1, "memorize")


def test_reload_reads_an_edit_and_survives_a_broken_one(habilis, served, manifest):
    def edit(**keys):
        return lambda _: manifest(**keys) and "ok"

    model, *_ = served(edit(prompt="Two"), edit(prompt=3), "ok")
    ran = chat(habilis, manifest(prompt="One"), "a", "/reload", "b", "/reload", "c")
    assert [request.system[:3] for request in model.requests] == ["One", "Two", "Two"]
    assert "bot.json: prompt: Expected" in ran.err


def test_llm_changes_the_model_but_not_the_provider_at_a_base_url(habilis, served):
    _, writer, _ = served(writer=["ok"])
    ran = chat(habilis, None, "/bot home", "/llm anthropic:x", "/llm chat:writer", "hi")
    assert "base URL is for chat:" in ran.err and ran.out == "chat:writer\nok\n"
    assert "home's devices" in writer.requests[0].system


def test_a_piped_line_does_not_start_a_module(habilis, served, manifest, tmp_path):
    served()
    (tmp_path / "m.py").write_text("open('ran', 'w').close()")
    manifest("other", module="m.py")
    ran = chat(habilis, manifest(), "/other", "/bot ./other.json", "/cook", "/manifest")
    assert ran.err.count("runs a module") == 2 and not (tmp_path / "ran").exists()
    assert '"title": "Cook"' in ran.out


def test_a_continued_chat_finds_its_bot(habilis, served):
    served(call("categorize", category="cal", question="x"), "When?")
    conversation = habilis("run", "x", "--bot", "dispatcher", "--json").json["conversation"]
    assert "Calendar" in habilis("--continue", conversation, stdin="/manifest").out
