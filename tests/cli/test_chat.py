import asyncio
import codecs
import fcntl
import os
import re
import select
import struct
import subprocess
import sys
import termios
import threading
import time
import unicodedata
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from rich.cells import cell_len
from samples import RIGHT, header, use

from habilis.cli import screen
from habilis.cli.chat.mentions import PathFinder
from habilis.errors import ModelError
from habilis.events import TextDelta

ROWS, COLUMNS = 20, 60
CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
CTRL_C, CTRL_D, UP = "\x03", "\x04", "\x1b[A"
NETWORKED = header(hosts=["example.invalid"]) + RIGHT
LOGIN = "import os, sys; os.login_tty(0); os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"


class Terminal:
    """The real command on a pseudo-terminal."""

    def __init__(self, *arguments):
        self.fd, other = os.openpty()
        fcntl.ioctl(other, termios.TIOCSWINSZ, struct.pack("4H", ROWS, COLUMNS, 0, 0))
        unset = ("COLUMNS", "LINES")
        environment = {k: v for k, v in os.environ.items() if k not in unset} | {"TERM": "xterm"}
        command = [sys.executable, "-c", LOGIN, "-m", "habilis", *arguments]
        self.process = subprocess.Popen(command, stdin=other, env=environment)
        os.close(other)
        self.raw, self._seen = "", 0
        self._decode = codecs.getincrementaldecoder("utf-8")().decode

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def expect(self, wanted):
        """All that was written since the last match, up to this one."""
        deadline = time.monotonic() + 30
        while (at := (text := CODE.sub("", self.raw)).find(wanted, self._seen)) < 0:
            assert time.monotonic() < deadline and self._read(), f"No {wanted!r} in:\n{text}"
        start, self._seen = self._seen, at + len(wanted)
        return text[start : self._seen]

    def enter(self, line, until="— done"):
        self.expect("\n>")
        self.type(f"{line}\r")
        return self.expect(until)

    def leave(self, keys=CTRL_D):
        self.expect("\n>")
        self.type(keys)
        return self.finish()

    def finish(self):
        deadline = time.monotonic() + 60
        while self._read():
            assert time.monotonic() < deadline, self.raw
        assert "Traceback" not in self.raw, self.raw
        return self.process.wait()

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.fd)

    def _read(self):
        if not select.select([self.fd], [], [], 1)[0]:
            return True
        data = b""
        with suppress(OSError):  # Linux's way to say that the other end has closed.
            data = os.read(self.fd, 65536)
        self.raw += self._decode(data)
        if b"\x1b[6n" in data:
            self.type("\x1b[1;1R")
        return bool(data)


def scrollback(raw):
    """The rows that a run's output leaves. The cursor cannot reach those that scrolled off."""
    rows, at = [""], 0
    for piece in re.split(r"(\x1b\[[0-9;?]*[A-Za-z]|\r|\n)", raw):
        if piece == "\n":
            at += 1
            rows += [""] * (at == len(rows))
        elif piece == UP:
            at = max(at - 1, len(rows) - ROWS, 0)
        elif piece == "\x1b[2K":
            rows[at] = ""
        elif not piece.startswith(("\x1b", "\r")):
            rows[at] += piece
    return rows


@pytest.fixture
def terminal():
    with ExitStack() as stack:

        def start(*arguments):
            started = Terminal(*arguments)
            stack.callback(started.close)
            return started

        yield start


def said(request):
    return request.last.partition("\n\n<context>")[0]


def pasted(text):
    return f"\x1b[200~{text}\x1b[201~"


