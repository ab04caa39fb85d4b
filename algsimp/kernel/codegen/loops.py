"""Emits a nest as an LLVM function of the call's frame and a task's box."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

from algsimp.ir.node import BOOL, Node
from algsimp.ir.ops.record import Bounds
from algsimp.kernel.codegen.access import Span, Word, advanced, arithmetic, smaller, splat
from algsimp.kernel.codegen.body import Body
from algsimp.kernel.codegen.lanes import Emitter, Vec, where
from algsimp.kernel.codegen.tiles import transpose_square
from algsimp.kernel.codegen.totals import (
    Carried,
    Totals,
    combine,
    fold_lanes,
    fold_registers,
    identity,
    is_inexact_sum,
)
from algsimp.kernel.runtime.records import CUT_WORDS
from algsimp.kernel.runtime.target import Target
from algsimp.kernel.schedule.graph import View
from algsimp.kernel.schedule.phases import MOST_WAYS, Nest, Phase
from algsimp.kernel.schedule.sizes import Frame, Size, is_medium, nominal, product, total
from algsimp.kernel.schedule.stages import is_heavy, latency

RUN = 16
"""How many vectors a sum adds in a row, before it passes them to a compensated total."""
BAND = 8
"""How many rows a sum down columns reads side by side."""
_FEW_STREAMS = 8
"""Up to this many pointers stay in registers."""
_FOUR_WAY_CYCLES = {True: 104, False: 48}
"""The longest body to run on four registers at once, with few streams and with more."""
_TWO_WAY_CYCLES = 400
"""A longer body usually has enough independent work of its own, and is slow to compile twice."""
_MOSTLY_WAITING = 1.4
"""A body whose longest chain takes this many times as long as its work runs on twice as many registers."""
_NO_SPILL_CYCLES = 8
"""A body as short as this fits AVX2's registers four times over."""
_MINOR_SHARE = 16
"""A loop with this many times less work than the largest is not worth the time to compile it interleaved."""

Pointers = dict[View, str]


def module(phases: Sequence[Phase], frame: Frame, target: Target, known: Mapping[Node, Bounds]) -> str:
    """Defines `stage0`, `stage1`, ..., one for each nest."""
    nests = [nest for phase in phases for nest in phase.nests]
    work = [nominal(nest.extents) * nest.cycles for nest in nests]
    declarations: dict[str, str] = {}
    functions = []
    for k, nest in enumerate(nests):
        e = Emitter(target, nest.lanes(target))
        _Loops(e, nest, frame, _ways(nest, e) if _MINOR_SHARE * work[k] > max(work) else 1, known).emit()
        declarations.update(e.globals)
        functions += [f"define i64 @stage{k}(ptr %frame, ptr %box) #0 {{", *e.lines, "}"]
    attributes = f'attributes #0 = {{ nounwind "min-legal-vector-width"="{target.bits}" }}'
    return "\n".join([*declarations.values(), *functions, attributes])


def _ways(nest: Nest, e: Emitter) -> int:
    """How many registers to interleave: more hide more latency, and take longer to compile."""
    few_streams = len(nest.views()) <= _FEW_STREAMS
    if nest.cycles <= _FOUR_WAY_CYCLES[few_streams]:
        ways = MOST_WAYS
    else:
        ways = 2 if nest.cycles <= _TWO_WAY_CYCLES else 1
    if ways < MOST_WAYS and latency(nest.body) > _MOSTLY_WAITING * nest.cycles:
        ways *= 2
    is_long_and_light = nest.cycles <= _NO_SPILL_CYCLES and not is_medium(nest.extents[-1])
    if e.target.bits == 256 and not is_long_and_light and not any(map(is_heavy, nest.body)):
        ways = min(ways, 2)  # with 16 registers, only the long chains of a series repay the spills
    while ways > 1 and ways * e.lanes > nominal(nest.extents[-1:]):
        ways //= 2
    return ways


