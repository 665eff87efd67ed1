"""The exceptions, arranged by what a caller would catch.

HabilisError
├── UsageError            the caller's mistake: a setting, an argument, a missing file
├── StoreError            the database cannot be read or written
├── BudgetExceeded        a token, cost or time budget is spent
│   └── OutOfTime
├── ModelError            no usable reply, retries included
│   ├── ContextOverflow
│   ├── QuotaExhausted
│   ├── Refusal
│   ├── EmptyReply
│   ├── MalformedCall
│   └── OutputMismatch
└── ToolError             a call failed; in a run, the model reads the message
    ├── Declined
    ├── CallRefused
    ├── NotAdmitted
    ├── PackageError
    ├── Outage
    ├── Rejected
    ├── CutOff
    └── SandboxUnavailable
"""

from habilis.text import Text, message_of, render


class HabilisError(Exception):
    """Base of every error that Habilis raises on purpose.

    When one ends a run, `conversation` is the id with which to resume it. `str()` gives the
    message in English, and `render` in another language.
    """

    conversation: str | None = None

    def __init__(self, *args: object) -> None:
        if args and isinstance(args[0], Text):
            self._text = args[0]
            args = (str(self._text), *args[1:])
        super().__init__(*args)

    @property
    def text(self) -> Text | str:
        """The message with its `template` and `fields`, or a string if it was raised with one."""
        return message_of(self)

    def render(self, language: str) -> str:
        """Return the message in a language, such as "ja", or in English if it is not translated."""
        return render(self.text, language)


class UsageError(HabilisError):
    """A setting or an argument is wrong. The message says how to fix it."""


class StoreError(HabilisError):
    """The database cannot be read or written."""


class BudgetExceeded(HabilisError):
    """A run has spent its tokens, money or time."""


class OutOfTime(BudgetExceeded):
    """A run has spent its time, and was stopped in whatever it was doing."""


class ModelError(HabilisError):
    """The model gave no usable reply."""

    def __init__(
        self, message: Text | str, *, status: int | None = None, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code


class ContextOverflow(ModelError):
    """The conversation no longer fits the model's context window."""


class QuotaExhausted(ModelError):
    """The account has no credit or quota left, so a retry cannot help."""


class Refusal(ModelError):
    """The model or its provider's filter declined to answer."""


class EmptyReply(ModelError):
    """The model ended its turn with neither text nor a call."""


class MalformedCall(ModelError):
    """The provider rejected the model's own tool call. The model can be told and try again."""


class OutputMismatch(ModelError):
    """The answer did not fit the requested type, even after the model was told why."""


class ToolError(HabilisError):
    """A tool call failed."""


class Declined(ToolError):
    """The user said no to a call."""


class CallRefused(ToolError):
    """Raise this in `before_call` to stop a call. The model reads the message."""


class NotAdmitted(ToolError):
    """A tool failed the checks for entering the library."""


class PackageError(ToolError):
    """A declared package does not exist, has no wheel, or is not a plain name."""


class Outage(ToolError):
    """A host or the package index could not be reached. The tool's code is not at fault."""


class Rejected(ToolError):
    """A server received a request, and answered that it would not carry it out."""


class CutOff(ToolError):
    """A tool was stopped or lost once it had started, so what it did by then is unknown."""


class SandboxUnavailable(ToolError):
    """Confinement does not hold on this machine. The message has the reason and the remedy."""
