"""What the code around a run has settled for it: its conversation's id, and a worker's hold."""

import os
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from habilis.entries import Allow


class Lease(NamedTuple):
    """A worker's hold on one queued run. It lapses when the run's epoch is raised.

    `owner` submitted the run. `lent` is what the worker's operator lets runs use on its machine,
    and `bots` are the manifests that they may be handed to. Attachments are under `attached`.
    """

    run: str
    epoch: int
    conversation: str
    owner: str
    lent: Allow
    attached: Path
    bots: Collection[str] = ()

    def within(self, asked: Allow) -> Allow:
        """A submitter chooses public hosts and packages, but nothing of the worker's machine."""
        lent = self.lent
        return replace(
            asked,
            hosts=asked.hosts + lent.hosts,
            packages=asked.packages + lent.packages,
            internal_hosts=tuple(h for h in asked.internal_hosts if h in lent.internal_hosts),
            # With no folder named here, a call that the person typed could read any file.
            read=(*lent.read, str(self.attached)),
            write=lent.write,
        )


# FOR SHARE makes whoever raises the epoch wait for a write that has passed this check.
HELD = "SELECT 1 FROM runs WHERE id = ? AND epoch = ? FOR SHARE"
current_lease: ContextVar[Lease | None] = ContextVar("lease", default=None)


class NewConversation(NamedTuple):
    """`is_row` says that it is one row of a batch."""

    id: str
    is_row: bool = False


_reserved: ContextVar[list[NewConversation] | None] = ContextVar("reserved", default=None)


def new_conversation() -> NewConversation:
    if reserved := _reserved.get():
        return reserved.pop()
    return NewConversation(f"{int(time.time()):x}{os.urandom(4).hex()}")


@contextmanager
def reserving(conversation: str | None, *, is_row: bool = False) -> Iterator[None]:
    """The first conversation begun inside gets this id, by which it is found after a crash."""
    token = _reserved.set([NewConversation(conversation, is_row)] if conversation else None)
    try:
        yield
    finally:
        _reserved.reset(token)
