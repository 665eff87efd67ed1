"""Build the system call filters: a zygote's allow-list, and what each worker gives up on top.

A rule is classic BPF that ends in a verdict. Where two filters differ, the stricter one wins.
"""

import ctypes
import errno
import os
import struct

from habilis.sandbox.worker import libc
from habilis.sandbox.worker.syscalls import FILTERED, HARMLESS

MACHINES = ("x86_64", "aarch64")
_AUDIT_ARCHES = (0xC000003E, 0xC00000B7)
_NUMBERS = HARMLESS | FILTERED

Rule = list[tuple[int, int, int, int]]
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06


def _verdict(action: int) -> Rule:
    return [(_RETURN, 0, 0, action)]


def _fail(number: int) -> Rule:
    return _verdict(0x00050000 | number)


_ALLOW, _DENY, _KILL = _verdict(0x7FFF0000), _fail(errno.EPERM), _verdict(0x80000000)
_ASK_HOST = _verdict(0x7FC00000)
# With no tracer this fails the call, yet unlike an errno it yields to a later _ASK_HOST.
_DENY_FOR_NOW = _verdict(0x7FF00000)

_SIGCHLD, _CLONE_TID_FLAGS = 17, 0x01300000
_CLONE_THREAD = 0x00010F00  # VM, FS, FILES, SIGHAND and THREAD
_CLONE_THREAD_OPTIONS = _CLONE_TID_FLAGS | 0x004C0000  # SYSVSEM, SETTLS and DETACHED
_O_ACCMODE, _O_TRUNC = 0o3, 0o1000
_AF_UNIX, _AF_INET, _SOCK_STREAM, _SOCK_TYPE = 1, 2, 1, 0xF
_SOL_SOCKET, _IPPROTO_TCP, _MSG_FASTOPEN = 1, 6, 0x20000000
# Duplicating, flags and record locks. F_SETOWN would aim signals at other processes.
_FCNTLS = (0, 1, 2, 3, 4, 5, 6, 7, 36, 37, 38, 1030)
_IOCTLS = (0x541B, 0x5421, 0x5450, 0x5451)  # FIONREAD, FIONBIO, FIONCLEX and FIOCLEX
_PRCTLS = (15, 16)  # A thread's name
_SOCKET_OPTIONS = (2, 7, 8, 9, 13, 20, 21)  # Reuse, buffers, keep-alive, linger and timeouts


def _when(
    argument: int, values: tuple[int, ...], then: Rule, otherwise: Rule = _DENY, mask: int = -1
) -> Rule:
    """Branch on the low half of an argument, which is all that the kernel reads of these."""
    rule = [(_LOAD, 0, 0, 16 + 8 * argument), (_AND, 0, 0, mask & 0xFFFFFFFF)]
    for index, value in enumerate(values, 1):
        rule.append((_IF_EQUAL, len(values) - index + len(otherwise), 0, value))
    return rule + otherwise + then


def _open(flags: int) -> Rule:
    """Allow opening a file, except with O_TRUNC when it is not opened for writing.

    Before Linux 6.2, Landlock lets O_TRUNC empty a file that is opened only for reading.
    """
    return _when(flags, (_O_TRUNC, _O_TRUNC | _O_ACCMODE), _DENY, _ALLOW, _O_TRUNC | _O_ACCMODE)


def _threads_or(otherwise: Rule) -> Rule:
    """Allow a clone() that starts a thread, and apply `otherwise` to any other."""
    return _when(0, (_CLONE_THREAD,), _ALLOW, otherwise, ~_CLONE_THREAD_OPTIONS)


def zygote_filter(machine: str, networked: bool) -> bytes:
    """Build the allow-list that a zygote and all its workers run under."""
    rules = dict.fromkeys(HARMLESS, _ALLOW) | {
        "open": _open(1),
        "openat": _open(2),
        "fcntl": _when(1, _FCNTLS, _ALLOW),
        "ioctl": _when(1, _IOCTLS, _ALLOW, _fail(errno.ENOTTY)),
        "clone": _threads_or(_when(0, (_SIGCHLD,), _ALLOW, mask=~_CLONE_TID_FLAGS)),
        "prlimit64": _when(0, (0,), _ALLOW),
        "prctl": _when(0, _PRCTLS, _ALLOW),
        # A datagram pair could still send to any socket by its path.
        "socketpair": _when(0, (_AF_UNIX,), _when(1, (_SOCK_STREAM,), _ALLOW, mask=_SOCK_TYPE)),
        # Fast Open connects without calling connect().
        "sendto": _when(3, (0,), _ALLOW, mask=_MSG_FASTOPEN),
        "sendmsg": _when(2, (0,), _ALLOW, mask=_MSG_FASTOPEN),
        "setsockopt": _when(
            1, (_IPPROTO_TCP,), _ALLOW, _when(1, (_SOL_SOCKET,), _when(2, _SOCKET_OPTIONS, _ALLOW))
        ),
    }
    rules |= dict.fromkeys(("listxattr", "llistxattr", "flistxattr"), _fail(errno.ENOTSUP))
    if networked:
        tcp = _when(1, (_SOCK_STREAM,), _when(2, (0, _IPPROTO_TCP), _ALLOW), mask=_SOCK_TYPE)
        rules |= {"socket": _when(0, (_AF_INET,), tcp), "connect": _DENY_FOR_NOW}
    # The C library tries clone3 and newer calls first, and falls back only on ENOSYS.
    unlisted = [(_IF_AT_LEAST, 1, 0, _NUMBERS["clone3"][0]), *_DENY, *_fail(errno.ENOSYS)]
    return _assemble(machine, rules, unlisted)


def worker_filter(machine: str, networked: bool) -> bytes:
    """Build the filter that stops a worker from forking, and sends its connect() to the host."""
    rules = {"clone": _threads_or(_DENY), "seccomp": _DENY}
    return _assemble(machine, rules | ({"connect": _ASK_HOST} if networked else {}), _ALLOW)


def _assemble(machine: str, rules: dict[str, Rule], unlisted: Rule) -> bytes:
    column = MACHINES.index(machine)
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _AUDIT_ARCHES[column]), *_KILL, (_LOAD, 0, 0, 0)]
    for name, rule in rules.items():
        if (number := _NUMBERS[name][column]) is not None:
            program += [(_IF_EQUAL, 0, len(rule), number), *rule]
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program + unlisted)


def install(program: bytes, *, listen: bool = False) -> int:
    """Apply a filter. With `listen`, return the descriptor on which the host is asked."""
    code = ctypes.create_string_buffer(program, len(program))
    header = struct.pack("HP", len(program) // 8, ctypes.addressof(code))
    number = _NUMBERS["seccomp"][MACHINES.index(os.uname().machine)]
    set_mode_filter, new_listener = 1, 8
    return libc.call("syscall", number, set_mode_filter, new_listener if listen else 0, header)
