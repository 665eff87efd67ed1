"""Keeps a leading <think> block, which open models write, out of what the person reads."""

_OPEN, _CLOSE = "<think>", "</think>"


class ThinkFilter:
    """Takes a reply in pieces. A tag later in the text is part of the answer and stays."""

    def __init__(self) -> None:
        self.passing = False
        self._held = ""
        self._leading_space: list[str] = []
        self._opened = self._closed = False

    def feed(self, text: str) -> str:
        if self.passing:
            return text
        self._held += text
        if not self._opened:
            start = self._held.lstrip()
            self._leading_space.append(self._held.removesuffix(start))
            self._held = start
            if not start.startswith(_OPEN):
                self.passing = not _OPEN.startswith(start)
                return "".join([*self._leading_space, start]) if self.passing else ""
            self._opened = True
        if not self._closed:
            _, tag, rest = self._held.partition(_CLOSE)
            if not tag:
                self._held = self._held[-len(_CLOSE) :]
                return ""
            self._held, self._closed = rest, True
        self._held = self._held.lstrip()
        self.passing = bool(self._held)
        return self._held


def without_thinking(text: str) -> str:
    return ThinkFilter().feed(text) if text.lstrip().startswith(_OPEN) else text
