"""Start a zygote. Run by path under `python -I -S`, with its settings on standard input."""

import marshal
import os
import sys
from _frozen_importlib_external import PathFinder
from types import ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec


class HostPackageFinder:
    """Finds the few named packages in the host's environment, and none of their neighbours."""

    def __init__(self, locations: dict[str, str]) -> None:
        self._locations = locations

    def find_spec(self, name: str, path: object, target: object = None) -> "ModuleSpec | None":
        if name not in self._locations:
            return None
        return PathFinder.find_spec(name, [os.path.dirname(self._locations[name])])


def main() -> None:
    settings = marshal.load(sys.stdin.buffer)
    sys.meta_path.append(HostPackageFinder(settings["host_packages"]))
    # Empty placeholder packages keep the host's half of Habilis from being imported.
    folder = os.path.dirname(__file__)
    for name in ("habilis.sandbox", "habilis"):
        folder = os.path.dirname(folder)
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [folder]

    from habilis.sandbox.worker.zygote import Zygote

    Zygote(settings).serve()


if __name__ == "__main__":
    main()
