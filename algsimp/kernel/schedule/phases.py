"""Turns stages into loop nests, and cuts those into tasks.

A phase is a grid of independent tasks. The cut depends on the shapes alone, never on the number of
threads, so neither do the results. Stages that work row by row share a phase, and each task takes its
rows through all of them while they are in cache.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from algsimp.ir.node import DType
from algsimp.kernel.runtime.memory import LINE
from algsimp.kernel.runtime.records import WORD_BYTES, Operation
from algsimp.kernel.runtime.target import Target
from algsimp.kernel.schedule.geometry import SHORT
from algsimp.kernel.schedule.graph import Buffer, Edge, Value, View, whole
from algsimp.kernel.schedule.sizes import (
    Formula,
    Size,
    Sizes,
    Symbol,
    ceiling,
    dense_strides,
    least,
    nominal,
    product,
    total,
)
from algsimp.kernel.schedule.stages import SCRATCH, Stage, cycles

TASK_CYCLES = 8192
"""Long beside the cost of starting a task and reading the flags, short enough to share a 10 us call."""
ACCESS_CYCLES = 2
"""To load or store one vector that is in the second-level cache."""
FEWEST_ROWS = 8
"""The fewest rows that are shared out whole. With fewer, the rows themselves are cut."""
BOX_ROWS = 32
"""A task spans this many rows where it sums down columns or reads across them."""
MOST_PARTIALS = 128
"""The most partial sums for each column, which bounds their memory however large a broadcast grid is."""
BOX_GROWTH = 8
"""Such boxes grow by up to this factor, since long runs are read faster."""
MANY_BOXES = 32
"""They grow only while this many remain for the threads to share."""
TILE_COLUMNS = 128
"""The width of the band in which a transposed operand is read."""
MOST_TILES = 8
"""The bands of this many operands still fit the first-level cache."""
CACHE_BYTES = 30_000_000
"""About a last-level cache. Outputs of a larger pass would be evicted before they are read."""
MOST_STREAMED = 6
"""A core has only a few buffers in which to gather lines that bypass the cache."""
MOST_WAYS = 4
"""The most registers that a vector loop works on at once."""
_TICKS = 16
"""To a cycle. The frame holds whole numbers, and one element takes a fraction of a cycle."""


class Cut(NamedTuple):
    """How one loop is divided among tasks: into `pieces`, each of `chunk` iterations."""

    extent: Size
    chunk: Size
    pieces: Size


@dataclass(eq=False)
class Nest:
    """A stage's loops. The last is the vector loop."""

    extents: Sizes
    reduced: tuple[int, ...]
    body: list[Value]
    loads: dict[Edge, View]
    stores: dict[Value, View]
    """A reduction's strides along the reduced loops step from one piece of the grid to the next."""
    grid: tuple[Cut, ...] = ()
    """Its first loops run over a task's part of these."""
    gathers_partials: bool = False
    shortcuts: dict[View, tuple[Size, View]] = field(default_factory=dict)
    """For a store of partial results: how many there are, and where to put the only one."""
    tiles: dict[View, tuple[View, DType]] = field(default_factory=dict)
    """Loads that read a band of rows from the stack, and the operands that are transposed into them."""
    streamed: Container[Value] = ()
    """Stores that bypass the cache in the calls where `fits_cache` is 0."""
    fits_cache: Size = 1

    def views(self) -> list[View]:
        """The views of the call's memory that it loads from and stores to."""
        loaded = [self.tiles[view][0] if view in self.tiles else view for view in self.loads.values()]
        return [*loaded, *self.stores.values()]

    def all_views(self) -> list[View]:
        return [*self.views(), *[final for _, final in self.shortcuts.values()]]

    @functools.cached_property
    def cycles(self) -> float:
        moving = sum(view.strides[-1] != 0 for view in self.views())
        return ACCESS_CYCLES * moving + sum(map(cycles, self.body))

    def lanes(self, target: Target) -> int:
        return target.lanes(
            {x.dtype for x in self.body} | {y.dtype for x in self.body for y, _ in x.operands}
        )

    def elements_per_task(self, target: Target) -> int:
        """A power of two, and a multiple of any vector loop's step."""
        return self.lanes(target) << max(2, int(TASK_CYCLES / self.cycles).bit_length() - 1)


@dataclass
class Phase:
    """Nests that each task runs in turn. All tasks end before the next phase starts."""

    nests: list[Nest]
    weight: Size = 1
    """A task's work, in tasks of the usual size."""
    needed: Size = 1
    """0 in the calls that skip it."""

    @property
    def grid(self) -> tuple[Cut, ...]:
        return self.nests[0].grid


