import numpy as np
import pytest

import algsimp
from algsimp.analysis.domain import Domain
from algsimp.analysis.facts import FactTable
from algsimp.ir.interpret import interpret
from algsimp.read.text.reader import read_text

INPUTS = dict.fromkeys("xyz", (3, 3))


def known(program, value):
    """What the program's domain shows of the value's sign."""
    read = read_text(program, INPUTS)
    domain, [node] = Domain(read.outputs, FactTable(read.inputs)), read_text(value, INPUTS).outputs
    low = domain.facts[node].low
    return "> 0" if low > 0 else ">= 0" if low == 0 else "!= 0" if domain.is_nonzero(node) else ""


@pytest.mark.parametrize(
    ("program", "value", "fact"),
    [
        ("log(x) + abs(x)", "x", "> 0"),
        ("sqrt(x)*y", "x", ">= 0"),
        ("x**1.5", "x", ">= 0"),
        ("exp(log(x))", "x", ">= 0"),
        ("1/sqrt(x)", "x", "> 0"),
        ("z/(x*y)", "x", "!= 0"),
        ("log(x*y)", "x", "!= 0"),
        ("log(x*y) - log(y)", "x", "> 0"),
        ("sum(log(x)*y, axis=0)", "x", "> 0"),
        ("(log(x), abs(y))", "x", "> 0"),
        ("log(x).T + abs(x).T", "x", "> 0"),
    ],
)
def test_a_nan_that_must_reach_the_outputs_gives_a_fact(program, value, fact):
    assert known(program, value) == fact


@pytest.mark.parametrize(
    ("program", "value"),
    [
        ("where(x > 0, log(x), abs(x))", "x"),
        ("fmax(sqrt(x), 0) + abs(x)", "x"),
        ("(log(x) > 0) + abs(x)", "x"),
        ("(sqrt(x), abs(x))", "x"),
        ("log(x).T + abs(x)", "x"),
        ("log(x)[0] + abs(x)[1]", "x"),
        ("log(x) + sum(abs(x))", "x"),
        ("log(x)**y + abs(x)", "x"),
        ("x**y", "x"),
        ("1/(1/x + 1/y)", "x"),
        ("(log(x*y), sqrt(x*x*y*y))", "x*y"),
        ("(log(sum(x)), abs(sum(-x)))", "sum(x)"),
    ],
)
def test_a_nan_that_can_be_hidden_gives_none(program, value):
    assert not known(program, value)


@pytest.mark.parametrize("absorber", ["sort({})", "fmax({}, -9)", "nansum({})", "(y**3)**(1/3) + sort({})"])
@np.errstate(all="ignore")
def test_nothing_is_assumed_of_a_rewritten_node_whose_nan_has_a_meaning(absorber):
    result = algsimp.simplify(absorber.format("((y + 0)**3)**(1/3)"), {"y": algsimp.Spec((4,), "float32")})
    arrays = {"y": np.array([3, -2, 1, 4], "float32")}
    np.testing.assert_allclose(interpret(result.program, arrays), interpret(result.original, arrays), 1e-5)
