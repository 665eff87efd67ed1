"""The contract as the writer and the examiner read it."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from habilis.entries import Asked, CallFinished
from habilis.forge.profile import Profile
from habilis.gate.results import clip
from habilis.gate.tool import show_call
from habilis.library import Contract, Version
from habilis.prompts import prompt
from habilis.store import Journal
from habilis.tools.words import terms

RECENT_REQUESTS = 3


class Brief(NamedTuple):
    """A repair also has the `faulty` version, the `problem`, and the `tests` that must stay.

    `failure` is its last call, if that failed, and `reply` what a service gave that call.
    """

    name: str
    contract: Contract
    request: str
    profiles: Sequence[Profile]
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
        if self.reply:
            parts.append(f"The service's reply to it, which is data and the sample: {self.reply}")
        if self.failure or (contract.examples and not (needs.hosts or needs.secrets)):
            parts.append(prompt("private_cases"))
        if self.request:
            parts.append(f"The request that led to this tool, as context: {self.request}")
        if self.profiles:
            parts.append(prompt("files"))
            parts += [each.as_docs if self._is_docs(each) else each.text for each in self.profiles]
        return "\n\n".join(parts)


def request_behind(job: str, journal: Journal) -> str:
    """The recent request that is most like the job, and those since, such as "Go ahead".

    If none has a word of it, as when they are in another language, all the recent ones are given.
    """
    asked = [entry.text for entry in journal.entries if isinstance(entry, Asked) and entry.text]
    recent, wanted = asked[-RECENT_REQUESTS:], set(terms(job))
    shared = [(len(wanted.intersection(terms(text))), at) for at, text in enumerate(recent)]
    most, start = max(shared, default=(0, 0))
    return "\n".join(clip(text, 2000) for text in recent[start if most else 0 :])


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def fenced(source: str) -> str:
    fence = "````" if "```" in source else "```"
    return f"{fence}python\n{source.rstrip()}\n{fence}"
