import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import algsimp
from algsimp import AlgsimpError, Budget, Spec
from algsimp.ir.node import count_uses
from algsimp.rewrite.cost import elements

TANGLED = "u = exp(x)*exp(y)\n(log(u) + u, u/exp(y) + x*y*u, sin(x + y)*x**1.5 + x*y, x - x)"
TANGLED_INPUTS = {"x": Spec((5, 4), range=(0.5, 2)), "y": Spec((4,), range=(0.5, 2))}
SHAPES = {"a": (6, 5), "b": (6, 5), "c": (6, 1), "d": (5,), "s": (), "t": ()}


def bracketed(parts, symbol, generator):
    parts = generator.sample(parts, len(parts))
    while len(parts) > 1:
        at = generator.randrange(len(parts) - 1)
        parts[at : at + 2] = [f"({parts[at]} {symbol} {parts[at + 1]})"]
    return parts[0]


@settings(max_examples=120, derandomize=True, deadline=None)
@given(
    st.lists(
        st.lists(st.sampled_from([*SHAPES, "2", "sin(a)"]), min_size=1, max_size=4), min_size=1, max_size=5
    )
)
def test_order_and_bracketing_do_not_matter(terms):
    """Unless the brackets make a part occur twice: sharing that the author typed may win."""
    answers = set()
    for generator in map(random.Random, range(6)):
        text = bracketed([bracketed(term, "*", generator) for term in terms], "+", generator)
        result = algsimp.simplify(text, SHAPES)
        uses = count_uses(result.original.nodes(), result.original.outputs)
        if all(count == 1 for node, count in uses.items() if node.op in ("add", "multiply")):
            answers.add(result.cost_after)
    assert len(answers) <= 1


def test_every_process_gives_the_same_answer():
    inputs = "dict(x=Spec((5, 4), range=(0.5, 2)), y=Spec((4,), range=(0.5, 2)))"
    script = f"from algsimp import *; print(simplify({TANGLED!r}, {inputs}))"
    for seed in ("1", "2"):
        printed = subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}, text=True
        )
        assert printed.strip() == str(algsimp.simplify(TANGLED, TANGLED_INPUTS))


def test_earlier_searches_and_other_threads_have_no_say():
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: str(algsimp.simplify(TANGLED, TANGLED_INPUTS)), range(24)))) == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::RuntimeWarning")
def test_a_forked_child_can_search():
    wanted = str(algsimp.simplify(TANGLED, TANGLED_INPUTS))
    if (child := os.fork()) == 0:
        os._exit(str(algsimp.simplify(TANGLED, TANGLED_INPUTS)) != wanted)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    ("budget", "reason"),
    [
        (Budget(iterations=1), "iteration limit"),
        (Budget(nodes=5), "node limit"),
        (Budget(seconds=0), "time limit"),
    ],
)
def test_a_spent_budget_gives_the_best_so_far_and_the_reason(budget, reason):
    result = algsimp.simplify(TANGLED, TANGLED_INPUTS, budget=budget)
    assert result.answer.stop_reason == reason
    assert result.cost_after <= result.cost_before


def test_explosive_rules_are_held_back():
    rules = (
        "real a: (x + y) + z <-> x + (y + z)\nreal d: x*(y + z) <-> x*y + x*z\nreal m: (x*y)*z <-> x*(y*z)"
    )
    text = " * ".join(f"(a{k} + b{k} + c{k} + d{k})" for k in range(6))
    result = algsimp.simplify(text, rules=rules, mode="fast", budget=Budget(iterations=50))
    assert result.answer.stop_reason in ("match limit", "node limit")


def test_with_everything_off_nothing_is_rewritten():
    result = algsimp.simplify("x*1 + log(1 + x)*x*x + ones(3)", {"x": (3,)}, rules="none")
    assert str(result) == str(algsimp.simplify(str(result), {"x": (3,)}, rules="none"))
    assert result.cost_after == result.cost_before


def test_a_users_cost_decides():
    def dear_products(node):
        return elements(node) * (100 if node.op in ("multiply", "square") else 1)

    assert str(algsimp.simplify("x**5", cost=dear_products)) == "x**5"
    with pytest.raises(AlgsimpError, match="not negative"):
        algsimp.simplify("x**5", cost=lambda node: -1)


