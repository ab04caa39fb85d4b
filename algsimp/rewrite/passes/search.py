"""From a program to the cheapest one that keeps the contract."""

from __future__ import annotations

import dataclasses
import functools
import warnings
from typing import NamedTuple

import numpy as np

from algsimp.analysis.edges import has_contraction_at_an_edge
from algsimp.analysis.facts import FactTable
from algsimp.answer import Answer
from algsimp.budget import as_budget
from algsimp.contract import protect
from algsimp.contract.conditions import describe
from algsimp.contract.feasibility import are_impossible
from algsimp.contract.guard import Guard, build_guard
from algsimp.contract.lowering import lowered, scaling_conditions
from algsimp.contract.summation import layout_sensitive
from algsimp.ir.defined import inlined
from algsimp.ir.node import Node, walk
from algsimp.ir.program import Program
from algsimp.options import Options
from algsimp.rewrite.context import Candidate, Context, Prices
from algsimp.rewrite.cost import as_cost_model
from algsimp.rewrite.passes.accurate import improve_accurately
from algsimp.rewrite.passes.broadcasts import Finisher
from algsimp.rewrite.passes.improve import improve
from algsimp.rewrite.passes.poles import lands_on_a_pole, unstable_operands
from algsimp.rewrite.passes.shared_errors import sources_of_shared_errors
from algsimp.rewrite.passes.stable import Stabiliser
from algsimp.rewrite.passes.tidy import Tidier, share_reductions
from algsimp.rewrite.rulebook.ruleset import RuleSet, shipped_rules
from algsimp.rewrite.tensor.algebra import TensorAlgebra

Outputs = tuple[Node, ...]


@np.errstate(all="ignore")
def search(program: Program, options: Options, *, with_guard: bool = True) -> Answer:
    """The cheapest form of the program that keeps the contract of `options.mode`.

    Without `with_guard`, the answer has no run-time checks: it serves text and source, but not calls.
    """
    plain = lowered(program, "fast" if options.unconditional else options.mode, for_calls=options.guarded)
    answer = _Search(plain, options, _context(plain, options)).answer(with_guard)
    assumed = scaling_conditions(program) if options.mode == "safe" and plain is not program else ()
    return dataclasses.replace(answer, conditions=answer.conditions + assumed) if assumed else answer


@np.errstate(all="ignore")
def stabilised(program: Program, options: Options) -> Program:
    """The program as written, with stable forms where the mode asks for them. It holds on any data."""
    if options.mode != "safe":
        return program
    undeclared = lowered(program, options.mode, for_calls=True).without_ranges()
    return _Search(undeclared, options, _context(undeclared, options)).fallback()


def _context(program: Program, options: Options) -> Context:
    return Context(
        mode=options.mode,
        rules=_tested_rules(RuleSet.of(options.rules), options.mode),
        price=Prices(as_cost_model(options.cost, dict(options.extents))).__getitem__,
        budget=as_budget(options.budget).for_size(len(program.nodes())),
        facts=FactTable(program.inputs, usual_inputs=options.usual_magnitudes or not options.unconditional),
        unconditional=options.unconditional,
        guarded=options.guarded,
        extents=dict(options.extents),
        observer=options.observer,
        extractor=options.extractor,
    )


@functools.lru_cache(maxsize=64)
def _tested_rules(rules: RuleSet, mode: str) -> RuleSet:
    """The rules, after testing each of the user's for soundness. `fast` mode skips the tests."""
    own = shipped_rules()
    idle = (rule for rule in rules.rules if rule not in own and rule.is_idle)
    for rule in dict.fromkeys(f"{rule.place}: the rule {rule.name}" for rule in idle):
        warnings.warn(f"{rule} can never add anything, since its two sides are one term", stacklevel=2)
    if mode == "fast" or own.issuperset(rules.rules):
        return rules
    from algsimp.rewrite.rulebook.soundness import vetted

    return dataclasses.replace(rules, rules=tuple(r if r in own else vetted(r) for r in rules.rules))


