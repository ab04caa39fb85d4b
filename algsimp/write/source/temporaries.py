"""The arrays that NumPy source computes in: which are live, and which can be written again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from algsimp.ir import shapes
from algsimp.ir.node import DType, Node


def nbytes(node: Node) -> int:
    return shapes.nominal_size(node.shape) * node.dtype.itemsize


@dataclass(eq=False, slots=True)
class Temporary:
    """An array that the source allocates, and may write into again."""

    holder: Node
    """The node whose value it has."""
    allocated_at: int
    name: str = ""
    """The variable that stands for `holder`."""
    spare_name: str = ""
    """Its variable for values that the author did not name, such as t0."""
    variables: list[str] = field(default_factory=list)
    """All the variables that refer to it."""
    reads_left: int = 0
    """How many reads of it are still to come, directly or through views."""
    dead_at: int | None = None
    """The line after its last read."""


class Temporaries:
    """Allocates, names and reuses the temporary arrays. A `line` is an index into the function's body."""

    def __init__(self, spare_names: Iterator[str]) -> None:
        self._spare_names = spare_names
        self._all: list[Temporary] = []
        self._dead: dict[tuple[shapes.Shape, DType], dict[Temporary, None]] = defaultdict(dict)
        self._bound: dict[str, Temporary] = {}
        self._rebound: set[tuple[str, int]] = set()

    def _dead_like(self, node: Node) -> dict[Temporary, None]:
        return self._dead[node.shape, node.dtype]

    def allocate(self, node: Node, line: int) -> Temporary:
        """A new array, which takes the place of a dead one of its type."""
        dead = self._dead_like(node)
        self._all.append(Temporary(node, line, spare_name=dead.popitem()[0].spare_name if dead else ""))
        return self._all[-1]

    def reuse(self, node: Node, preferred: Temporary | None = None) -> Temporary | None:
        """A dead array that `node` can be written into."""
        if not (dead := self._dead_like(node)):
            return None
        temporary = preferred if preferred is not None and preferred in dead else next(reversed(dead))
        del dead[temporary]
        temporary.holder, temporary.dead_at = node, None
        return temporary

    def name(self, temporary: Temporary, label: str, line: int) -> None:
        """Makes `label`, or else a spare name, stand for the array from `line` on."""
        if not label:
            label = temporary.spare_name = temporary.spare_name or next(self._spare_names)
        temporary.name = label
        if (earlier := self._bound.get(label)) is not temporary:
            if earlier:
                self._dead_like(earlier.holder).pop(earlier, None)
                self._rebound.add((label, line + 1))
            self._bound[label] = temporary
            temporary.variables.append(label)

    def read(self, temporary: Temporary, line: int) -> None:
        """Counts one read on `line`. After the last, the array is free to reuse."""
        temporary.reads_left -= 1
        if not temporary.reads_left:
            temporary.dead_at = line + 1
            self._dead_like(temporary.holder)[temporary] = None

    def deletions(self) -> dict[int, list[str]]:
        """The names to delete before each line, so that later allocations can have their memory."""
        names = defaultdict(list)
        for temporary in self._all:
            if (line := temporary.dead_at) is not None and line <= self._all[-1].allocated_at:
                for name in temporary.variables:
                    if (name, line) not in self._rebound:
                        names[line].append(name)
        return names

    def peak_bytes(self) -> int:
        """The most memory that is held at once, outputs included."""
        changes = [(temporary.allocated_at, nbytes(temporary.holder)) for temporary in self._all]
        changes += [(x.dead_at, -nbytes(x.holder)) for x in self._all if x.dead_at is not None]
        held = peak = 0
        for _, change in sorted(changes):
            held += change
            peak = max(peak, held)
        return peak
