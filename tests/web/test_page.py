"""The page, in real Chromium."""

import asyncio
import json
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright
from samples import NAIVE, RIGHT, TESTS, add, fenced, leap_tests, make_leap, use
from web.support import COPY, HOLD, TOKEN

from habilis.testing import call
from habilis.web.app import STATIC

SVG = '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9" onload="alert(1)">{}</svg>'
ECHO = '''
from datetime import date
from pathlib import Path
from typing import Literal

def echo(
    big: int, on: bool, day: date, unit: Literal["kg", "g"], rows: list[int], file: Path,
    note: str = "none",
) -> str:
    """Repeat the arguments."""
    return f"{big} {on} {day.year} {unit} {sum(rows)} {file.read_text()} {note}"
'''


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium")):
        assert os.environ.get("CI") != "true", "chromium is not on PATH"
        pytest.skip("chromium is not on PATH; .ci/programs installs it")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser):
    """No script may fail or open a dialog, and no request may go anywhere else."""
    faults = []

    def open_page(api, **options):
        page = browser.new_page(**options)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
        page.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda r: r.url.startswith(api.url) or faults.append(r.url))
        page.goto(api.link)
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert faults == []


def store(*tool):
    with ThreadPoolExecutor(1) as thread:  # Playwright has this thread's event loop.
        thread.submit(asyncio.run, add(*tool)).result()


def say(page, text):
    page.locator(".composer textarea").fill(text)
    page.keyboard.press("Enter")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def test_a_chat_builds_asks_stops_and_survives_reloads(server, visit):
    api = server(
        make_leap(first_call={"year": 1900}),
        f"It was **not**.\n{HOLD}\nThe end.",
        call("mail", to="Ann"),
        f"Sent so far\n{HOLD}",
        writer=[fenced(RIGHT)],
        examiner=[HOLD + fenced(TESTS)],
    )
    page = visit(api)
    say(page, "Was 1900 a leap year?")
    card = page.locator(".card").first
    expect(card).to_contain_text("def is_leap")
    expect(card).not_to_contain_text("test_century")
    api.examiner.release.set()
    expect(card).to_contain_text("test_century")
    expect(page.locator(".draft strong")).to_have_text("not")

    page.get_by_label("Message").fill("half a thought")
    page.reload()
    expect(page.locator(".draft")).to_have_text("It was not.")
    expect(card).to_contain_text("4 of 4 passed; kept as version 1")
    expect(page.get_by_label("Message")).to_have_value("half a thought")
    api.model.release.set()
    expect(page.get_by_role("status")).to_contain_text("Done · 4 model calls")
    assert page.get_by_text("The end.").count() == 1 and TOKEN not in page.url

    api.model.release.clear()
    say(page, "Tell Ann")
    expect(page.locator(".ask")).to_contain_text('Run mail(to="Ann")?')
    page.reload()
    assert api.sent == []
    button(page, "Allow").click()
    expect(page.locator(".draft")).to_have_text("Sent so far")
    page.get_by_label("Message").press("Escape")
    expect(page.locator(".failure")).to_contain_text("Stopped.")
    assert api.sent == ["Ann"] and page.get_by_text("Sent so far").is_visible()

    button(page, "Timeline").click()
    expect(page.locator("dialog")).to_contain_text("The user answered yes for c2")
    page.keyboard.press("Escape")
    button(page, "Delete this conversation").click()
    button(page, "Delete").click()
    expect(page.locator(".past a")).to_have_count(0)