@dataclass
class Schedule:
    phases: list[Phase] = field(default_factory=list)
    scratch_bytes: Size = 0


def schedule(stages: Sequence[Stage], target: Target) -> Schedule:
    """The phases that run the stages, and the scratch memory that they need."""
    scratch = {
        root.view.buffer: product(root.dtype.itemsize, *root.extents)
        for stage in stages
        for root in stage.roots
        if root.view and root.view.buffer.address == SCRATCH
    }
    phases: list[Phase] = []
    for shared, group in _row_groups(stages):
        shared, nests = _merged(shared, [_nest(stage) for stage in group])
        phases += [_by_rows(shared, nests, target)] if shared else _by_boxes(nests[0], scratch, target)
    reread = {edge.value.view.buffer for stage in stages for edge in stage.loads() if edge.value.view}
    for phase in phases if not target.arm else ():
        _stream_outputs(phase.nests[-1], reread)
    return Schedule(phases, _place(scratch, phases))


def _stream_outputs(nest: Nest, reread: Container[Buffer]) -> None:
    """Marks the stores that bypass the cache in a large call. An ordinary store first reads its line."""
    if nest.reduced or len(nest.stores) > MOST_STREAMED:
        return
    sizes = {view: edge.value.dtype.itemsize for edge, view in nest.loads.items()}
    sizes |= {view: value.dtype.itemsize for value, view in nest.stores.items()}
    footprint = product(sum(n for view, n in sizes.items() if 0 not in view.strides), *nest.extents)
    if not isinstance(footprint, int) or footprint >= CACHE_BYTES:
        nest.fits_cache = Formula(Operation.BELOW, (footprint, CACHE_BYTES))
        nest.streamed = {
            value
            for value, view in nest.stores.items()
            if view.strides[-1] == sizes[view] and view.buffer not in reread
        }


def _row_rank(stage: Stage) -> int:
    """How many outer loops it keeps, if it reduces all the others; else 0."""
    rank = len(stage.space) - len(stage.reduced)
    return rank if stage.reduced and stage.reduced[0] == rank else 0


def _row_groups(stages: Sequence[Stage]) -> list[tuple[int, list[Stage]]]:
    """Runs of stages, each with the number of outer loops that they share."""
    groups: list[tuple[int, list[Stage]]] = []
    for stage in stages:
        if groups and groups[-1][0] and _shares_rows(stage, *groups[-1]):
            groups[-1][1].append(stage)
        else:
            rank = _row_rank(stage)
            groups.append((rank if nominal(stage.space[:rank]) >= FEWEST_ROWS else 0, [stage]))
    return groups


def _shares_rows(stage: Stage, rank: int, group: Sequence[Stage]) -> bool:
    made = {root for member in group for root in member.roots}
    fresh = [axes for value, axes in stage.loads() if value in made]
    return (
        stage.space[:rank] == group[0].space[:rank]
        and (not stage.reduced or _row_rank(stage) >= rank)
        and all(axes[:rank] == tuple(range(rank)) for axes in fresh)
    )


def _nest(stage: Stage) -> Nest:
    def spread(value: Value, axes: Iterable[int]) -> View:
        assert value.view
        strides = dict(zip(axes, value.view.strides, strict=True))
        return value.view._replace(strides=tuple(strides.get(k, 0) for k in range(len(extents))))

    extents = stage.space or (1,)
    loads = {edge: spread(*edge) for edge in stage.loads()}
    stores = {
        root: spread(root, [k for k in range(len(stage.space)) if k not in root.reduced])
        for root in stage.roots
        if root.view
    }
    return Nest(extents, stage.reduced, stage.body, loads, stores)


def _merged(shared: int, nests: list[Nest]) -> tuple[int, list[Nest]]:
    """Makes one loop of each pair that walks memory as one would. The shared loops stay alike."""
    for k in range(len(nests)):
        for axis in reversed(range(shared + 1, len(nests[k].extents))):
            if _continues(nests[k], axis):
                nests[k] = _joined(nests[k], axis)
    for axis in reversed(range(1, shared)):
        if all(_continues(nest, axis) for nest in nests):
            shared, nests = shared - 1, [_joined(nest, axis) for nest in nests]
    return shared, nests


