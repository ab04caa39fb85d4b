"""Rewrites a code object so that all it does beyond its own frame goes through hooks.

Each opcode is known to stay within the frame, or is given a hook. Code with any other opcode is not
instrumented, so nothing that it does can be missed.
"""

from __future__ import annotations

import dis
import inspect
import operator
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from types import CodeType

from algsimp.read.trace.bytecode import traits
from algsimp.read.trace.bytecode.assemble import Block, Step, assemble, shifted
from algsimp.read.trace.bytecode.statements import Statement, find_statements

Hook = Callable[..., object]

_VERSION = sys.version_info[:2]
_NEWEST_KNOWN = (3, 15)
"""The newest CPython whose bytecode this module knows. Nothing is instrumented on a later one."""
_EXTRA_STACK = 4
"""The stack slots that the calls of hooks need beyond the original code's."""
_JUMP_IF_TRUE = "POP_JUMP_IF_TRUE" if _VERSION >= (3, 12) else "POP_JUMP_FORWARD_IF_TRUE"
_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_LOCAL_FAMILIES = ("LOAD_FAST", "STORE_FAST", "POP_JUMP", "JUMP_")
_LOCAL = frozenset("""
    BUILD_CONST_KEY_MAP BUILD_LIST BUILD_MAP BUILD_SET BUILD_SLICE BUILD_STRING BUILD_TUPLE CHECK_EXC_MATCH
    COPY COPY_FREE_VARS DELETE_DEREF DELETE_FAST END_FOR FOR_ITER INTRINSIC_LIST_TO_TUPLE
    INTRINSIC_STOPITERATION_ERROR LIST_APPEND LIST_TO_TUPLE LOAD_ASSERTION_ERROR LOAD_CLOSURE
    LOAD_COMMON_CONSTANT LOAD_CONST LOAD_DEREF LOAD_SMALL_INT MAKE_CELL MAKE_FUNCTION MAP_ADD NOP NOT_TAKEN
    POP_EXCEPT POP_ITER POP_TOP PUSH_EXC_INFO RERAISE RESUME RETURN_CONST RETURN_GENERATOR RETURN_VALUE
    SET_ADD SET_FUNCTION_ATTRIBUTE STORE_DEREF SWAP TO_BOOL UNARY_NOT YIELD_VALUE
""".split())  # noqa: SIM905  # fmt: skip
_WITH_ANY_EFFECT = """
    CHECK_EG_MATCH DELETE_ATTR DELETE_GLOBAL DELETE_SUBSCR GET_LEN LOAD_BUILD_CLASS MATCH_CLASS
    MATCH_KEYS MATCH_MAPPING MATCH_SEQUENCE WITH_EXCEPT_START
""".split()  # noqa: SIM905
_MOVES = (
    "BUILD_TUPLE", "LOAD_COMMON_CONSTANT", "LOAD_CONST", "LOAD_FAST", "NOP", "POP_TOP", "STORE_FAST",
    "STORE_SLICE", "STORE_SUBSCR", "SWAP",
)  # fmt: skip
"""The opcodes that only move values about.

The stores are among them because an update such as `x[1:] += y` ends by storing the view where it already is.
"""
_CALLS = ("CALL", "CALL_FUNCTION_EX", "CALL_KW")
_REPORTING = ("CONVERT_VALUE", "FORMAT_SIMPLE", "FORMAT_VALUE", "FORMAT_WITH_SPEC", "RAISE_VARARGS")
_HAS_FORMAT_SPEC = 4
"""The bit of `FORMAT_VALUE`'s argument that says that a format lies on top of the value."""
_TRUTH_TESTS = ("TO_BOOL",) if _VERSION >= (3, 13) else ("UNARY_NOT", "_TRUE", "_FALSE", "_OR_POP")
"""The endings of the opcodes that call `__bool__`."""
_COMPARISONS = ("CHECK_EXC_MATCH", "COMPARE_OP", "CONTAINS_OP", "IS_OP")
"""The truth test of their result needs no hook: it is a bool or data, unless other code has just run."""
_USING_THE_TOP = (
    "BEFORE_WITH", "DICT_MERGE", "DICT_UPDATE", "LIST_EXTEND", "SET_UPDATE", "UNPACK_EX", "UNPACK_SEQUENCE",
)  # fmt: skip
_FIXED_OPERATORS = {
    "UNARY_NEGATIVE": ("-x", 1), "UNARY_POSITIVE": ("+x", 1), "INTRINSIC_UNARY_POSITIVE": ("+x", 1),
    "UNARY_INVERT": ("~x", 1), "BINARY_SUBSCR": ("[]", 2),
}  # fmt: skip
_COMPARISON_AS_BOOL = 16
"""From CPython 3.13, the bit of `COMPARE_OP`'s argument that converts the result to a bool."""