def test_on_a_phone_in_japanese_files_and_replies_stay_inert(server, visit):
    store("clone", COPY)
    api = server("replaced below")
    remote = f"http://localhost:{api.base_url.port}/remote.png"  # This server, as another origin.
    html = f"<img src='{remote}' onerror=alert(1)><script>alert(1)</script>"
    api.model.steps.clear()
    api.model.steps += [
        [use("clone", source="図.svg", name=name) for name in ("a.svg", "<img src=x>.html", html)],
        f"![図]({remote}) {html} {'長' * 200}\n```\n{'x' * 300}\n```",
        "できました",
    ]
    svg = SVG.format(f'<script>alert(1)</script><image href="{remote}"/>').encode()
    page = visit(api, locale="ja-JP", viewport={"width": 360, "height": 700}, color_scheme="dark")
    file = {"name": "図.svg", "mimeType": "image/svg+xml", "buffer": svg}
    page.locator("input[type=file]").set_input_files(file)
    field = page.get_by_label("メッセージ")
    field.focus()
    ime = page.context.new_cdp_session(page)
    ime.send(
        "Input.imeSetComposition", {"text": "ふくせい", "selectionStart": 4, "selectionEnd": 4}
    )
    ime.send("Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter"})
    ime.send("Input.insertText", {"text": "複製"})
    field.dispatch_event("keydown", {"key": "Enter", "keyCode": 229})  # As Safari sends it.
    page.keyboard.press("Shift+Enter")
    page.keyboard.insert_text("して")
    page.keyboard.press("Enter")

    expect(page.get_by_role("status")).to_contain_text("完了")
    assert api.model.requests[0].last.startswith("複製\nして\n")
    expect(page.get_by_alt_text("a.svg")).to_have_js_property("naturalWidth", 9)
    expect(page.locator(".prose").first).to_contain_text(html)
    expect(page.locator("img")).to_have_count(2)
    assert page.locator(".scroller").evaluate("e => e.scrollWidth") <= 360
    with page.expect_download() as download:
        page.get_by_role("button", name="<img src=x>.html", exact=False).last.click()
    assert Path(download.value.path()).read_bytes() == svg

    button(page, "メニュー").click()
    page.get_by_role("link", name="新しいチャット").click()
    expect(page.locator(".welcome")).to_be_visible()
    page.get_by_label("ボット").select_option("cook")
    button(page, "豚肉野菜炒めを４人前作って").click()
    page.keyboard.press("Enter")
    expect(page.get_by_text("できました")).to_be_visible()
    assert "You run a kitchen" in api.model.requests[-1].system


def test_the_library_is_searched_run_and_rolled_back_with_no_model(server, visit):
    tests = leap_tests(plain=(2023, False), fourth=(2024, True))
    for tool in ("is_leap", NAIVE, tests), ("is_leap", RIGHT, tests), ("echo", ECHO):
        store(*tool)
    page = visit(api := server())
    expect(page.locator(".welcome")).to_contain_text("HABILIS_MODEL")
    page.keyboard.press("Alt+Shift+L")
    page.get_by_role("link", name="echo").click()
    for name, value in {"big": str(2**64 - 1), "day": "2024-02-29", "rows": "[1, 2]"}.items():
        page.get_by_label(re.compile(f"^{name}")).fill(value)
    page.get_by_label(re.compile("^on")).select_option("false")
    page.get_by_label(re.compile("^unit")).select_option(label="kg")
    file = {"name": "a.txt", "mimeType": "text/plain", "buffer": b"inside"}
    page.locator("input[type=file]").set_input_files(file)
    button(page, "Run").click()
    expect(page.locator(".outcome")).to_have_text(f"{2**64 - 1} False 2024 kg 3 inside none")

    page.keyboard.press("Alt+Shift+L")
    expect(page.locator(".chart").first).to_contain_text("Calls1")
    page.keyboard.insert_text("leap")
    expect(page.locator(".tile code")).to_have_text(["is_leap"])
    held = []
    page.route("**/api/tools?*", lambda route: held.append(route), times=1)
    page.keyboard.insert_text(" year")
    page.locator(".tile").focus()
    page.locator(".count").evaluate("count => count.replaceChildren()")
    while not held:
        page.wait_for_timeout(10)
    held[0].continue_()  # Results that come late must not take the focus away.
    expect(page.locator(".count")).to_have_text("1")
    expect(page.locator(".tile")).to_be_focused()
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Tests", exact=True).click()
    expect(page.locator("pre .nf")).to_have_text(["test_plain", "test_fourth"])
    page.get_by_role("link", name="Versions").click()
    expect(page.locator(".diff .gi").last).to_contain_text("year % 400")
    button(page, "Roll back to this").click()
    button(page, "Roll back").click()
    expect(page.locator(".list li", has_text="in use")).to_contain_text("Version 1")

    page.evaluate("localStorage.token = 'old'")
    page.reload()
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text("is_leap")
    assert api.get("/api/conversations").json() == [], "A call from a form is not a chat."


def test_every_word_of_the_page_has_its_japanese():
    scripts = "".join(path.read_text(encoding="utf-8") for path in STATIC.glob("*.js"))
    used = {json.loads(text) for text in re.findall(r'\bt\(("[^"]+")', scripts)}
    japanese = (STATIC / "japanese.js").read_text(encoding="utf-8")
    known = set(re.findall(r'^  "?(.+?)"?:\s+"', japanese, re.MULTILINE))
    assert len(used) > 100 and used - known == set()