def _continues(nest: Nest, axis: int) -> bool:
    """Whether each step of the loop outside `axis` goes on in memory where that loop ended."""
    return (axis in nest.reduced) == (axis - 1 in nest.reduced) and all(
        view.strides[axis - 1] == product(view.strides[axis], nest.extents[axis]) for view in nest.views()
    )


def _joined(nest: Nest, axis: int) -> Nest:
    extents, joined = nest.extents, _restrided(nest, lambda sizes: sizes[: axis - 1] + sizes[axis:])
    joined.extents = (*extents[: axis - 1], product(*extents[axis - 1 : axis + 1]), *extents[axis + 1 :])
    joined.reduced = tuple(k - (k > axis) for k in nest.reduced if k != axis)
    return joined


def _restrided(nest: Nest, change: Callable[[Sizes], Sizes]) -> Nest:
    return replace(
        nest,
        loads={edge: view._replace(strides=change(view.strides)) for edge, view in nest.loads.items()},
        stores={value: view._replace(strides=change(view.strides)) for value, view in nest.stores.items()},
    )


def _grid(extents: Sizes, elements: Size, widest: Size | None = None) -> tuple[Cut, ...]:
    """Boxes of about `elements`, as long as they can be in the inner loops."""
    cuts: list[Cut] = []
    for extent in reversed(extents):
        chunk = elements if cuts or widest is None else least(elements, widest)
        cuts.append(Cut(extent, chunk, ceiling(extent, chunk)))
        elements = ceiling(elements, least(chunk, extent))
    return tuple(reversed(cuts))


def _by_rows(shared: int, nests: list[Nest], target: Target) -> Phase:
    """One phase for nests that share their outer loops. A task takes a few whole rows through all of them."""
    weights = [(nest.extents[shared:], 1 + int(_TICKS * nest.cycles / nest.lanes(target))) for nest in nests]
    ticks_per_row = total(*[product(weight, *inner) for inner, weight in weights])
    grid = _grid(nests[0].extents[:shared], ceiling(_TICKS * TASK_CYCLES, ticks_per_row))
    for nest in nests:
        nest.grid = grid
    return Phase(nests, ceiling(ticks_per_row, _TICKS * TASK_CYCLES))


