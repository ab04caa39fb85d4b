"""Puts a SymPy matrix, which is simplified as a tuple of entries, together again with its axes in front."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from algsimp.ir import build
from algsimp.ir.node import Node, constant
from algsimp.ir.packing import Packing
from algsimp.ir.program import Program

_SCALARS = frozenset(np.sctypeDict.values())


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