@dataclass(frozen=True)
class Hooks:
    """What instrumented code calls. A hook does the instruction's work, unless it comes before it."""

    operators: Mapping[str, Hook]
    """By spelling: `+`, `+=`, `<`, `[]`, `in`, `not in`, `is`, `is not`, and `-x` for a unary one."""
    store_item: Hook
    """Takes the value, the container and the key."""
    statement: Hook
    """Takes the variables of a `Statement` and itself, and says whether it has done it."""
    load_attribute: Hook
    before_store_attribute: Hook
    """Takes the value, the owner and the name, and gives the owner and the value to use."""
    load_special: Hook
    """Gives a context manager's `__enter__` or `__exit__`."""
    before_call: Hook
    """Takes a tuple of the callee and its arguments, and gives the ones to use, in reverse order."""
    before_star_call: Hook
    """The same, for a callee, an iterable of arguments and perhaps a dict."""
    after_call: Hook
    """Is shown the result of a call."""
    before_store_global: Hook
    """Takes the value and the name, and gives the value."""
    before_import: Hook
    """Takes an import's level, the names that it will take, and its module's name."""
    import_source: Hook
    """Takes a module and a name, and gives the object from which to import that name."""
    before_iteration: Hook
    """Gives the iterable that a `for` loop is to use."""
    before_use: Hook
    """Gives back an object that is about to be unpacked or entered."""
    before_truth: Hook
    """Is shown an object whose truth is about to be tested."""
    before_hash: Hook
    """Is shown an object that is about to become a key, or a set's item."""
    before_effect: Hook
    """Precedes a rare instruction that may do anything."""
    before_report: Hook
    """Is shown an object that is about to be formatted or raised."""
    before_last_store: Hook
    """Precedes an update or an item assignment after which the function only returns."""
    before_loop: Hook
    """Precedes a loop, and takes an object that stands for it."""
    before_repeat: Hook
    """Precedes the jump back to the start of a loop, and takes the same object.

    If it returns True, the function may go on in a copy of its original code, with no more hooks.
    """


class _UnknownOpcodeError(Exception):
    pass


def instrument(code: CodeType, hooks: Hooks) -> CodeType | None:
    """A copy of `code` that calls the hooks, or None if it cannot be instrumented.

    Nested code objects are left as they are.
    """
    if _VERSION > _NEWEST_KNOWN or (code.co_flags & _SUSPENDS and code.co_name != "<genexpr>"):
        return None
    rewriter, instructions = _Rewriter(code, hooks), list(dis.get_instructions(code))
    if traits.evaluates_text(instructions):
        return None  # the text would work on its variables with no hooks
    if traits.resizes_in_place(instructions):
        return None  # NumPy counts the array's references, and the hooks would add some
    try:
        steps = rewriter.replace_all(instructions)
    except _UnknownOpcodeError:
        return None
    statements = {statement.start: statement for statement in find_statements(instructions)}
    can_leave = bool(rewriter.loops) and _can_leave(code, instructions)
    blocks = []
    for k, instruction in enumerate(instructions):
        if (loop := rewriter.loops.get(instruction.offset)) is not None:  # the jump back lands after this
            entry = instructions[k - 1]._replace(opcode=dis.opmap["NOP"])
            blocks.append(Block(entry, rewriter.notify(hooks.before_loop, loop)))
        if (statement := statements.get(k)) is not None:
            offer = rewriter.offer(statement)
            blocks.append(_jump_if_true(instruction, offer, instructions[statement.end].offset))
        if _repeats_loop(instruction.opname):
            asking = rewriter.ask(hooks.before_repeat, rewriter.loops[instruction.argval])
            if can_leave:
                blocks.append(_jump_if_true(instruction, asking, shifted(instruction, code).offset))
            else:
                steps[k] = [*asking, ("POP_TOP", 0), *steps[k]]
        blocks.append(Block(instruction, steps[k]))
    for instruction in instructions if can_leave else ():
        same = [(instruction.opname, instruction.arg or 0)] * (instruction.opname != "EXTENDED_ARG")
        blocks.append(Block(shifted(instruction, code), same))
    stack = _EXTRA_STACK + max([len(statement.loads) for statement in statements.values()], default=0)
    return assemble(code, blocks, rewriter.constants, stack)


