"""`habilis --version`, and completion in real shells."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import habilis as package


@pytest.fixture
def shell(tmp_path, monkeypatch):
    """Runs a script in a shell that has `habilis` on its path, and returns the words printed."""
    Path("habilis").write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m habilis "$@"\n')
    Path("habilis").chmod(0o700)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def run(name, script):
        if not shutil.which(name):
            skip = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
            skip(f"no {name}: run the tests through .ci/programs")
        done = subprocess.run([name, "-c", script], capture_output=True, text=True, check=True)
        return done.stdout.split()

    return run


def test_the_version(habilis):
    assert habilis("--version").out == f"habilis {package.__version__}\n"


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("habilis r", ["run", "resume"]),
        ("habilis tools ro", ["rollback"]),
        ("habilis run hi --budget-d", ["--budget-dollars"]),
        ("habilis --ve", ["--version"]),
        ("habilis --bo", ["--bot"]),
        ("habilis --bot cook --con", ["--continue"]),
        ("habilis completion z", ["zsh"]),
        ("habilis run hi --file a", ["-o", "default"]),  # Bash's own completion of paths.
        ("habilis tools add a", ["-o", "default"]),
    ],
)
def test_bash_completes(shell, line, offered):
    script = f"""
        eval "$(habilis completion bash)"
        compopt() {{ echo "$@"; }}  # It works only at a terminal.
        COMP_WORDS=({line}); COMP_CWORD={line.count(" ")}
        $(complete -p habilis | sed 's/.*-F //')
        echo "${{COMPREPLY[@]}}"
    """
    assert shell("bash", script) == offered


def test_fish_completes(shell):
    script = "habilis completion fish | source; complete -C 'habilis tools ro'"
    assert shell("fish", script)[0] == "rollback"


def test_zsh_completes(shell):
    script = """
        autoload compinit; compinit -D -u
        eval "$(habilis completion zsh)"
        _describe() { echo $completions_with_descriptions }  # It works only at a terminal.
        words=(habilis tools ro); CURRENT=3
        $_comps[habilis]
    """
    assert shell("zsh", script)[0].startswith("rollback:")


def test_an_unknown_shell_is_refused(habilis):
    assert habilis("completion", "csh").code == 2
