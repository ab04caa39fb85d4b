"""Cancels a `logsumexp` against the same value inside a log-softmax."""

from __future__ import annotations

from collections.abc import Sequence

from algsimp.analysis.facts import reduced_count
from algsimp.ir import build
from algsimp.ir.interpret import evaluate_nodes
from algsimp.ir.node import Node, bits_of, has_any, make, walk
from algsimp.rewrite.context import Candidate, Context
from algsimp.rewrite.polynomial.chains.normal_forms import normal_forms
from algsimp.rewrite.rulebook.fold import fit, rebuilt


def without_log_sum_exp(outputs: Sequence[Node], context: Context) -> Candidate | None:
    """Writes each `logsumexp` by the parts that the program already has, and keeps that only if they cancel.

    Otherwise SciPy's function stays, which is more accurate than those parts where its value is near zero.
    """
    order = walk(outputs, stop=context.fixed) if has_any(outputs, bits_of(["logsumexp"])) else []
    calls = [node for node in order if node.op == "logsumexp" and node not in context.fixed]
    calls = [call for call in calls if reduced_count(call) != 0]  # an empty axis has no maximum
    if not calls or context.mode == "exact" or context.unconditional:
        return None
    new, logarithms = {node: node for node in context.fixed}, set()
    for call in calls:
        [x], axes = call.args, call.attr("axis")
        peak = build.reduce("max", x, axes, keepdims=True)
        for shifted in (node for node in order if node.op == "subtract" and node.args == (x, peak)):
            logarithm = make("log", (build.reduce("sum", make("exp", (shifted,)), axes, keepdims=True),))
            if logarithm in order and (call.attr("keepdims") or not call.shape):
                logarithms.add(logarithm)
                new[call] = make("add", (logarithm, peak))
    if not logarithms:
        return None
    evaluate_nodes(outputs, lambda node, args: rebuilt(node, args) if args else node, new, keep=True)
    if any(len(new[node].shape) != len(node.shape) for node in outputs):
        return None
    expanded = context.candidate([fit(new[node], node) for node in outputs], {}, (), ())
    form = next(normal_forms(expanded.outputs, context), None)
    return expanded.then(form) if form and logarithms.isdisjoint(walk(form.outputs)) else None