def test_a_chat_remembers_survives_an_error_and_can_be_continued(terminal, served, monkeypatch):
    model, *_ = served("8です", ModelError("bad key", status=401), "16です", "Fresh", "Again")
    monkeypatch.delenv("HABILIS_MODEL")
    chat = terminal("--model", "chat:agent")
    assert "8です" in chat.enter("3と5を足して")
    assert "bad key" in chat.enter("それを2倍して", until="To carry on: /retry")
    assert "16です" in chat.enter("/retry")
    assert "8です" in model.requests[-1].text
    chat.enter("/history", until="16です")
    chat.enter("/cost", until="Total: 2 model calls")
    chat.enter("/tools", until="make_tool")
    chat.enter("/hlep", until="Try /help.")
    chat.expect("\n>")
    chat.type("/he")
    chat.expect("Show this.")
    chat.type("\t\r")
    chat.expect("Ctrl-D or exit leaves")
    chat.enter("/new", until="starts here")
    chat.enter("Hello")
    assert "8です" not in model.requests[-1].text
    assert chat.leave("exit\r") == 0

    again = terminal(*re.search(r"habilis (--continue .*)", CODE.sub("", chat.raw))[1].split())
    again.expect("\n>")
    again.type(UP)
    again.expect("Hello")
    again.type("\r")
    again.expect("— done")
    assert said(model.requests[-1]) == "Hello" and "Fresh" in model.requests[-1].text
    assert again.leave() == 0


def test_pastes_are_one_message_and_only_the_persons_own_paths_attach(terminal, served):
    model, *_ = served(*["Seen"] * 6)
    for name in ("明細.csv", "my notes.txt", ".env"):
        Path(name).write_text("a,b\n1,2\n")
    notes = Path("my notes.txt").resolve()
    chat = terminal()
    chat.enter("Why? " + pasted(f'Error:\r  File "{notes}"\r/bye'))
    assert said(model.requests[-1]) == f'Why? Error:\n  File "{notes}"\n/bye'
    assert "Attached" not in model.requests[-1].last
    chat.enter(f"not marked\rsee {notes}\ras a paste")
    assert said(model.requests[-1]) == f"not marked\nsee {notes}\nas a paste"
    assert "Attached" not in model.requests[-1].last

    chat.expect("\n>")
    chat.type("この明細.csvを集計して")
    chat.expect("Will attach: 明細.csv")
    chat.type("\r")
    assert f"Attached {Path('明細.csv').resolve()}" in chat.expect("— done")
    assert "1,2" in model.requests[-1].last
    chat.enter(pasted(str(notes).replace(" ", "\\ ")))
    assert f"Attached: {notes}" in model.requests[-1].last
    chat.enter(pasted(f"{notes}\r{notes.with_name('明細.csv')}"))
    assert model.requests[-1].last.count("Attached:") == 2
    assert "Cannot attach .env" in chat.enter("What goes in ./.env?")
    assert "Attached" not in model.requests[-1].last


def test_ctrl_c_stops_a_run_and_leaves_a_valid_conversation(terminal, served, habilis):
    Path("nap.py").write_text(
        'def nap() -> None:\n    """Sleep."""\n    __import__("time").sleep(60)'
    )
    habilis("tools", "add", "nap.py")
    released = threading.Event()
    model, *_ = served(lambda _: released.wait(60) and "Late", use("nap"), "Still here")
    chat = terminal("chat")
    chat.enter("Think", until="waiting for the model")
    while not model.requests:
        chat.expect("waiting for the model")
    chat.type(CTRL_C)
    chat.expect("Stopped")
    released.set()
    chat.enter("Nap", until="nap · ")
    chat.type(CTRL_C)
    chat.expect("Stopped")
    assert "Still here" in chat.enter("Awake?")
    assert "Think" in model.requests[-1].text
    chat.enter(f"never sent{CTRL_C}/bye", until="To come back")
    assert (chat.finish(), len(model.requests)) == (0, 3)


@pytest.fixture
def asks(habilis):
    """A stored tool, of which each call needs the person's yes."""
    Path("is_leap.py").write_text(NETWORKED)
    assert habilis("tools", "add", "is_leap.py", "--allow-host", "example.invalid").code == 0
    return use("is_leap", year=2024)


