"""Emits LLVM IR as text, with explicit vector types.

A `Vec` is one value in several registers. Each operation is written once per register, so that
independent chains interleave and no vector is wider than the machine's.
"""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable

import numpy as np

from algsimp.ir.node import BOOL, DType
from algsimp.ir.ops.record import REALS
from algsimp.kernel.runtime.target import Target

LIKELY, UNLIKELY = (f'!prof !{{!"branch_weights", i32 {a}, i32 {b}}}' for a, b in ((2000, 1), (1, 2000)))
"""Hints on a branch's first target. The weights are those that Clang gives `__builtin_expect`."""


@functools.cache
def element_type(dtype: DType) -> str:
    """LLVM's type for one element. A bool is `i1`, but a byte in memory. A float16 is its bits."""
    return {"?": "i1", "f": "float", "d": "double"}.get(dtype.char) or f"i{8 * dtype.itemsize}"


def literal(value: float, dtype: DType) -> str:
    """A scalar in LLVM's syntax, without its type."""
    if dtype.kind != "f":
        return str(int(value))
    if dtype.itemsize == 2:
        return str(np.float16(value).view(np.int16))
    return "0x" + struct.pack(">d", dtype.type(value)).hex()


class Emitter:
    """The body of one function. Its own names are `%v1`, `%v2`, ... and its labels end in `.1`, `.2`, ..."""

    def __init__(self, target: Target, lanes: int) -> None:
        self.target = target
        self.lanes = lanes
        self.lines: list[str] = []
        self.globals: dict[str, str] = {}
        """The declarations and definitions that the body needs, by name."""
        self.label = "entry"
        """The current block. A form may end in another block than it began in."""
        self._count = 0
        self._known: dict[str, str] = {}
        """The value of each instruction that every path to the current block has run."""

    def type(self, dtype: DType) -> str:
        return f"<{self.lanes} x {element_type(dtype)}>"

    def fresh(self, stem: str) -> str:
        self._count += 1
        return f"{stem}.{self._count}"

    def emit(self, instruction: str) -> str:
        """Appends an instruction that has a value, and returns the value's name."""
        self._count += 1
        name = f"%v{self._count}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def pure(self, instruction: str) -> str:
        """As `emit`, but reuses the value if the same instruction came since the last `block`."""
        name = self._known.get(instruction)
        if name is None:
            name = self._known[instruction] = self.emit(instruction)
        return name

    def once(self, name: str, x: Vec, form: Callable[[], Vec]) -> Vec:
        """As `pure`, for a `form` of `x` that branches. It keeps the dtype and the number of registers."""
        keys = [f"{name} {register}" for register in x.registers]
        if not all(key in self._known for key in keys):
            for key, register in zip(keys, form().registers, strict=True):
                self._known.setdefault(key, register)
        return Vec(self, x.dtype, tuple([self._known[key] for key in keys]))

    def block(self, label: str) -> None:
        self._known = {}
        self._start(label)

    def _start(self, label: str) -> None:
        self.label = label
        self.lines.append(f"{label}:")

    def constant(self, value: float, dtype: DType) -> Vec:
        return Vec(self, dtype, (f"splat ({element_type(dtype)} {literal(value, dtype)})",), value)

    def each(self, dtype: DType, template: str, *operands: Vec) -> Vec:
        """One instruction per register; the fields of `template` are the operands' registers."""
        ways = max([len(x.registers) for x in operands])
        rows = zip(*[x.registers * (ways // len(x.registers)) for x in operands], strict=True)
        return Vec(self, dtype, tuple([self.pure(template.format(*row)) for row in rows]))

    def call(self, name: str, dtype: DType, *operands: Vec | str) -> Vec:
        """Calls a function without side effects. An operand given as text has its type: `i32 4`."""
        types = [x.rsplit(" ", 1)[0] if isinstance(x, str) else x.type for x in operands]
        self.globals.setdefault(name, f"declare {self.type(dtype)} @{name}({', '.join(types)})")
        fields = ", ".join([x if isinstance(x, str) else f"{x.type} {{}}" for x in operands])
        vectors = [x for x in operands if isinstance(x, Vec)]
        return self.each(dtype, f"call {self.type(dtype)} @{name}({fields})", *vectors)

    def any(self, mask: Vec) -> str:
        """An `i1` that tells whether any lane of any register is set."""
        merged = functools.reduce(lambda a, b: self.pure(f"or {mask.type} {a}, {b}"), mask.registers)
        bits = self.pure(f"bitcast {mask.type} {merged} to i{self.lanes}")
        return self.pure(f"icmp ne i{self.lanes} {bits}, 0")

    def rarely(self, mask: Vec | None, usual: Vec, unusual: Callable[[], Vec]) -> Vec:
        """`usual`, unless a lane of `mask` is set: then a branch computes `unusual()` for all lanes."""
        if mask is None:
            return usual
        rare, join, origin = self.fresh("rare"), self.fresh("join"), self.label
        self.lines.append(f"br i1 {self.any(mask)}, label %{rare}, label %{join}, {UNLIKELY}")
        self._start(rare)
        size = len(self._known)
        other = unusual()
        while len(self._known) > size:
            self._known.popitem()
        self.lines.append(f"br label %{join}")
        template = f"phi {usual.type} [{{}}, %{origin}], [{{}}, %{self.label}]"
        self._start(join)
        return self.each(usual.dtype, template, usual, other)


def _arithmetic(on_floats: str, on_integers: str, reflected: bool = False) -> Callable[[Vec, Value], Vec]:
    def method(self: Vec, other: Value) -> Vec:
        a, b = (self.like(other), self) if reflected else (self, self.like(other))
        opcode = on_floats if self.dtype.kind == "f" else on_integers
        return self.emitter.each(self.dtype, f"{opcode} {self.type} {{}}, {{}}", a, b)

    return method


def _comparison(on_floats: str, on_signed: str, on_unsigned: str) -> Callable[[Vec, Value], Vec]:
    opcodes = {"f": f"fcmp {on_floats}", "i": f"icmp {on_signed}"}

    def method(self: Vec, other: Value) -> Vec:
        opcode = opcodes.get(self.dtype.kind) or f"icmp {on_unsigned}"
        return self.emitter.each(BOOL, f"{opcode} {self.type} {{}}, {{}}", self, self.like(other))

    return method


class Vec:
    """A vector of one dtype. With a single register, it stands for the same value in all of them.

    The operators are the machine's, not NumPy's: they take no float16, and `/` takes only floats.
    """

    __slots__ = ("bounds", "dtype", "emitter", "number", "registers", "type")

    def __init__(
        self, emitter: Emitter, dtype: DType, registers: tuple[str, ...], number: float | None = None
    ) -> None:
        self.emitter, self.dtype, self.registers = emitter, dtype, registers
        self.type = emitter.type(dtype)
        self.number = number
        """A constant's value."""
        self.bounds = REALS
        """On the lanes that are not NaN. A form may give anything for a lane outside them."""

    def bounded(self, low: float, high: float) -> Vec:
        copy = Vec(self.emitter, self.dtype, self.registers, self.number)
        copy.bounds = low, high
        return copy

    def is_within(self, low: float, high: float) -> bool:
        return low <= self.bounds[0] and self.bounds[1] <= high

    def like(self, value: Value) -> Vec:
        return value if isinstance(value, Vec) else self.emitter.constant(value, self.dtype)

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", reflected=True)
    __and__, __or__, __xor__ = _arithmetic("", "and"), _arithmetic("", "or"), _arithmetic("", "xor")
    __lshift__ = _arithmetic("", "shl")
    __lt__, __le__ = _comparison("olt", "slt", "ult"), _comparison("ole", "sle", "ule")
    __gt__, __ge__ = _comparison("ogt", "sgt", "ugt"), _comparison("oge", "sge", "uge")
    eq, ne = _comparison("oeq", "eq", "eq"), _comparison("une", "ne", "ne")

    def __rshift__(self, count: Value) -> Vec:
        return self.binary("ashr" if self.dtype.kind == "i" else "lshr", count)

    def __neg__(self) -> Vec:
        if self.dtype.kind != "f":
            return 0 - self
        return self.emitter.each(self.dtype, f"fneg {self.type} {{}}", self).bounded(
            -self.bounds[1], -self.bounds[0]
        )

    def __invert__(self) -> Vec:
        return self ^ -1

    def __abs__(self) -> Vec:
        if self.dtype.kind != "f":
            return self.intrinsic("abs", "i1 false")
        low, high = self.bounds
        return self if low > 0 else self.intrinsic("fabs").bounded(max(-high, 0), max(-low, high))

    def binary(self, opcode: str, other: Value) -> Vec:
        return self.emitter.each(self.dtype, f"{opcode} {self.type} {{}}, {{}}", self, self.like(other))

    def intrinsic(self, name: str, *others: Value | str) -> Vec:
        """Calls `llvm.<name>` at this vector's type."""
        suffix = f"{'f' if self.dtype.kind == 'f' else 'i'}{8 * self.dtype.itemsize}"
        operands = [x if isinstance(x, str) else self.like(x) for x in others]
        return self.emitter.call(f"llvm.{name}.v{self.emitter.lanes}{suffix}", self.dtype, self, *operands)

    def convert(self, opcode: str, dtype: DType) -> Vec:
        return self.emitter.each(dtype, f"{opcode} {self.type} {{}} to {self.emitter.type(dtype)}", self)

    def view(self, dtype: DType) -> Vec:
        """The same bits as another dtype of the same size."""
        if element_type(dtype) == element_type(self.dtype):
            return Vec(self.emitter, dtype, self.registers)
        return self.convert("bitcast", dtype)

    @property
    def signed(self) -> Vec:
        return self.view(np.dtype(f"i{self.dtype.itemsize}"))

    @property
    def unsigned(self) -> Vec:
        return self.view(np.dtype(f"u{self.dtype.itemsize}"))


Value = Vec | float


def where(mask: Vec, a: Value, b: Value) -> Vec:
    """At least one of `a` and `b` is a vector."""
    model = a if isinstance(a, Vec) else b
    assert isinstance(model, Vec)
    template = f"select {mask.type} {{}}, {model.type} {{}}, {model.type} {{}}"
    return mask.emitter.each(model.dtype, template, mask, model.like(a), model.like(b))


def fma(a: Vec, b: Value, c: Value) -> Vec:
    """`a*b + c`, rounded once where the target can, and twice elsewhere."""
    return a.intrinsic("fma", b, c) if a.emitter.target.fma else a * b + c
