"""Tests one rule at its tier, on a seeded sample of awkward values."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from algsimp.analysis.sums import SUMS
from algsimp.contract.bits import same_bits
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.interpret import compute
from algsimp.ir.node import BOOL, COMPLEX128, Array, DType, Node, checked_dtype, walk
from algsimp.rewrite.rulebook.match import dtype_of, literal
from algsimp.rewrite.rulebook.predicates import FINITE, NON_ZERO, NOT_NEGATIVE, Predicate
from algsimp.rewrite.rulebook.rule import Condition, Rule
from algsimp.rewrite.rulebook.samples import Layout, Sample, Trial, admits, layouts, sample
from algsimp.rewrite.rulebook.tensor_trials import tensor_trials

_DTYPES: tuple[DType, ...] = (*map(checked_dtype, "dfebBhHiIqQ"), COMPLEX128)
"""Floats from the widest, integers from the narrowest, then complex: the first counterexample is plainest."""
_NUDGE = 2.0**-44
"""Each rounded value is moved by up to this fraction, to learn how much rounding can explain."""
_SLACK = 16
"""The sides may differ by this many times what the perturbations do to them."""
_TINY, _HUGE = 1e-290, 1e290
"""Beyond these, a float64 value is too near underflow or overflow to be perturbed and compared."""
_NEAR_POLE = 1e9
"""A larger value that the perturbations move by half is taken to be at a pole."""
_MOST_PHASE_DRIFT = 0.01
"""Where rounding moves its operand further, a function that rises and falls may take any value."""
_MOST_PARTS = 128
"""More nodes than both sides of a rule and its conditions can have."""


@dataclass(frozen=True)
class Counterexample:
    """Inputs at which the two sides of a rule differ."""

    inputs: dict[str, object]
    dtype: str
    left: object
    right: object
    note: str = ""

    def __str__(self) -> str:
        at = ", ".join(f"{name} = {value}" for name, value in self.inputs.items())
        note = f" ({self.note})" if self.note else ""
        place = f"at {at} in {self.dtype}" if at else f"in {self.dtype}"
        return f"{place}, the left side is {self.left} and the right side is {self.right}{note}"


class _Side(NamedTuple):
    """The value of one part of a rule at every point."""

    value: Array
    """The first run is as NumPy has it; later ones are nudged."""
    defined: Array
    """No operation on the way left its domain."""
    out_of_range: Array
    """Something on the way overflowed or underflowed, so the real value is unknown."""


@functools.lru_cache(maxsize=1024)
def refute(rule: Rule) -> Counterexample | None:
    """The simplest counterexample found, or None."""
    for trial in _trials(rule):
        if trial.wrong.any():
            return _simplest(trial, rule)
    return None


def points_tested(rule: Rule) -> int:
    """How many sample points meet the rule's conditions."""
    return sum(int(trial.tested.sum()) for trial in _trials(rule))


@functools.lru_cache(maxsize=1024)
def vetted(rule: Rule) -> Rule:
    """The rule with whatever conditions it needs so as not to hide a NaN. A false rule raises.

    `x - x -> 0` is true over the reals, but `x` may stand for `log(-1)`, so it gains `finite(x)`.
    """
    if counterexample := refute(rule):
        raise AlgsimpError(
            f"{rule.place}: the rule {rule.name} is false at the tier {rule.tier}: {counterexample}"
        )
    if not _trial_hiding_nan(rule):
        return rule
    added = list(dict.fromkeys(_domain(rule.left)))
    if trial := _trial_hiding_nan(_requiring(rule, added)):
        example = _simplest(trial._replace(wrong=trial.hidden), rule)
        raise AlgsimpError(f"{rule.place}: the rule {rule.name} needs a condition for its domain: {example}")
    for condition in added[::-1]:
        if not _trial_hiding_nan(_requiring(rule, fewer := [other for other in added if other != condition])):
            added = fewer
    return _requiring(rule, added)


