"""The ids of tool calls.

The model's own calls count `c1`, `c2` through a conversation. The calls that a plan or a routine
makes are its inner calls: those of `c2` are `c2.1`, `c2.2`, and those of `c2.1` are `c2.1.1`, ...
"""


def child(call_id: str, position: int) -> str:
    """Return the id of a call's inner call. Positions count from 1."""
    return f"{call_id}.{position}"


def parent(call_id: str) -> str:
    """Return the id of the call that made this one, or "" if none did."""
    return call_id.rpartition(".")[0]


def root(call_id: str) -> str:
    """Return the id of the outermost call above this one, or its own if it has none."""
    return call_id.partition(".")[0]


def depth(call_id: str) -> int:
    """Count the calls above this one."""
    return call_id.count(".")


def is_inner(call_id: str) -> bool:
    """Tell whether another call made this one."""
    return "." in call_id


def is_under(call_id: str, ancestor: str) -> bool:
    """Tell whether `ancestor` made this call, directly or not."""
    return call_id.startswith(f"{ancestor}.")


def positions(call_id: str) -> list[int]:
    """Return an id as numbers, which sort in the order of calling: `c2.10` is [2, 10]."""
    return [int(number) for number in call_id[1:].split(".")]
