"""Chooses the rules for one iteration, from what the e-graph holds.

A rule costs egglog time even with nothing to match, and one iteration can exhaust memory. egglog's own
back-off is ten times slower than a plain run, and panics on rules with conditions.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from algsimp.ir.node import Node
from algsimp.rewrite.egraph.encoding import Encoding, Row, Tables, constructor

_TOO_SMALL_TO_EXPLODE = 80


class Census:
    def __init__(self, encoding: Encoding, tables: Tables, rows: Sequence[Row]) -> None:
        self._encoding = encoding
        self._tables = {
            name: table for name, table in tables.items() if name not in ("Id", "Opaque", "Assume")
        }
        self._bits: dict[int, int] = defaultdict(int)
        for number, owner in tables["Id"]:
            self._bits[owner] |= rows[number][-1]
        self._counts: dict[Node, Counter[int]] = {}

    def ready(self) -> list[str]:
        """The rules that find each of their operations applied to the right kind of operand."""
        members: dict[int, set[str | float]] = defaultdict(set)
        for name, table in self._tables.items():
            for row in table:
                members[row[-1]].add(row[1] if name == "Number" else name)
        links: set[tuple[str, str | float | None]] = set()
        operand_bits: dict[str, int] = defaultdict(int)
        for name, table in self._tables.items():
            links.add((name, None))
            for operand in {operand for row in table for operand in row[2:-1]}:
                operand_bits[name] |= self._bits[operand]
                links.update([(name, member) for member in members.get(operand, ())])
        return [
            name
            for name, needs in self._encoding.needs.items()
            if needs.links <= links and all(operand_bits[op] & bit for op, bit in needs.operand_bits)
        ]

    def within(self, rulesets: list[str], limit: int) -> list[str]:
        """Those that cannot match more than `limit` times."""
        if sum(map(len, self._tables.values())) <= _TOO_SMALL_TO_EXPLODE:
            return rulesets
        widest = {
            name: max(Counter([row[-1] for row in table]).values()) for name, table in self._tables.items()
        }

        def fits(parts: list[Node]) -> bool:
            *inner, root = (constructor(part.op) for part in parts)
            return (
                len(self._tables[root]) * math.prod(map(widest.__getitem__, inner)) <= limit
                or self._matches(parts) <= limit
            )

        return [name for name in rulesets if fits(self._encoding.patterns[name])]

    def _matches(self, parts: list[Node]) -> int:
        """As if the pattern's variables were all different."""
        for part in parts:
            if part not in self._counts:
                counts = self._counts[part] = Counter()
                below = [(k, self._counts[arg]) for k, arg in enumerate(part.args, 2) if arg.args]
                for row in self._tables[constructor(part.op)]:
                    counts[row[-1]] += math.prod([ways.get(row[k], 0) for k, ways in below])
        return self._counts[parts[-1]].total()
