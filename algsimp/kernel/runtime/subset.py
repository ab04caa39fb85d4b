"""Translates a small subset of Python to LLVM text.

Every value is a 64-bit word. `p[k]` is the k-th word at the address `p`, and `p.name` is a field of the
record there. A global stands for its value if it is an int, and else for its address: a function of the
subset, a C function or a ctypes object.
"""

from __future__ import annotations

import ast
import contextlib
import ctypes
import functools
import inspect
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from algsimp.kernel.runtime.records import FIELDS

_PARSE_RETRIES = 5
"""A clash needs a garbage collection in mid-parse, so even two in a row are rare."""
Word = Any
"""The subset's one type. It serves as a number, a record, a list and a function, so it cannot be checked."""
F = TypeVar("F", bound=Callable[..., object])

_COLD: set[Callable[..., object]] = set()

_OPCODES = {
    ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "udiv", ast.Mod: "urem",
    ast.BitAnd: "and", ast.BitOr: "or", ast.LShift: "shl",
}  # fmt: skip
_PREDICATES = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "slt", ast.LtE: "sle", ast.Gt: "sgt", ast.GtE: "sge"}


@dataclass(frozen=True)
class Primitive:
    """A built-in of the subset, as LLVM instructions. `{0}` is an argument, and `{_}` the previous value."""

    instructions: tuple[str, ...]
    in_place: bool = False
    """The first argument is a field or an element, and stands for its address."""

    def __call__(self, *arguments: Word) -> Word:
        raise AssertionError("only compiled code calls a primitive")


fetch_add = Primitive(("atomicrmw add ptr {0}, i64 {1} seq_cst",), in_place=True)
fetch_or = Primitive(("atomicrmw or ptr {0}, i64 {1} seq_cst",), in_place=True)
exchange = Primitive(("atomicrmw xchg ptr {0}, i64 {1} seq_cst",), in_place=True)
observe = Primitive(("load atomic i64, ptr {0} seq_cst, align 8",), in_place=True)
address_of = Primitive(("ptrtoint ptr {0} to i64",), in_place=True)
stack = Primitive(("alloca i64, i64 {0}, align 64", "ptrtoint ptr {_} to i64"))
bit_count = Primitive(("call i64 @llvm.ctpop.i64(i64 {0})",))
c_int = Primitive(("trunc i64 {0} to i32", "sext i32 {_} to i64"))
int_to_double = Primitive(("sitofp i64 {0} to double", "bitcast double {_} to i64"))
double_to_single = Primitive(
    (
        "bitcast i64 {0} to double",
        "fptrunc double {_} to float",
        "bitcast float {_} to i32",
        "zext i32 {_} to i64",
    )
)
_BUILTINS = {
    "min": Primitive(("call i64 @llvm.smin.i64(i64 {0}, i64 {1})",)),
    "max": Primitive(("call i64 @llvm.smax.i64(i64 {0}, i64 {1})",)),
}
_DECLARATIONS = """declare i64 @llvm.smin.i64(i64, i64)
declare i64 @llvm.smax.i64(i64, i64)
declare i64 @llvm.ctpop.i64(i64)"""


def cold(function: F) -> F:
    """Marks a function whose own speed does not matter, so that LLVM spends little time on it."""
    _COLD.add(function)
    return function


def translate(roots: Iterable[Callable[..., object]]) -> str:
    """A module with `roots` and every function that they mention."""
    functions = list(roots)
    return "\n".join([_DECLARATIONS, *(_Function(function, functions).text() for function in functions)])


@functools.cache
def _definitions(module: str) -> dict[str, ast.FunctionDef]:
    body = _parsed(inspect.getsource(sys.modules[module])).body
    return {statement.name: statement for statement in body if isinstance(statement, ast.FunctionDef)}


def _parsed(source: str) -> ast.Module:
    """The source's syntax tree. Python 3.11 raises `SystemError` if another thread parses meanwhile."""
    for _ in range(_PARSE_RETRIES):
        with contextlib.suppress(SystemError):
            return ast.parse(source)
    return ast.parse(source)


