"""Proves with SymPy that a rule's sides are equal over the reals, where both are defined."""

from __future__ import annotations

import dataclasses
import itertools
import math
import sys
import time
from collections.abc import Callable, Iterator

import sympy

from algsimp.ir.defined import inlined
from algsimp.ir.node import BOOL, Node, substitute, variable, walk
from algsimp.rewrite.rulebook.rule import Rule
from algsimp.write.sympy.expressions import to_sympy

_SIGN_DEPENDENT = (
    "absolute",
    "sign",
    "maximum",
    "minimum",
    "clip",
    "sqrt",
    "cbrt",
    "log",
    "power",
    "copysign",
)
"""Operators that SymPy simplifies only once it knows their operands' signs."""
_MOST_SPLIT_VARIABLES = 3
"""Each variable triples the number of cases."""
_TACTICS: tuple[Callable[[sympy.Expr], sympy.Expr], ...] = (
    lambda x: sympy.expand(sympy.numer(sympy.together(x))),
    lambda x: sympy.expand(
        sympy.numer(sympy.together(sympy.expand(x.rewrite(sympy.exp).rewrite(sympy.erf))))
    ),
    lambda x: sympy.expand(x.replace(sympy.log, lambda y: sympy.log(sympy.factor(y)))),
    lambda x: sympy.expand(sympy.expand_trig(x)),
    lambda x: sympy.simplify(x),
)
"""Ways to reduce the difference of the two sides to zero, quickest first."""


class _OutOfTime(BaseException):
    """Ends a proof at its deadline. It is no `Exception`, since SymPy catches those in many places."""


def prove(rule: Rule, seconds: float) -> bool:
    """Whether SymPy finds a proof in `seconds`. It tries none for a rule about bits, wrap-around or axes."""
    left, right = inlined([rule.left, rule.right])
    rule, parts = dataclasses.replace(rule, left=left, right=right), walk([left, right])
    reduces = any(node.operator.kind not in ("leaf", "elementwise") for node in parts)
    if "c" in rule.kinds or any(node.is_complex for node in parts):
        return False  # the symbols below are real
    is_logic = all(node.dtype == BOOL for node in parts)
    if not is_logic and (rule.tier == "exact" or "f" not in rule.kinds or reduces):
        return False
    deadline, tracer = time.monotonic() + seconds, sys.gettrace()

    def watch(*event: object) -> None:
        if time.monotonic() > deadline:
            raise _OutOfTime

    sys.settrace(watch)  # unlike a signal, it works in any thread and on any system
    try:
        return any(all(_holds(rule, symbols) for symbols in cases) for cases in _case_splits(rule, parts))
    except (
        _OutOfTime,
        ArithmeticError,
        AttributeError,
        NotImplementedError,
        RecursionError,
        TypeError,
        ValueError,
    ):
        return False
    finally:
        sys.settrace(tracer)


def _generalised(rule: Rule) -> tuple[Node, ...]:
    """The rule's sides with a variable for each long literal.

    From such a literal SymPy would compute powers too large to interrupt.
    """
    parts = walk([rule.left, rule.right])
    long = [node for node in parts if node.number is not None and not _is_short(abs(node.number))]
    return substitute(
        [rule.left, rule.right], {node: variable(str(node.number), node.dtype, ()) for node in long}
    )


def _is_short(number: float) -> bool:
    """Whether SymPy can take the number exactly: a named constant, or one of a few digits."""
    return number in (math.pi, math.e, math.inf) or (number <= 1000 and round(number, 3) == number)


def _holds(rule: Rule, symbols: dict[str, sympy.Expr]) -> bool:
    left, right = to_sympy(_generalised(rule), symbols, rational=True)
    if rule.left.dtype == BOOL:
        return bool(sympy.simplify(sympy.Equivalent(left, right)) == sympy.true)
    if left.has(sympy.nan, sympy.zoo) or left.is_extended_real is False:  # a case outside the domain
        return True
    difference = left - right
    return difference == 0 or any(tactic(difference) == 0 for tactic in _TACTICS)


def _case_splits(rule: Rule, parts: list[Node]) -> Iterator[list[dict[str, sympy.Expr]]]:
    """Lists of cases that each cover the conditions: all at once, then sign by sign."""
    variables = [node for node in parts if node.op == "input"]
    signs = {node.name: _signs(rule, node) for node in variables if node.dtype != BOOL}
    yield [{name: _symbol(name, allowed) for name, allowed in signs.items()}]
    if len(signs) <= _MOST_SPLIT_VARIABLES and any(node.op in _SIGN_DEPENDENT for node in parts):
        yield [
            {name: sign * sympy.Symbol(name, positive=True) for name, sign in zip(signs, case, strict=True)}
            for case in itertools.product(*signs.values())
        ]


def _signs(rule: Rule, unknown: Node) -> list[int]:
    """The signs that a variable may have, given the rule's conditions and its left side's domain."""
    signs = {1, 0, -1}
    for (name, bound, of_magnitude), subject in rule.conditions:
        if subject is unknown:
            side = 1 if name.startswith(">") else -1 if name.startswith("<") and not of_magnitude else 0
            if side and side * bound >= 0:
                signs -= set() if of_magnitude else {-side}
                signs -= {0} if bound or "=" not in name else set()
            elif name == "!=" and not bound:
                signs -= {0}
    if any(node.args == (unknown,) and node.operator.domain[0] >= 0 for node in walk([rule.left])):
        signs -= {-1}
    return sorted(signs)


def _symbol(name: str, signs: list[int]) -> sympy.Symbol:
    ruled_out = {"negative": -1, "zero": 0, "positive": 1}
    return sympy.Symbol(
        name, real=True, **{word: False for word, sign in ruled_out.items() if sign not in signs}
    )
