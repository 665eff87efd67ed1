import re
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import unquote

import icalendar
import pytest
import yaml

from habilis.testing import call

LIGHTS = "リビングの電気を付けて、写真を撮影して、電気を消して"
HOME_STEPS = [
    call("control_light", location="リビング", switch="on"),
    call("take_picture", location="リビング"),
    call("control_light", location="リビング", switch="off"),
]
HOME_PLAN = """
control_light("リビング", "on")
take_picture("リビング")
control_light("リビング", "off")
answer("ok")
"""
MEETING = {
    "summary": "予算会議, 第1回",
    "start": "2030-01-08T08:00:00+09:00",
    "end": "2030-01-08T08:30:00+09:00",
}
CAL_PLAN = f"""
send_invitation(make_event(**{MEETING}), ["tanaka@example.com"])
answer("ok")
"""
ORDER = {"dish": "豚肉野菜炒め", "servings": 4}
COOK_PLAN = """
dish = "豚肉野菜炒め"
recipe = read_recipe(dish, 4)
ready = [slice_meat(dish, 4, name) for name in recipe["meat"]]
ready += [chop_vegetable(dish, 4, name) for name in recipe["vegetables"]]
answer(stir_fry(dish, 4, ready + [make_sauce(dish, 4)]))
"""
DOUBLED = [
    "sliced 豚こま切れ肉 400 g",
    "chopped キャベツ 300 g",
    "chopped にんじん 80 g",
    "chopped 玉ねぎ 200 g",
    "chopped ピーマン 120 g",
    "sauce of しょうゆ 30 ml, 酒 30 ml, オイスターソース 20 ml, 砂糖 5 g",
]
PREPARING = [
    call("slice_meat", meat="豚こま切れ肉", **ORDER),
    *(call("chop_vegetable", vegetable=line.split()[1], **ORDER) for line in DOUBLED[1:5]),
    call("make_sauce", **ORDER),
]


def plan(code):
    return [call("run_plan", code=code)]


def fry(request):
    labels = [item.text for item in request.items if item.text.startswith(("sli", "cho", "sau"))]
    return call("stir_fry", prepared=labels, **ORDER)


def invite(request):
    return call("send_invitation", invitation_link=request.last, recipients=["tanaka@example.com"])


@pytest.fixture
def ask(habilis, served):
    """The calls of the bot's own functions, all of which must succeed, and the model calls."""

    def run(bot, request, steps):
        served(*steps)
        result = habilis("run", request, "--bot", bot, "--json").json
        assert result["status"] == "done", result
        assert not [made for made in result["calls"] if made["error"]]
        calls = [
            made for made in result["calls"] if made["name"] not in ("run_plan", "read_recipe")
        ]
        return calls, result["usage"]["model_calls"]

    return run


@pytest.mark.parametrize(("steps", "cost"), [([*HOME_STEPS, "ok"], 4), (plan(HOME_PLAN), 1)])
def test_home(ask, steps, cost):
    calls, model_calls = ask(Path(__file__).parents[2] / "bots/home.yaml", LIGHTS, steps)
    assert model_calls == cost
    assert [made["result"] for made in calls] == [
        "The light in リビング is now on.",
        "Took a picture of リビング.",
        "The light in リビング is now off.",
    ]


def test_a_copy_of_home_keeps_the_order_when_the_first_call_is_slow(ask, habilis, web):
    house = web()
    house.delays["/on"] = 0.3
    assert habilis("bots", "copy", "mine").code == 0
    assert habilis("bots", "copy", "mine").code == 2
    keys = yaml.safe_load(Path("mine/home.yaml").read_bytes())
    keys["actions"]["control_light"] = {"type": "rest", "url": house.url + "/{switch}"}
    keys["actions"]["take_picture"] = {"type": "rest", "url": house.url + "/picture"}
    Path("mine/home.yaml").write_text(yaml.safe_dump(keys))
    ask("mine/home.yaml", LIGHTS, [HOME_STEPS, "ok"])
    assert [seen.path for seen in house.seen] == ["/on", "/picture", "/off"]


@pytest.mark.parametrize("steps", [[call("make_event", **MEETING), invite, "ok"], plan(CAL_PLAN)])
def test_cal(ask, steps):
    (made, sent), _ = ask("cal", "会議を設定して招待して", steps)
    link = sent["arguments"]["invitation_link"]
    assert link == made["result"]
    [event] = icalendar.Calendar.from_ical(unquote(link.partition(",")[2])).walk("VEVENT")
    assert event["SUMMARY"] == MEETING["summary"] and event["UID"]
    assert event["DTSTART"].dt == datetime(2030, 1, 7, 23, tzinfo=UTC)
    assert event["DTEND"].dt == datetime(2030, 1, 7, 23, 30, tzinfo=UTC)


def test_cal_refuses_a_shortened_link(play):
    short = call("send_invitation", invitation_link="data:text/calendar;…", recipients=["a@b.c"])
    assert "invitation_link" in play("cal", short, "no")[0].run_sync("x").calls[0].error


@pytest.mark.parametrize(("steps", "cost"), [([*PREPARING, fry, "ok"], 8), (plan(COOK_PLAN), 1)])
def test_cook(ask, steps, cost):
    (*prepared, fried), model_calls = ask("cook", "豚肉野菜炒めを４人前作って", steps)
    assert [made["result"] for made in prepared] == DOUBLED
    assert (fried["name"], model_calls) == ("stir_fry", cost)
    assert fried["result"].startswith("✓ 豚肉野菜炒め (4 人前): 豚こま切れ肉 400 g, キャベツ 300 g")
    assert not re.search("[a-z]{3}", fried["result"])


def test_cook_will_not_fry_before_all_is_prepared(play):
    agent, _ = play("cook", PREPARING[:-1], fry, "no")
    assert "Not yet prepared for 4: the sauce" in agent.run_sync("x").calls[-1].error


@pytest.mark.parametrize(
    ("bot", "steps", "last"),
    [
        ("home", [*HOME_STEPS, "ok"], "control_light"),
        ("cal", plan(CAL_PLAN), "send_invitation"),
        ("cook", plan(COOK_PLAN), "stir_fry"),
    ],
)
def test_dispatcher(ask, bot, steps, last):
    calls, _ = ask("dispatcher", "x", [call("categorize", category=bot, question="x"), *steps])
    assert (calls[0]["name"], calls[-1]["name"]) == ("categorize", last)


def test_a_later_request_is_handed_back_and_on(play):
    to_home, to_cook = (call("categorize", category=bot, question="q") for bot in ("home", "cook"))
    steps = to_home, "on", call("hand_back", request="dinner"), to_cook, PREPARING[0], "sliced"
    agent, model = play("dispatcher", *steps)
    first = agent.run_sync("lights")
    second = agent.run_sync("dinner", conversation=first.conversation)
    assert [made.result for made in second.calls][-1] == DOUBLED[0]
    [categorize] = model.requests[0].tools
    assert categorize.parameters["properties"]["category"]["enum"] == ["home", "cal", "cook"]
    assert "cook: Cooks a dish" in model.requests[0].system
