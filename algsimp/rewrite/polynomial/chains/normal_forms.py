"""Runs the chain steps, and returns each form that they give as a candidate."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from algsimp.ir.node import Node, walk
from algsimp.rewrite.context import Candidate, Context
from algsimp.rewrite.polynomial.chains.collect import Collector
from algsimp.rewrite.polynomial.chains.distribute import Distributor
from algsimp.rewrite.polynomial.chains.emit import Emitter
from algsimp.rewrite.polynomial.chains.exponentials import ExponentialSharer
from algsimp.rewrite.polynomial.chains.factor import Factorer
from algsimp.rewrite.polynomial.chains.grids import GridSplitter
from algsimp.rewrite.polynomial.chains.order import powers_are_cheap
from algsimp.rewrite.polynomial.chains.reshape import Reshaper
from algsimp.rewrite.polynomial.chains.signs import without_negations
from algsimp.rewrite.polynomial.chains.terms import Term, live_atoms, of
from algsimp.rewrite.rulebook.fold import fit

_STEPS: list[tuple[str, type[Reshaper]]] = [
    ("share_exponentials", ExponentialSharer),
    ("distribute_scales", GridSplitter),
    ("distribute_scales", Distributor),
    ("pull_factors", Factorer),
]
_LARGE_PROGRAM = 400
"""With more nodes, a first form that gains is seldom beaten, and each further one takes as long again."""


def normal_forms(outputs: Sequence[Node], context: Context) -> Iterator[Candidate]:
    """The factored form, then the flat one, since pulling out factors can cost sharing.

    Neither depends on how the chains were typed. The last forms leave the typed sharing alone.
    """
    if not context.does("collect_terms"):
        return
    collector = Collector(outputs, context, context.fixed, through_shared=True)
    forms = _forms(outputs, collector, context)
    yield (first := next(forms))
    thorough, is_large = context.budget.thorough, len(collector.uses) > _LARGE_PROGRAM
    is_settled = is_large and not thorough and first.cost <= context.own_cost(outputs)
    may_gain = collector.shared and not is_settled and _loses_any(first, collector.shared)
    if may_gain or thorough:
        yield from forms
    # What a fixed node computes on its way is free to use, but only as it stands.
    computed = {node for node in walk(context.fixed.intersection(collector.uses) - context.paid) if node.args}
    reusable = computed.intersection(collector.uses) - context.fixed
    recomputes = any(first.replaces.get(node) is not node for node in reusable)
    if (recomputes or may_gain or (thorough and collector.shared)) and not context.out_of_time():
        collector = Collector(outputs, context, context.fixed | computed, through_shared=False)
        yield from itertools.islice(_forms(outputs, collector, context), None if thorough else 1)


def _loses_any(form: Candidate, shared: list[Node]) -> bool:
    """Whether the form no longer computes one of these values."""
    missing = {node for node in shared if node not in form.replaces}
    return bool(missing and missing.difference(walk(form.outputs)))


def _forms(outputs: Sequence[Node], collector: Collector, context: Context) -> Iterator[Candidate]:
    """Runs the reshaping steps. Yields their result, then the form before any factoring."""
    terms, used = collector.terms, collector.used
    unfactored = None
    uses = live_atoms([terms[node] for node in outputs])
    for name, step in _STEPS:
        if not context.does(name) or not (reshaper := step(collector, uses)).has_work():
            continue
        reshaper.run()
        roots = {node: reshaper.term(terms[node], node.dtype) for node in outputs}
        if reshaper.changed:
            unfactored = (terms, used) if name == "pull_factors" else None
            terms = {node: new for node, term in terms.items() if (new := reshaper.found(term, node.dtype))}
            terms |= roots
            used, uses = [*used, name], live_atoms(roots.values())
    yield _emitted(outputs, terms, collector, used, context)
    if unfactored:
        yield _emitted(outputs, unfactored[0], collector, unfactored[1], context)


def _emitted(
    outputs: Sequence[Node], terms: dict[Node, Term], collector: Collector, used: list[str], context: Context
) -> Candidate:
    """The candidate that computes the outputs' `terms`, with what the algebra assumed."""
    algebra = collector.algebra
    roots = [(terms[node], node.dtype) for node in outputs]
    whole_powers = powers_are_cheap(context.price)
    emitter = Emitter(
        algebra, roots, context.settle, share=context.does("share_parts"), whole_powers=whole_powers
    )
    replaces = {old: new for old, term in terms.items() if (new := emitter.node(term, old.dtype))}
    new_outputs = emitter.outputs
    if emitter.negates and context.mode != "exact":
        signed = without_negations(new_outputs, collector.leaves | context.as_written, context.settle)
        replaces = {old: signed.get(new, new) for old, new in replaces.items()}
        new_outputs = [signed[new] for new in new_outputs]
    conditions = list(collector.conditions)
    if assumed := list(dict.fromkeys(algebra.assumed)):
        subjects = Emitter(algebra, [(of(atom), atom.dtype) for _, atom in assumed], context.settle).outputs
        conditions += [
            predicate.as_node(node) for (predicate, _), node in zip(assumed, subjects, strict=True)
        ]
    fitted = map(fit, new_outputs, outputs)
    return context.candidate(fitted, replaces, conditions, [*used, "share_parts"] if emitter.shared else used)
