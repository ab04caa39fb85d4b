import math
from fractions import Fraction

import numpy as np
import pytest

from algsimp.ir.closed_forms import ClosedForm, Factor, closed_form, short_decimal

PI = Factor(base="pi")


@pytest.mark.parametrize("kind", [np.float64, np.float32])
@pytest.mark.parametrize(
    ("value", "form"),
    [
        (1 / 3, ClosedForm(Fraction(1, 3))),
        (-1 / 5040, ClosedForm(Fraction(-1, 5040))),
        (math.pi / 180, ClosedForm(Fraction(1, 180), PI)),
        (180 / math.pi, ClosedForm(Fraction(180), PI, True)),
        (math.sqrt(3) / 2, ClosedForm(Fraction(1, 2), Factor("sqrt", 3))),
        (1 / math.sqrt(2 * math.pi), ClosedForm(Fraction(1), Factor("sqrt", 2, "pi"), True)),
        (1 / math.log(2), ClosedForm(Fraction(1), Factor("log", 2), True)),
        (math.sqrt(15 / math.pi) / 2, ClosedForm(Fraction(15, 2), Factor("sqrt", 15, "pi"), True)),
        (math.e, ClosedForm(Fraction(1), Factor(base="e"))),
    ],
)
def test_known_constants(kind, value, form):
    value = form.value if np.isclose(form.value, value, rtol=1e-15) else value  # as it is printed
    assert closed_form(kind(value)) == form
    assert kind(form.value) == kind(value)


def test_the_tolerance_is_counted_in_ulps():
    near = np.nextafter(np.nextafter(1 / 3, 1), 1)
    assert closed_form(near, 1) is None
    assert closed_form(near, 2) == ClosedForm(Fraction(1, 3))
    assert short_decimal(np.float64(0.1 + 0.2)) is None
    assert short_decimal(np.float64(0.1 + 0.2), 1) == 0.3


@pytest.mark.parametrize(("kind", "most"), [(np.float64, 0), (np.float32, 10)])
def test_arbitrary_floats_have_none(kind, most):
    values = [*np.random.default_rng(0).lognormal(0, 3, 1000), 0.0, np.inf, np.nan, 1e-30]
    assert sum(closed_form(kind(value)) is not None for value in values) <= most
