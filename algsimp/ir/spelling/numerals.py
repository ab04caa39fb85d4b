"""Numbers as people write them: 0.3, 1/3, pi/180 or 1/273.15, with long digits as a last resort."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from algsimp.ir.closed_forms import ClosedForm, Factor, closed_form, is_within, short_decimal
from algsimp.ir.node import Node
from algsimp.ir.spelling.phrases import ATOM, POWER, PRODUCT, SUM, UNARY, Phrase

Qualifier = Callable[[str], str]
"""Spells the name of a number or a function, such as "pi" or "sqrt"."""

_MOST_DIVISORS = 32
"""Each literal is tried as a divisor of every long constant, so none is tried if a program has more."""
_PLAIN_DENOMINATOR = 12
"""A fraction with a denominator up to this is clearer than a quotient of the author's literals."""
_NUMERATOR_DIGITS = {8: 7, 4: 3, 2: 1}
"""The most digits in a numerator, by itemsize: few enough that a quotient seldom matches by chance."""


class Quotient(NamedTuple):
    """A short decimal over one of the author's literals."""

    numerator: float
    divisor: float

    @property
    def value(self) -> float:
        return self.numerator / self.divisor


def literals_of(nodes: Iterable[Node]) -> tuple[float, ...]:
    """The short decimals among a program's constants, which its folded constants may be divided by."""
    values = [_short_magnitude(node) for node in nodes if isinstance(node.number, float)]
    found = tuple(filter(None, dict.fromkeys(values)))
    return found if len(found) <= _MOST_DIVISORS else ()


@functools.lru_cache(maxsize=1024)
def _short_magnitude(constant: Node) -> float | None:
    return short_decimal(abs(constant.value.flat[0])) if math.isfinite(constant.number) else None


def short_form(
    value: np.floating, divisors: Iterable[float] = (), ulps: int = 0
) -> float | ClosedForm | Quotient | None:
    """The clearest short decimal or expression that lies within `ulps` of a finite, nonzero `value`."""
    if (decimal := short_decimal(value, ulps)) is not None:
        return decimal
    closed = closed_form(value, ulps)
    if closed and (closed.factor or closed.ratio.denominator <= _PLAIN_DENOMINATOR):
        return closed
    digits = _NUMERATOR_DIGITS[value.itemsize]
    for divisor in divisors:
        quotient = Quotient(float(f"{float(value) * divisor:.{digits}g}"), divisor)
        if is_within(quotient.value, value, ulps):
            return closed if closed and _is_whole(quotient) else quotient
    return closed


def _is_whole(quotient: Quotient) -> bool:
    return quotient.numerator.is_integer() and quotient.divisor.is_integer()


def expression(value: np.floating, divisors: Iterable[float], qualify: Qualifier) -> Phrase:
    """A Python expression that gives exactly `value` in its own dtype, and is short if any is.

    It may be a quotient by one of the author's literals, which are `divisors`, or the logarithm of one.
    """
    form = short_form(value, divisors) if value and np.isfinite(value) else None
    if isinstance(form, Quotient):
        return Phrase("/".join(repr(part).removesuffix(".0") for part in form), PRODUCT, True)
    if isinstance(form, ClosedForm) and (form.factor or form.ratio.denominator > 1):
        return _closed(form, qualify)
    for literal in divisors if form is None and value else ():
        if type(value)(math.log(literal)) == value == type(value)(np.log(literal)):
            return Phrase(f"{qualify('log')}({literal!r})", ATOM, True)
    return digits(value, qualify)


def _closed(form: ClosedForm, qualify: Qualifier) -> Phrase:
    sign, (p, q) = "-" * (form.ratio < 0), abs(form.ratio).as_integer_ratio()
    if form.factor is None:
        return Phrase(f"{sign}{p}/{q}", PRODUCT, True)
    factor = _factor(form.factor, qualify)
    if form.divides:
        return Phrase(f"{sign}{p}/" + (factor.text if q == 1 else f"({q}*{factor.text})"), PRODUCT, True)
    text = sign + f"{p}*" * (p != 1) + factor.text + f"/{q}" * (q != 1)
    return Phrase(text, PRODUCT if p * q != 1 else UNARY if sign else factor.binding, True)


def _factor(factor: Factor, qualify: Qualifier) -> Phrase:
    parts = [str(factor.multiple)] * (factor.multiple != 1) + [qualify(x) for x in [factor.base] if x]
    if factor.function == "square":
        return Phrase(f"{parts[0]}**2", POWER)
    return Phrase(f"{qualify(factor.function)}({'*'.join(parts)})" if factor.function else parts[0])


def digits(value: np.generic | int, qualify: Qualifier) -> Phrase:
    """A Python literal with the fewest digits that give `value` back in its own dtype."""
    if isinstance(value, np.complexfloating):
        return _complex(value, qualify)
    if not isinstance(value, np.floating):
        text = str(value)
    elif not math.isfinite(exact := float(value)):
        text = "-" * (math.copysign(1, exact) < 0) + qualify(repr(abs(exact)))
    else:
        short = float(np.format_float_scientific(value)) if value.itemsize < 8 else exact
        text = repr(short if type(value)(short) == value else exact)
    return Phrase(text, UNARY if text[0] == "-" else ATOM, True)


def _complex(value: np.complexfloating, qualify: Qualifier) -> Phrase:
    """The shortest spelling that Python reads with the same signs of zero."""
    real, imag = (digits(part, qualify).text for part in (value.real, value.imag))
    if np.isfinite(value):
        a, b = float(real), complex(0, abs(float(imag)))
        first, second = real.removesuffix(".0"), imag.lstrip("-").removesuffix(".0") + "j"
        for text, binding, read in (
            (second, ATOM, b),
            (f"-{second}", UNARY, -b),
            (f"{first} + {second}", SUM, complex(a + 0.0, b.imag)),
            (f"{first} - {second}", SUM, complex(a + 0.0, 0.0 - b.imag)),
        ):
            if type(value)(read).tobytes() == value.tobytes():
                return Phrase(text, binding, True)
    return Phrase(f"complex({real}, {imag})", ATOM, True)
