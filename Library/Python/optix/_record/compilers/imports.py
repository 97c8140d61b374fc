"""Acts on a library once the program imports it, without importing it for the program."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec
from types import ModuleType

from optix._errors import warn


class _Finder:
    def __init__(self, name: str, action: Callable[[ModuleType], None]) -> None:
        self._name, self._action = name, action

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (other.find_spec(name, path, target) for other in later)), None)
        # A loader that is a class serves other modules too.
        if spec and spec.loader and not isinstance(spec.loader, type):
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == self._name and self in sys.meta_path:
                    self.act(module)

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec

    def act(self, module: ModuleType) -> None:
        try:
            self._action(module)
        except Exception as error:  # the program's import must not fail for our sake
            warn(f"{self._name} is not recorded: {error!r}")


@contextmanager
def when_imported(name: str, action: Callable[[ModuleType], None]) -> Iterator[None]:
    """Call ``action`` with a top-level module: now if it is loaded, or else as soon as it is."""
    finder = _Finder(name, action)
    if module := sys.modules.get(name):
        finder.act(module)
    else:
        sys.meta_path.insert(0, finder)
    try:
        yield
    finally:
        with suppress(ValueError):
            sys.meta_path.remove(finder)