class _Forms(NamedTuple):
    """The program at each stage of its preparation for the search."""

    written: Outputs
    """What the guard's fallback is made from."""
    tidied: Outputs
    stable: Outputs
    start: Outputs
    """The search's starting point: `stable`, with what the mode protects marked."""


class _Search:
    """Runs the stages of one search, in order."""

    def __init__(self, program: Program, options: Options, context: Context) -> None:
        self._program, self._context, self._is_safe = program, context, context.mode == "safe"
        self._tidier = Tidier(context, context.facts)
        self._stabiliser = Stabiliser(context, context.facts, may_assume=True)
        self._algebra = TensorAlgebra(program, context, options)
        self._last_protected: Outputs = ()
        self._plain: set[Node] = set()
        self._is_for_numpy = options.cost in (None, "numpy") and not options.guarded

    def answer(self, with_guard: bool) -> Answer:
        program, context, stabiliser = self._program, self._context, self._stabiliser
        given = protect.keep_intended_rounding(program.outputs) if self._is_safe else program.outputs
        forms = self._prepared(given)
        found = self._algebra.alternate(forms.start, self._improved)
        stable_forms = len(stabiliser.used)
        outputs = self._finished(found.outputs, forms.start)
        if len(stabiliser.used) > stable_forms:  # a new stable form may share work with its surroundings
            found = found.then(self._improved(outputs))
            outputs = self._finished(found.outputs, forms.start)
        if found.conditions and outputs != found.outputs and not self._algebra.stabilised:
            # A plain form that only the domain showed to be accurate has been made stable again.
            start = Candidate(forms.start, context.own_cost(forms.start), {})
            if context.own_cost(outputs) >= start.cost:
                found, outputs = start, self._finished(forms.start, forms.start)
        if context.observer:
            context.observer("chosen", found)
        finisher = Finisher(context, self._last_protected)
        outputs = finisher.run(outputs, for_numpy=self._is_for_numpy)
        conditions = tuple(dict.fromkeys((*stabiliser.conditions, *found.conditions)))
        used = tuple(dict.fromkeys((*self._tidier.used, *stabiliser.used, *found.used, *finisher.used)))
        cost = found.cost if outputs == found.outputs else context.own_cost(outputs)
        best = Candidate(outputs, cost, {}, conditions, used)
        as_given = Candidate(given, context.own_cost(given), {})
        is_stabilised = stabiliser.used or self._algebra.stabilised
        if not (is_stabilised or context.gains(best, as_given)) or are_impossible(conditions, context.facts):
            marked = forms.start if forms.stable == given else self._marked(given)
            best = Candidate(marked, as_given.cost, {})
            forms = _Forms(
                self._with_plain(given), forms.tidied if forms.written == given else (), given, marked
            )
        plain = best.outputs
        if context.rules.definitions and (bodies := inlined(plain)) != plain:
            plain = self._marked(bodies)
        texts = describe(best.conditions, program.outputs, forms.start, best.outputs, context.facts)
        return Answer(
            original=program,
            program=program.with_outputs(plain),
            with_definitions=None if plain == best.outputs else program.with_outputs(best.outputs),
            cost_before=as_given.cost if given == program.outputs else context.own_cost(program.outputs),
            cost_after=best.cost,
            conditions=() if context.mode == "exact" else texts,
            guard=self._guard(forms, plain, best.conditions) if with_guard else None,
            rules_used=best.used,
            stop_reason=context.stop_reason,
        )

    def fallback(self) -> Program:
        """What the guard of an answer would fall back on, found with no search."""
        given = protect.keep_intended_rounding(self._program.outputs)
        tidied = self._tidier.run(given)
        if self._stabilised(tidied) == tidied:
            return self._program
        guard = self._guard(self._prepared(given), given, ())
        return guard.fallback if guard else self._program

    def _prepared(self, given: Outputs) -> _Forms:
        """Tidies the program, makes it stable, and marks what the mode protects."""
        # The guard's fallback then reads no more than the answer does.
        written = selected = self._algebra.select(given)
        tidied = self._tidier.run(written)
        stable = self._stabilised(tidied)
        if self._is_safe and stable != tidied:
            self._plain = self._needed_plain(written, tidied, stable)
        if self._plain:
            written = self._with_plain(written)
            self._stabiliser.used.clear()
            self._stabiliser.conditions.clear()
            stable = self._stabilised(tidied := self._tidier.run(written))
        if selected != given and has_contraction_at_an_edge(walk(given), self._context.facts):
            # Only the product as written rounds to NumPy's side of the edge.
            written, tidied = self._with_plain(given), ()
        return _Forms(written, tidied, stable, self._protected(stable))

    def _with_plain(self, outputs: Outputs) -> Outputs:
        """Wraps in `keep` the nodes that no stable form may replace, in the answer or in its fallback."""
        return protect.with_keeps(outputs, self._plain) if self._plain else outputs

    def _needed_plain(self, written: Outputs, tidied: Outputs, stable: Outputs) -> set[Node]:
        """The nodes of `written` that stable forms must not replace, since clause 1 comes first."""
        context = self._context
        needed = (
            unstable_operands(written, context) if lands_on_a_pole(tidied, stable, context.facts) else set()
        )
        if sources := sources_of_shared_errors(tidied, stable, context.facts):
            order = walk(written)
            images = Tidier(context, context.facts).run(order)
            needed |= {node for node, image in zip(order, images, strict=True) if image in sources}
        return needed

    def _stabilised(self, outputs: Outputs) -> Outputs:
        return outputs if self._context.mode == "exact" else self._stabiliser.run(outputs)

    def _marked(self, outputs: Outputs) -> Outputs:
        if not self._is_safe:
            return outputs
        return protect.mark_differences(outputs, self._context.facts, self._stabiliser.negations)

    def _protected(self, outputs: Outputs) -> Outputs:
        """Marks what the mode protects, in the program and in the context."""
        context = self._context
        if outputs != self._last_protected:
            outputs = self._last_protected = self._marked(outputs)
            context.domain = context.domain_of(outputs)
            if self._is_safe:
                context.fixed = protect.fixed_nodes(outputs, context.facts, context.domain)
            else:
                context.fixed = {node for node in walk(outputs) if node.op == "keep"}
            if context.mode == "exact":
                context.as_written |= layout_sensitive(walk(outputs), exact=True)
        return outputs

    def _improved(self, outputs: Outputs) -> Candidate:
        """The search over elementwise forms."""
        context, outputs = self._context, self._protected(outputs)
        found = improve_accurately(outputs, context) if self._is_safe else improve(outputs, context)
        unchanged = Candidate(outputs, context.own_cost(outputs), {})
        return found if context.gains(found, unchanged) else unchanged

    def _finished(self, outputs: Outputs, start: Outputs) -> Outputs:
        """Tidies the search's result, and shares what it computes twice."""
        if outputs != start:  # rewriting may have exposed more
            outputs = protect.share_protected(self._tidier.run(self._stabilised(outputs)))
        return share_reductions(outputs) if self._context.does("simplify_layout") else outputs

    def _guard(self, forms: _Forms, outputs: Outputs, conditions: Outputs) -> Guard | None:
        """What a call of `outputs` must check, and fall back on. None if it needs nothing."""
        context = self._context
        if context.mode == "fast" or context.unconditional:
            return None
        undeclared = self._program.without_ranges()
        has_ranges = undeclared.inputs != self._program.inputs
        facts = FactTable(undeclared.inputs) if has_ranges else context.facts
        tidied = (
            forms.tidied if forms.tidied and not has_ranges else Tidier(context, facts).run(forms.written)
        )
        if context.rules.definitions:
            tidied, conditions = inlined(tidied), inlined(conditions)
        fallback = undeclared.with_outputs(tidied)
        if context.mode == "exact":
            return Guard(fallback) if has_ranges and tidied != outputs else None
        return build_guard(
            fallback, Stabiliser(context, facts).run(tidied), outputs, conditions, context.facts
        )
