"""Runs the chain steps, and returns each form that they give as a candidate."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from algsimp.ir.node import Node
from algsimp.rewrite.context import Candidate, Context
from algsimp.rewrite.polynomial.chains.collect import Collector
from algsimp.rewrite.polynomial.chains.distribute import Distributor
from algsimp.rewrite.polynomial.chains.emit import Emitter
from algsimp.rewrite.polynomial.chains.exponentials import ExponentialSharer
from algsimp.rewrite.polynomial.chains.factor import Factorer
from algsimp.rewrite.polynomial.chains.reshape import Reshaper
from algsimp.rewrite.polynomial.chains.terms import Term, of
from algsimp.rewrite.rulebook.fold import fit

_STEPS: dict[str, type[Reshaper]] = {
    "share_exponentials": ExponentialSharer,
    "distribute_scales": Distributor,
    "pull_factors": Factorer,
}


def normal_forms(outputs: Sequence[Node], context: Context) -> Iterator[Candidate]:
    """The factored form, then the flat one, since pulling out factors can cost sharing.

    Neither depends on how the chains were typed. The last forms leave the typed sharing alone.
    """
    if not context.does("collect_terms"):
        return
    collector = Collector(outputs, context, through_shared=True)
    yield from _forms(outputs, collector, context)
    if collector.has_shared and not context.out_of_time():
        yield from _forms(outputs, Collector(outputs, context, through_shared=False), context)


def _forms(outputs: Sequence[Node], collector: Collector, context: Context) -> Iterator[Candidate]:
    terms, used = collector.terms, collector.used
    unfactored = None
    for name, step in _STEPS.items():
        if not context.does(name):
            continue
        reshaper = step(collector.adder, collector.algebra, [terms[node] for node in outputs])
        reshaper.run()
        roots = {node: reshaper.term(terms[node], node.dtype) for node in outputs}
        if reshaper.changed:
            unfactored = (terms, used) if name == "pull_factors" else None
            terms = {node: reshaper.term(term, node.dtype) for node, term in terms.items()} | roots
            used = [*used, name]
    yield _emitted(outputs, terms, collector, used, context)
    if unfactored:
        yield _emitted(outputs, unfactored[0], collector, unfactored[1], context)


def _emitted(
    outputs: Sequence[Node], terms: dict[Node, Term], collector: Collector, used: list[str], context: Context
) -> Candidate:
    algebra = collector.algebra
    assumed = list(dict.fromkeys(algebra.assumed))
    roots = [(terms[node], node.dtype) for node in outputs]
    emitter = Emitter(algebra, roots, context.settle, share=context.does("share_parts"))
    subjects = (
        Emitter(algebra, [(of(atom), atom.dtype) for _, atom in assumed], context.settle, share=False).outputs
        if assumed
        else []
    )
    conditions = [
        predicate.as_node(subject) for (predicate, _), subject in zip(assumed, subjects, strict=True)
    ]
    replaces = {old: new for old, term in terms.items() if (new := emitter.node(term, old.dtype))}
    new_outputs = [fit(new, old) for new, old in zip(emitter.outputs, outputs, strict=True)]
    return context.candidate(
        new_outputs, replaces, conditions, [*used, "share_parts"] if emitter.shared else used
    )
