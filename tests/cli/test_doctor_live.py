from samples import fenced

from habilis.errors import ModelError
from habilis.testing import call

SOURCE = '''
def digit_sum(number: int) -> int:
    """The sum of a number's digits."""
    return sum(map(int, str(number)))
'''
TESTS = """
from digit_sum import digit_sum

def test_sums():
    assert [digit_sum(number) for number in (0, 7, 128)] == [0, 7, 11]
"""
ORDER = call(
    "make_tool",
    name="digit_sum",
    signature="(number: int) -> int",
    requirement="Add up the digits.",
    first_call={"number": 987654},
)
ROUND_TRIP = "Hello", call("door_code"), lambda request: request.last


def verdicts(ran):
    return [(subject, finding["ok"]) for subject, finding in ran.json.items()][3:]


def test_the_main_job_is_tried_and_leaves_nothing_behind(habilis, served):
    reuse = call("digit_sum", number=1928374)
    served(*ROUND_TRIP, ORDER, "39", reuse, "34", writer=[fenced(SOURCE)], examiner=[fenced(TESTS)])
    ran = habilis("doctor", "--live", "--json")
    subjects = ["streamed reply", "tool round trip", "build", "reuse"]
    assert (ran.code, verdicts(ran)) == (0, [(subject, True) for subject in subjects])
    assert all(ran.json[subject]["tokens"] for subject in subjects)
    assert habilis("tools", "list", "--json").json == habilis("log", "--json").json == []


def test_a_failed_check_gives_a_remedy_and_stops_the_spending(habilis, served):
    served(*ROUND_TRIP, ORDER, "It failed.", writer=["GIVE UP: no"], examiner=[fenced(TESTS)])
    ran = habilis("doctor", "--live", "--json")
    assert (ran.code, verdicts(ran)[-1]) == (1, ("build", False))
    assert "--writer-model" in ran.json["build"]["detail"]

    served(ModelError("Bad key.", status=401))
    ran = habilis("doctor", "--live", "--json")
    assert (ran.code, verdicts(ran)) == (1, [("streamed reply", False)])


def test_without_live_nothing_is_sent(habilis, served):
    model, *_ = served()
    assert (habilis("doctor").code, model.requests) == (0, [])
