"""Turns one term of the index form back into nodes."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from algsimp.analysis.facts import FactTable
from algsimp.ir.node import DType, constant, make
from algsimp.rewrite.labelled import Labelled, UnsupportedError, broadcast, plain, reshaped
from algsimp.rewrite.tensor.index.order import Network, best_order, bits
from algsimp.rewrite.tensor.index.terms import Factor, Role, Term, length_factor
from algsimp.rewrite.tensor.spelling import Limit, Speller


class _Operand(NamedTuple):
    value: Labelled
    role: Role = Role.PLAIN


def _mask(indices: Iterable[int]) -> int:
    """A set of small integers as a bit mask."""
    return sum(1 << index for index in set(indices))


class TermEmitter:
    """Builds the nodes for one term, without its sign and without the axes that it only broadcasts along."""

    def __init__(
        self, term: Term, dtype: DType, speller: Speller, facts: FactTable, *, is_strict: bool
    ) -> None:
        self._term, self._dtype, self._speller, self._facts = term, dtype, speller, facts
        self._is_strict = is_strict
        self._open = list(dict.fromkeys(term.open_indices))
        self._averaged = {k for k, index in enumerate(term.indices) if index.averaged}

    def emit(self) -> Labelled:
        """Sums each index that only one factor has, and then multiplies the factors in their best order."""
        term = self._term
        if any(x.node.number == 0 and x.role is Role.PLAIN for x in term.factors) and all(
            x.role is Role.PLAIN and self._facts[x.node].finite for x in term.factors
        ):
            return Labelled(constant(0, self._dtype), ())
        operands = list(map(self._operand, term.factors))
        carried = [index for x in operands for index in x.value.axes]
        for k, index in enumerate(term.indices):
            if index.limit and k not in carried and not index.averaged:
                operands.append(self._operand(length_factor(index.extent, self._dtype, Role.PLAIN)))
        self._averaged.intersection_update(carried)
        lone = {k for k in carried if carried.count(k) == 1 and k not in self._open}
        late: list[int] = []  # summed last, where that is the only accurate way
        for at, x in enumerate(list(operands)):
            own = [k for k in x.value.axes if k in lone]
            if x.role is Role.INVERSE:
                ones = (broadcast(constant(1, self._dtype), (x.value.extent(k),)) for k in own)
                operands += [_Operand(Labelled(node, (k,))) for node, k in zip(ones, own, strict=True)]
            elif own:
                is_cheap_late = len(operands) == 2 and not self._open and not late
                try:
                    operands[at] = _Operand(self._summed(self._as_array(x), own, in_blocks=not is_cheap_late))
                except UnsupportedError:
                    late += own
        for k in sorted(self._averaged):
            operands.append(
                self._operand(length_factor(term.indices[k].extent, self._dtype, Role.RECIPROCAL))
            )
        self._averaged.clear()
        self._open += late
        return self._summed(self._as_array(self._product(operands)), late)

    def _operand(self, factor: Factor) -> _Operand:
        """The factor as an array with one axis for each of its indices."""
        node = factor.node
        if all(len(axis) < 2 for axis in factor.axes):
            value = Labelled(node, tuple(axis[0] if axis else None for axis in factor.axes))
        elif factor.role is Role.INVERSE:
            raise UnsupportedError
        else:
            shape = tuple(self._term.indices[k].extent for k in factor.indices)
            value = Labelled(reshaped(node, shape), tuple(factor.indices))
        if factor.role is Role.INVERSE and len(set(factor.indices)) < len(factor.indices):
            raise UnsupportedError
        return _Operand(plain(value), factor.role)

    def _as_array(self, x: _Operand) -> Labelled:
        """The operand's value, which for a divisor is its reciprocal."""
        if x.role is Role.INVERSE:
            raise UnsupportedError
        if x.role is Role.PLAIN:
            return x.value
        return x.value._replace(node=make("divide", (constant(1, self._dtype), x.value.node)))

    def _limit(self, summed: Iterable[int]) -> Limit:
        own = [limit for k in summed if (limit := self._term.indices[k].limit)] or [Limit()]
        return Limit(min(limit.run for limit in own), min(limit.by_layout for limit in own))

    def _summed(self, x: Labelled, indices: Sequence[int], *, in_blocks: bool = True) -> Labelled:
        """The sum over these indices, or the mean if they are all averaged."""
        if indices and self._averaged.issuperset(indices):
            try:
                mean = self._speller.total(x, indices, self._limit(indices), "mean")
            except UnsupportedError:
                pass
            else:
                self._averaged.difference_update(indices)
                return mean
        return self._speller.total(x, indices, self._limit(indices), in_blocks=in_blocks)

    def _product(self, operands: Sequence[_Operand]) -> _Operand:
        """The product of all the operands. Their scalars are gathered, and scale the smallest array."""
        groups = _connected(operands)
        is_scalar = [not any(k in self._open for x in group for k in x.value.axes) for group in groups]
        scalars = [self._contracted(group, None) for group, own in zip(groups, is_scalar, strict=True) if own]
        scalars.sort(
            key=lambda x: (x.role is not Role.PLAIN, not self._speller.timing.is_constant(x.value.node))
        )
        scale = functools.reduce(self._multiplied, scalars) if scalars else None
        arrays = [group for group, own in zip(groups, is_scalar, strict=True) if not own]
        if not arrays:
            return scale or _Operand(Labelled(constant(1, self._dtype), ()))
        arrays.sort(key=lambda group: self._size(k for x in group for k in x.value.axes if k in self._open))
        return functools.reduce(
            self._multiplied,
            [self._contracted(group, None if k else scale) for k, group in enumerate(arrays)],
        )

    def _size(self, indices: Iterable[int]) -> int:
        return self._speller.timing.size(self._term.indices[k].extent for k in set(indices))

    def _contracted(self, operands: Sequence[_Operand], scale: _Operand | None) -> _Operand:
        """The product of connected operands in their best order, times `scale`."""
        steps = best_order(self._network(operands)) if len(operands) > 1 else ()
        values = {1 << k: x for k, x in enumerate(operands)}
        place = self._place_for(scale, values, steps) if scale else 0
        if scale and place in values:
            values[place] = self._multiplied(values[place], scale)
        for left, right, indices in steps:
            kept = _in_operand_order(values[left].value, values[right].value, list(bits(indices)))
            if (left, right, indices) == steps[-1] or set(kept) == set(self._open):
                kept.sort(key=self._open.index)
            first, second = sorted((left, right), key=lambda subset: subset & -subset)
            x = self._step(values[first], values[second], kept)
            values[left | right] = self._multiplied(x, scale) if scale and place == left | right else x
        return values[(1 << len(operands)) - 1]

    def _place_for(
        self, scale: _Operand, leaves: dict[int, _Operand], steps: Sequence[tuple[int, int, int]]
    ) -> int:
        """The set of factors whose product is cheapest to scale. A tie goes to the latest."""
        is_constant = self._speller.timing.is_constant
        sizes = {
            own: 0
            if is_constant(scale.value.node) and is_constant(x.value.node)
            else self._size(x.value.axes)
            for own, x in leaves.items()
            if x.role is not Role.INVERSE
        }
        sizes |= {left | right: self._size(bits(indices)) for left, right, indices in steps}
        if not sizes:
            raise UnsupportedError
        return min(reversed(sizes), key=sizes.__getitem__)

    def _network(self, operands: Sequence[_Operand]) -> Network:
        """The problem of ordering these operands."""
        timing, known = self._speller.timing, [self._facts[x.value.node] for x in operands]
        can_cancel = self._is_strict and self._term.is_nested and self._dtype.kind in "fc"
        signed = [
            k for k, own in enumerate(known) if own.low < 0 < own.high or operands[k].role is Role.INVERSE
        ]
        arrays = [(x.value.node, x.role) for x in operands]
        return Network(
            tuple(_mask(x.value.axes) for x in operands),
            _mask(self._open),
            tuple(timing.size([index.extent]) for index in self._term.indices),
            tuple(
                (1 << k, _mask(x.value.axes[-2:])) for k, x in enumerate(operands) if x.role is Role.INVERSE
            ),
            _mask(k for k, x in enumerate(operands) if timing.is_constant(x.value.node)),
            _mask(signed) if can_cancel else 0,
            _mask(self._term.continued),
            tuple(map(arrays.index, arrays)),
            frozenset(_squared_pairs(operands, self._open)),
        )

    def _step(self, a: _Operand, b: _Operand, kept: Sequence[int]) -> _Operand:
        """The product of two operands, summed over the indices that are not kept."""
        if Role.INVERSE in (a.role, b.role):
            matrix, values = (a, b) if a.role is Role.INVERSE else (b, a)
            return _Operand(self._speller.solved(matrix.value, self._as_array(values), kept))
        if not (summed := [k for k in a.value.axes if k not in kept]):
            return self._multiplied(a, b, kept)
        return _Operand(
            self._speller.product(self._as_array(a), self._as_array(b), kept, self._limit(summed))
        )

    def _multiplied(self, a: _Operand, b: _Operand, kept: Sequence[int] | None = None) -> _Operand:
        if Role.INVERSE in (a.role, b.role):
            raise UnsupportedError
        if kept is None:
            labels = dict.fromkeys(a.value.axes + b.value.axes)
            kept = [*(k for k in self._open if k in labels), *(k for k in labels if k not in self._open)]
        if a.role is b.role:
            return _Operand(self._speller.multiplied("multiply", a.value, b.value, kept), a.role)
        top, bottom = (a, b) if a.role is Role.PLAIN else (b, a)
        return _Operand(self._speller.multiplied("divide", top.value, bottom.value, kept))


