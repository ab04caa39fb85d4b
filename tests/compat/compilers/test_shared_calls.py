"""The forms that save calls of `power`, against NumPy's own on every kind of operand."""

import numpy as np
import pytest

from algsimp import Spec
from algsimp.answer import Answer
from algsimp.compat.compilers.shared_calls import with_shared_calls
from algsimp.ir.interpret import interpret
from algsimp.read.text.reader import read_text


def shared(text, dtype="float64"):
    program = read_text(text, dict.fromkeys(set("xy") & set(text.replace("exp", "")), Spec(["n"], dtype)))
    return program, with_shared_calls(Answer(program, program, 0, 0)).program


def calls(program):
    return sum(node.op == "power" for node in program.nodes())


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("x**y, x**(y - 1)", 1),
        ("x**2.25*y, x**1.25", 1),
        ("x**0.25*y, x**-0.75", 1),
        ("x**y, x**(y - 1), x**(y - 1 - 1)", 2),
        ("x**1.5, x**2.5, x**-3.5, power(y, -0.5)", 0),
    ],
)
@np.errstate(all="ignore")
def test_powers_keep_their_values(text, left, dtype):
    info = np.finfo(dtype)
    sizes = np.array(
        [0, info.tiny, 1e-20, 1e-6, 0.3, 1, 1.75, 10, 1e6, 1e20, info.max, np.inf, np.nan], dtype
    )
    exponents = np.array([0, 0.25, 0.5, 0.875, 1, 1.125, 2, 3, 6.5, 15, 4 / info.eps, np.inf, np.nan], dtype)
    x, y = (grid.ravel() for grid in np.meshgrid([*sizes, *-sizes], [*exponents, *-exponents]))
    arrays = {"x": x, "y": y}
    written, new = shared(text, dtype)
    assert calls(new) == left
    for have, want in zip(interpret(new, arrays), interpret(written, arrays), strict=True):
        np.testing.assert_allclose(have, want, 4 * info.eps, info.tiny)


def test_a_power_of_a_power_is_shared_too():
    written, new = shared("p = x**y\np, x**(y - 1), (2*p)**y, (2*p)**(y - 1)")
    arrays = {"x": np.array([0.5, 3]), "y": np.array([0.25, 2.75])}
    assert calls(new) == 2
    np.testing.assert_allclose(interpret(new, arrays), interpret(written, arrays), 1e-14)


@pytest.mark.parametrize(
    "text",
    ["sqrt(8 - x**1.5)", "1/(x**y - 8), x**(y - 1)", "x**y, x**(y - 2)", "x**5.0, x**6.000000000000001"],
)
def test_powers_near_a_pole_and_unrelated_ones_stay(text):
    written, new = shared(text)
    assert new is written
