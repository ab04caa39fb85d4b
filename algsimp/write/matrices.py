"""Puts a SymPy matrix, which is simplified as a tuple of entries, together again with its axes in front."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from algsimp.ir import build
from algsimp.ir.node import Node, constant
from algsimp.ir.packing import Packing
from algsimp.ir.program import Program

_SCALARS = frozenset(np.sctypeDict.values())
T = TypeVar("T")


class Distinct:
    """The entries that a call must compute. Most of a large Jacobian's are zero, and one copy serves all."""

    def __init__(self, entries: Sequence[Hashable], in_matrices: Iterable[bool]) -> None:
        """Only an entry of a matrix may share its array, since packing copies it."""
        firsts: dict[Hashable, int] = {}
        pairs = enumerate(zip(entries, in_matrices, strict=True))
        sources = [firsts.setdefault((type(x), x), k) if is_copied else k for k, (x, is_copied) in pairs]
        places = {source: k for k, source in enumerate(dict.fromkeys(sources))}
        self._chosen, self._places = list(places), [places[source] for source in sources]

    def chosen(self, entries: Sequence[T]) -> list[T]:
        return [entries[k] for k in self._chosen]

    def repeated(self, chosen: Sequence[T]) -> list[T]:
        """The inverse of `chosen`."""
        return [chosen[k] for k in self._places]

    def before(self, pack: Callable[[Sequence[object]], T]) -> Callable[[Sequence[object]], T]:
        """A function of all the entries, as one of the chosen ones."""
        return pack if self._chosen == self._places else lambda chosen: pack(self.repeated(chosen))


def packed_program(program: Program, packing: Packing) -> Program:
    """The program that returns each matrix whole."""
    groups = packing.split(program.outputs)
    outputs = tuple(cells[0] if shape is None else _stacked(cells, shape) for cells, shape in groups)
    return Program(program.inputs, outputs, packing.returns_tuple, packing.names)


def packed_values(entries: Sequence[Any], packing: Packing) -> Any:
    """What `packed_program` returns, from the values of the entries."""
    if not packing.returns_tuple:
        return packed(entries, packing.shapes[0] or ())
    results = tuple(
        cells[0] if shape is None else packed(cells, shape) for cells, shape in packing.split(entries)
    )
    return dict(zip(packing.names, results, strict=True)) if packing.names else results


def _stacked(entries: Sequence[Node], shape: tuple[int, ...]) -> Node:
    if not entries:
        return constant(np.zeros(shape))
    likes = {node.shape: node for node in entries}.values()
    return build.stacked([functools.reduce(build.broadcast_like, likes, node) for node in entries], shape)


def packed(entries: Sequence[Any], shape: tuple[int, ...]) -> Any:
    """The matrix as one array, from the values of its entries."""
    kinds = set(map(type, entries))
    if kinds <= _SCALARS:
        return np.array(entries).reshape(shape)
    if not all(issubclass(kind, np.ndarray | np.generic) or hasattr(kind, "to_numpy") for kind in kinds):
        from algsimp.write.array_api import Library, is_native

        library = Library([entry for entry in entries if not is_native(entry)])
        whole = library.xp.stack(library.xp.broadcast_arrays(*map(library.adopt, entries)))
        return library.xp.reshape(whole, shape + tuple(whole.shape[1:]))
    inner = np.broadcast_shapes(*{entry.shape for entry in entries})
    whole = np.empty((len(entries), *inner), np.result_type(*{entry.dtype for entry in entries}))
    for k, entry in enumerate(entries):
        whole[k] = entry
    return whole.reshape(shape + inner)
