"""The wording of every question for the user, built from the question's typed fields.

The English is part of a question's `topic`. If it changes, a run that paused on the question asks
it again.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, assert_never

from habilis.text import Text, joined
from habilis.values import as_text, show_call

if TYPE_CHECKING:
    from habilis.entries import Question


def wording(question: "Question") -> Text | str:
    """Build a question's text. One of the kind `other` has only the text that was stored."""
    tool, needs, subject = question.tool, question.needs, question.subject
    match question.kind:
        case "call":
            return _about_call(question)
        case "library_call":
            return _about_call(question, *_effects(question))
        case "mcp_call":
            place = Text(
                "It runs on the MCP server {server} ({location}), outside the sandbox.",
                server=subject.server,
                location=subject.server_location,
            )
            return _about_call(question, place)
        case "repeat_call":
            doubt = Text(
                "An earlier try did not finish, and may have taken effect. Check that first."
            )
            return _about_call(question, doubt)
        case "grant":
            return joined("\n", _grant_lines(question))
        case "private_hosts":
            lines = [
                Text("- connect to {host}, at the private address {address}", host=host, address=at)
                for host, at in subject.addresses.items()
            ]
            return joined("\n", [Text("{tool} also wants to:", tool=tool), *lines])
        case "keep_always":
            asked = Text(
                "Let the repaired {tool} go on running without asking each time?", tool=tool
            )
            files = Text("It may replace {paths}.", paths=", ".join(needs.write))
            return joined(" ", [asked, files]) if needs.write else asked
        case "replace_routine":
            return Text("Replace the routine {routine}?", routine=subject.routine)
        case "bot_module":
            return Text(
                "The bot {bot}, which you did not name or install, runs {module} with your full "
                "rights. Hand over to it?",
                bot=subject.bot,
                module=subject.module,
            )
        case "replace_example":
            return Text(
                "Is it right that {call} returns {result}? An earlier example says {earlier}.",
                call=show_call(tool, subject.example),
                result=as_text(subject.result),
                earlier=as_text(subject.earlier_result),
            )
        case "overrule_test":
            return Text(
                "Is it right that {call} returns {result}? The test {test} says otherwise, and "
                "would go.",
                call=show_call(tool, subject.example),
                result=as_text(subject.result),
                test=", ".join(subject.tests),
            )
        case "drop_case":
            return Text(
                "The repair goes against an earlier case: {problem}. Drop that case?",
                problem=subject.problem,
            )
        case "drop_tests":
            asked = Text(
                "The repaired {tool} fails stored tests. Are these results right, and the tests "
                "to go?",
                tool=tool,
            )
            return joined("\n", [asked, *(f"- {result}" for result in subject.results)])
        case "other":
            return question.text
        case _:
            assert_never(question.kind)


def _about_call(question: "Question", *remarks: Text) -> Text:
    asked = Text("Run {call}?", call=show_call(question.tool, question.arguments))
    return joined(" ", [asked, *remarks])


def _effects(question: "Question") -> Iterator[Text]:
    """Say what a call of a library tool can change."""
    needs, subject = question.needs, question.subject
    if needs.hosts:
        yield Text("It can change things at {hosts}.", hosts=", ".join(needs.hosts))
    for path in needs.write:
        if path in subject.folders:
            yield Text("It may write and overwrite files in {path}.", path=path)
        elif path in subject.files:
            yield Text("It may overwrite {path}.", path=path)
        else:
            yield Text("It may write {path}.", path=path)
    if needs.write:
        yield Text("Always lets later calls overwrite there too. Earlier content is kept.")


def _grant_lines(question: "Question") -> Iterator[Text]:
    """Give a heading, and a line for each kind of thing that a tool asks for."""
    needs, subject = question.needs, question.subject
    if subject.changed:
        yield Text("{tool} has changed. Allow it to:", tool=question.tool)
    else:
        yield Text("{tool} wants to:", tool=question.tool)
    if needs.packages:
        yield Text("- install {packages}", packages=", ".join(needs.packages))
    effect = (
        Text("it says it only reads, so calls will not ask, and are repeated after an outage")
        if subject.read_only
        else Text("calls will ask")
    )
    if public := [host for host in needs.hosts if host not in needs.internal_hosts]:
        yield Text("- connect to {hosts} ({effect})", hosts=", ".join(public), effect=effect)
    if needs.internal_hosts:
        yield Text(
            "- connect to {hosts}, on this machine or a private network ({effect})",
            hosts=", ".join(needs.internal_hosts),
            effect=effect,
        )
    if needs.secrets:
        yield Text("- read the secret {secrets}", secrets=", ".join(needs.secrets))
    if needs.write:
        yield Text("- write in {folders}", folders=", ".join(needs.write))