class _Function:
    """Translates one function. Each variable is a stack slot, which LLVM later moves into a register."""

    def __init__(self, function: Callable[..., object], functions: list[Callable[..., object]]) -> None:
        self._function, self._functions = function, functions
        self._locals = function.__code__.co_varnames
        self._lines: list[str] = []
        self._loop_exits: list[str] = []
        self._count = 0

    def text(self) -> str:
        definition = _definitions(self._function.__module__)[self._function.__name__]
        names = [argument.arg for argument in definition.args.args]
        self._lines += [f"%{name} = alloca i64" for name in self._locals]
        self._lines += [f"store i64 %{name}.given, ptr %{name}" for name in names]
        self._statements(definition.body)
        head = f"define i64 @{definition.name}({', '.join(f'i64 %{name}.given' for name in names)}) nounwind"
        head += " noinline optnone" * (self._function in _COLD)
        return "\n".join([head + " {", *self._lines, "ret i64 0", "}"])

    def _emit(self, instruction: str) -> str:
        name = f"%{self._label()}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def _label(self) -> str:
        self._count += 1
        return f"t.{self._count}"

    def _jump(self, to: str, then_start: str) -> None:
        self._lines += [f"br label %{to}", f"{then_start}:"]

    def _statements(self, body: list[ast.stmt]) -> None:
        for statement in body:
            self._statement(statement)

    def _statement(self, statement: ast.stmt) -> None:
        match statement:
            case ast.Expr(ast.Constant(str())):
                pass
            case ast.Expr(value):
                self._value(value)
            case ast.Assign([target], value) | ast.AnnAssign(target, _, ast.expr() as value):
                self._assign(target, self._value(value))
            case ast.AugAssign(target, op, value):
                self._assign(target, self._value(ast.BinOp(target, op, value)))
            case ast.Return(value):
                self._lines += [f"ret i64 {self._value(value) if value else 0}", f"{self._label()}:"]
            case ast.Break():
                self._jump(self._loop_exits[-1], self._label())
            case ast.If(test, body, orelse):
                yes, no, end = self._label(), self._label(), self._label()
                self._branch(test, yes, no, yes)
                self._statements(body)
                self._jump(end, no)
                self._statements(orelse)
                self._jump(end, end)
            case ast.While(test, body):
                top, inside, end = self._label(), self._label(), self._label()
                self._jump(top, top)
                self._branch(test, inside, end, inside)
                self._loop_exits.append(end)
                self._statements(body)
                self._jump(top, self._loop_exits.pop())
            case ast.For(ast.Name() as counter, ast.Call(ast.Name("range"), [*start, stop]), body):
                self._assign(counter, self._value(start[0]) if start else "0")
                step = ast.AugAssign(counter, ast.Add(), ast.Constant(1))
                self._statement(ast.While(ast.Compare(counter, [ast.Lt()], [stop]), [*body, step], []))
            case _:
                raise NotImplementedError(ast.unparse(statement))

    def _branch(self, test: ast.expr, yes: str, no: str, then_start: str) -> None:
        match test:
            case ast.UnaryOp(ast.Not(), operand):
                return self._branch(operand, no, yes, then_start)
            case ast.BoolOp(op, [*firsts, last]):
                for operand in firsts:
                    onward = self._label()
                    ways = (onward, no) if isinstance(op, ast.And) else (yes, onward)
                    self._branch(operand, *ways, onward)
                return self._branch(last, yes, no, then_start)
            case ast.Compare(left, [relation], [right]):
                truth = f"icmp {_PREDICATES[type(relation)]} i64 {self._value(left)}, {self._value(right)}"
            case _:
                truth = f"icmp ne i64 {self._value(test)}, 0"
        self._lines += [f"br i1 {self._emit(truth)}, label %{yes}, label %{no}", f"{then_start}:"]

    def _place(self, target: ast.expr) -> tuple[str, int]:
        """A pointer, and the number of bits there."""
        match target:
            case ast.Name(name):
                return f"%{name}", 64
            case ast.Attribute(record, name):
                offset, size = FIELDS[name]
                return self._emit(f"getelementptr i8, ptr {self._pointer(record)}, i64 {offset}"), 8 * size
            case ast.Subscript(words, index):
                return self._emit(
                    f"getelementptr i64, ptr {self._pointer(words)}, i64 {self._value(index)}"
                ), 64
        raise NotImplementedError(ast.unparse(target))

    def _pointer(self, expression: ast.expr) -> str:
        return self._emit(f"inttoptr i64 {self._value(expression)} to ptr")

    def _assign(self, target: ast.expr, value: str) -> None:
        pointer, bits = self._place(target)
        assert bits == 64
        self._lines.append(f"store i64 {value}, ptr {pointer}")

    def _global(self, expression: ast.expr) -> object:
        """The object that a global, or an attribute of one, names. None for a variable or a field."""
        match expression:
            case ast.Name(name) if name not in self._locals:
                return _BUILTINS.get(name) or self._function.__globals__[name]
            case ast.Attribute(owner, name) if name not in FIELDS:
                return getattr(self._global(owner), name)
        return None

    def _value(self, expression: ast.expr) -> str:
        if (known := self._global(expression)) is not None:
            return self._constant(known)
        match expression:
            case ast.Constant(int(number)):
                return str(int(number))
            case ast.UnaryOp(ast.USub(), operand):
                return self._emit(f"sub i64 0, {self._value(operand)}")
            case ast.UnaryOp(ast.Invert(), operand):
                return self._emit(f"xor i64 -1, {self._value(operand)}")
            case ast.BinOp(left, op, right):
                return self._emit(f"{_OPCODES[type(op)]} i64 {self._value(left)}, {self._value(right)}")
            case ast.Call(callee, arguments):
                return self._call(callee, arguments)
        pointer, bits = self._place(expression)
        loaded = self._emit(f"load i{bits}, ptr {pointer}")
        return loaded if bits == 64 else self._emit(f"zext i{bits} {loaded} to i64")

    def _constant(self, known: Word) -> str:
        if isinstance(known, int):
            return str(int(known))
        if inspect.isfunction(known):
            if known not in self._functions:
                self._functions.append(known)
            return f"ptrtoint (ptr @{known.__name__} to i64)"
        return str(ctypes.cast(known, ctypes.c_void_p).value if callable(known) else ctypes.addressof(known))

    def _call(self, callee: ast.expr, arguments: list[ast.expr]) -> str:
        primitive = self._global(callee)
        if not isinstance(primitive, Primitive):
            words = ", ".join(f"i64 {self._value(argument)}" for argument in arguments)
            return self._emit(f"call i64 {self._pointer(callee)}({words})")
        first = self._place(arguments[0])[0] if primitive.in_place else self._value(arguments[0])
        fields = [first, *map(self._value, arguments[1:])]
        return functools.reduce(
            lambda previous, text: self._emit(text.format(*fields, _=previous)), primitive.instructions, ""
        )
