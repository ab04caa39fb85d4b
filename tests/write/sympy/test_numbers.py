import pytest
import sympy as sp

import algsimp

x, y = sp.symbols("x y")


@pytest.mark.parametrize(
    "expression",
    [
        sp.pi * x / 180 + y / 3 + sp.sqrt(2) * x * y,
        x / 4 + y / 10,
        sp.exp(-(x**2) / 2) / sp.sqrt(2 * sp.pi),
        sp.sqrt(3) * sp.pi * x / 7 + sp.sqrt(47) * sp.EulerGamma * y,
        sp.gamma(sp.Rational(1, 3)) * x / 5 + sp.GoldenRatio * y,
        sp.pi * x + x + x / 4,
        x * sp.Rational(2**70, 3**44),
        sp.log(x) / sp.log(7),
        3**x + x - sp.sqrt(3) - sp.log(2) / 2 + 1,
        sp.I * sp.pi * x / 3 + sp.sqrt(-2),
    ],
    ids=str,
)
def test_exact_numbers_stay_exact(expression):
    answer = algsimp.simplify(expression).to_sympy()
    assert not answer.has(sp.Float) and sp.expand(answer - expression) == 0


def test_a_float_stays_a_float_beside_a_fraction():
    assert algsimp.simplify(0.3 * x + y / 4).to_sympy() == 0.3 * x + y / 4
    assert algsimp.simplify("0.1*x + 0.2*x").to_sympy() == 0.3 * x


def test_text_with_no_decimal_is_exact():
    assert algsimp.simplify("x/4 + y*pi/180").to_sympy() == x / 4 + y * sp.pi / 180
    assert algsimp.simplify("0.25*x").to_sympy() == 0.25 * x


def test_an_arbitrary_float_keeps_its_digits():
    assert (
        float(algsimp.simplify(sp.sqrt(47) * y + 0.8371649205718243 * x).to_sympy().coeff(x))
        == 0.8371649205718243
    )


def test_numbers_come_back_from_float32():
    expression = sp.sqrt(47) * x + 0.8371649205718243 * y
    assert (
        algsimp.simplify(expression, dict.fromkeys("xy", algsimp.Spec(3, "float32"))).to_sympy() == expression
    )
