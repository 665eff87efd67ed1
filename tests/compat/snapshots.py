"""Homes and folders as text files, with placeholders where this machine's paths would be."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

FIXTURES = Path(__file__).resolve().with_name("fixtures")


def habilis(*arguments, stdin="", codes=(0,)):
    """Run the command, and return what it printed."""
    command = [sys.executable, "-m", "habilis", *map(str, arguments)]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120)
    assert done.returncode in codes, (arguments, done.stdout, done.stderr)
    return done.stdout


def read(name, home=""):
    text = (FIXTURES / name).read_text(encoding="utf-8")
    return text.replace("@HOME@", str(home)).replace("@FOLDER@", str(Path.cwd()))


def restore_folder(name, folder):
    for relative, text in json.loads(read(name, folder)).items():
        path = Path(folder, relative)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")


def restore_home(home):
    restore_folder("home.json", home)
    with closing(sqlite3.connect(home / "habilis.db")) as connection:
        connection.executescript(read("home.sql", home))
