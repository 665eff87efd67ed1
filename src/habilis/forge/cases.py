"""The person's own cases in a build: their examples, and the calls that failed in use."""

from typing import Any

from msgspec.structs import replace

from habilis.errors import ToolError
from habilis.forge.brief import Brief
from habilis.forge.feedback import Setback
from habilis.gate import CallContext
from habilis.gate.results import as_text, clip
from habilis.gate.tool import show_call
from habilis.library import Contract, Example, Library
from habilis.library.admission import Admission, Candidate
from habilis.library.reach import Reach, paths_in
from habilis.transcript import ToolSpec

MAX_KEPT_CHARACTERS = 20_000
_REFUSAL = "ValueError"
Arguments = dict[str, Any]


class Cases:
    def __init__(self, brief: Brief, context: CallContext, library: Library) -> None:
        self._brief, self._context, self._admission = brief, context, Admission(library)
        files, allow = context.journal.files, context.journal.allow
        outputs = context.gate.output_folder(context.id).parent
        self._reach = Reach(library.home, files, allow.read + allow.write, outputs=outputs)
        self.examples = list(brief.contract.examples)
        self._failures = list(brief.contract.failures)
        self._live = self._replayable_failure()
        self._live_is_cured = False
        self._unmet: list[tuple[Example | Arguments, str]] = []

    async def setback(self, candidate: Candidate) -> Setback | None:
        self._unmet = []
        if candidate.file.needs.hosts or candidate.file.needs.secrets:
            return None  # Nothing goes out before admission; the examiner has these cases.
        program, spec = candidate.program, candidate.spec
        for example in self.examples:
            if wrong := await self._admission.check_example(program, spec, example, self._reach):
                self._unmet.append((example, wrong))
        for arguments in [*self._failures, *([] if self._live is None else [self._live])]:
            _, error = await self._admission.attempt(program, spec, arguments, self._reach)
            if arguments is self._live:
                self._live_is_cured = not error
            if error and not (arguments is self._live and self._is_now_a_clear_refusal(error)):
                call = clip(show_call(spec.name, arguments), 2000)
                self._unmet.append((arguments, f"{call} must not fail, but does: {error}"))
        detail = "\n".join(wrong for _, wrong in self._unmet)
        return Setback("an example fails", detail) if detail else None

    async def hear_dispute(self) -> bool:
        """Whether it was about these cases. A stored one goes only if the person agrees."""
        stored = self._brief.faulty.contract if self._brief.faulty else None
        for case, wrong in self._unmet:
            if case is self._live:
                self._live = None  # The writer holds that such input should be refused.
            elif stored and case in (*stored.examples, *stored.failures):
                text = f"The repair goes against an earlier case: {wrong}. Drop that case?"
                await self._context.confirm(self._brief.name, text)
                self.examples = [each for each in self.examples if each != case]
                self._failures = [each for each in self._failures if each != case]
        return bool(self._unmet)

    def lasting(self, spec: ToolSpec) -> Contract:
        """A case on one of the person's files would fail once that file has moved."""

        def lasts(arguments: Arguments) -> bool:
            small = len(as_text(arguments)) <= MAX_KEPT_CHARACTERS
            return small and not paths_in(arguments, spec.parameters)

        cured = [self._live] if self._live is not None and self._live_is_cured else []
        return replace(
            self._brief.contract,
            examples=tuple(each for each in self.examples if lasts(each.arguments)),
            failures=tuple(filter(lasts, [*self._failures, *cured])),
        )

    def _replayable_failure(self) -> Arguments | None:
        failure, faulty = self._brief.failure, self._brief.faulty
        if not (failure and faulty) or any(e.arguments == failure.arguments for e in self.examples):
            return None
        try:
            for named in paths_in(failure.arguments, faulty.spec.parameters):
                self._reach.place(named)
        except ToolError:
            return None
        return dict(failure.arguments)

    def _is_now_a_clear_refusal(self, error: str) -> bool:
        before = self._brief.failure.error if self._brief.failure else None
        return error.startswith(_REFUSAL) and not (before or "").startswith(_REFUSAL)