class _Loops:
    """Emits the loops of one nest around its `Body`."""

    def __init__(self, e: Emitter, nest: Nest, frame: Frame, ways: int, known: Mapping[Node, Bounds]) -> None:
        self._e, self._nest, self._frame, self._ways = e, nest, frame, ways
        self._prologue: dict[str, list[str]] = {}
        self._body = Body(e, nest, self._word, known, ways)
        self._last = len(nest.extents) - 1
        self._reductions = [value for value in nest.stores if value.reduced]
        self._results = {nest.stores[value] for value in self._reductions}

    def emit(self) -> None:
        e, nest = self._e, self._nest
        e.block("entry")
        pointers = {view: self._start_of(view) for view in dict.fromkeys(nest.views())}
        for view in (nest.stores[value] for value in self._reductions):
            for axis in nest.reduced:
                if view.strides[axis] != 0:
                    piece = self._read("box", CUT_WORDS * axis + 2)
                    pointers[view] = advanced(e, pointers[view], piece, self._word(view.strides[axis]))
        for view, (pieces, final) in nest.shortcuts.items():
            alone = e.emit(f"icmp eq i64 {self._word(pieces)}, 1")
            pointers[view] = e.emit(f"select i1 {alone}, ptr {self._start_of(final)}, ptr {pointers[view]}")
        kept = [axis for axis in range(self._last) if axis not in nest.reduced]
        if nest.tiles:
            self._over(kept[:-1], pointers, [], self._through_tiles)
        elif not nest.reduced:
            self._over(kept, pointers, [], self._row)
        else:
            self._over(
                kept, pointers, [], self._along_row if self._last in nest.reduced else self._down_columns
            )
        e.lines.append(f"ret i64 {self._body.verdict()}")
        e.lines[1:1] = [line for lines in self._prologue.values() for line in lines]

    def _start_of(self, view: View) -> str:
        base = self._read("frame", self._frame.place(view.buffer.address), "ptr")
        return advanced(self._e, base, self._word(total(view.buffer.offset, view.offset)))

    def _read(self, record: str, index: int, kind: str = "i64") -> str:
        """The name of a word of the frame or the box, which is loaded once, at the function's entry."""
        name = f"%{record}{index}{kind}"
        self._prologue[name] = [
            f"{name}.at = getelementptr i64, ptr %{record}, i64 {index}",
            f"{name} = load {kind}, ptr {name}.at",
        ]
        return name

    def _word(self, size: Size) -> Word:
        return int(size) if isinstance(size, int) else self._read("frame", self._frame.place(size))

    def _bounds(self, axis: int) -> tuple[Word, Word]:
        """Where a task starts and stops along one loop."""
        grid = self._nest.grid
        if axis >= len(grid) or grid[axis].pieces == 1:
            return 0, self._word(self._nest.extents[axis])
        return self._read("box", CUT_WORDS * axis), self._read("box", CUT_WORDS * axis + 1)

    def _loop(
        self, start: Word, stop: Word, step: int, carried: Carried, body: Callable[[Word, Carried], Carried]
    ) -> Carried:
        """Emits a counted loop, which passes `carried` and the checks' registers from turn to turn."""
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= step:
            return body(start, carried) if stop > start else carried
        e, worst, count = self._e, self._body.accumulators, len(carried)
        origin, head, inside, done = e.label, e.fresh("head"), e.fresh("loop"), e.fresh("done")
        e.lines.append(f"br label %{head}")
        e.block(head)
        first_phi = len(e.lines)
        index = e.emit(f"phi i64 [{start}, %{origin}]")
        current = [
            Vec(e, x.dtype, tuple(e.emit(f"phi {x.type} [{r}, %{origin}]") for r in x.registers))
            for x in [*carried, *worst.values()]
        ]
        worst.update(zip(worst, current[count:], strict=True))
        e.lines.append(f"br i1 {e.emit(f'icmp slt i64 {index}, {stop}')}, label %{inside}, label %{done}")
        e.block(inside)
        updated = [r for x in [*body(index, current[:count]), *worst.values()] for r in x.registers]
        for k, value in enumerate([e.emit(f"add nsw i64 {index}, {step}"), *updated]):
            e.lines[first_phi + k] += f", [{value}, %{e.label}]"
        e.lines.append(f"br label %{head}")
        e.block(done)
        worst.update(zip(worst, current[count:], strict=True))
        return current[:count]

    def _at(self, pointers: Pointers, axis: int, index: Word) -> Pointers:
        """The pointers, moved to an index of one loop."""
        fixed = self._results if axis in self._nest.reduced else ()
        return {
            view: pointer
            if view in fixed
            else advanced(self._e, pointer, index, self._word(view.strides[axis]))
            for view, pointer in pointers.items()
        }

    def _over(
        self,
        axes: Sequence[int],
        pointers: Pointers,
        carried: Carried,
        inner: Callable[[Pointers, Carried], Carried],
    ) -> Carried:
        """Plain loops over `axes`."""
        if not axes:
            return inner(pointers, carried)

        def iteration(index: Word, carried: Carried) -> Carried:
            return self._over(axes[1:], self._at(pointers, axes[0], index), carried, inner)

        return self._loop(*self._bounds(axes[0]), 1, carried, iteration)

    def _vectors(
        self,
        start: Word,
        stop: Word,
        pointers: Pointers,
        carried: Carried,
        inner: Callable[[Span, Pointers, Carried], Carried],
    ) -> Carried:
        """The vector loop: several registers at a time while they can be filled, and then one at a time.

        `carried` has one register before it and after it.
        """
        e, ways = self._e, self._ways
        extents = [
            self._nest.extents[-1],
            *[cut.chunk for cut in self._nest.grid[self._last :] if cut.pieces != 1],
        ]
        unit = math.gcd(*[extent if isinstance(extent, int) else 1 for extent in extents])

        def interleaved(index: Word, carried: Carried) -> Carried:
            return inner(Span(e, ways), self._at(pointers, self._last, index), carried)

        def single(index: Word, carried: Carried) -> Carried:
            is_full = unit % e.lanes == 0 or extents == [1]
            count = None if is_full else smaller(e, arithmetic(e, "sub", stop, index), e.lanes)
            span = Span(
                e, 1, count, mostly_full=isinstance(count, str), is_frequent=ways == 1 or self._last > 0
            )
            return inner(span, self._at(pointers, self._last, index), carried)

        if ways > 1:
            step = ways * e.lanes
            middle = stop
            if unit % step:
                middle = arithmetic(
                    e, "add", start, arithmetic(e, "and", arithmetic(e, "sub", stop, start), -step)
                )
            carried = [Vec(e, x.dtype, x.registers * ways) for x in carried]
            carried = self._loop(start, middle, step, carried, interleaved)
            carried = list(map(fold_registers, self._reductions, carried))
            if middle == stop:
                return carried
            start = middle
        return self._loop(start, stop, e.lanes, carried, single)

    def _row(self, pointers: Pointers, _: Carried) -> Carried:
        return self._vectors(
            *self._bounds(self._last), pointers, [], lambda span, at, _: self._body.emit(span, at)
        )

    def _through_tiles(self, pointers: Pointers, _: Carried) -> Carried:
        """The two inner loops, in bands of as many rows as a vector has lanes."""
        e, axis = self._e, self._last - 1
        (top, bottom), (left, right) = self._bounds(axis), self._bounds(self._last)
        tiles = {view: f"%tile{k}" for k, view in enumerate(self._nest.tiles)}
        for view, name in tiles.items():
            self._prologue[name] = [f"{name} = alloca i8, i64 {product(e.lanes, view.strides[-2])}, align 64"]

        def band(first: Word, _: Carried) -> Carried:
            def square(column: Word, _: Carried) -> Carried:
                at = self._at(self._at(pointers, axis, first), self._last, column)
                rows, columns = arithmetic(e, "sub", bottom, first), arithmetic(e, "sub", right, column)
                for view, (source, dtype) in self._nest.tiles.items():
                    tile = advanced(e, tiles[view], arithmetic(e, "sub", column, left), dtype.itemsize)
                    stride, pitch = self._word(source.strides[-1]), self._word(view.strides[-2])
                    transpose_square(e, at[source], stride, rows, columns, tile, pitch, dtype)
                return []

            self._loop(left, right, e.lanes, [], square)
            origin = self._at(tiles, axis, arithmetic(e, "sub", 0, first))
            at = pointers | self._at(origin, self._last, arithmetic(e, "sub", 0, left))
            stop = smaller(e, arithmetic(e, "add", first, e.lanes), bottom)
            return self._loop(first, stop, 1, [], lambda row, _: self._row(self._at(at, axis, row), []))

        return self._loop(top, bottom, e.lanes, [], band)

    def _down_columns(self, pointers: Pointers, _: Carried) -> Carried:
        """Reduces along outer loops, so that each lane of the vector loop has a total of its own.

        A few rows at a time are added to the stored results, so that memory is read in long streams.
        """
        e, nest = self._e, self._nest
        *outer, axis = nest.reduced
        top, bottom = self._bounds(axis)
        in_bands = not (outer or nest.gathers_partials or (isinstance(bottom, int) and bottom <= 2 * BAND))
        totals = Totals(e, self._reductions, compensated=nest.gathers_partials)

        def band(first: Word, _: Carried) -> Carried:
            stop = smaller(e, arithmetic(e, "add", first, BAND), bottom) if in_bands else bottom

            def columns(span: Span, pointers: Pointers, _: Carried) -> Carried:
                def rows(pointers: Pointers, carried: Carried) -> Carried:
                    def add(row: Word, carried: Carried) -> Carried:
                        return totals.add(carried, self._body.emit(span, self._at(pointers, axis, row)))

                    return self._loop(first, stop, 1, carried, add)

                results = totals.finish(self._over(outer, pointers, totals.start(span.ways), rows))
                for value, result in zip(self._reductions, results, strict=True):
                    view = nest.stores[value]
                    place = pointers[view], self._word(view.strides[-1])
                    if in_bands:
                        begun = Vec(e, BOOL, (splat(e, "i1", e.emit(f"icmp ne i64 {first}, {top}")),))
                        so_far = where(begun, span.load(*place, value.dtype), identity(value))
                        result = combine(value, so_far, result)
                    span.store(*place, [result])
                return []

            return self._vectors(*self._bounds(self._last), pointers, [], columns)

        return self._loop(top, bottom, BAND, [], band) if in_bands else band(top, [])

    def _along_row(self, pointers: Pointers, _: Carried) -> Carried:
        """Reduces along the vector loop, and folds the lanes together at the end."""
        e, nest, reductions = self._e, self._nest, self._reductions
        start, stop = self._bounds(self._last)
        run = RUN * self._ways * e.lanes
        is_short = is_medium(nest.extents[-1]) or (isinstance(stop, int) and stop <= 2 * run)
        in_runs = any(map(is_inexact_sum, reductions)) and not is_short
        totals = Totals(e, reductions, compensated=in_runs or len(nest.reduced) > 1)
        identities = [e.constant(identity(value), value.dtype) for value in reductions]

        def accumulate(span: Span, pointers: Pointers, carried: Carried) -> Carried:
            terms = self._body.emit(span, pointers)
            if span.mask:
                terms = [where(span.mask, term, other) for term, other in zip(terms, identities, strict=True)]
            return list(map(combine, reductions, carried, terms))

        def row(pointers: Pointers, carried: Carried) -> Carried:
            def one_run(first: Word, carried: Carried) -> Carried:
                end = smaller(e, arithmetic(e, "add", first, run), stop) if in_runs else stop
                return totals.add(carried, self._vectors(first, end, pointers, identities, accumulate))

            return self._loop(start, stop, run, carried, one_run) if in_runs else one_run(start, carried)

        results = totals.finish(self._over(nest.reduced[:-1], pointers, totals.start(1), row))
        for value, result in zip(reductions, results, strict=True):
            Span(e, 1).store(pointers[nest.stores[value]], 0, [fold_lanes(value, result)])
        return []