def _can_leave(code: CodeType, instructions: list[dis.Instruction]) -> bool:
    """Whether its loops can jump into a copy of the original code.

    A generator cannot, since a later call may resume it. From 3.12 a comprehension may loop while a callee is
    on the stack, with no null beside it, which a star call needs.
    """
    has_star_call = any(x.opname == "CALL_FUNCTION_EX" for x in instructions)
    return not (code.co_flags & _SUSPENDS or (has_star_call and _VERSION >= (3, 12)))


def _jump_if_true(instruction: dis.Instruction, condition: list[Step], offset: int) -> Block:
    """A block that stands before `instruction`."""
    jump = instruction._replace(opcode=dis.opmap[_JUMP_IF_TRUE], argval=offset)
    return Block(jump, [*condition, (_JUMP_IF_TRUE, 0)])


def _repeats_loop(name: str) -> bool:
    return "BACKWARD" in name and name != "JUMP_BACKWARD_NO_INTERRUPT"


def _key_depths(name: str, argument: int) -> Iterable[int]:
    """How deep in the stack the objects lie that an instruction hashes."""
    if name == "BUILD_MAP":
        return range(2, 2 * argument + 1, 2)
    if name == "BUILD_SET":
        return range(1, argument + 1)
    return (2,) if name == "MAP_ADD" else (1,) if name in ("SET_ADD", "SET_UPDATE") else ()


def _only_returns(names: list[str], start: int) -> bool:
    """Whether the instructions from `start` on only move values about, until one returns."""
    rest = (names[k] for k in range(start, len(names)))
    return next((name for name in rest if not name.startswith(_MOVES)), "").startswith("RETURN_")


