"""Finds the statements in loops that only store arithmetic into an array, such as a stencil's."""

from __future__ import annotations

import dis
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from algsimp.read.trace.bytecode.assemble import Step

_FEWEST_OPERATORS = 2
"""A statement with fewer operators has nothing to fuse."""


@dataclass(frozen=True, eq=False)
class Statement:
    """A statement that amounts to `target[...] = value`.

    In an update such as `+=`, the value reads the target.
    """

    source: str
    """A lambda of the statement's variables. It gives what is indexed, the target and the new value."""
    constants: dict[str, object]
    """The lambda's globals."""
    loads: Sequence[Step]
    """The instructions that load the variables."""
    start: int
    end: int
    """The index of the first instruction after it."""


class _Value(NamedTuple):
    text: str
    updates: str = ""
    """If it is the result of an in-place operator, the text of its left side."""


def find_statements(instructions: Sequence[dis.Instruction]) -> Iterator[Statement]:
    """The statements inside loops that only store arithmetic into an array."""
    ends = {x.argval: x.offset for x in instructions if "BACKWARD" in x.opname}  # of each loop, by its start
    reader, end = _Reader(0), 0
    for k, instruction in enumerate(instructions):
        if instruction.offset >= (end := max(end, ends.get(instruction.offset, 0))):
            continue
        if instruction.is_jump_target or not reader.stack:
            reader = _Reader(k)
        try:
            stored = reader.read(instruction)
        except LookupError:
            reader = _Reader(k + 1)
            continue
        if stored is not None and not reader.stack and reader.operators >= _FEWEST_OPERATORS:
            source = f"lambda {', '.join(reader.names.values())}: ({stored})"
            yield Statement(source, reader.constants, reader.loads, reader.start, k + 1)


class _Reader:
    """Turns instructions back into source. It raises `LookupError` for any that are not plain arithmetic."""

    def __init__(self, start: int) -> None:
        self.start, self.operators = start, 0
        self.stack: list[_Value] = []
        self.names: dict[str, str] = {}
        self.constants: dict[str, object] = {"slice": slice}
        self.loads: list[Step] = []

    def read(self, instruction: dis.Instruction) -> str | None:
        """Reads one instruction.

        For a store, returns source for what is indexed, the target and the value.
        """
        name, argument, stack = instruction.opname, instruction.arg or 0, self.stack
        if name in ("STORE_SUBSCR", "STORE_SLICE", "STORE_FAST"):
            return self._store(instruction)
        if name == "COPY":
            stack.append(stack[-argument])
        elif name == "SWAP":
            stack[-1], stack[-argument] = stack[-argument], stack[-1]
        elif name.startswith("LOAD_") and name != "LOAD_ATTR":
            stack += [_Value(text) for text in self._load(instruction)]
        elif name == "BINARY_OP" and (symbol := instruction.argrepr) != "[]":
            left, right = self._pop(2)
            self.operators += 1
            stack.append(_Value(f"({left} {symbol.removesuffix('=')} {right})", left * symbol.endswith("=")))
        else:
            stack.append(_Value(self._expression(instruction)))
        return None

    def _pop(self, count: int) -> list[str]:
        values = [self.stack.pop() for _ in range(count)][::-1]
        if any(value.updates for value in values):
            raise LookupError
        return [value.text for value in values]

    def _load(self, instruction: dis.Instruction) -> list[str]:
        name, argument = instruction.opname, instruction.arg or 0
        is_literal = name == "LOAD_COMMON_CONSTANT" and instruction.argrepr in ("None", "-1")
        if is_literal or name == "LOAD_SMALL_INT":
            return [f"({instruction.argrepr if is_literal else argument})"]
        if name == "LOAD_CONST":
            self.constants[text := f"c{len(self.constants)}"] = instruction.argval
            return [text]
        if name.count("LOAD_FAST") == 2:
            first, second = instruction.argval
            return [
                self._variable(first, "LOAD_FAST", argument >> 4),
                self._variable(second, "LOAD_FAST", argument & 15),
            ]
        if name in ("LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_FAST_CHECK", "LOAD_DEREF") or (
            name == "LOAD_GLOBAL" and not argument & 1
        ):
            return [self._variable(instruction.argval, name.removesuffix("_BORROW"), argument)]
        raise LookupError

    def _variable(self, variable: str, name: str, argument: int) -> str:
        if variable not in self.names:
            self.names[variable] = f"p{len(self.names)}"
            self.loads.append((name, argument))
        return self.names[variable]

    def _expression(self, instruction: dis.Instruction) -> str:
        name, argument = instruction.opname, instruction.arg or 0
        if name in ("BINARY_SUBSCR", "BINARY_OP"):
            return "{}[{}]".format(*self._pop(2))
        if name == "BINARY_SLICE":
            return "{}[{}:{}]".format(*self._pop(3))
        if name in ("BUILD_SLICE", "BUILD_TUPLE"):
            return "slice" * (name == "BUILD_SLICE") + f"({''.join(f'{x}, ' for x in self._pop(argument))})"
        if name == "UNARY_NEGATIVE":
            return "(-{})".format(*self._pop(1))
        if name == "LOAD_ATTR" and instruction.argrepr == instruction.argval:  # not a method's
            return "({}).{}".format(*self._pop(1), instruction.argval)
        raise LookupError

    def _store(self, instruction: dis.Instruction) -> str:
        if instruction.opname == "STORE_FAST":
            whole = target = self.names[instruction.argval]
        else:
            spelling, count = ("{}[{}]", 2) if instruction.opname == "STORE_SUBSCR" else ("{}[{}:{}]", 3)
            whole, *index = self._pop(count)
            target = spelling.format(whole, *index)
        value = self.stack.pop()
        if value.updates != target and (value.updates or instruction.opname == "STORE_FAST"):
            raise LookupError
        return f"{whole}, {target}, {value.text}"
