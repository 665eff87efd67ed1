"""Tools are merged only if they agree on many inputs, and a merged name keeps its own code."""

from pathlib import Path

import pytest
from library.stock import states, value
from msgspec.structs import replace
from samples import add, runtime

from habilis import Library
from habilis.library.differential import differences, run_on_inputs
from habilis.library.duplicates import shape
from habilis.library.inputs import generate_inputs
from habilis.sandbox import Program

IMPORTS = """import hashlib, re
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
"""


def source(name, parameters, body):
    return f'{IMPORTS}def {name}({parameters}):\n    """Work it out."""\n    {body}\n'


async def pair(parameters, one, other, cases):
    """Two tools, `one` and `other`, with the same tests."""
    for name, body in {"one": one, "other": other}.items():
        checks = "".join(f"    assert {name}{case}\n" for case in cases)
        tests = f"{IMPORTS}from {name} import {name}\ndef test_it(tmp_path):\n{checks}"
        await add(name, source(name, parameters, body), tests)


async def survey():
    return await Library().plan_tidy()


DIFFERENT = {
    "day or month first": (
        "text: str",
        "d, m, y = map(int, text.split('/')); return str(date(y, m, d))",
        "m, d, y = map(int, text.split('/')); return str(date(y, m, d))",
        ["('04/04/2024') == '2024-04-04'", "('11/11/2023') == '2023-11-11'"],
    ),
    "int or Decimal": (
        "n: int",
        "return {'total': [n * 3]}",
        "return {'total': [Decimal(n) * 3]}",
        ["(10) == {'total': [30]}", "(1) == {'total': [3]}"],
    ),
    "one boundary, for one region": (
        "yen: int, region: str",
        "return yen + (0 if yen >= 86 * 457 and region == 'okinawa' else 500)",
        "return yen + (0 if yen > 86 * 457 and region == 'okinawa' else 500)",
        ["(1, 'tokyo') == 501", "(50000, 'okinawa') == 50000"],
    ),
    "the day on which a rate changes": (
        "day: date",
        "return day.year + (day >= date(2019, 10, 1))",
        "return day.year + (day > date(2019, 10, 1))",
        ["(date(2000, 1, 1)) == 2000", "(date(2020, 1, 1)) == 2021"],
    ),
    "rounding a Decimal's half": (
        "amount: Decimal",
        "return amount.quantize(Decimal(1), 'ROUND_HALF_UP')",
        "return amount.quantize(Decimal(1), 'ROUND_HALF_EVEN')",
        ["(Decimal('1.2')) == 1", "(Decimal('7.9')) == 8"],
    ),
    "the type of an error": (
        "n: int",
        "return n if n >= 0 else int('x')",
        "return n if n >= 0 else [][0]",
        ["(1) == 1", "(2) == 2"],
    ),
    "Shift JIS or cp932": (
        "text: str",
        "return len(text.encode('shift_jis', 'replace'))",
        "return len(text.encode('cp932', 'replace'))",
        ["('あ') == 2", "('abc') == 3"],
    ),
    "an encoding, in one field of a record": (
        "rows: list[dict[str, str]]",
        "return [row['id'] + row['name'].encode('shift_jis', 'replace').hex() for row in rows]",
        "return [row['id'] + row['name'].encode('cp932', 'replace').hex() for row in rows]",
        ["([{'id': '1', 'name': 'a'}]) == ['161']", "([]) == []"],
    ),
    "a file that is written": (
        "n: int",
        "Path('out.txt').write_text('a'); return n",
        "Path('out.txt').write_text('b'); return n",
        ["(1) == 1", "(2) == 2"],
    ),
}


@pytest.mark.parametrize("case", DIFFERENT)
async def test_tools_that_pass_each_others_tests_but_differ_both_stay(case):
    await pair(*DIFFERENT[case])
    found = await survey()
    assert found.merges == []
    [(names, (first, second))] = found.disagreements
    assert names == ("one", "other")
    assert first.removeprefix("one") != second.removeprefix("other")


