import pytest

import algsimp
from algsimp.analysis.facts import FactTable
from algsimp.contract.feasibility import are_impossible
from algsimp.read.text.reader import read_text


@pytest.mark.parametrize(
    ("text", "impossible"),
    [
        ("y - y != 0,", True), ("x*(2*y - y - y) != 0,", True), ("sin(x)**2 + cos(x)**2 - 1 != 0,", True),
        ("y*x - x*y > 0,", True), ("-abs(x) > 0,", True), ("x > 0, -x > 0", True), ("x >= 1, x < 1", True),
        ("x - y != 0,", False), ("x >= 0, -x >= 0", True),
        ("x - 1000 > 0,", False), ("x - x.T != 0,", False),
        ("maximum(x - 9, 0) != 0,", False), ("exp(-9999*x) != 0,", False), ("y - y >= 0,", False),
    ],
)  # fmt: skip
def test_conditions(text, impossible):
    program = read_text(text)
    assert are_impossible(program.outputs, FactTable(program.inputs)) == impossible


@pytest.mark.parametrize(
    "text", ["x*(y - y)/(y - y)", "(2*y - y - y)/(2*y - y - y)", "exp(log(x) + log(-x))"]
)
def test_an_answer_never_rests_on_the_impossible(text):
    assert not algsimp.simplify(text).conditions
