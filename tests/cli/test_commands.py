import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click import Group
from click.testing import CliRunner
from samples import RIGHT, TESTS, fenced, make_leap, use

from habilis.cli.app import app


def test_make_in_one_process_and_reuse_in_the_next(habilis, served):
    steps = [make_leap(first_call={"year": 2024}), "はい", use("is_leap", year=1900), "いいえ"]
    served(*steps, use("is_leap", year=4), "Yes", writer=[fenced(RIGHT)], examiner=[fenced(TESTS)])
    made = habilis("run", "2024年はうるう年？")
    assert (made.code, made.out) == (0, "はい\n")
    for shown in ("writing", "testing", "4 of 4 passed", "2 tool calls, 0 failed", "4 model calls"):
        assert shown in made.err
    assert "is_leap (reused" in habilis("run", "1900年はうるう年？", "--no-stream").err
    reused = habilis("run", "Is 4 a leap year?", "--json").json
    assert (reused["status"], reused["answer"], reused["usage"]["model_calls"]) == (
        "done",
        "Yes",
        2,
    )
    expected = {"name": "is_leap", "arguments": {"year": 4}, "result": True, "error": None}
    assert expected.items() <= reused["calls"][0].items()


def test_the_account_is_the_runtimes_and_control_codes_stay_out(habilis, served):
    served(use("missing\x1b[2J"), "All went well!\x1b]0;title\x07")
    ran = habilis("run", "go")
    assert "1 failed" in ran.err
    assert not {"\x1b", "\x07"} & set(ran.out + ran.err)


def test_with_no_model_one_line_says_how_to_set_one(habilis):
    ran = habilis("run", "hello")
    assert (ran.code, ran.err.count("\n")) == (2, 1) and "HABILIS_MODEL" in ran.err
    report = habilis("doctor", "--json").json
    assert [report[each]["ok"] for each in ("model", "database", "confinement")] == [
        False,
        True,
        True,
    ]


def test_a_failed_run_exits_1_with_its_cause(habilis, served):
    served()
    ran = habilis("run", "go", "--json")
    assert (ran.code, ran.json["status"]) == (1, "failed") and "no step left" in ran.json["error"]


def test_tools_add_list_show_search_and_run(habilis):
    Path("is_leap.py").write_bytes(RIGHT.replace("\n", "\r\n").encode("utf-8-sig"))
    assert habilis("tools", "add", "is_leap.py").code == 0
    assert "untested" in habilis("tools", "list").out
    Path("test_is_leap.py").write_text(TESTS)
    habilis("tools", "add", "is_leap.py")
    assert [(t["name"], t["version"]) for t in habilis("tools", "list", "--json").json] == [
        ("is_leap", 2)
    ]
    assert "def test_century" in habilis("tools", "show", "is_leap").out
    assert habilis("tools", "search", "うるう年").out.startswith("is_leap(")
    assert habilis("tools", "run", "is_leap", "--args", '{"year": 1900}').out == "false\n"
    wrong = habilis("tools", "run", "is_leap", "--args", '{"year": "x"}', "--json")
    assert (wrong.code, wrong.json["result"]) == (1, None) and "year" in wrong.json["error"]


def test_ctrl_c_leaves_no_process_and_a_run_that_resumes(habilis, served, home):
    Path("nap.py").write_text(
        'def nap() -> None:\n    """Sleep."""\n    __import__("time").sleep(60)'
    )
    habilis("tools", "add", "nap.py")
    served(use("nap"), "Awake")
    command = [sys.executable, "-m", "habilis", "run", "nap"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert "nap()" in process.stderr.readline()
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
        while sys.platform == "linux" and not (workers := children.read_text().split()):
            os.sched_yield()
        process.send_signal(signal.SIGINT)
        advice = process.stderr.read()
    assert process.returncode == 130 and "habilis resume" in advice
    if sys.platform == "linux":
        assert not any(Path("/proc", pid, "cwd").exists() for pid in workers)
    assert habilis("resume", advice.split()[-1], "--tool-seconds", "0.1").out == "Awake\n"


def test_every_command_in_the_table_loads_and_has_help():
    def paths(group, *above):
        for name in group.list_commands(None):
            found = group.get_command(None, name)
            yield from paths(found, *above, name) if isinstance(found, Group) else [[*above, name]]

    results = [CliRunner().invoke(app, [*path, "--help"]) for path in paths(app)]
    assert len(results) > 40 and all("Options:" in result.output for result in results)


@pytest.mark.parametrize("flag", ["--approve", "--model", "--allow-write"])
def test_a_flag_without_its_value_is_a_usage_error(flag):
    ran = CliRunner().invoke(app, ["resume", "abc", flag])
    assert ran.exit_code == 2
    assert flag in ran.output


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="this system has no /dev/full")
@pytest.mark.parametrize("arguments", [["--help"], ["tools", "list", "--json"]])
def test_output_to_a_full_disk_ends_in_one_line(arguments, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "habilis", *arguments]
        ran = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert ran.returncode == 1
    assert len(ran.stderr.splitlines()) == 1


@pytest.mark.parametrize("exists", [False, True])
def test_the_home_is_the_owners_alone_from_the_first_command(habilis, exists):
    if exists:
        Path("state").mkdir(0o755)
    assert habilis("secrets", "set", "KEY", "--home", "state", stdin="value").code == 0
    assert Path("state").stat().st_mode & 0o777 == 0o700
