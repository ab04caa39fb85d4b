"""The text, the source and the kernels against NumPy, on random programs. tools/ runs far more of them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import algsimp
from algsimp import Spec
from algsimp.options import MODES
from algsimp.testing import programs
from algsimp.testing.generate import Example
from tools import campaign, fuzz
from tools.referee import first_fault


@pytest.mark.parametrize("mode", MODES)
@settings(max_examples=30, derandomize=True, database=None, deadline=None)
@given(example=programs(), seed=st.integers(0, 1000))
def test_random_programs_keep_the_contract(mode, example, seed):
    assert first_fault(example, mode, seed) is None


def test_a_slice_of_the_campaign():
    assert not [fault for seed in range(300) if (fault := campaign.trial(seed, calls=seed % 10 == 0))]


@pytest.mark.parametrize(
    ("text", "answer", "mode", "part"),
    [
        ("sqrt(x*x)", "x", "fast", "text"),
        ("x + 0.0", "x", "exact", "text"),
        ("sqrt(x)*sqrt(x)", "x", "safe", "call"),
        ("(x - 0.1)*3", "x*3 - 0.1*3", "safe", "text"),
        ("floor(x/49)", "floor(x*(1/49))", "safe", "text"),
    ],
)
def test_the_referee_catches_a_wrong_answer(monkeypatch, text, answer, mode, part):
    simplify = algsimp.simplify
    monkeypatch.setattr(algsimp, "simplify", lambda _, inputs, mode: simplify(answer, inputs, mode=mode))
    faults = [first_fault(Example(text, {"x": Spec((70,))}), mode, seed) for seed in range(4)]
    assert {fault.part for fault in faults if fault} == {part}


@pytest.mark.parametrize(
    ("text", "answer", "is_right"),
    [
        ("exp(gammaln(x + 1) - gammaln(x))", "abs(x)", True),
        ("tan(arctan(x)) - x", "zeros_like(x)", True),
        ("exp(x + y - y)", "exp(x)", True),
        ("exp(x + y - y)", "exp(x)*exp(y)/exp(y)", False),
        ("sqrt(logit(sigmoid(x)))", "sqrt(x)", False),
        ("1/(x/49*49 - 1)", "1/(x - 1)", False),
    ],
)
def test_the_referee_asks_arbitrary_precision_where_long_double_is_absorbed(
    monkeypatch, text, answer, is_right
):
    simplify = algsimp.simplify
    monkeypatch.setattr(algsimp, "simplify", lambda _, inputs, mode: simplify(answer, inputs, mode="exact"))
    example = Example(text, dict.fromkeys("xy", Spec((70,))))
    assert is_right != any(first_fault(example, "safe", seed, calls=False) for seed in range(4))


def test_a_fault_is_minimised():
    example = Example("t0 = x*2 + y\nt1 = sin(t0) - y\nt1, t0", {name: Spec((3,)) for name in "xy"})
    smallest = campaign.minimised(example, lambda smaller: "sin" in smaller.text)
    assert smallest.text == f"sin({next(iter(smallest.inputs))})"
    assert len(smallest.inputs) == 1


def test_damaged_programs_are_refused_or_understood():
    accepted = [fuzz.check_program(fuzz.damaged_program(seed)) for seed in range(1500)]
    assert 50 < sum(accepted) < 1000


def test_damaged_rules_are_refused_or_run():
    accepted = [fuzz.check_rule(fuzz.damaged_rule(seed)) for seed in range(600)]
    assert 20 < sum(accepted) < 400


@pytest.mark.parametrize(
    ("text", "inputs", "mode"),
    [
        ("u = sqrt(exp(x @ x.T))\n(u, -0.5*(x/x * -1))", {"x": Spec((8, 0), "float32", (100, 101))}, "safe"),
        ("u = copysign(n @ n, n)\nu*u - u*u", {"n": Spec((272,), "uint8")}, "safe"),
        ("t = -abs(-0.0*z) + -abs(-0.0*z)\nlog(t/(t/t))", {"z": Spec((5,))}, "safe"),
        ("y @ w**0", dict.fromkeys("yw", Spec((37,), "float32")), "exact"),
    ],
)
def test_awkward_programs(text, inputs, mode):
    assert not [fault for seed in range(6) if (fault := first_fault(Example(text, inputs), mode, seed))]


@pytest.mark.parametrize(
    ("text", "assumes"), [("sum(x*w/sum(w))", True), ("sum(x*mean(w))", True), ("sum(2*x*exp(w))", False)]
)
def test_a_factor_that_may_be_nan_leaves_a_sum_only_if_it_has_terms(text, assumes):
    conditions = algsimp.simplify(text, {"x": ("N",), "w": ("N",)}).conditions
    assert ("no summed axis is empty" in conditions) == assumes
