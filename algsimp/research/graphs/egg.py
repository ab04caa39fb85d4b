"""A search's e-graph as a program for egglog itself, with the user's names and the rules' names."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping

import numpy as np

from algsimp.ir.node import Node, walk
from algsimp.ir.printer import expression_text
from algsimp.rewrite.egraph.saturate import Saturation
from algsimp.rewrite.rulebook.rule import Rule

_HEAD = """\
; Costs here ignore shapes and sharing. A rule with conditions fires where the search found them met.
(datatype Expr (Var String) (Num f64))
(relation met (String Expr))"""


def egg_program(saturation: Saturation) -> str:
    """Loads the outputs, runs the rules that the search applied, and extracts each output."""
    graph = saturation.graph
    patterns = [part for rule in saturation.rules for part in rule.parts]
    sites = [
        (rule.name, graph.nodes[equality.first])
        for rule in saturation.rules
        for equality in (*graph.merges, *graph.replacements)
        if rule.conditions and equality.names == (rule.name,)
    ]
    order = walk([*saturation.outputs, *(node for _, node in sites)])
    operators = {_constructor(node): node for node in (*order, *patterns) if node.args}
    lines = [_HEAD]
    for name, node in operators.items():
        cost = max(round(node.operator.cost), 1)
        lines.append(f"(constructor {name} ({' '.join(['Expr'] * len(node.args))}) Expr :cost {cost})")
    for name, node in operators.items():
        if node.operator.commutative:
            lines.append(f"(rewrite ({name} a b) ({name} b a))")
    for rule in saturation.rules:
        lines += [f"; {rule.text}", _rule(rule)]
    names: dict[Node, str] = {}
    for node in order:
        names[node] = _term(node, names)
        if node.args:
            lines.append(f"(let $t{len(names)} {names[node]})")
            names[node] = f"$t{len(names)}"
    lines += dict.fromkeys(f"(met {_quoted(name)} {names[node]})" for name, node in sites)
    lines.append(f"(run {2 * len(saturation.sizes)})")  # commuting operands takes an iteration here
    return "\n".join([*lines, *(f"(extract {names[node]})" for node in saturation.outputs), ""])


def _rule(rule: Rule) -> str:
    names: dict[Node, str] = {}
    for part in rule.parts:
        names[part] = f"?{part.name}" if part.op == "input" else _term(part, names)
    condition = f" (met {_quoted(rule.name)} lhs)" if rule.conditions else ""
    query, action = f"(= lhs {names[rule.left]}){condition}", f"(union lhs {names[rule.right]})"
    return f"(rule ({query}) ({action}) :name {_quoted(rule.name)})"


def _term(node: Node, names: Mapping[Node, str]) -> str:
    if node.args:
        return f"({_constructor(node)} {' '.join(names[arg] for arg in node.args)})"
    if node.number is None or node.dtype.kind == "c" or not math.isfinite(node.number):
        return f"(Var {_quoted(expression_text(node))})"
    return f"(Num {np.format_float_positional(float(node.number), trim='0')})"


def _constructor(node: Node) -> str:
    name = node.op.title().replace("_", "")
    return f"{name}{len(node.args)}" if node.operator.variadic else name


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
