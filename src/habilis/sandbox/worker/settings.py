"""Define the messages that the host sends to a zygote and to a worker."""

from typing import Any

from msgspec import Struct


class Settings(Struct):
    """One zygote's settings. Workspaces appear under `calls`; `canary` must be unreadable."""

    control: int
    host_packages: dict[str, str]
    environment: str
    home: str
    calls: str
    canary: str
    certificates: str
    testing: bool
    networked: bool
    memory_mb: int
    disk_mb: int


class Job(Struct, kw_only=True):
    """One worker's task. `token` begins each line that it sends back."""

    kind: str
    name: str = ""
    source: str = ""
    arguments: dict[str, Any] = {}
    variables: dict[str, str] = {}
    tests: str = ""
    constant: bool = False
    stop_early: bool = False
    test_seconds: float = 0
    proxy_port: int = 0
    token: str = ""
    inputs: str = ""
    work: str = ""
    home: str = ""
