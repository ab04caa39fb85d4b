"""Writes one product or one sum over labelled axes as the quickest NumPy calls that are accurate enough."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from algsimp.analysis.indices import FULL
from algsimp.analysis.strides import has_blas_dtype, slowest_first
from algsimp.contract.summation import SAFE_RUN, is_summation, longest_run
from algsimp.ir import build, linalg, shapes
from algsimp.ir.node import Node, make, walk
from algsimp.rewrite.labelled import (
    Labelled,
    Slice,
    UnsupportedError,
    aligned,
    broadcastable,
    indexed,
    reshaped,
    right_aligned,
    transposed,
)
from algsimp.rewrite.tensor.timing import TimeModel, with_bases

_EINSUM_PENALTY = 1.25
"""How much quicker `einsum` must be than a form that people read more easily."""
_RESHAPE_PENALTY = 1.1
"""The same for a form with a reshape, or one that stores its products."""
_BLOCK_PENALTY = 1.5
"""The same for a sum in blocks."""
_ONES_PENALTY = 8.0
"""How much quicker a product with ones must be than a plain sum. It is, along a very short axis."""
_GOOD_ENOUGH = 1.25
"""A form whose time is within this factor of the least possible is taken without a look at the rest."""


class Limit(NamedTuple):
    """How many terms may be added in sequence."""

    run: int = SAFE_RUN
    """By any operation."""
    by_layout: int = SAFE_RUN
    """By `sum`, `mean` and `matmul`, whose order follows the layout of their operands."""


class Speller:
    """Chooses the NumPy calls for one product or sum.

    `kept` lists the labels of a result, in the order that is wanted if that costs nothing. With
    `sums_are_accurate`, kernels run `sum` and `mean`, whose error does not grow with length there. With
    `may_reshape`, arrays are known not to be empty, so an extent of a reshape may be left to NumPy.
    """

    def __init__(
        self, timing: TimeModel, *, sums_are_accurate: bool, may_reshape: bool, is_strict: bool
    ) -> None:
        self.timing = timing
        self._sums_are_accurate, self._may_reshape = sums_are_accurate, may_reshape
        self._is_strict = is_strict
        self._products: dict[tuple[Labelled, Labelled, tuple[int, ...], Limit], Labelled] = {}

    def limit(self, written: Node) -> Limit:
        """How many terms a sum that replaces `written` may add in sequence.

        NumPy's `sum` may be pairwise along any axis, since that depends on how the inputs lie in memory.
        """
        run = max(SAFE_RUN, longest_run(self.timing.concrete[written]))
        return Limit(SAFE_RUN if written.operator.kind == "reduction" else run, run)

    def multiplied(self, op: str, a: Labelled, b: Labelled, kept: Sequence[int]) -> Labelled:
        """An elementwise operation, in the layout of an operand that has every axis."""
        labels = tuple(next((x.axes for x in (a, b) if set(x.axes) >= set(kept)), kept))
        left, right = broadcastable(a, labels), broadcastable(b, labels)
        node = make("square", (left,)) if op == "multiply" and left is right else make(op, (left, right))
        return right_aligned(node, labels)

    def product(self, a: Labelled, b: Labelled, kept: Sequence[int], limit: Limit) -> Labelled:
        """The product of `a` and `b`, summed over the labels that are not kept, which both must have."""
        summed = [label for label in a.axes if label not in kept]
        if not summed:
            return self.multiplied("multiply", a, b, kept)
        key = (a, b, tuple(kept), limit)
        if key not in self._products:
            if self.timing.size(a.node.shape) < self.timing.size(b.node.shape):
                summed = [label for label in b.axes if label not in kept]
            forms = self._product_forms(a, b, kept, summed, limit)
            self._products[key] = self._best(
                forms, (a, b), summed, limit, lambda: self._in_blocks((a, b), kept, summed, limit)
            )
        return self._products[key]

    def total(
        self, x: Labelled, summed: Sequence[int], limit: Limit, op: str = "sum", *, in_blocks: bool = True
    ) -> Labelled:
        """The sum or the mean over some labels. Only a sum can be taken in blocks."""
        if not summed:
            return x
        kept = [label for label in x.axes if label not in summed]
        forms = [(_reduced(op, x, summed), 1.0)]
        is_product = op == "sum" and len(summed) == 1 and kept and x.node.dtype.kind in "fc"
        if is_product and not self.timing.fuses and isinstance(extent := x.extent(summed[0]), int):
            ones = Labelled(linalg.ones(extent, x.node.dtype), tuple(summed))
            forms.append((self._matmul(x, ones, kept, summed, kept[-1:], []), _ONES_PENALTY))
        blocked = functools.partial(self._in_blocks, (x,), kept, summed, limit)
        return self._best(forms, (x,), summed, limit, blocked if in_blocks and op == "sum" else None)

    def solved(self, matrix: Labelled, values: Labelled, kept: Sequence[int]) -> Labelled:
        """The product with the inverse of `matrix`, over one of its last two labels."""
        *batch, row, column = matrix.labels
        if (row in values.labels) == (column in values.labels):
            raise UnsupportedError
        free, inner = (column, row) if row in values.labels else (row, column)
        if inner is None or free is None or inner in kept or not set(matrix.axes) <= {*kept, inner}:
            raise UnsupportedError
        system = aligned(matrix, [*batch, free, inner])
        columns = [label for label in values.axes if label != inner and label not in batch]
        if not set(columns) <= set(kept):
            raise UnsupportedError
        if values.axes == [inner]:
            return Labelled(make("solve", (system, aligned(values, [inner]))), (*batch, free))
        node = make("solve", (system, self._stack(values, batch, [inner], columns)))
        return self._unmerged(node, batch, [free], columns, operands=(matrix, values))

    def _best(
        self,
        forms: Iterable[tuple[Labelled, float]],
        operands: Sequence[Labelled],
        summed: Sequence[int],
        limit: Limit,
        in_blocks: Callable[[], Labelled] | None,
    ) -> Labelled:
        """The quickest of the forms that are accurate. Each form comes with a penalty factor on its time."""
        timing, arrays = self.timing, {x.node for x in operands}
        given = with_bases(arrays)
        points = timing.size({k: x.extent(k) for x in operands for k in x.axes}.values())
        is_short, refused = self._is_short(operands[0], summed), False
        times: dict[Labelled, float] = {}
        for form, penalty in forms:
            if not (is_short or self._is_accurate(form.node, given, limit)):
                refused = True
                continue
            times[form] = time = penalty * timing.total([form.node], given)
            if time <= _GOOD_ENOUGH * timing.least_product_time(arrays, form.node, points):
                return form
        if in_blocks and (not times or (refused and len(operands) > 1)):
            with contextlib.suppress(UnsupportedError):
                form = in_blocks()
                times[form] = _BLOCK_PENALTY * timing.total([form.node], given)
        if not times:
            raise UnsupportedError
        return min(times, key=times.__getitem__)

    def _is_short(self, x: Labelled, labels: Iterable[int]) -> bool:
        """Whether a sum over these labels is short enough to be accurate in any order."""
        extents = tuple(map(x.extent, labels))
        return shapes.is_concrete(extents) and shapes.nominal_size(extents) <= SAFE_RUN

    def _is_accurate(self, root: Node, given: set[Node], limit: Limit) -> bool:
        """Whether no operation between `given` and `root` adds more terms in sequence than the limit."""
        for node in walk([root], stop=given) if self._is_strict else ():
            if node in given or not is_summation(node):
                continue
            by_sum = node.operator.kind == "reduction"
            if by_sum and self._sums_are_accurate and node.dtype.char in "fd":
                continue
            if longest_run(self.timing.concrete[node]) > (
                limit.by_layout if by_sum or node.op == "matmul" else limit.run
            ):
                return False
        return True

    def _product_forms(
        self, a: Labelled, b: Labelled, kept: Sequence[int], summed: list[int], limit: Limit
    ) -> Iterator[tuple[Labelled, float]]:
        """The ways to write a product, the most readable first, each with its penalty."""
        rows, columns = ([label for label in x.axes if label not in y.labels] for x, y in ((a, b), (b, a)))
        is_stack = len(rows) + len(columns) < len(kept)
        merges = max(len(rows), len(columns), len(summed)) > 1
        if rows or columns or not is_stack:
            groups = [(rows[-1:], columns[-1:])] if len(summed) == 1 else []
            groups += [(_last_run(a, rows), _last_run(b, columns)), (rows, columns)] if merges else []
            for k, own in enumerate(groups):
                if own not in groups[:k]:
                    with contextlib.suppress(UnsupportedError):
                        yield (
                            self._matmul(a, b, kept, summed, *own),
                            _RESHAPE_PENALTY if k or len(summed) > 1 else 1.0,
                        )
        is_plain = not (is_stack or merges)
        if is_plain and ((rows and columns) or a.node.dtype.kind in "iu"):
            return
        if is_plain and not self.timing.fuses and self._is_short(a, summed):
            return
        if not (rows and columns) and len(summed) == 1 and (is_stack or merges) and a.node.dtype.kind != "c":
            labels = [label for label in max(a.axes, b.axes, key=len) if label in kept]
            operands = (broadcastable(x, [*labels, *summed]) for x in (a, b))
            yield Labelled(make("vecdot", tuple(operands)), tuple(labels)), 1.0
        if len(summed) > 1:
            larger = max(a, b, key=lambda x: self.timing.size(x.node.shape))
            adjacent = [larger.labels[k] for k in slowest_first(larger.node) if larger.labels[k] in summed]
            for first in dict.fromkeys(
                [adjacent[-1], max(summed, key=lambda k: self.timing.size([a.extent(k)]))]
            ):
                rest = [label for label in summed if label != first]
                with contextlib.suppress(UnsupportedError):
                    yield (
                        self.total(self.product(a, b, [*rest, *kept], limit), rest, limit),
                        _RESHAPE_PENALTY if self.timing.fuses else 1.0,
                    )
        yield (
            _reduced("sum", self.multiplied("multiply", a, b, [*kept, *summed]), summed),
            1.0 if self.timing.fuses else _RESHAPE_PENALTY,
        )
        if not (is_plain and self.timing.fuses):
            pair = [aligned(x, x.axes) for x in (a, b)]
            yield Labelled(linalg.einsum(pair, [a.axes, b.axes], kept), tuple(kept)), _EINSUM_PENALTY
            if merges and has_blas_dtype(a.node) and not shapes.is_concrete(a.node.shape + b.node.shape):
                yield (
                    Labelled(linalg.einsum(pair, [a.axes, b.axes], kept, True), tuple(kept)),
                    _EINSUM_PENALTY,
                )

    def _matmul(
        self,
        a: Labelled,
        b: Labelled,
        kept: Sequence[int],
        summed: Sequence[int],
        rows: list[int],
        columns: list[int],
    ) -> Labelled:
        """The product as a `matmul`. `rows` and `columns` are axes of `a` alone and of `b` alone."""
        if rows and columns:
            swap = kept.index(columns[-1]) < kept.index(rows[-1])
        elif rows or columns:  # a matrix stays as it lies, and the vector goes to the side that fits
            swap = ((a if rows else b).axes[-1] in summed) == bool(columns)
        else:
            swap = False
        if swap:
            a, b, rows, columns = b, a, columns, rows
        batch = [label for label in kept if label not in (*rows, *columns)]
        left, right = self._stack(a, batch, rows, summed), self._stack(b, batch, summed, columns)
        node = make("matmul", (left, right))
        groups = [own for own, x in ((rows, left), (columns, right)) if len(x.shape) > 1]
        return self._unmerged(node, batch, *groups, operands=(a, b))

    def _stack(
        self, x: Labelled, batch: Sequence[int | None], rows: Sequence[int], columns: Sequence[int]
    ) -> Node:
        """`x` as a stack of matrices, each group of axes merged into one; a vector if it has one group."""
        first = next(
            (k for k, label in enumerate(batch) if label is not None and label in x.labels), len(batch)
        )
        batch = batch[first:]
        swap = bool(rows and columns) and x.labels.index(columns[0]) < x.labels.index(rows[0])
        groups = [own for own in ((columns, rows) if swap else (rows, columns)) if own or batch]
        if len(rows) < 2 and len(columns) < 2:
            return aligned(x, [*batch, *(own[0] if own else None for own in groups[:: 1 - 2 * swap])])
        node = aligned(x, [*batch, *(label for own in groups for label in own)])
        merged: list[shapes.Dim] = []
        for group in groups:
            dims = tuple(map(x.extent, group))
            merged.append(
                dims[0] if len(dims) == 1 else shapes.nominal_size(dims) if shapes.is_concrete(dims) else -1
            )
        if merged.count(-1) > self._may_reshape:
            raise UnsupportedError
        node = reshaped(node, (*node.shape[: len(batch)], *merged))
        return transposed(node, [*range(len(batch)), len(batch) + 1, len(batch)]) if swap else node

    def _unmerged(
        self, node: Node, batch: Sequence[int | None], *groups: Sequence[int], operands: Sequence[Labelled]
    ) -> Labelled:
        """A stack of matrices with each merged axis split into its group again. It undoes `_stack`."""
        if all(len(group) < 2 for group in groups):
            return Labelled(node, (*batch, *(group[0] if group else None for group in groups)))
        labels = [label for group in groups for label in group]
        extents = {label: x.extent(label) for x in operands for label in x.axes}
        return Labelled(
            reshaped(node, (*node.shape[: len(batch)], *(extents[label] for label in labels))),
            (*batch, *labels),
        )

    def _in_blocks(
        self, operands: Sequence[Labelled], kept: Sequence[int], summed: Sequence[int], limit: Limit
    ) -> Labelled:
        """Adds up blocks of the longest axis, and then their sums."""
        if not all(shapes.is_concrete(x.node.shape) for x in operands):
            raise UnsupportedError
        label = max(summed, key=lambda k: int(operands[0].extent(k)))
        extent, rest = int(operands[0].extent(label)), [k for k in summed if k != label]

        def partial(parts: Sequence[Labelled], over: int, others: Sequence[int]) -> Labelled:
            if len(parts) == 1:
                return self.total(parts[0], [over], limit)
            return self.product(parts[0], parts[1], [*others, *rest, *kept], limit)

        if extent <= SAFE_RUN:
            if not rest:
                raise UnsupportedError
            return self.total(partial(operands, label, []), rest, limit)
        block = next((n for n in range(SAFE_RUN, SAFE_RUN // 4, -1) if extent % n == 0), SAFE_RUN)
        if extent < 2 * block:
            block = extent // 2
        head, other = extent - extent % block, 1 + max(k for x in operands for k in x.axes)
        # A product is quick along adjacent elements, and a sum of rows where each row is long.
        split = ((other, head // block), (label, block))[:: 1 if len(operands) > 1 else -1]
        blocks = [
            _split(_sliced(x, label, (None, head, None)) if head < extent else x, label, split)
            for x in operands
        ]
        total = self.total(partial(blocks, label, [other]), [other], limit)
        if head < extent:
            tails = [_sliced(x, label, (head, None, None)) for x in operands]
            total = self.multiplied("add", total, partial(tails, label, []), total.axes)
        return self.total(total, rest, limit)


def _last_run(x: Labelled, labels: list[int]) -> list[int]:
    """The last of these axes that follow each other, and so merge without a copy."""
    first = len(labels) - 1
    while first > 0 and x.axes.index(labels[first - 1]) == x.axes.index(labels[first]) - 1:
        first -= 1
    return labels[first:]


def _reduced(op: str, x: Labelled, summed: Sequence[int]) -> Labelled:
    """A sum or mean over some labels, in which narrow integers wrap as they do in a matrix product."""
    node = build.reduce(op, aligned(x, x.axes), [x.axes.index(label) for label in summed])
    return Labelled(build.cast(node, x.node.dtype), tuple(label for label in x.axes if label not in summed))


def _sliced(x: Labelled, label: int, part: Slice) -> Labelled:
    return Labelled(indexed(x.node, [part if own == label else FULL for own in x.labels]), x.labels)


def _split(x: Labelled, label: int, parts: Sequence[tuple[int, int]]) -> Labelled:
    """`x` with one axis reshaped into several. Each of the `parts` is a label and its extent."""
    at = x.labels.index(label)
    labels, extents = zip(*parts, strict=True)
    node = reshaped(x.node, (*x.node.shape[:at], *extents, *x.node.shape[at + 1 :]))
    return Labelled(node, (*x.labels[:at], *labels, *x.labels[at + 1 :]))
