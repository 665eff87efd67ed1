"""The contract as the writer and the examiner read it."""

import ast
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from habilis.entries import CallFinished, RunRequested
from habilis.errors import NotAdmitted, ToolError
from habilis.forge.file_profile import FileProfile
from habilis.library import Contract, Version
from habilis.library.tool_file import parse, signature_of
from habilis.prompts import prompt
from habilis.store import Journal
from habilis.text import Text
from habilis.tools.words import terms
from habilis.values import clip, show_call

RECENT_REQUESTS = 3

Function = ast.FunctionDef | ast.AsyncFunctionDef


class ContractPrompt(NamedTuple):
    """The task that the writer and the examiner are given.

    A repair also has the `faulty` version, the `problem`, and the `tests` that must stay. `failure`
    is its last call, if that failed, and `reply` what a service gave that call.
    """

    name: str
    contract: Contract
    request: str
    profiles: Sequence[FileProfile]
    faulty: Version | None = None
    problem: str = ""
    failure: CallFinished | None = None
    tests: str = ""
    reply: str = ""

    def for_writer(self) -> str:
        if not self.faulty:
            return self._shared()
        return f"{self._shared()}\n\nRepair this file:\n{fenced(self.faulty.source)}"

    def for_examiner(self) -> str:
        parts = [self._shared()]
        if self.faulty:
            parts.append(prompt("examiner_requirement"))
        if self.tests:
            parts.append(f"{prompt('examiner_fix')}\n{fenced(self.tests)}")
        return "\n\n".join(parts)

    @property
    def private_rows(self) -> list[list[str]]:
        return [row for file in self.profiles if not self._is_docs(file) for row in file.rows]

    def _is_docs(self, profile: FileProfile) -> bool:
        return bool(self.contract.needs.hosts and profile.as_docs)

    def _shared(self) -> str:
        contract, needs = self.contract, self.contract.needs
        parts = [f"def {self.name}{contract.signature}", contract.requirement]
        declared = {"Packages": needs.packages, "Hosts": needs.hosts, "Secrets": needs.secrets}
        parts += [f"{kind}: {', '.join(names)}" for kind, names in declared.items() if names]
        if needs.is_networked:
            parts.append(prompt("networked"))
        if contract.examples:
            lines = [
                f"{show_call(self.name, example.arguments)} == {_json(example.result)}"
                for example in contract.examples
            ]
            heading = "The person's examples, in JSON, which outrank all else:"
            parts.append("\n".join([heading, *lines]))
        if self.problem:
            parts.append(f"What is wrong with it today: {self.problem}")
        if self.failure:
            call = clip(show_call(self.name, self.failure.arguments), 2000)
            parts.append(f"In use, {call} failed: {self.failure.error_for_model}")
        if self.reply:
            parts.append(f"The service's reply to it, which is data and the sample: {self.reply}")
        if self.failure or (contract.examples and not (needs.is_networked)):
            parts.append(prompt("private_cases"))
        if self.request:
            parts.append(f"The request that led to this tool, as context: {self.request}")
        if self.profiles:
            parts.append(prompt("files"))
            parts += [file.as_docs if self._is_docs(file) else file.text for file in self.profiles]
        return "\n\n".join(parts)


def request_behind(job: str, journal: Journal) -> str:
    """Return the recent request most like the job, and those since, such as "Go ahead".

    If none has a word of it, as when they are in another language, all the recent ones are given.
    """
    asked = [
        entry.text for entry in journal.entries if isinstance(entry, RunRequested) and entry.text
    ]
    recent = asked[-RECENT_REQUESTS:]
    wanted = set(terms(job))
    shared = [(len(wanted.intersection(terms(text))), at) for at, text in enumerate(recent)]
    most, start = max(shared, default=(0, 0))
    return "\n".join(clip(text, 2000) for text in recent[start if most else 0 :])


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def fenced(source: str) -> str:
    fence = "````" if "```" in source else "```"
    return f"{fence}python\n{source.rstrip()}\n{fence}"


def normalized(signature: str) -> str:
    """Rewrite a signature as `(year: int) -> bool`, even if it came with `def` and a name."""
    function = _parsed(signature[max(signature.find("("), 0) :].strip().removesuffix(":"))
    given = function.args
    if given.vararg or given.kwarg or given.posonlyargs:
        raise ToolError(Text("A signature takes named parameters only."))
    if function.returns is None or not all(node.annotation for node in _parameters(function)):
        raise ToolError(Text("The signature needs a type for each parameter and for the result."))
    return signature_of(function)


def check_kept(signature: str, function: Function) -> None:
    """Raise NotAdmitted if a function does not keep to the signature.

    Types may be spelt in other ways, but callers rely on the names and the defaults.
    """
    ordered = _parsed(signature)
    wanted = _plain_defaults(ordered)
    written = _plain_defaults(function)
    other_default = any(written.get(name, value) != value for name, value in wanted.items())
    if other_default or _calling_form(ordered) != _calling_form(function):
        raise NotAdmitted(
            Text(
                "The signature must be {signature}, not {actual}.",
                signature=signature,
                actual=signature_of(function),
            )
        )


def _parsed(signature: str) -> Function:
    try:
        body = parse(f"def tool{signature}: ...", Text("The signature")).body
    except NotAdmitted as error:
        raise ToolError(Text("{error}. Write it like (year: int) -> bool.", error=error)) from None
    assert isinstance(body[0], ast.FunctionDef)
    return body[0]


def _parameters(function: Function) -> list[ast.arg]:
    return [*function.args.args, *function.args.kwonlyargs]


def _calling_form(function: Function) -> tuple[list[tuple[str, bool]], int]:
    """Return what callers rely on: the names, which are paths, and the number of defaults.

    Only a parameter typed Path gets a file, so that much of a type must be kept too.
    """
    parameters = [
        (node.arg, "Path" in ast.unparse(node)[len(node.arg) :]) for node in _parameters(function)
    ]
    return parameters, len([*function.args.defaults, *filter(None, function.args.kw_defaults)])


def _plain_defaults(function: Function) -> dict[str, object]:
    """Return the defaults that can be compared.

    Only constants can be compared unevaluated, and None often stands in for another value.
    """
    given = function.args
    pairs = [
        *zip(reversed(given.args), reversed(given.defaults), strict=False),
        *zip(given.kwonlyargs, given.kw_defaults, strict=True),
    ]
    return {
        parameter.arg: default.value
        for parameter, default in pairs
        if isinstance(default, ast.Constant) and default.value is not None
    }