def _trial_hiding_nan(rule: Rule) -> Trial | None:
    """A trial in which the rule turns a NaN into a number, if there is one."""
    return next((trial for trial in _trials(rule) if trial.hidden.any()), None)


def _requiring(rule: Rule, added: list[Condition]) -> Rule:
    """The rule with more conditions.

    It becomes `partial`, so that they may be assumed, unless that would let its own conditions be assumed
    too.
    """
    tier = rule.tier if any(predicate.assumable for predicate, _ in rule.conditions) else "partial"
    return dataclasses.replace(rule, tier=tier, conditions=(*rule.conditions, *added))


def _domain(pattern: Node) -> Iterator[Condition]:
    """Conditions under which every operation gives a number, the most telling first."""
    parts = [node for node in walk([pattern]) if node.op != "constant"]
    for node in parts:
        low, high = node.operator.domain
        found = [Predicate(name, end) for name, end in ((">=", low), ("<=", high)) if abs(end) < np.inf]
        found += [Predicate("!=", pole) for pole in node.operator.poles]
        if node.op == "power":
            found += [NOT_NEGATIVE, NON_ZERO]
        yield from (Condition(predicate, node.args[0]) for predicate in found if node.args[0] in parts)
        if (divisor := node.operator.divisor) is not None and node.args[divisor] in parts:
            yield Condition(NON_ZERO, node.args[divisor])
    yield from (Condition(FINITE, node) for node in parts if node.dtype != BOOL and node is not pattern)


def _trials(rule: Rule) -> Iterator[Trial]:
    """The rule's trials in each dtype. Integers are compared bit for bit at every tier."""
    for dtype in _DTYPES:
        over_reals = dtype.kind in "fc" and rule.tier != "exact"
        if dtype.kind not in rule.kinds or (over_reals and dtype.char not in "dD"):
            continue
        if rule.is_tensor:
            yield from tensor_trials(rule, dtype, over_reals)
        else:
            for layout in layouts(rule):
                with np.errstate(all="ignore"):
                    trial = _trial(rule, sample(rule, dtype, layout), over_reals)
                if trial:
                    yield trial


def _trial(rule: Rule, points: Sample, over_reals: bool) -> Trial | None:
    """Compares the sides on one sample. None if the left side cannot occur in the sample's dtype."""
    sides = _evaluated(rule, points, over_reals) if points.size else {}
    literals = [node.number for node in walk([rule.left]) if node.op == "constant" and node.dtype != BOOL]
    if rule.left not in sides or (
        points.dtype.kind in "iu"
        and any(literal(number, points.dtype).number != number for number in literals)
    ):
        return None
    fold, left = points.layout.anywhere, sides[rule.left]
    allowed = np.ones(points.size, bool)
    for predicate, subject in rule.conditions:
        if subject.op != "input" or predicate.name == "exponential":
            for part in walk([subject]) if predicate.name == "exponential" else [subject]:
                allowed &= ~fold(~admits(predicate, sides[part].value[..., :1, :]))
    if (right := sides.get(rule.right)) is None:
        missing = np.full(left.value.shape, f"not defined on {points.dtype}")
        return Trial(points, left.value, missing, allowed, allowed, allowed)
    if over_reals:
        tested, wrong, hidden = _over_reals(left, right, points, both_ways=rule.tier == "real")
    else:
        tested = ~fold(~left.defined)
        same = same_bits(left.value, right.value)
        wrong, hidden = tested & fold(~(same & right.defined)), np.zeros((), bool)
    return Trial(points, left.value, right.value, tested & allowed, wrong & allowed, hidden & allowed)