def test_questions_take_no_ctrl_c_yes_and_always_but_nothing_typed_ahead(terminal, served, asks):
    model, *_ = served(asks, "A", asks, asks, "B", asks, "C", asks, "D")
    chat = terminal()

    def answer(keys, until="— done"):
        chat.expect("this tool?")
        chat.type(keys)
        return chat.expect(until)

    chat.expect("\n>")
    chat.type("One\ny\ny\n")
    answer("and then\r", until="Type one of y, n, a")
    assert "declined" in answer("n\r")
    chat.enter("Two", until="Run is_leap")
    answer(CTRL_C, until="Stopped")
    chat.enter("Three", until="Run is_leap")
    assert "✓ is_leap" in answer("ｙ\r")
    chat.enter("Four", until="Run is_leap")
    assert "✓ is_leap" in answer("always\r")
    assert "[y]es" not in chat.enter("Five")
    assert (chat.leave(), model.requests[-1].last) == (0, "true")


def test_v_shows_the_code_and_then_the_diff(terminal):
    Path("is_leap.py").write_text(NETWORKED)
    adding = terminal("tools", "add", "is_leap.py")
    adding.expect("[v]iew the code?")
    adding.type("v\r")
    adding.expect("def is_leap")
    adding.expect("[v]iew the code?")
    adding.type("y\r")
    assert adding.finish() == 0

    Path("is_leap.py").write_text(NETWORKED.replace("example", "other"))
    changing = terminal("tools", "add", "is_leap.py")
    changing.expect("[v]iew the code?")
    changing.type("v\r")
    changing.expect("+# hosts = ['other.invalid']")
    changing.expect("[v]iew the code?")
    changing.type(CTRL_C)
    assert changing.finish() == 130


def test_piped_lines_are_requests_that_approve_and_attach_nothing(habilis, served, asks):
    model, *_ = served("**One**", asks, "Three", "Four")
    Path("a.csv").write_text("a,b\n")
    ran = habilis(stdin="\ufeffSum a.csv\r\n\nLeap?\ny\n/new\nNext\nexit\nNever\n")
    assert (ran.code, ran.out) == (3, "**One**\nThree\nFour\n")
    assert [*map(said, model.requests)] == ["Sum a.csv", "Leap?", "y", "Next"]
    assert "--approve c1" in ran.err and "✓" not in ran.err
    assert "Attached" not in model.requests[0].last and "--file" in ran.err


def test_piped_output_never_imports_rich(habilis, served, monkeypatch):
    served("Hello", "Hello")
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    for ran in (habilis("run", "Hi"), habilis(stdin="Hi\n")):
        imported = set(re.findall(r"\| +(\w+)", ran.err))
        assert ran.out == "Hello\n" and "aiohttp" in imported
        assert not imported & {"rich", "prompt_toolkit"}


def test_a_chat_that_cannot_start_says_why_in_one_line(habilis, served):
    ran = habilis()
    assert (ran.code, ran.err.count("\n")) == (2, 1) and "HABILIS_MODEL" in ran.err
    served()
    ran = habilis("--continue", "nothing")
    assert (ran.code, ran.err.count("\n")) == (2, 1) and "no conversation" in ran.err
    assert "Commands:" in habilis("--help").out


def test_markdown_is_rendered_whole_and_stays_text(terminal, served):
    literal = ["[red]x[/red]", ":smile:", "List<String>", "2*3*4", "[1]: http://a.invalid"]
    cell = "長" * 70
    reply = [
        *literal,
        "**bold** [site](http://b.invalid) ![](http://c.invalid)",
        "\x1b]0;title\x07 &#x202e;",
        f"| 名前 | 備考 |\n|---|---|\n| 東京 | {cell} |",
        "1. gold\n1. tied\n3. bronze",
        "So:",
        "27.",
    ]
    served(use("[blink]x\x1b[2J\n> fake"), "\n\n".join(reply))
    run = terminal("run", "go")
    assert run.finish() == 0
    rows = scrollback(run.raw)
    assert {*literal, "bold site (http://b.invalid)  (http://c.invalid)", " 1 tied", " 27"} <= {
        *rows
    }
    assert "".join(rows).count("長") == 70
    assert all(cell_len(row) <= COLUMNS for row in rows if "長" in row)
    assert "[blink]x" in run.raw and not any(row.startswith(">") for row in rows)
    assert not re.search("\x1b]|\x1b\\[2J|\x07|\u202e", run.raw)


