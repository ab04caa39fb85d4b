"""Exact extraction, as an integer linear program for HiGHS."""

from __future__ import annotations

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from algsimp.rewrite.egraph.choices import Choices
from algsimp.rewrite.egraph.extract import Selection, greedy, reachable, tree

_LARGEST_COST = 1e6
"""Costs are scaled to this, since the solver's tolerances are absolute."""


def ilp(choices: Choices, seconds: float = 30.0) -> Selection:
    """The cheapest DAG. If HiGHS runs out of time, the better of its best and `greedy`'s."""
    options = [(owner, choice) for owner, members in enumerate(choices.classes) for choice in members]
    first_level, classes = len(options), len(choices.classes)
    places: list[list[int]] = [[] for _ in range(classes)]
    for place, (owner, _) in enumerate(options):
        places[owner].append(place)
    links = [
        (place, owner, child)
        for place, (owner, choice) in enumerate(options)
        for child in set(choice.children)
    ]
    _, owners, children = np.array(links, np.int32).reshape(-1, 3).T
    graph = coo_array((np.ones(len(links)), (owners, children)), (classes, classes))
    component = connected_components(graph, connection="strong")[1]
    size = np.bincount(component)[component]

    # One 0/1 variable for each choice, then a level for each class. A row asks for sum(terms) >= least.
    rows = [(dict.fromkeys(places[root], 1), 1) for root in choices.roots]
    for place, owner, child in links:
        rows.append(({**dict.fromkeys(places[child], 1), place: -1}, 0))
        if component[owner] == component[child]:  # a chosen e-node lies above its operands, so no cycle forms
            rows.append(
                ({first_level + owner: 1, first_level + child: -1, place: -size[owner]}, 1 - size[owner])
            )
    entries = [
        (row, column, factor) for row, (terms, _) in enumerate(rows) for column, factor in terms.items()
    ]
    at_row, at_column, factors = np.array(entries, np.int32).reshape(-1, 3).T
    matrix = coo_array((factors, (at_row, at_column)), (len(rows), first_level + classes))
    costs = np.array([choice.cost for _, choice in options], float)
    solution = milp(
        np.r_[costs * (_LARGEST_COST / max(costs.max(), 1e-300)), np.zeros(classes)],
        integrality=np.arange(first_level + classes) < first_level,
        bounds=Bounds(0, np.r_[np.ones(first_level), size - 1]),
        constraints=LinearConstraint(matrix, [least for _, least in rows]),
        options={"time_limit": seconds, "mip_rel_gap": 0},
    )
    found = [greedy(choices)]  # it wins ties, which keeps the spelling of the best known program
    if solution.x is not None:
        found.append(
            tree(choices) | dict(pair for pair, x in zip(options, solution.x, strict=False) if x > 0.5)
        )
    return min(found, key=lambda selection: dag_cost(choices, selection))


def dag_cost(choices: Choices, selection: Selection) -> float:
    """What a selection costs, with each class paid for once."""
    return sum(selection[owner].cost for owner in reachable(selection, choices.roots))
