"""Vector loads and stores at any stride and alignment. None touches memory beyond its own elements' span."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from algsimp.ir.node import BOOL, DType
from algsimp.kernel.codegen.lanes import LIKELY, Emitter, Vec, element_type
from algsimp.kernel.partition.short_axes import MOST_COPIES
from algsimp.kernel.runtime.memory import LINE

BYTE: DType = np.dtype(np.uint8)
Word = int | str
"""An `i64`: its value, or its name."""


def arithmetic(e: Emitter, opcode: str, a: Word, b: Word) -> Word:
    """Emits an operation on words, unless its value is known already."""
    if isinstance(a, int) and isinstance(b, int):
        return {"add": a + b, "sub": a - b, "mul": a * b, "and": a & b}[opcode]
    if b == 0 or (a == 0 and opcode == "mul"):
        return a if opcode in ("add", "sub") else 0
    if b == 1 and opcode == "mul":
        return a
    return e.emit(f"{opcode} i64 {a}, {b}")


def smaller(e: Emitter, a: Word, b: Word) -> Word:
    if isinstance(a, int) and isinstance(b, int):
        return min(a, b)
    return e.emit(f"select i1 {e.emit(f'icmp slt i64 {a}, {b}')}, i64 {a}, i64 {b}")


def advanced(e: Emitter, pointer: str, count: Word, stride: Word = 1) -> str:
    """The pointer, moved on by `count * stride` bytes."""
    offset = arithmetic(e, "mul", count, stride)
    return pointer if offset == 0 else e.emit(f"getelementptr i8, ptr {pointer}, i64 {offset}")


def splat(e: Emitter, element: str, value: Word) -> str:
    vector = f"<{e.lanes} x {element}>"
    first = e.emit(f"insertelement {vector} poison, {element} {value}, i32 0")
    return e.emit(f"shufflevector {vector} {first}, {vector} poison, <{e.lanes} x i32> zeroinitializer")


def typed(vector: Vec) -> str:
    return f"{vector.type} {vector.registers[0]}"


def shuffle(e: Emitter, vector: str, a: str, b: str, picks: Iterable[int]) -> str:
    places = [f"i32 {k}" for k in picks]
    return e.emit(f"shufflevector {vector} {a}, {vector} {b}, <{len(places)} x i32> <{', '.join(places)}>")


@dataclass
class Span:
    """The elements that one iteration of a vector loop handles."""

    e: Emitter
    ways: int
    """Registers."""
    count: Word | None = None
    """With one register, how many lanes hold elements, if not always all. The rest repeat one of those."""
    mostly_full: bool = False
    """Whether to test for a full vector, and take a quicker branch for it."""
    is_frequent: bool = False
    """It runs often enough to avoid a masked store where it can, which AVX2 takes many cycles for."""

    def __post_init__(self) -> None:
        self.mask = self._mask()
        """Which lanes hold elements, if not always all."""

    def _mask(self) -> Vec | None:
        if self.count is None:
            return None
        e, index = self.e, "i32" if self.e.lanes <= 16 else "i8"
        limit = splat(e, index, e.emit(f"trunc i64 {self.count} to {index}"))
        return Vec(e, BOOL, (e.emit(f"icmp ult <{e.lanes} x {index}> {self._lane_numbers(index)}, {limit}"),))

    def _lane_numbers(self, element: str) -> str:
        return "<" + ", ".join(f"{element} {k}" for k in range(self.e.lanes)) + ">"

    def load(self, pointer: str, stride: Word, dtype: DType) -> Vec:
        e = self.e
        if dtype == BOOL:
            return self.load(pointer, stride, BYTE).ne(0)
        if stride == 0:
            return Vec(e, dtype, (self._first(pointer, dtype),))
        if self.mask is None:
            pointers = [advanced(e, pointer, k * e.lanes, stride) for k in range(self.ways)]
            return Vec(e, dtype, tuple(self._load_full(at, stride, dtype) for at in pointers))
        if self._can_mask(stride, dtype):
            operands = (
                f"ptr {pointer}",
                "i32 1",
                typed(self.mask),
                f"{e.type(dtype)} {self._first(pointer, dtype)}",
            )
            return Vec(e, dtype, (self._intrinsic("load", dtype, e.type(dtype), operands),))
        full = functools.partial(self._load_full, pointer, stride, dtype)
        return Vec(
            e,
            dtype,
            (self._either(e.type(dtype), full, lambda: self._gather(pointer, stride, dtype, self.count)),),
        )

    def store(self, pointer: str, stride: Word, parts: Sequence[Vec]) -> None:
        """Several parts are interleaved. A stride of 0 stores the first lane."""
        e, dtype = self.e, parts[0].dtype
        if dtype == BOOL:
            return self.store(pointer, stride, [part.convert("zext", BYTE) for part in parts])
        if stride == 0:
            for k, part in enumerate(parts):
                first = e.emit(f"extractelement {e.type(dtype)} {part.registers[0]}, i32 0")
                at = advanced(e, pointer, k, dtype.itemsize)
                e.lines.append(f"store {element_type(dtype)} {first}, ptr {at}, align 1")
            return None
        for k in range(self.ways):
            registers = [part.registers[k % len(part.registers)] for part in parts]
            place = (advanced(e, pointer, k * e.lanes, stride), stride, dtype, registers)
            if self.mask is None:
                self._store_full(*place)
                continue
            partial = functools.partial(self._scatter, *place, self.count)
            if len(parts) == 1 and self._can_mask(stride, dtype):
                operands = f"{e.type(dtype)} {registers[0]}", f"ptr {pointer}", "i32 1", typed(self.mask)
                partial = functools.partial(self._intrinsic, "store", dtype, "void", operands)
                if not self.is_frequent or e.target.bits == 512:
                    partial()
                    continue
            self._either("", functools.partial(self._store_full, *place), partial)

    def stream(self, pointer: str, value: Vec, fits_cache: Word) -> None:
        """Stores adjacent elements. Unless `fits_cache` is 1, whole lines bypass the cache, unread."""
        e, size = self.e, self.e.lanes * value.dtype.itemsize
        if self.mask or value.dtype == BOOL or self.ways * size % LINE:
            return self.store(pointer, value.dtype.itemsize, [value])

        def write(how: str) -> str:
            for k in range(self.ways):
                register, at = value.registers[k % len(value.registers)], advanced(e, pointer, k * size)
                e.lines.append(f"store {value.type} {register}, ptr {at}, {how}")
            return ""

        address = e.emit(f"or i64 {e.emit(f'ptrtoint ptr {pointer} to i64')}, {fits_cache}")
        cached = e.emit(f"icmp ne i64 {arithmetic(e, 'and', address, LINE - 1)}, 0")
        self._branch(
            cached, "", lambda: write("align 1"), lambda: write(f"align {size}, !nontemporal !{{i32 1}}")
        )

    def _can_mask(self, stride: Word, dtype: DType) -> bool:
        return stride == dtype.itemsize and self.e.target.has("avx2" if dtype.itemsize >= 4 else "avx512bw")

    def _first(self, pointer: str, dtype: DType) -> str:
        element = element_type(dtype)
        return splat(self.e, element, self.e.emit(f"load {element}, ptr {pointer}, align 1"))

    def _load_full(self, pointer: str, stride: Word, dtype: DType) -> str:
        e = self.e
        if stride == dtype.itemsize:
            return e.emit(f"load {e.type(dtype)}, ptr {pointer}, align 1")
        if (
            not isinstance(stride, int)
            or stride % dtype.itemsize
            or abs(stride) > MOST_COPIES * dtype.itemsize
        ):
            return self._gather(pointer, stride, dtype, None)
        step = stride // dtype.itemsize
        lowest, length = min(0, (e.lanes - 1) * step), (e.lanes - 1) * abs(step) + 1
        # Whole vectors, of which the last overlaps the one before it, so that none reaches beyond the span.
        starts = [min(start, length - e.lanes) for start in range(0, length, e.lanes)]
        wanted = [lane * step - lowest for lane in range(e.lanes)]
        result = "poison"
        for start in starts:
            piece = self._load_full(
                advanced(e, pointer, lowest + start, dtype.itemsize), dtype.itemsize, dtype
            )
            picks = [
                e.lanes + at - start if start <= at < start + e.lanes else k for k, at in enumerate(wanted)
            ]
            result = shuffle(e, e.type(dtype), result, piece, picks)
        return result

    def _store_full(self, pointer: str, stride: Word, dtype: DType, registers: list[str]) -> str:
        e, count = self.e, len(registers)
        if stride != count * dtype.itemsize:
            return self._scatter(pointer, stride, dtype, registers, None)
        for piece in range(count):
            result, wanted = registers[0], [divmod(piece * e.lanes + k, count) for k in range(e.lanes)]
            for part in range(1, count):
                kept = [lane for lane, _ in wanted] if part == 1 else range(e.lanes)
                picks = [
                    e.lanes + lane if owner == part else k
                    for k, (lane, owner) in zip(kept, wanted, strict=True)
                ]
                result = shuffle(e, e.type(dtype), result, registers[part], picks)
            at = advanced(e, pointer, piece * e.lanes, dtype.itemsize)
            e.lines.append(f"store {e.type(dtype)} {result}, ptr {at}, align 1")
        return ""

    def _places(self, pointer: str, stride: Word, count: Word | None) -> str:
        """A vector of pointers, with its type. Lanes past `count` point at the first element."""
        e, words = self.e, f"<{self.e.lanes} x i64>"
        offsets = e.emit(f"mul {words} {self._lane_numbers('i64')}, {splat(e, 'i64', stride)}")
        if count is not None and self.mask:
            offsets = e.emit(f"select {typed(self.mask)}, {words} {offsets}, {words} zeroinitializer")
        return f"<{e.lanes} x ptr> " + e.emit(f"getelementptr i8, ptr {pointer}, {words} {offsets}")

    def _gather(self, pointer: str, stride: Word, dtype: DType, count: Word | None) -> str:
        e = self.e
        operands = (
            self._places(pointer, stride, count),
            "i32 1",
            typed(e.constant(1, BOOL)),
            f"{e.type(dtype)} poison",
        )
        return self._intrinsic("gather", dtype, e.type(dtype), operands)

    def _scatter(
        self, pointer: str, stride: Word, dtype: DType, registers: list[str], count: Word | None
    ) -> str:
        e = self.e
        for part, register in enumerate(registers):
            places = self._places(advanced(e, pointer, part, dtype.itemsize), stride, count)
            operands = f"{e.type(dtype)} {register}", places, "i32 1", typed(e.constant(1, BOOL))
            self._intrinsic("scatter", dtype, "void", operands)
        return ""

    def _intrinsic(self, action: str, dtype: DType, returns: str, operands: Sequence[str]) -> str:
        e = self.e
        element = {"float": "f32", "double": "f64"}.get(element_type(dtype), element_type(dtype))
        pointers = "p0" if action in ("load", "store") else f"v{e.lanes}p0"
        name = f"llvm.masked.{action}.v{e.lanes}{element}.{pointers}"
        types = [x[: x.index(">") + 1] if x.startswith("<") else x.split()[0] for x in operands]
        e.globals.setdefault(name, f"declare {returns} @{name}({', '.join(types)})")
        call = f"call {returns} @{name}({', '.join(operands)})"
        if returns != "void":
            return e.emit(call)
        e.lines.append(call)
        return ""

    def _either(self, vector: str, full: Callable[[], str], partial: Callable[[], str]) -> str:
        """Emits the access to a partly filled vector, and where it pays, a branch for a full one."""
        if not self.mostly_full:
            return partial()
        return self._branch(self.e.emit(f"icmp eq i64 {self.count}, {self.e.lanes}"), vector, full, partial)

    def _branch(self, test: str, vector: str, likely: Callable[[], str], otherwise: Callable[[], str]) -> str:
        """Both arms give a value of the type `vector`, unless that is empty."""
        e = self.e
        yes, no, join = e.fresh("yes"), e.fresh("no"), e.fresh("join")
        e.lines += [f"br i1 {test}, label %{yes}, label %{no}, {LIKELY}", f"{yes}:"]
        a = likely()
        e.lines += [f"br label %{join}", f"{no}:"]
        b = otherwise()
        e.lines += [f"br label %{join}", f"{join}:"]
        e.label = join
        return vector and e.emit(f"phi {vector} [{a}, %{yes}], [{b}, %{no}]")
