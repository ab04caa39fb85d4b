"""From one choice for each class to a program, with the rules and conditions that led to it."""

from __future__ import annotations

from collections.abc import Sequence

from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Node
from algsimp.rewrite.context import Candidate
from algsimp.rewrite.egraph.choices import Choices
from algsimp.rewrite.egraph.extract import Selection, reachable
from algsimp.rewrite.egraph.graph import Graph
from algsimp.rewrite.egraph.proof import Proof
from algsimp.rewrite.rulebook.fold import fit, rebuilt


def assemble(
    graph: Graph, choices: Choices, selection: Selection, outputs: Sequence[Node], written: Sequence[Node]
) -> Candidate | None:
    """The selected program as a pass over `outputs`, credited from `written`, which is an equal form.

    None if it is `outputs` again, or if its shapes do not agree.
    """
    context = graph.context
    built: dict[int, Node] = {}
    try:
        for owner in reachable(selection, choices.roots):
            choice = selection[owner]
            node, args = graph.nodes[choice.term], [built[child] for child in choice.children]
            if choice.replacement:
                built[owner] = args[0]
            else:
                built[owner] = (
                    context.settle(rebuilt(node, args)) if args and node not in context.fixed else node
                )
        new = [fit(built[owner], old) for owner, old in zip(choices.roots, outputs, strict=True)]
    except AlgsimpError:  # a constant's class can hold values whose shapes never met
        return None
    if new == list(outputs) or any(one.shape != old.shape for one, old in zip(new, outputs, strict=True)):
        return None
    proof = _proof(graph, choices, selection, written)
    replaces = {node: built[owner] for node, owner in choices.class_of.items() if owner in built}
    return context.candidate(new, replaces, proof.conditions, proof.names)


def _proof(graph: Graph, choices: Choices, selection: Selection, written: Sequence[Node]) -> Proof:
    """Follows each written term to the e-node that was chosen for its class, from the outputs down."""
    proof = Proof(graph)
    pending = list(dict.fromkeys(graph.terms[node] for node in written))
    seen = set(pending)
    for term in pending:  # grows as it goes
        choice = selection[choices.class_of[graph.nodes[term]]]
        if choice.replacement:
            proof.show(term, choice.term)
            proof.use(choice.replacement)
            following: tuple[int, ...] = (choice.replacement.second,)
        elif graph.is_fixed(term):
            continue
        else:
            key = graph.key(choice.term)
            reached = next(other for other in proof.path(term, choice.term) if graph.key(other) == key)
            proof.show(term, reached)
            following = graph.operands[reached]
        pending += [other for other in dict.fromkeys(following) if other not in seen]
        seen.update(following)
    return proof
