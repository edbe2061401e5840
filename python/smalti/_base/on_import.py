"""Runs code when a module is imported, without importing it."""

import contextlib
import importlib.abc
import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

_Context = Callable[[], contextlib.AbstractContextManager[Any]]


class _Watcher(importlib.abc.MetaPathFinder):
    def __init__(self, name: str, context: _Context) -> None:
        self._name = name
        self._context = context
        self._searching = False

    def find_spec(self, name: str, *_: Any, **__: Any) -> importlib.machinery.ModuleSpec | None:
        if name != self._name or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader, self._loading)  # type: ignore[assignment]
        return spec

    @contextlib.contextmanager
    def _loading(self) -> Iterator[None]:
        with self._context():
            yield
        sys.meta_path.remove(self)


class _Loader:
    """Wraps a loader. The hook waits for it, since a spec may be found and never loaded."""

    def __init__(self, loader: importlib.abc.Loader, context: _Context) -> None:
        self._loader = loader
        self._context = context

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._loader
        with self._context():
            self._loader.exec_module(module)


def around_import(name: str, context: _Context) -> None:
    """Enters `context` while the module `name` runs, when it is imported."""
    sys.meta_path.insert(0, _Watcher(name, context))


def after_import(name: str, action: Callable[[], None]) -> None:
    """Calls `action` when the module `name` has been imported, which may be now."""

    @contextlib.contextmanager
    def then_act() -> Iterator[None]:
        yield
        action()

    if name in sys.modules:
        action()
    else:
        around_import(name, then_act)