async def test_a_recorded_call_is_among_the_inputs():
    odd_one_out = "return text * (hashlib.sha256(text.encode()).hexdigest()[:8] != '3a6eb079')"
    await pair("text: str", "return text", odd_one_out, ["('a') == 'a'", "('b') == 'b'"])
    assert await value("other", text="data") == ""
    [disagreement] = (await survey()).disagreements
    assert disagreement.calls == [
        "one(text=\"data\") returned 'data'",
        "other(text=\"data\") returned ''",
    ]


UNDECIDED = {
    "files": ("file: Path", "return file.exists()", ["(tmp_path)", "(tmp_path / 'a') is False"]),
    "clock": ("n: int", "return n + (date.today().year < 0)", ["(1) == 1", "(2) == 2"]),
    "few_inputs": (
        "text: str",
        "return hashlib.sha256(text.encode()).hexdigest()[:8] == '3a6eb079'",
        ["('data') is True", "('b') is False"],
    ),
}


@pytest.mark.parametrize("doubt", UNDECIDED)
async def test_tools_are_not_merged_on_thin_evidence(doubt):
    parameters, body, cases = UNDECIDED[doubt]
    await pair(parameters, body, body, cases)
    found = await survey()
    assert found.merges == []
    assert found.undecided == [(("one", "other"), doubt)]


async def test_a_merged_name_keeps_its_behaviour_when_the_survivor_changes():
    rule = "return yen + (0 if yen >= {} else 500)"
    other = "return yen + 500 * (yen < 5000)"
    await pair("yen: int", rule.format(5000), other, ["(1) == 501", "(9000) == 9000"])
    await Library().tidy()
    assert await states() == {"one": "active", "other": "merged"}
    await add("one", source("one", "yen: int", rule.format(3000)))
    assert (await value("one", yen=4000), await value("other", yen=4000)) == (4000, 4500)
    assert await states() == {"one": "active", "other": "active"}


async def test_inputs_are_repeatable_fit_the_schema_and_leave_no_file_here(home):
    record = {
        "type": "object",
        "properties": {"day": {"type": "string", "format": "date"}, "n": {"type": "integer"}},
        "required": ["day", "n"],
    }
    schema = {"type": "object", "properties": {"rows": {"type": "array", "items": record}}}
    first, second = [
        await generate_inputs(schema, ["LIMIT = 77_001"], [{"rows": 1}], home, count=200)
        for _ in range(2)
    ]
    assert first == second
    rows = [row for arguments in first for row in arguments.get("rows", [])]
    assert {type(row["n"]) for row in rows} == {int}
    assert {77_000, 77_001, 77_002} & {row["n"] for row in rows}
    assert list(Path().iterdir()) == []


async def test_awkward_texts_come_alone_and_inside_known_ones(home):
    schema = {"type": "object", "properties": {"text": {"type": "string"}}}
    inputs = await generate_inputs(schema, [], [{"text": "a 12"}], home, count=0, awkward=True)
    texts = {arguments["text"] for arguments in inputs}
    for awkward in ("髙橋", "①", "\u301c", "\uff5e", "ｶﾞｷﾞﾊﾟ", "e\u0301", "ß", "İ", "😀", "\r\n"):
        assert {awkward, f"a {awkward}12"} <= texts
    assert {"a １２", "a\u300012", "a\u00a012"} <= texts


async def test_each_input_has_fresh_state_and_its_own_time_limit():
    library, inputs = runtime().toolset, [{"n": 1}, {"n": 0}, {"n": 2}]
    stateful = (
        "seen = []\ndef f(n: int):\n    seen.append(n)\n    while not n: pass\n    return seen"
    )
    outcomes = [
        await run_on_inputs(library.sandbox, Program("f", code), inputs)
        for code in (stateful, "def f(n: int): return [n]")
    ]
    [difference] = differences(inputs, *outcomes)
    assert (difference.arguments, difference.first.kind) == ({"n": 0}, "unfinished")


async def test_a_decimal_has_the_shape_that_it_had_in_format_1():
    await add("one", source("one", "amount: Decimal", "return amount"))
    new = await runtime().toolset.store.require("one")
    properties = {"amount": {"anyOf": [{"type": "number"}, {"type": "string"}]}}
    spec = replace(new.spec, parameters=new.spec.parameters | {"properties": properties})
    assert shape(replace(new, spec=spec)) == shape(new)
