"""The instrumented copy of each function that is followed. Its code is made once, and kept."""

from __future__ import annotations

import types
import weakref
from typing import NamedTuple

from algsimp.read.trace import kinds
from algsimp.read.trace.bytecode.instrument import Hooks, instrument
from algsimp.read.trace.bytecode.traits import catches_exceptions, writes_cells
from algsimp.read.trace.operations import Function
from algsimp.read.trace.tape import Tape


class _Copy(NamedTuple):
    original: weakref.ref[types.CodeType]
    code: types.CodeType | None
    writes_cells: bool
    catches_exceptions: bool


class Copies:
    """Makes copies of functions that call these hooks. A copy's code lives as long as the original's."""

    def __init__(self, hooks: Hooks) -> None:
        self._hooks = hooks
        self._copies: dict[int, _Copy] = {}
        """By the `id` of the original code, which unlike its hash is quick and tells files apart."""

    def instrumented(self, tape: Tape, function: Function) -> Function | None:
        """A copy of a Python function that shows all it does to the tape. None if there can be none."""
        assert type(function) is types.FunctionType
        _, code, writes, catches = self._copies.get(id(function.__code__)) or self._add(function.__code__)
        if code is None:
            return None
        if catches:
            tape.handler.catches_exceptions()
        namespace, closure, defaults, keyword_defaults = tape.handler.environment(function, writes)
        copy = types.FunctionType(code, namespace, None, defaults, closure)
        copy.__kwdefaults__ = keyword_defaults
        return copy

    def _add(self, code: types.CodeType) -> _Copy:
        key, copy = id(code), instrument(code, self._hooks)
        copies, safe = self._copies, kinds.SAFE_GENERATORS  # the globals may be gone when Python shuts down

        def forget(_: object) -> None:
            safe.pop(id(copies.pop(key).code), None)

        made = _Copy(weakref.ref(code, forget), copy, writes_cells(code), catches_exceptions(code))
        if (found := copies.setdefault(key, made)).code is not None:
            safe[id(found.code)] = None
        return found
