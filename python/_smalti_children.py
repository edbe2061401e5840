"""Starts Smalti in a child of an emulated process, if the child ever imports JAX.

smalti-children.pth imports this as Python starts. The package itself would take too long.
"""

import sys

# torch-xla chooses its client before it imports JAX.
_TRIGGERS = ("jax", "torch_xla")


class _Finder:
    def find_spec(self, name: str, *_: object) -> object:
        if name not in _TRIGGERS:
            return None
        # A new list, since the import system is iterating over the old one.
        sys.meta_path = [finder for finder in sys.meta_path if not isinstance(finder, _Finder)]
        import importlib.util

        from smalti._session import session

        session.start_as_child()
        return importlib.util.find_spec(name)


sys.meta_path.insert(0, _Finder())  # type: ignore[arg-type]