async def test_a_reply_taller_than_the_screen_streams_and_is_left_once(capsys, monkeypatch):

    monkeypatch.setenv("LINES", str(ROWS))
    monkeypatch.setattr(screen, "FRAME_SECONDS", 1e-9)
    code = [f"value_{number} = '{'x' * 50}'" for number in range(90)]
    prose = [f"段落{number}" for number in range(40)]
    reply = "\n".join(["```python", *code[:45], "", *code[45:], "```", "\n\n".join(prose)])
    shown = screen.Screen()
    shown.start()
    for at in range(0, len(reply), 200):
        shown.show(TextDelta(reply[at : at + 200]))
        await asyncio.sleep(0.001)
    early = capsys.readouterr().out
    shown.stop()
    assert {code[0], prose[30]} <= {*scrollback(early)}
    assert [row for row in scrollback(early + capsys.readouterr().out) if row] == code + prose


@pytest.mark.parametrize("reply", ["+", f"Above\n\n{'> ' * 25}deep"])
def test_what_markdown_would_hide_is_shown_as_written(reply, capsys):
    shown = screen.Screen()
    shown.show(TextDelta(reply))
    shown.stop()
    assert "\n".join(scrollback(capsys.readouterr().out)).strip() == reply


DECOMPOSED = unicodedata.normalize("NFD", "データ.csv")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("明細.csvを集計して", ["明細.csv"]),
        ("この明細.csvとa.csvを比べて", ["明細.csv", "a.csv"]),
        ("「明細.csv」、ファイルa.csv集計", ["明細.csv", "a.csv"]),
        ("集計{here}/明細.csv", ["明細.csv"]),
        ("データ.csvは？", [DECOMPOSED]),
        (DECOMPOSED, [DECOMPOSED]),
        ("Sum a.csv, then (a.csv.bak).", ["a.csv", "a.csv.bak"]),
        ("{here}/my\\ notes\\ \\(1\\).txt please", ["my notes (1).txt"]),
        ("'{here}/my notes (1).txt'", ["my notes (1).txt"]),
        ('"my notes (1).txt"', ["my notes (1).txt"]),
        ("'{here}/it'\\''s.txt'", ["it's.txt"]),
        ("file://{here}/%E6%98%8E%E7%B4%B0.csv", ["明細.csv"]),
        ("~/a.csv and ./LICENSE", ["a.csv", "LICENSE"]),
        ("tests/b.py?", ["tests/b.py"]),
        ("Look in tests/.", ["tests"]),
        ("~/testsの中を見て", ["tests"]),
        ("Run the tests and read the LICENSE for v1.0", []),
        ("6 / 2 is 3 . See .. ./ ../ ~ ~/ //", []),
        ("data.csv a.csvx x-a.csv 売上明細.csv other/a.csv https://x.invalid/a.csv", []),
        ("tests/missing.py tests/のこり.csv tests/.hidden tests/*.py ./tests2", []),
        ("\0 " + "a" * 5000, []),
    ],
)
def test_which_words_are_paths(text, expected, monkeypatch):
    here = Path.cwd()
    monkeypatch.setenv("HOME", str(here))
    for folder in ("tests", "v1.0"):
        Path(folder).mkdir()
    names = ["明細.csv", "a.csv", "a.csv.bak", "my notes (1).txt", "it's.txt", "LICENSE"]
    for name in (*names, DECOMPOSED, "tests/b.py"):
        Path(name).touch()
    found = PathFinder().find(text.replace("{here}", str(here)))
    assert [os.path.relpath(path) for path in found] == expected
