"""The self-test, and what can be checked here of kernels and machines that are not here."""

import errno
import os
import re
import shutil
import struct
import subprocess
import sys

import pytest

from habilis.sandbox.worker import seccomp, syscalls

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="about Linux's confinement")

HEADERS = {
    "x86_64": "/usr/include/x86_64-linux-gnu/asm/unistd_64.h",
    "aarch64": "/usr/include/asm-generic/unistd.h",
}
ARCHES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
ALLOW, KILL, ERRNO = 0x7FFF0000, 0x80000000, 0x50000

# A host under a filter that gives one system call a fixed answer, as another kernel would.
HOST = """
import asyncio, os, pathlib, struct, sys
from habilis.errors import SandboxUnavailable
from habilis.sandbox import Program, Sandbox
from habilis.sandbox.worker import libc, seccomp
number, answer = map(int, sys.argv[2:])
code = [(0x20, 0, 0, 0), (0x15, 0, 1, number), (6, 0, 0, 0x50000 | answer), (6, 0, 0, 0x7FFF0000)]
libc.call("prctl", 38, 1, 0, 0, 0)
seccomp.install(b"".join(struct.pack("HBBI", *step) for step in code))
sandbox, program = Sandbox(pathlib.Path(sys.argv[1])), Program("f", "open('ran', 'w')")
with sandbox.workspace() as workspace:
    for attempt in sandbox.check(), sandbox.test(program, ""), sandbox.call(program, {}, workspace):
        try:
            asyncio.run(attempt)
        except SandboxUnavailable as error:
            print(error)
    assert not os.listdir(workspace.work)
"""


@pytest.mark.parametrize(
    ("number", "answer", "reason"),
    [(444, errno.ENOSYS, "no Landlock"), (446, 0, "could still read the Habilis home")],
    ids=["Landlock is absent", "Landlock does nothing"],
)
def test_no_code_runs_unless_confinement_holds(tmp_path, number, answer, reason):
    command = [sys.executable, "-c", HOST, tmp_path, str(number), str(answer)]
    assert subprocess.check_output(command, text=True).count(reason) == 3


def numbers_in_header(machine):
    if not shutil.which("cpp") or not os.path.exists(HEADERS[machine]):
        pytest.skip(f"the kernel headers for {machine} are absent")
    wanted = [
        f"-D__ARCH_WANT_{name}" for name in ("RENAMEAT", "NEW_STAT", "SET_GET_RLIMIT", "SYS_CLONE3")
    ]
    text = subprocess.check_output(["cpp", "-dM", *wanted, HEADERS[machine]], text=True)
    macros = dict(re.findall(r"#define (__NR\w+) (\w+)", text))
    values = {name: macros.get(value, value) for name, value in macros.items()}
    return {
        name[5:]: int(value) for name, value in values.items() if name[4] == "_" and value.isdigit()
    }


def verdict(program, arch, number, *arguments):
    """Interprets the few BPF instructions that the filters use."""
    data = struct.pack("IIQ6Q", number, arch, 0, *arguments, *[0] * (6 - len(arguments)))
    code, at, held = list(struct.iter_unpack("HBBI", program)), 0, 0
    while True:
        operation, yes, no, value = code[at]
        at += 1
        if operation == 0x06:
            return value
        if operation == 0x20:
            [held] = struct.unpack_from("I", data, value)
        elif operation == 0x54:
            held &= value
        else:
            at += yes if {0x15: held == value, 0x35: held >= value}[operation] else no


@pytest.mark.parametrize("machine", seccomp.MACHINES)
def test_numbers_match_the_kernel_headers(machine):
    known, column = numbers_in_header(machine), seccomp.MACHINES.index(machine)
    ours = {name: pair[column] for name, pair in (syscalls.HARMLESS | syscalls.FILTERED).items()}
    assert ours == {name: known.get(name) for name in ours}


@pytest.mark.parametrize("machine", seccomp.MACHINES)
def test_the_filter_is_an_allow_list(machine):
    known, arch = numbers_in_header(machine), ARCHES[machine]
    program = seccomp.zygote_filter(machine, networked=True)
    allowed = {name for name, number in known.items() if verdict(program, arch, number) == ALLOW}
    assert {"read", "mmap", "openat"} <= allowed <= {*syscalls.HARMLESS, *syscalls.FILTERED}
    risky = "execve execveat ptrace kill tgkill mount unshare bpf io_uring_setup memfd_create"
    assert not allowed & {*risky.split(), "connect", "bind", "fchmodat", "setsid", "setpgid"}
    new_user_namespace, x32_bit, i386 = 0x10000000, 0x40000000, 0x40000003
    assert verdict(program, arch, known["clone"], new_user_namespace | 17) == ERRNO | errno.EPERM
    assert verdict(program, arch, known["read"] | x32_bit) == ERRNO | errno.ENOSYS
    assert verdict(program, i386, known["read"]) == KILL
