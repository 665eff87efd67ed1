"""Confine a process on macOS. Seatbelt cannot be applied twice, so only workers are confined."""

import ctypes
import os
import sys

from habilis.sandbox.worker.confinement import Unconfined, readable_paths, site_packages
from habilis.sandbox.worker.settings import Job, Settings

_SYSTEM = (
    "/usr/lib",
    "/usr/share/icu",
    "/System/Library",
    "/System/Volumes/Preboot/Cryptexes",
    "/Library/Fonts",
    "/private/etc/ssl/openssl.cnf",
    "/private/var/db/timezone",
    "/opt/homebrew/Cellar",
    "/usr/local/Cellar",
    "/opt/local/lib",
    "/opt/local/libexec/openssl3",
    "/nix/store",
)
# getcwd() needs to read the root folder itself.
_BASE = """(version 1)
(deny default)
(deny process-info*)
(allow process-info-pidinfo (target self))
(allow signal (target self))
(allow file-read-metadata)
(allow file-read-data (literal "/"))
(allow file-read-data file-write-data (literal "/dev/null"))
(allow sysctl-read
  (sysctl-name-prefix "hw.") (sysctl-name-prefix "machdep.cpu.") (sysctl-name-prefix "kern.os")
  (sysctl-name "kern.hostname" "kern.version" "kern.usrstack64" "kern.maxfilesperproc"))"""


class Seatbelt:
    """The `Confinement` for macOS."""

    confines_zygote = False
    description = "Seatbelt, rlimits and a memory watchdog on macOS"

    def __init__(self, settings: Settings) -> None:
        self._shared, self._given = readable_paths(settings, _SYSTEM)

    def enter_zygote(self) -> None:
        self._library = ctypes.CDLL("/usr/lib/libSystem.B.dylib")

    def prepare_worker(self) -> list[int]:
        return []

    def enter_worker(self, job: Job) -> None:
        problem = ctypes.c_char_p()
        profile = self.profile(job).encode(sys.getfilesystemencoding())
        if self._library.sandbox_init(profile, ctypes.c_uint64(0), ctypes.byref(problem)):
            raise Unconfined(
                f"Seatbelt refused the profile ({os.fsdecode(problem.value or b'')}). "
                "Run Habilis outside any enclosing sandbox, or in a Linux virtual machine"
            )

    def profile(self, job: Job) -> str:
        """Write the job's Seatbelt profile. Of the rules that match, the last one decides."""
        own = _beneath([job.work, job.home])
        rules = [
            _BASE,
            f"(allow file-read* file-map-executable {_beneath(self._shared)})",
            f"(deny file-read-data {_beneath(site_packages())})",
            f"(allow file-read-data file-map-executable {_beneath([*self._given, job.inputs])})",
            f"(allow file-read* file-write-data file-write-unlink file-write-times {own})",
            f"(allow file-write-create (require-all (require-any {own})"
            " (require-any (vnode-type REGULAR-FILE) (vnode-type DIRECTORY))))",
        ]
        if job.proxy_port:
            rules.append(f'(allow network-outbound (remote tcp "localhost:{job.proxy_port}"))')
        return "\n".join(rules)


def _beneath(paths: list[str]) -> str:
    escaped = (path.replace("\\", "\\\\").replace('"', '\\"') for path in paths)
    return " ".join(f'(subpath "{path}")' for path in escaped)
