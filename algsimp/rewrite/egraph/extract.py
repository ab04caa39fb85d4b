"""Picks one choice for each class, paying for a shared value once."""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable

from algsimp.ir.errors import AlgsimpError
from algsimp.ir.postorder import postorder
from algsimp.rewrite.egraph.choices import Choice, Choices

Selection = dict[int, Choice]
Extractor = Callable[[Choices], Selection]
_MOST_SWEEPS = 4
"""The most passes of local search over the classes. It has nearly always settled after two."""
_MOST_CLASSES_SEARCHED = 8
"""How many new classes under a choice are searched for a costly value that other choices need too."""
_SHARING_COST_RATIO = 4
"""A value is worth sharing if it costs this many times as much as the choice that reads it."""
_HIGHEST_PRICE = 1e300
"""Caps the price of a tree, which sharing makes exponential."""


def tree(choices: Choices) -> Selection:
    """The cheapest tree for each class, as if nothing were shared."""
    return _trees(choices, {})


def _trees(choices: Choices, known: Selection) -> Selection:
    """The cheapest tree for each other class, given that the `known` ones are computed anyway."""
    readers: dict[int, list[tuple[int, Choice]]] = defaultdict(list)
    missing: dict[Choice, int] = {}
    totals = dict.fromkeys(known, 0.0)
    heap: list[tuple[float, bool, tuple[bool, int], int, int, Choice]] = []
    count = itertools.count()

    def offer(owner: int, choice: Choice) -> None:
        price = min(choice.cost + sum([totals[child] for child in set(choice.children)]), _HIGHEST_PRICE)
        is_new = bool(choice.children) and choice is not choices.start[owner]
        heapq.heappush(heap, (price, is_new, choice.place, next(count), owner, choice))

    for owner, members in enumerate(choices.classes):
        for choice in members if owner not in known else ():
            missing[choice] = len(children := {child for child in choice.children if child not in known})
            for child in children:
                readers[child].append((owner, choice))
            if not children:
                offer(owner, choice)
    selection = dict(known)
    while heap:
        total, *_, owner, choice = heapq.heappop(heap)
        if owner in selection:
            continue
        selection[owner], totals[owner] = choice, total
        for parent, reader in readers[owner]:
            missing[reader] -= 1
            if not missing[reader] and parent not in selection:
                offer(parent, reader)
    return selection


def greedy(choices: Choices) -> Selection:
    """The better of two local searches: from the best known program, and from the cheapest trees."""
    trees = tree(choices)
    known = {owner: choices.start[owner] for owner in reachable(choices.start, choices.roots)}
    searches = [_LocalSearch(choices, _trees(choices, known))]
    if any(trees[owner] is not choice for owner, choice in known.items()):
        searches.append(_LocalSearch(choices, trees))
    return min(searches, key=_LocalSearch.run).selection


def improved(choices: Choices, selection: Selection) -> Selection:
    """The selection after local search."""
    search = _LocalSearch(choices, selection)
    search.run()
    return search.selection


class _LocalSearch:
    """Changes one class's choice at a time, or a few, for as long as the program gets cheaper."""

    def __init__(self, choices: Choices, selection: Selection) -> None:
        self.choices, self.selection = choices, dict(selection)
        self.readers = [0] * len(choices.classes)
        self.total = self._count(choices.roots, 1)

    def _count(self, owners: Iterable[int], step: int) -> float:
        """Adds or removes a reader of each class.

        Returns the cost of the classes that become live or dead.
        """
        stack, readers, cost = list(owners), self.readers, 0.0
        boundary = max(step, 0)
        while stack:
            owner = stack.pop()
            readers[owner] += step
            if readers[owner] == boundary:
                choice = self.selection[owner]
                cost += choice.cost
                stack += choice.children
        return cost

    def _switch(self, owner: int, new: Choice) -> float:
        """Gives a class another choice, and returns the change in cost."""
        old, self.selection[owner] = self.selection[owner], new
        return new.cost - old.cost + self._count(new.children, 1) - self._count(old.children, -1)

    def run(self) -> float:
        """Improves `selection`, and returns its cost."""
        classes = self.choices.classes
        contested = [owner for owner, members in enumerate(classes) if len(members) > 1]
        contested.sort(key=lambda owner: classes[owner][0].place)
        for _ in range(_MOST_SWEEPS):
            before = self.total
            for owner in contested:
                for choice in classes[owner] if self.readers[owner] else ():
                    if choice is not self.selection[owner]:
                        self._try([(owner, choice)])
            if self.total == before and not self._try_together(contested):
                break
        return self.total

    def _try(self, moves: list[tuple[int, Choice]]) -> bool:
        """Makes the moves if together they gain, and leave no cycle."""
        undo, change = [], 0.0
        for owner, choice in moves:
            if self.readers[owner] and (len(moves) == 1 or not self._closes_a_cycle(owner, choice)):
                undo.append((owner, self.selection[owner]))
                change += self._switch(owner, choice)
        owner, choice = moves[0]
        if change < 0 and (len(moves) > 1 or not self._closes_a_cycle(owner, choice)):
            self.total += change
            return True
        for owner, choice in reversed(undo):
            self._switch(owner, choice)
        return False

    def _closes_a_cycle(self, owner: int, choice: Choice) -> bool:
        """Whether the choice needs its own class, through the choices of others."""
        components, pending, seen = self.choices.components, list(choice.children), set()
        for child in pending:  # grows as it goes
            if child not in seen and components[child] == components[owner]:
                seen.add(child)
                pending += self.selection[child].children
        return owner in seen

    def _try_together(self, contested: list[int]) -> bool:
        """Tries at once the moves that need the same costly value, since each may lose alone."""
        needing: dict[int, dict[int, Choice]] = defaultdict(dict)
        for owner in contested:
            for choice in self.choices.classes[owner] if self.readers[owner] else ():
                new = [child for child in choice.children if not self.readers[child]]
                for child in new:  # grows as it goes
                    if self.selection[child].cost >= _SHARING_COST_RATIO * choice.cost:
                        needing[child].setdefault(owner, choice)
                    if len(new) < _MOST_CLASSES_SEARCHED:
                        new += [inner for inner in self.selection[child].children if not self.readers[inner]]
        groups = dict.fromkeys(tuple(moves.items()) for moves in needing.values() if len(moves) > 1)
        return any([self._try(list(moves)) for moves in groups])  # noqa: C419 (tries them all)


def reachable(selection: Selection, roots: Iterable[int]) -> list[int]:
    """The classes under `roots`, children first."""
    return postorder(list(roots)[::-1], lambda owner: selection[owner].children[::-1])


def cost_of(choices: Choices, selection: Selection) -> float:
    """The cost of the selected program, with each class paid for once."""
    return sum(selection[owner].cost for owner in reachable(selection, choices.roots))


def checked(choices: Choices, selection: object) -> Selection:
    """Validates what a user's extractor returned: an e-node for each needed class, and no cycle."""
    if not isinstance(selection, dict):
        raise AlgsimpError(f"an extractor must return a dict, not {type(selection).__name__}")
    try:
        order = reachable(selection, choices.roots)
    except (KeyError, AttributeError):
        raise AlgsimpError("the extractor left a class that the program needs without an e-node") from None
    places = {owner: k for k, owner in enumerate(order)}
    for owner in order:
        if selection[owner] not in choices.classes[owner]:
            raise AlgsimpError(f"the extractor picked for class {owner} an e-node of another class")
        if any(places[child] >= places[owner] for child in selection[owner].children):
            raise AlgsimpError(f"the extractor's picks form a cycle through class {owner}")
    return selection
