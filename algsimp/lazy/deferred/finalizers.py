"""Tells when dropping a reference may run the user's code, for which instrumented code has no hook."""

from __future__ import annotations

import types
import weakref

from algsimp.read.trace import kinds
from algsimp.read.trace.bytecode.traits import cleans_up
from algsimp.read.trace.handler import is_library
from algsimp.read.trace.operations import Args


def leaves_finalizer(callee: object, args: Args) -> bool:
    """Whether, after this call, dropping a reference may run code that writes to an array."""
    if callee is next:
        return any(type(x) is types.GeneratorType and cleans_up(x.gi_code) for x in args)
    return callee is weakref.finalize or (isinstance(callee, type) and has_finalizer(callee))


def has_finalizer(kind: type) -> bool:
    """Whether its instances may change or free an array's memory when they are dropped."""
    return kinds.is_written_in_python(kind, "__del__") and not is_library(kind.__module__.partition(".")[0])