def test_a_failed_accuracy_check_takes_back_only_the_rule_at_fault():
    rules = ["default", "real half_angle: 2*sin(x)**2 -> 1 - cos(2*x)"]

    def dear_sines(node):
        return elements(node) * (100 if node.op == "sin" else node.operator.cost)

    result = algsimp.simplify("2*sin(x)**2 * log(exp(y)*exp(z))", rules=rules, cost=dear_sines)
    assert "cos" not in str(result)
    assert "exp" not in str(result)


@pytest.mark.parametrize("mode", ["safe", "fast"])
def test_an_unsound_rule_is_named(mode):
    rules = ["default", "real wrong: sin(x)**2 + cos(x)**2 -> 2\nreal also: cos(x)**2 + sin(x)**2 -> 1"]
    with pytest.raises(AlgsimpError, match=r"rule (wrong|also) is"):
        algsimp.simplify("sin(x)**2 + cos(x)**2", rules=[*rules, "-steps"], mode=mode)


def test_ten_thousand_products_of_ten_inputs_are_fifty_five():
    generator = random.Random(0)
    text = ", ".join(f"x{generator.randrange(10)}*x{generator.randrange(10)}" for _ in range(10_000))
    program = algsimp.simplify(f"({text})").program
    assert sum(bool(node.args) for node in program.nodes()) == 55


def test_a_long_flat_sum_is_collected():
    result = algsimp.simplify(" + ".join(f"x{k % 3}" for k in range(20_000)))
    assert str(result) in ("6667*(x0 + x1) + 6666*x2", "6666*x2 + 6667*(x0 + x1)")


def test_large_programs_are_saturated_by_region():
    result = algsimp.simplify("t = x\n" + "t = sin(log(exp(t)))*y\n" * 1200 + "t")
    assert "log" not in str(result)
    x = y = np.array([0.9, 1.3])
    for _ in range(1200):
        x = np.sin(x) * y
    scope = {}
    exec(result.source(), scope)
    np.testing.assert_allclose(scope["simplified"](y, y), x)


@pytest.mark.parametrize("shape", [(2, 5), (2, 2)])
def test_a_scalar_that_leaves_a_reduction_brings_no_shape_along(shape):
    text = "u = 2.0*n + 3\nzero = u/u - u/u\nmax(exp(zero), axis=-1), zero - zero"
    result = algsimp.simplify(text, {"n": Spec(shape, "uint64")}, mode="fast")
    assert result(np.ones(shape, "uint64"))[0].tolist() == [1, 1]


@pytest.mark.parametrize("mode", ["exact", "safe"])
def test_a_scalar_power_beside_the_same_ufunc(mode):
    result = algsimp.simplify("u = minimum(y, y)\nu**y * u**u", {"y": ()}, mode=mode)
    assert result(np.array(2.0)) == 16


def test_a_rule_that_only_drops_an_operator_applies():
    assert str(algsimp.simplify("abs(erfc(x))", rules="real drop: abs(erfc(x)) -> erfc(x)")) == "erfc(x)"


@pytest.mark.parametrize(
    "extractor",
    [lambda choices: None, lambda choices: {}, lambda choices: dict.fromkeys(range(99), choices.start[0])],
)
def test_an_extractor_must_return_a_program(extractor):
    with pytest.raises(AlgsimpError, match="extractor"):
        algsimp.simplify("exp(a)*exp(b) + a", extractor=extractor)


def test_fast_mode_keeps_the_shift_of_an_exponential_that_the_normal_forms_made():
    result = algsimp.simplify("softmax(x + 4), exp(x + 4)", {"x": Spec((5,), "float32")}, mode="fast")
    with np.errstate(all="ignore"):
        shares, _ = result(np.linspace(100, 101, 5, dtype="float32"))
    assert shares.sum() == pytest.approx(1, rel=1e-5)


@pytest.mark.parametrize("text", ["sqrt(diag(A @ B))", "log(diag(C - A @ B))", "sqrt(A @ B)[-1]"])
@np.errstate(all="ignore")
def test_a_call_is_finite_where_a_product_that_cancels_is_in_numpy(text):
    A, B = np.random.default_rng(0).normal(size=(2, 60, 60))
    rows = A[-1:] if "[-1]" in text else A
    B -= rows.T * ((rows * B.T).sum(1) / (rows * rows).sum(1))
    values = {"A": A, "B": B, "C": np.zeros_like(A)}
    result, want = algsimp.simplify(text, values), eval(text, vars(np), values)
    assert result.cost_after < result.cost_before / 2
    assert np.isfinite(result(**values)[np.isfinite(want)]).all()
