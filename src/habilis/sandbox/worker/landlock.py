"""Limit the files that a process may open, with Landlock. Each new layer can only narrow."""

import os
import stat
import struct

from habilis.sandbox.worker import libc

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _READ_FILE, _READ_DIR, _REMOVE_DIR, _REMOVE_FILE = (1 << bit for bit in range(1, 6))
_MAKE_DIR, _MAKE_FILE, _REFER, _TRUNCATE = 1 << 7, 1 << 8, 1 << 13, 1 << 14
_OF_FILES = _WRITE_FILE | _READ_FILE | _TRUNCATE

LIST = _READ_DIR
READ = _READ_FILE | _READ_DIR
# No links, pipes or devices: whatever a tool leaves behind is a plain file or a folder.
WRITE = READ | _OF_FILES | _REMOVE_DIR | _REMOVE_FILE | _MAKE_DIR | _MAKE_FILE | _REFER


def version() -> int:
    """Return the kernel's Landlock ABI. Raises OSError if it has none."""
    return libc.call("syscall", _CREATE_RULESET, None, 0, 1)


class Ruleset:
    """Denies all that this kernel's Landlock can deny, except what is allowed."""

    def __init__(self, abi: int) -> None:
        self._handled = (1 << {1: 13, 2: 14, 3: 15, 4: 15}.get(abi, 16)) - 1
        tcp = 0b11 if abi >= 4 else 0
        signals_and_abstract_sockets = 0b11 if abi >= 6 else 0
        attributes = struct.pack("QQQ", self._handled, tcp, signals_and_abstract_sockets)
        self._descriptor = libc.call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)

    def allow(self, path: str, rights: int) -> None:
        """Allow `rights` on a file, or on everything beneath a folder."""
        target = os.open(path, os.O_PATH)
        try:
            if not stat.S_ISDIR(os.fstat(target).st_mode):
                rights &= _OF_FILES
            rule = struct.pack("=Qi", rights & self._handled, target)
            libc.call("syscall", _ADD_RULE, self._descriptor, 1, rule, 0)
        finally:
            os.close(target)

    def enforce(self) -> None:
        """Apply the rules to this process for good."""
        libc.call("syscall", _RESTRICT_SELF, self._descriptor, 0)
        os.close(self._descriptor)
