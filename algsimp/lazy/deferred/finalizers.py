"""Tells when dropping a reference may run the user's code, for which instrumented code has no hook."""

from __future__ import annotations

import gc
import sys
import types
import weakref

from algsimp.read.trace import kinds
from algsimp.read.trace.arrays import LazyArray
from algsimp.read.trace.bytecode.traits import cleans_up
from algsimp.read.trace.handler import is_library
from algsimp.read.trace.operations import Args

_MOST_SEARCHED = 2000
"""An object that owns more objects or items than this is taken to have a finalizer among them."""
_MOST_REFERENCES = 8
"""An object with more references, the search's own included, is taken to outlive any one of its holders."""
_LASTING = (type, types.ModuleType, types.CodeType, LazyArray)
"""What these hold is not dropped with them, or is the tape's own."""


def leaves_finalizer(callee: object, args: Args) -> bool:
    """Whether, after this call, dropping a reference may run code that writes to an array."""
    if callee is next:
        return any(type(x) is types.GeneratorType and cleans_up(x.gi_code) for x in args)
    return callee is weakref.finalize or (isinstance(callee, type) and has_finalizer(callee))


def has_finalizer(kind: type) -> bool:
    """Whether its instances may change or free an array's memory when they are dropped."""
    return kinds.is_written_in_python(kind, "__del__") and not is_library(kind.__module__.partition(".")[0])


def holds_finalizer(value: object) -> bool:
    """Whether the user's code may run when the value goes, with the objects that only it holds."""
    owned, seen = [value], {id(value)}
    for item in owned:  # grows as it goes
        if _is_finalized(item) or len(owned) > _MOST_SEARCHED:
            return True
        if issubclass(type(item), _LASTING) or (
            item is not value and sys.getrefcount(item) > _MOST_REFERENCES
        ):
            continue
        parts = _parts(item)
        if len(parts) > _MOST_SEARCHED:
            return True
        new = {id(x): x for x in parts if type(x) not in kinds.ATOMS and id(x) not in seen}
        seen.update(new)
        owned += new.values()
    return False


def _parts(value: object) -> Args:
    """What the object refers to, but for a function's globals."""
    is_function = type(value) is types.FunctionType
    return [x for x in gc.get_referents(value) if not is_function or type(x) is tuple]


def _is_finalized(value: object) -> bool:
    if type(value) is types.GeneratorType:
        return value.gi_suspended and cleans_up(value.gi_code)
    references = [x for x in weakref.getweakrefs(value) if type(x) is weakref.ref]
    return has_finalizer(type(value)) or any(type(x.__callback__) is weakref.finalize for x in references)