def _by_boxes(nest: Nest, scratch: dict[Buffer, Size], target: Target) -> list[Phase]:
    """The phase of a nest on its own, and a second one if its reductions are cut into partial results."""
    if not nest.reduced:
        nest = _with_tiles(nest)
    usual, last = nest.elements_per_task(target), len(nest.extents) - 1
    down_columns = nest.reduced and last not in nest.reduced
    across = last and any(_is_far(x.strides[-1]) and not _is_far(x.strides[-2]) for x in nest.views())
    weight: Size = 1
    if down_columns or across:
        # Memory is read fastest in long runs, so these boxes grow as far as there are still many of them.
        smallest = max(usual, BOX_ROWS * max(TILE_COLUMNS, MOST_WAYS * nest.lanes(target)))
        growth = least(BOX_GROWTH, ceiling(product(*nest.extents), MANY_BOXES * smallest))
        widest = TILE_COLUMNS if nest.tiles else product(growth, smallest // BOX_ROWS)
        nest.grid = _grid(nest.extents, product(growth, smallest), widest)
        weight = product(growth, smallest // usual)
    else:
        nest.grid = _grid(nest.extents, usual)
    if down_columns:
        extent, chunk, pieces = nest.grid[axis := nest.reduced[-1]]
        taller = ceiling(pieces, MOST_PARTIALS)
        cut = Cut(extent, product(chunk, taller), ceiling(pieces, taller))
        nest.grid, weight = (*nest.grid[:axis], cut, *nest.grid[axis + 1 :]), product(weight, taller)
    if all(nest.grid[k].pieces == 1 for k in nest.reduced):
        return [Phase([nest], weight)]
    return [Phase([nest], weight), _gather_partials(nest, scratch, target)]


def _with_tiles(nest: Nest) -> Nest:
    """Makes the axis that transposed operands lie along the second loop from the inside, and tiles them."""
    along = {
        edge: view.strides.index(edge.value.dtype.itemsize)
        for edge, view in nest.loads.items()
        if _is_far(view.strides[-1])
        and edge.value.dtype.itemsize in view.strides
        and edge.value.dtype.kind != "b"
    }
    if not along:
        return nest
    axis, last = next(iter(along.values())), len(nest.extents) - 1
    order = [*[k for k in range(last) if k != axis], axis, last]
    nest = _restrided(nest, lambda sizes: tuple(sizes[k] for k in order))
    nest.extents = tuple(nest.extents[k] for k in order)
    for edge in [edge for edge in along if along[edge] == axis][:MOST_TILES]:
        dtype = edge.value.dtype
        strides = (0,) * (last - 1) + dense_strides((1, TILE_COLUMNS), dtype.itemsize)
        tile = View(Buffer(Symbol("stack")), 0, strides)
        nest.tiles[tile], nest.loads[edge] = (nest.loads[edge], dtype), tile
    return nest


def _is_far(stride: Size) -> bool:
    """Whether a vector at this stride must be gathered element by element."""
    return not isinstance(stride, int) or abs(stride) > WORD_BYTES * SHORT


def _gather_partials(nest: Nest, scratch: dict[Buffer, Size], target: Target) -> Phase:
    """Makes each task of `nest` store its own part of each reduction, and reduces those."""
    extents = tuple(cut.pieces if k in nest.reduced else cut.extent for k, cut in enumerate(nest.grid))
    axes = [k for k in range(len(extents)) if extents[k] != 1]
    reduced = tuple(place for place, k in enumerate(axes) if k in nest.reduced)
    gather = Nest(tuple(extents[k] for k in axes), reduced, [], {}, {}, gathers_partials=True)
    summed = product(*[gather.extents[k] for k in reduced])
    for value in [value for value in nest.stores if value.reduced]:
        final, itemsize = nest.stores[value], value.dtype.itemsize
        partial = nest.stores[value] = View(Buffer(SCRATCH), 0, dense_strides(extents, itemsize))
        scratch[partial.buffer] = product(itemsize, *extents)
        alone = dense_strides(tuple(1 if k in nest.reduced else n for k, n in enumerate(extents)), itemsize)
        if all(final.strides[k] == alone[k] for k in range(len(extents)) if k not in nest.reduced):
            nest.shortcuts[partial] = summed, final
        again = replace(value, operands=(whole(value),))
        gather.body.append(again)
        gather.loads[whole(value)] = partial._replace(strides=tuple(partial.strides[k] for k in axes))
        gather.stores[again] = final._replace(strides=tuple(final.strides[k] for k in axes))
    elements = gather.elements_per_task(target)
    step = MOST_WAYS * gather.lanes(target)
    kept = [extent for k, extent in enumerate(gather.extents) if k not in reduced]
    cuts = iter(_grid(tuple(kept), product(step, ceiling(elements // step, summed))))
    gather.grid = tuple(Cut(n, n, 1) if k in reduced else next(cuts) for k, n in enumerate(gather.extents))
    if isinstance(summed, int) or len(nest.shortcuts) < len(gather.body):
        nest.shortcuts.clear()
    needed = Formula(Operation.BELOW, (1, summed)) if nest.shortcuts else 1
    return Phase([gather], ceiling(summed, elements // step), needed)


def _place(scratch: Mapping[Buffer, Size], phases: Sequence[Phase]) -> Size:
    """Gives each scratch buffer its offset, reusing those that no later phase reads. Returns the total."""
    used = [
        [view.buffer for nest in phase.nests for view in nest.all_views() if view.buffer in scratch]
        for phase in phases
    ]
    last_use = {buffer: k for k, buffers in enumerate(used) for buffer in buffers}
    vacant: dict[Size, list[int]] = defaultdict(list)
    counts: dict[Size, int] = defaultdict(int)
    slot: dict[Buffer, int] = {}
    for k, buffers in enumerate(used):
        for buffer in buffers:
            size = scratch[buffer]
            if buffer not in slot:
                slot[buffer] = vacant[size].pop() if vacant[size] else counts[size]
                counts[size] = max(counts[size], slot[buffer] + 1)
        for buffer in dict.fromkeys(buffers):
            if last_use[buffer] == k:
                vacant[scratch[buffer]].append(slot[buffer])
    padded = {size: _padded(size) for size in sorted(counts, key=lambda size: _padded(size) == WORD_BYTES)}
    blocks = [product(counts[size], padded[size]) for size in padded]
    starts = {size: total(*blocks[:k]) for k, size in enumerate(padded)}
    for buffer, number in slot.items():
        buffer.offset = total(starts[scratch[buffer]], product(number, padded[scratch[buffer]]))
    return total(*blocks)


def _padded(size: Size) -> Size:
    return WORD_BYTES if isinstance(size, int) and size <= WORD_BYTES else product(LINE, ceiling(size, LINE))