def _over_reals(left: _Side, right: _Side, points: Sample, *, both_ways: bool) -> tuple[Array, Array, Array]:
    """The points that were tested, those that are wrong, and those that hide a NaN, allowing for rounding."""
    first, second = (side.value[..., :1, :] + 0.0 for side in (left, right))
    allowance, unsure = np.zeros(()), left.out_of_range | right.out_of_range
    for value, plain in ((left.value, first), (right.value, second)):
        drift = abs(value - plain).max(-2, keepdims=True)
        allowance = allowance + drift
        unsure = unsure | (np.isfinite(plain) & (abs(plain) > _NEAR_POLE) & (drift > abs(plain) / 2))
        unsure = unsure | (np.isfinite(value) != np.isfinite(plain)).any(-2, keepdims=True)
    differ = ~unsure & ~((abs(first - second) <= _SLACK * allowance) & np.isfinite(first - second))
    promised = (left.defined | right.defined if both_ways else left.defined) & ~unsure
    fold, real = points.layout.anywhere, np.ones(points.size, bool)
    for value in points.values.values():
        real &= ~fold(~np.isfinite(value))
    return (
        real & fold(promised),
        real & fold(promised & differ),
        points.unguarded & fold(differ & np.isfinite(second)),
    )


@functools.cache
def _nudges() -> Array:
    """For each node, a factor for each run. The runs after the first come in opposite pairs."""
    steps = np.random.default_rng(0).uniform(-1, 1, (_MOST_PARTS, 3, 1))
    steps += np.sign(steps) / 8
    return np.asarray(1 + _NUDGE * np.concatenate([0 * steps[:, :1], steps, -steps], 1))


def _evaluated(rule: Rule, points: Sample, over_reals: bool) -> dict[Node, _Side]:
    """The value of each part of the rule, but for those that NumPy cannot compute in the dtype."""
    sides: dict[Node, _Side] = {}
    yes, no = np.ones((1, 1), bool), np.zeros((1, 1), bool)
    for node, nudge in zip(rule.parts, _nudges(), strict=False):
        dtype = dtype_of(node, points.dtype)
        if node.op == "input":
            value = points.values[node]
            sides[node] = _Side(value, np.isfinite(value) if over_reals else yes, no)
        elif node.op == "constant":
            value = literal(node.number, dtype).value.reshape(1, 1)
            is_rounded = over_reals and not _is_short(value).all() and abs(node.number) < _HUGE
            sides[node] = _Side(_perturbed(value, nudge - 1) if is_rounded else value, yes, no)
        elif all(arg in sides for arg in node.args):
            operands = [sides[arg] for arg in node.args]
            try:
                side = _applied(node, operands, dtype, points.layout)
            except TypeError:
                continue
            if side.value.dtype == dtype:
                sides[node] = _as_real(node, side, operands, nudge) if over_reals else side
    return sides


def _applied(node: Node, operands: list[_Side], dtype: DType, layout: Layout) -> _Side:
    """The operation on its operands' values, as NumPy computes it."""
    values = [operand.value for operand in operands]
    defined = functools.reduce(np.logical_and, [operand.defined for operand in operands])
    out_of_range = functools.reduce(np.logical_or, [operand.out_of_range for operand in operands])
    if node.operator.kind == "reduction":
        reduce = functools.partial(layout.reduce, keepdims=node.attr("keepdims"))
        return _Side(
            reduce(node.operator.evaluate, values[0]), reduce(np.all, defined), reduce(np.any, out_of_range)
        )
    if node.op == "where" and dtype.kind in "fc":
        defined = operands[0].defined & np.where(
            values[0][..., :1, :], operands[1].defined, operands[2].defined
        )
    elif node.op == "power" and dtype.kind == "i":  # NumPy raises on a negative exponent
        defined, values[1] = defined & (values[1] >= 0), np.maximum(values[1], 0)
    value = values[0].astype(dtype) if node.op == "astype" else compute(node, values)
    return _Side(value, defined, out_of_range)