def _squared_pairs(operands: Sequence[_Operand], kept: Sequence[int]) -> Iterator[int]:
    """Each pair of four operands that the other two repeat, but for the indices summed inside each pair."""
    if len(operands) != 4 or operands[0].value.node.is_complex:
        return

    def product(pair: Sequence[int]) -> list[object]:
        outside = {*kept, *(k for at, x in enumerate(operands) if at not in pair for k in x.value.axes)}
        inside = list(dict.fromkeys(k for at in pair for k in operands[at].value.axes if k not in outside))
        return [
            (x.node, role, [~inside.index(k) if k in inside else k for k in x.labels])
            for x, role in (operands[at] for at in pair)
        ]

    for order in itertools.permutations(range(4)) if len({x.value.node for x in operands}) < 3 else ():
        if order[0] < order[1] and product(order[:2]) == product(order[2:]):
            yield _mask(order[:2])


def _in_operand_order(a: Labelled, b: Labelled, kept: list[int]) -> list[int]:
    """The kept indices as the operand with more axes has them. The other's replace a summed one."""
    if len(kept) < 3:
        return kept
    large, small = (a.axes, b.axes) if len(a.axes) >= len(b.axes) else (b.axes, a.axes)
    at = next((k for k, index in enumerate(large) if index not in kept), len(large))
    return [k for k in (*large[:at], *(k for k in small if k not in large), *large[at:]) if k in kept]


def _connected(operands: Sequence[_Operand]) -> list[list[_Operand]]:
    """The groups of operands that shared indices connect, each in the order given."""
    groups: list[tuple[int, int]] = []
    for k, x in enumerate(operands):
        members, indices = 1 << k, _mask(x.value.axes)
        touching = [group for group in groups if group[1] & indices]
        groups = [group for group in groups if group not in touching]
        for others, theirs in touching:
            members, indices = members | others, indices | theirs
        groups.append((members, indices))
    return [[operands[k] for k in bits(members)] for members, _ in groups]
