"""The contract as the writer and the examiner read it."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from habilis.entries import CallFinished
from habilis.forge.profile import Profile
from habilis.gate.results import clip
from habilis.gate.tool import show_call
from habilis.library import Contract, Version
from habilis.prompts import prompt


class Brief(NamedTuple):
    """A repair also has the `faulty` version, the `problem`, and the `tests` that must stay."""

    name: str
    contract: Contract
    request: str
    profiles: Sequence[Profile]
    faulty: Version | None = None
    problem: str = ""
    failure: CallFinished | None = None
    tests: str = ""

    def for_writer(self) -> str:
        if not self.faulty:
            return self._shared()
        return f"{self._shared()}\n\nRepair this file:\n{fenced(self.faulty.source)}"

    def for_examiner(self) -> str:
        if not self.tests:
            return self._shared()
        return f"{self._shared()}\n\n{prompt('examiner_fix')}\n{fenced(self.tests)}"

    @property
    def private_rows(self) -> list[list[str]]:
        return [row for each in self.profiles if not self._is_docs(each) for row in each.rows]

    def _is_docs(self, profile: Profile) -> bool:
        return bool(self.contract.needs.hosts and profile.as_docs)

    def _shared(self) -> str:
        contract, needs = self.contract, self.contract.needs
        parts = [f"def {self.name}{contract.signature}", contract.requirement]
        declared = {"Packages": needs.packages, "Hosts": needs.hosts, "Secrets": needs.secrets}
        parts += [f"{kind}: {', '.join(names)}" for kind, names in declared.items() if names]
        if needs.hosts or needs.secrets:
            parts.append(prompt("networked"))
        if contract.examples:
            lines = [
                f"{show_call(self.name, each.arguments)} == {_json(each.result)}"
                for each in contract.examples
            ]
            heading = "The person's examples, in JSON, which outrank all else:"
            parts.append("\n".join([heading, *lines]))
        if self.problem:
            parts.append(f"What is wrong with it today: {self.problem}")
        if self.failure:
            call = clip(show_call(self.name, self.failure.arguments), 2000)
            parts.append(f"In use, {call} failed: {self.failure.error}")
        if self.failure or (contract.examples and not (needs.hosts or needs.secrets)):
            parts.append(prompt("private_cases"))
        if self.request:
            parts.append(
                f"The request that led to this tool, as context: {clip(self.request, 2000)}"
            )
        if self.profiles:
            parts.append(prompt("files"))
            parts += [each.as_docs if self._is_docs(each) else each.text for each in self.profiles]
        return "\n\n".join(parts)


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def fenced(source: str) -> str:
    fence = "````" if "```" in source else "```"
    return f"{fence}python\n{source.rstrip()}\n{fence}"