class _Rewriter:
    """Gives the steps that replace each instruction.

    Where CPython leaves a null beside a callee, the new code has `operator.call` under it. So all that a call
    takes from the stack is an object, and can be shown to a hook as one tuple. The call itself is still made
    by the function's own frame, as `super()`, `locals()` and warnings need.
    """

    def __init__(self, code: CodeType, hooks: Hooks) -> None:
        self.constants: list[object] = list(code.co_consts)
        self.loops: dict[int, object] = {}
        """An object that stands for each loop, by the offset at which it starts."""
        self._places: dict[int, int] = {}
        self._hooks = hooks
        self._keyword_names: list[Step] = []

    def replace_all(self, instructions: list[dis.Instruction]) -> list[list[Step]]:
        """The steps for each instruction, with the hooks that depend on its neighbours."""
        names = [instruction.opname for instruction in instructions]
        steps = list(map(self._replace, instructions, [*names[1:], ""]))
        for k, (name, instruction) in enumerate(zip(names, instructions, strict=True)):
            is_update = name == "BINARY_OP" and instruction.argrepr.endswith("=")
            if (is_update or name in ("STORE_SLICE", "STORE_SUBSCR")) and _only_returns(names, k + 1):
                steps[k] = self.notify(self._hooks.before_last_store) + steps[k]
            if name.endswith(_TRUTH_TESTS) and (
                instruction.is_jump_target or names[k - 1] not in _COMPARISONS
            ):
                steps[k] = self._show(self._hooks.before_truth, 1) + steps[k]
        return steps

    def _replace(self, instruction: dis.Instruction, following: str) -> list[Step]:
        name, argument, hooks = instruction.opname, instruction.arg or 0, self._hooks
        keys = [
            step for depth in _key_depths(name, argument) for step in self._show(hooks.before_hash, depth)
        ]
        same = [*keys, (name, argument)]
        if name == "CALL_INTRINSIC_1":
            name = instruction.argrepr
        if _repeats_loop(name):
            self.loops.setdefault(instruction.argval, object())
        if name in _LOCAL or name.startswith(_LOCAL_FAMILIES):
            return same
        if name in _WITH_ANY_EFFECT:
            return self.notify(hooks.before_effect) + same
        if name in _REPORTING:
            return self._report(name, argument) + same
        if name in _USING_THE_TOP or name == "GET_ITER":
            return self._call(hooks.before_iteration if name == "GET_ITER" else hooks.before_use, 1) + same
        if name == "STORE_GLOBAL":
            return [self._constant(instruction.argval), *self._call(hooks.before_store_global, 2), *same]
        if name == "IMPORT_NAME":
            given = [("COPY", 2), ("COPY", 2), self._constant(instruction.argval)]
            return [*given, *self._call(hooks.before_import, 3), ("POP_TOP", 0), *same]
        if name == "IMPORT_FROM":
            source = [("COPY", 1), self._constant(instruction.argval), *self._call(hooks.import_source, 2)]
            return [*source, *same, ("SWAP", 2), ("POP_TOP", 0)]
        if (steps := self._operator(name, instruction) or self._attribute(name, instruction)) is not None:
            return steps
        result = self._show(hooks.after_call, 1) if name in _CALLS else []
        return self._part_of_call(name, argument, following) + result

    def offer(self, statement: Statement) -> list[Step]:
        """Offers a whole statement to its hook, and pushes whether that has done it."""
        values = [*statement.loads, ("BUILD_TUPLE", len(statement.loads)), self._constant(statement)]
        return [*values, *self._call(self._hooks.statement, 2)]

    def _report(self, name: str, argument: int) -> list[Step]:
        hook = self._hooks.before_report
        if name == "RAISE_VARARGS":  # its argument counts the exception and its cause
            return self._show(hook, argument) if argument else self.notify(hook)
        has_spec = name == "FORMAT_WITH_SPEC" or (name == "FORMAT_VALUE" and argument & _HAS_FORMAT_SPEC)
        return self._show(hook, 2 if has_spec else 1)

    def _operator(self, name: str, instruction: dis.Instruction) -> list[Step] | None:
        operators, argument = self._hooks.operators, instruction.arg or 0
        if name in _FIXED_OPERATORS:
            spelling, count = _FIXED_OPERATORS[name]
            return self._call(operators[spelling], count)
        if name == "BINARY_OP":
            return self._call(operators[instruction.argrepr], 2)
        if name == "COMPARE_OP":
            as_bool = _VERSION >= (3, 13) and argument & _COMPARISON_AS_BOOL
            return self._call(operators[instruction.argval], 2) + [("TO_BOOL", 0)] * bool(as_bool)
        if name in ("IS_OP", "CONTAINS_OP"):
            return self._call(operators[(("in", "not in"), ("is", "is not"))[name == "IS_OP"][argument]], 2)
        slicing = [("BUILD_SLICE", 2)] * name.endswith("_SLICE")
        if name == "BINARY_SLICE":
            return slicing + self._call(operators["[]"], 2)
        if name in ("STORE_SUBSCR", "STORE_SLICE"):
            return [*slicing, *self._call(self._hooks.store_item, 3), ("POP_TOP", 0)]
        return None

    def _attribute(self, name: str, instruction: dis.Instruction) -> list[Step] | None:
        hooks, argument = self._hooks, instruction.arg or 0
        if name == "STORE_ATTR":
            return [
                self._constant(instruction.argval),
                *self._call(hooks.before_store_attribute, 3),
                ("UNPACK_SEQUENCE", 2),
                (name, argument),
            ]
        if name == "LOAD_SPECIAL":
            loading = [self._constant(instruction.argrepr), *self._call(hooks.load_special, 2)]
            return loading + self._under_callee()
        if name == "LOAD_SUPER_ATTR":
            return [*self.notify(hooks.before_effect), (name, argument & ~1)] + self._under_callee() * (
                argument & 1
            )
        if name in ("LOAD_ATTR", "LOAD_METHOD"):
            is_callee = name == "LOAD_METHOD" or (_VERSION >= (3, 12) and argument & 1)
            loading = [self._constant(instruction.argval), *self._call(hooks.load_attribute, 2)]
            return loading + self._under_callee() * bool(is_callee)
        return None

    def _part_of_call(self, name: str, argument: int, following: str) -> list[Step]:
        if name in ("EXTENDED_ARG", "PRECALL"):
            return []
        if name == "KW_NAMES":
            self._keyword_names = [(name, argument)]
            return []
        if name == "LOAD_GLOBAL":
            return [self._constant(operator.call)] * (argument & 1) + [(name, argument & ~1)]
        if name == "PUSH_NULL":
            if following == "FOR_ITER":  # it goes with an iterator, not with a callee
                return [(name, argument)]
            if following == "CALL_FUNCTION_EX":  # it stands for the missing keywords
                return [("BUILD_MAP", 0)]
            return self._under_callee() if _VERSION >= (3, 13) else [self._constant(operator.call)]
        if name in ("CALL", "CALL_KW"):
            count = argument + 2 + (name == "CALL_KW")
            names, self._keyword_names = self._keyword_names, []
            shown = [("BUILD_TUPLE", count), *self._call(self._hooks.before_call, 1)]
            return [*shown, ("UNPACK_SEQUENCE", count), *names, *_call_steps(name, argument)]
        if name == "CALL_FUNCTION_EX":
            count = 4 if _VERSION >= (3, 14) or argument & 1 else 3
            shown = [("BUILD_TUPLE", count), *self._call(self._hooks.before_star_call, 1)]
            spread = [("PUSH_NULL", 0), ("SWAP", 2), ("UNPACK_SEQUENCE", 3)]
            null_second = [("SWAP", 4), ("SWAP", 3), ("SWAP", 4)] * (_VERSION >= (3, 13))
            return [*shown, *spread, *null_second, (name, int(_VERSION < (3, 14)))]
        raise _UnknownOpcodeError

    def _constant(self, value: object) -> Step:
        if id(value) not in self._places:
            self._places[id(value)] = len(self.constants)
            self.constants.append(value)
        return "LOAD_CONST", self._places[id(value)]

    def _under_callee(self) -> list[Step]:
        return [self._constant(operator.call), ("SWAP", 2)]

    def _call(self, hook: Hook, count: int) -> list[Step]:
        """Replaces the top `count` items of the stack with what `hook` returns for them."""
        sinking = [("SWAP", depth) for depth in range(count + 1, 1, -1)]
        return [self._constant(hook), *sinking, *_call_steps("CALL", count - 1)]

    def ask(self, hook: Hook, token: object) -> list[Step]:
        """Pushes what `hook` returns for a constant."""
        return [self._constant(token), *self._call(hook, 1)]

    def notify(self, hook: Hook, token: object = None) -> list[Step]:
        """Calls `hook` with a constant, and leaves the stack as it is."""
        return [*self.ask(hook, token), ("POP_TOP", 0)]

    def _show(self, hook: Hook, depth: int) -> list[Step]:
        """Calls `hook` with the item at this depth in the stack, and leaves the stack as it is."""
        return [("COPY", depth), *self._call(hook, 1), ("POP_TOP", 0)]


def _call_steps(name: str, count: int) -> list[Step]:
    return [("PRECALL", count)] * (_VERSION < (3, 12)) + [(name, count)]
