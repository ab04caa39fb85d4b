"""The arrays that NumPy source computes in: which are live, and which can be written again."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from algsimp.ir import shapes
from algsimp.ir.node import DType, Node


@dataclass(eq=False, slots=True)
class Temporary:
    name: str
    holder: Node
    """The node whose value it has."""
    allocated_at: int
    reads_left: int = 0
    """Through views too."""
    dead_at: int | None = None
    """The line after its last read."""

    @property
    def nbytes(self) -> int:
        return shapes.nominal_size(self.holder.shape) * self.holder.dtype.itemsize


class Temporaries:
    """Positions count the lines of the function's body."""

    def __init__(self, names: Iterator[str]) -> None:
        self._names = names
        self._all: list[Temporary] = []
        self._dead: dict[tuple[shapes.Shape, DType], list[Temporary]] = defaultdict(list)

    def allocate(self, node: Node, line: int) -> Temporary:
        """A new array, which takes the place of a dead one of its type."""
        dead = self._dead[node.shape, node.dtype]
        self._all.append(Temporary(dead.pop().name if dead else next(self._names), node, line))
        return self._all[-1]

    def reuse(self, node: Node, preferred: Temporary | None = None) -> Temporary | None:
        """A dead array that `node` can be written into."""
        dead = self._dead[node.shape, node.dtype]
        if not dead:
            return None
        # Operands died last, so the search from the end is short.
        at = next((k for k in range(-1, -min(len(dead), 3) - 1, -1) if dead[k] is preferred), -1)
        temporary = dead.pop(at)
        temporary.holder, temporary.dead_at = node, None
        return temporary

    def read(self, temporary: Temporary, line: int) -> None:
        temporary.reads_left -= 1
        if not temporary.reads_left:
            temporary.dead_at = line + 1
            self._dead[temporary.holder.shape, temporary.holder.dtype].append(temporary)

    def deletions(self) -> dict[int, list[str]]:
        """The names to delete before each line, so that later allocations can have their memory."""
        rebound = {(temporary.name, temporary.allocated_at + 1) for temporary in self._all}
        names = defaultdict(list)
        for temporary in self._all:
            line = temporary.dead_at
            if (
                line is not None
                and line <= self._all[-1].allocated_at
                and (temporary.name, line) not in rebound
            ):
                names[line].append(temporary.name)
        return names

    def peak_bytes(self) -> int:
        """The most memory that is held at once, outputs included."""
        changes = [(temporary.allocated_at, temporary.nbytes) for temporary in self._all]
        changes += [(x.dead_at, -x.nbytes) for x in self._all if x.dead_at is not None]
        held = peak = 0
        for _, change in sorted(changes):
            held += change
            peak = max(peak, held)
        return peak
