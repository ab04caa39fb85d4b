"""The polynomial arithmetic, against SymPy's."""

import random
import subprocess
import sys
from fractions import Fraction

import pytest
import sympy

from algsimp.rewrite.polynomial.proposals.factors import cancelled, exact_quotient, factorise
from algsimp.rewrite.polynomial.proposals.polynomials import Polynomial, TooLargeError

SYMBOLS = sympy.symbols("x y")


def drawn(generator):
    """A polynomial of three terms, with no variable in all of them."""
    monomials = generator.sample([(1, 0), (0, 1), (1, 1), (2, 0), (0, 2)], 2)
    return Polynomial({key: generator.choice([1, -1, 2, Fraction(-1, 3)]) for key in [(0, 0), *monomials]})


def as_sympy(polynomial):
    return sympy.Poly.from_dict(dict(polynomial) or {(0, 0): 0}, SYMBOLS, domain="QQ")


@pytest.mark.parametrize("seed", range(20))
def test_agrees_with_sympy(seed):
    generator = random.Random(seed)
    a, b, c = (drawn(generator) for _ in range(3))
    assert as_sympy(a * b - c) == as_sympy(a) * as_sympy(b) - as_sympy(c)
    quotient, remainder = (a * b + c).divided(b)
    assert quotient * b + remainder == a * b + c
    assert exact_quotient(a * b, b) == a
    top, bottom = cancelled(a * c, (b * c).monic())
    assert top * (b * c).monic() == bottom * a * c
    assert as_sympy(top).gcd(as_sympy(bottom)).is_ground
    assert cancelled(a.scaled(3), (a * b).monic()) == (Polynomial.number(3 * a.leading, 2), b.monic())
    assert factorise((a * a).scaled(3), fully=False) == (3 * a.leading**2, {a.monic(): 2})
    assert max(factorise(a * a * b.scaled(3), fully=False)[1].values()) >= 2 or len(a * a * b) > 21


def test_a_product_stays_within_the_bounds():
    x = Polynomial.variable(0, 1)
    with pytest.raises(TooLargeError):
        x.times([x] * 20)


def test_sympy_is_not_imported_where_a_division_or_a_square_root_will_do():
    programs = [
        "(x - 1)/(x**2 - 1)",
        "x*x + 2*x*y + y*y",
        "a*cos(x) + a*y**2/(1 + y**2)",
        "1/x - 1/(x + 1)",
        "(x**2 - 1)/(x - 1)",
    ]
    script = f"import sys, algsimp; [*map(algsimp.simplify, {programs})]; sys.exit('sympy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