def _as_real(node: Node, side: _Side, operands: list[_Side], nudge: Array) -> _Side:
    """The node's value as a real number: marked where it left the range, perturbed where it rounded."""
    value, defined, out_of_range = side
    plain = value[..., :1, :]
    record = node.operator
    if not _is_rounded(node):
        return (
            side
            if node.operator.kind != "elementwise"
            else _Side(value, defined & _is_number(node, plain), out_of_range)
        )
    args = [operand.value[..., :1, :] for operand in operands]
    size = abs(plain)
    if node.operator.kind == "reduction":
        lost = (size == np.inf) & defined | ((size < _TINY) & (node.op == "prod"))
    else:
        ordinary = functools.reduce(np.logical_and, [np.isfinite(arg) & (arg != 0) for arg in args])
        for pole in node.operator.poles:
            ordinary = ordinary & (args[0] != pole)
        can_underflow = record.underflows and (record.zeros is None or not record.zeros or record.keeps_zero)
        can_underflow &= node.op not in SUMS
        lost = ordinary & ((size > _HUGE) | (size < _TINY) & ((size > 0) | can_underflow))
        lost = lost | _is_ill_conditioned(node, operands)
    # Each element is perturbed differently, or a difference of two of them would seem exact.
    apart = np.resize([1, -1, -0.5, 0.7, -0.8], (*value.shape[:-2], 1, 1))
    nudged = _perturbed(value, (nudge - 1) * apart)
    if not record.rounds:
        is_exact = functools.reduce(np.logical_and, map(_is_short, (plain, *args)))
        nudged = np.where(is_exact, value, nudged)
    return _Side(nudged, defined & np.isfinite(plain), out_of_range | lost)


def _is_rounded(node: Node) -> bool:
    """Whether the operation's result can differ from its value over the reals."""
    record = node.operator
    if node.dtype == BOOL or node.op == "astype":
        return False
    return record.rounds or (
        record.kind == "elementwise" and not record.step and (not record.exact or node.is_complex)
    )


def _is_ill_conditioned(node: Node, operands: list[_Side]) -> Array:
    """Where rounding has left too few digits of a divisor, or of a phase, to say anything of the result."""
    record = node.operator
    value = operands[record.divisor or 0].value
    drift = abs(value - value[..., :1, :]).max(-2, keepdims=True)
    if record.divisor is not None:
        return np.asarray((drift > abs(value[..., :1, :]) / 2) & (value[..., :1, :] != 0))
    return np.asarray(
        (record.rounds and record.arity == 1 and (node.is_complex or not record.slope))
        & (drift > _MOST_PHASE_DRIFT)
    )


def _perturbed(value: Array, fraction: Array) -> Array:
    """The value, changed by a small fraction.

    A complex value also turns, unless it lies on an axis, where the sign of zero picks a side of a cut.
    """
    if value.dtype.kind != "c":
        return np.asarray(value * (1 + fraction))
    scaled = np.empty(np.broadcast_shapes(value.shape, fraction.shape), value.dtype)
    scaled.real, scaled.imag = value.real * (1 + fraction), value.imag * (1 + fraction)
    return np.where(
        (value.real == 0) | (value.imag == 0) | (fraction == 0), scaled, scaled * (1 + 1j * fraction)
    )


def _is_number(node: Node, value: Array) -> Array:
    """Where an unrounded operation gives a number. Only a step can fail to, on operands that are numbers."""
    return np.isfinite(value) if node.operator.step else np.ones((), bool)


def _is_short(value: Array) -> Array:
    """Where a value is a small multiple of 1/64. Arithmetic among such numbers does not round."""
    return np.asarray((np.rint(value * 64) == value * 64) & (abs(value) < 1e6))


def _simplest(trial: Trial, rule: Rule) -> Counterexample:
    """The wrong point of a trial that is easiest to read."""
    points = trial.sample
    at = int(np.argmin(np.where(trial.wrong, points.complexity, np.inf)))

    def shown(value: Array) -> object:
        return value[..., 0, at % value.shape[-1]].tolist()

    inputs = {
        node.name: shown(value)
        for node, value in sorted(points.values.items(), key=lambda item: item[0].name)
    }
    note = str(points.layout)
    if points.dtype.kind in "iu" and rule.tier != "exact":
        note = "; ".join(filter(None, [note, "integers must be exact at every tier"]))
    return Counterexample(inputs, points.dtype.name, shown(trial.left), shown(trial.right), note)
