"""A worker's hold on a queued run, and what the run may use of the worker's machine."""

from collections.abc import Collection
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from habilis.entries import Allow


class Lease(NamedTuple):
    """A worker's hold on one queued run. It lapses when the run's epoch is raised.

    `owner` submitted the run. `allowed` is what the worker's operator lets runs use on its machine,
    and `bots` are the manifests that they may be handed to. Attachments are under `attached`.
    """

    run: str
    epoch: int
    conversation: str
    owner: str
    allowed: Allow
    attached: Path
    bots: Collection[str] = ()

    def within(self, asked: Allow) -> Allow:
        """Limit a submitter's grants: public hosts and packages, but nothing of this machine."""
        allowed = self.allowed
        return replace(
            asked,
            hosts=asked.hosts + allowed.hosts,
            packages=asked.packages + allowed.packages,
            internal_hosts=tuple(h for h in asked.internal_hosts if h in allowed.internal_hosts),
            # With no folder named here, a call that the user typed could read any file.
            read=(*allowed.read, str(self.attached)),
            write=allowed.write,
        )


# Grants and trust read this, so that a queued run acts for its submitter.
current_lease: ContextVar[Lease | None] = ContextVar("lease", default=None)
