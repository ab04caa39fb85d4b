import numpy as np
import pytest

from algsimp.ir.interpret import interpret
from algsimp.ir.program import Spec
from algsimp.read.text.reader import read_text
from algsimp.testing.rounding import ProgramRounding


def explains(text, have, **values):
    arrays = {name: np.array([x]) for name, x in values.items()}
    program = read_text(text, {name: Spec((1,), x.dtype) for name, x in arrays.items()})
    with np.errstate(all="ignore"):
        rounding = ProgramRounding(lambda x: interpret(program, x), arrays, program)
    return rounding.explains(0, np.full(1, have, program.outputs[0].dtype)).all()


@pytest.mark.parametrize(
    ("text", "x"),
    [
        ("log(exp(cosh(x)**2 - sinh(x)**2))", np.float32(31.7)),
        ("sin(x)**2 + cos(x)**2", -3.5e26 + 41.7j),
        ("sin(x)**2 + cos(x)**2", 1 + 1e25j),
        ("1 + 1e16*sin(x - pi)", np.pi + 4e-16),
    ],
)
def test_the_true_value_passes_where_numpy_has_no_digit_of_it(text, x):
    assert explains(text, 1, x=x)


@pytest.mark.parametrize(
    ("text", "x"),
    [
        ("log(exp(cosh(x)**2 - sinh(x)**2))", np.float32(0.7)),
        ("sin(x)**2 + cos(x)**2", 3 + 0.5j),
        ("sqrt(x*x - x) + 1", 1.0),
        ("1 + 1e16*sin(x - 3)", 3.0),
    ],
)
def test_a_small_error_fails_elsewhere_and_on_the_edge_of_a_domain(text, x):
    assert not explains(text, 1.01, x=x)
