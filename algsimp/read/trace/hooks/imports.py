"""The hooks for an import inside a function, which is only a look-up once its module is loaded."""

from __future__ import annotations

import builtins
import sys
import types

from algsimp.read.trace.tape import active_tape


def before_import(level: int, names: tuple[str, ...] | None, name: str) -> None:
    if (tape := active_tape()) is None:
        return
    handler, frame = tape.handler, sys._getframe(1)
    path = _absolute(name, level, frame.f_globals.get("__package__"))
    paths = (path, path.partition(".")[0], "builtins")
    if frame.f_builtins is vars(builtins) and all(_is_loaded(x) for x in paths):
        module, _, built_in = map(handler.module, paths)
        is_standard = type(handler.attribute(built_in, "__import__")) is types.BuiltinFunctionType
        if is_standard and (not names or _holds(module, names)):
            return
    if path not in sys.modules:  # the import may raise, or leave a later call nothing to do
        handler.reports()
    handler.expose((), f"an import of {path or name}")


def import_source(module: object, name: str) -> object:
    if (tape := active_tape()) is None:
        return module
    if type(module) is types.ModuleType and name in vars(module):
        return types.SimpleNamespace(**{name: tape.handler.attribute(module, name)})
    return tape.handler.expose((module,), f"an import of {name}")[0]


def _absolute(name: str, level: int, package: object) -> str:
    """The full name of the module. Empty if a relative import has no package to start from."""
    if not level:
        return name
    parents = package.rsplit(".", level - 1) if type(package) is str and package else []
    return f"{parents[0]}.{name}".rstrip(".") if len(parents) == level else ""


def _is_loaded(path: str) -> bool:
    """Whether the module is an ordinary one whose import has finished."""
    module = sys.modules.get(path)
    return type(module) is types.ModuleType and not getattr(module.__spec__, "_initializing", False)


def _holds(module: types.ModuleType, names: tuple[str, ...]) -> bool:
    """Whether an import finds these names, and the `__path__` that it tries, without `__getattr__`."""
    members = vars(module)
    return all(name in members for name in names) and ("__path__" in members or "__getattr__" not in members)
