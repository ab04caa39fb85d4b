"""Recovers the author's wording from a function as it is traced: its variables, and its operands' order."""

from __future__ import annotations

import inspect
import types

from algsimp.ir.node import Node
from algsimp.ir.program import Program
from algsimp.ir.spelling.phrases import ATOM, UNARY
from algsimp.ir.spelling.wording import Form, Slot, Wording, infix_form, is_free_name
from algsimp.read.trace.arrays import LazyArray
from algsimp.read.trace.handler import Handler, Record, is_library, package_of_frame
from algsimp.read.trace.operations import BINARY, Args, Function, Keywords, Operation

_SYMBOLS = {operation: symbol for symbol, operation in BINARY.items() if symbol != "^"}
_LONGEST_LITERAL = 10
"""A longer number was computed, and the printer may know a shorter form."""


class Transcriber(Handler):
    """Notes how each operation was written, and in which of the author's frames."""

    def __init__(self, function: Function) -> None:
        super().__init__(function)
        self._forms: dict[Node, Form | None] = {}
        self._frames: dict[types.FrameType, None] = {}

    def record(self, record: Record, operation: Operation, args: Args, keywords: Keywords) -> object:
        parts = list(map(_form, args)) if operation in _SYMBOLS else []
        result = record(operation, args, keywords)
        if (node := _node(result)) is not None and node.args and node not in self._forms:
            self._forms[node] = None
            if parts and all(slot.node is not node for part in parts if part for slot in part.slots):
                self._forms[node] = infix_form(parts[0], _SYMBOLS[operation], parts[1])
        frame = inspect.currentframe()
        while frame and is_library(package_of_frame(frame)):
            frame = frame.f_back
        if frame:
            self._frames[frame] = None
        return result

    def wording(self, program: Program) -> Wording:
        """A variable names the value that it held last. Of two that are called alike, the first wins."""
        values: dict[str, Node] = {}
        while self._frames:
            frame = next(iter(self._frames))
            del self._frames[frame]
            for name, value in frame.f_locals.items() if frame.f_code.co_name != "<module>" else ():
                if (node := _node(value)) is not None and node.args and is_free_name(name, program.inputs):
                    values.setdefault(name, node)
        place = {node: k for k, node in enumerate(self._forms)}
        names: dict[Node, str] = {}
        for name in sorted(values, key=lambda name: place.get(values[name], -1)):
            names.setdefault(values[name], name)
        return Wording(names, {node: form for node, form in self._forms.items() if form})


def _node(value: object) -> Node | None:
    """The node of a lazy array that is an array in its own right."""
    if type(value) is not LazyArray or not value.is_pending or value.mask is not None or value.term.is_weak:
        return None
    return value.term.node


def _form(value: object) -> Form | None:
    if (node := _node(value)) is not None:
        return Form((Slot(node),))
    if type(value) in (int, float) and len(text := repr(value)) <= _LONGEST_LITERAL and text[-1].isdigit():
        return Form((text,), UNARY if text[0] == "-" else ATOM)
    return None
