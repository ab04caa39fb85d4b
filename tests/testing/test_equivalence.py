import subprocess
import sys

import numpy as np
import pytest
import sympy

import algsimp
from algsimp import Spec
from algsimp.testing import assert_equivalent
from algsimp.testing.rounding import ulps_apart

PAIR = {"a": Spec((4, 3), "float32"), "b": Spec((3,), "float32")}


def complaint(*args, **options):
    with pytest.raises(AssertionError) as caught:
        assert_equivalent(*args, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("a*(b + 1)", "a*b + a"),
        ("log(1 + exp(a))", "logaddexp(a, 0)"),
        ("a*b/b", lambda a: a),
        (np.hypot, "sqrt(a*a + b*b)"),
        (lambda u, v: u - v, lambda *, b, a: -(b - a)),
        (lambda a: np.sort(a * 3), lambda a: np.sort(a / (1 / 3))),
        (sympy.sympify("a*(a + b)"), "a*a + a*b"),
        ("a + b, b > 0", lambda a, b: (b + a, -b < 0)),
    ],
)
def test_equivalent(one, other):
    assert_equivalent(one, other, PAIR, examples=50)


def test_a_result_on_any_data():
    text = "log(exp(a)*exp(b))*b/b"
    assert_equivalent(text, algsimp.simplify(text, PAIR), any_data=True, inputs=PAIR, examples=100)


def test_the_counterexample_is_small_and_described():
    message = complaint("sqrt(a*a) + b", "a + b", PAIR)
    assert "output 0, float32[4, 3], differs in 12 of 12 elements" in message
    assert "the first gives 1.0 and the second -1.0, 2.131e+09 ULPs apart" in message
    assert message.endswith("a: float32[4, 3] = all -1.0\nb: float32[3] = all 0.0")


@pytest.mark.parametrize(
    ("one", "other", "part"),
    [
        ("a/a", "float32(1)", "float32[4, 3] in the first, and float32[] in the second"),
        ("a", "a*float64(1)", "float32[4, 3] in the first, and float64[4, 3] in the second"),
        ("a, b", "a", "the first has 2 outputs"),
        ("a > 3.7", "a >= 3.7", "all 3.7"),
        ("log1p(a)", "log(1 + a)", "ULPs apart"),
        ("a", lambda a: a[7], "raises IndexError"),
    ],
)
def test_not_equivalent(one, other, part):
    assert part in complaint(one, other, PAIR)


def test_integers_wrap():
    assert "int8[1]" in complaint("n*3 // 3", "n", {"n": Spec(("N",), "int8")})
    assert_equivalent("n*3 // 3", "n", {"n": Spec(("N",), "int8", range=(-40, 40))}, examples=50)


def test_fixed_tolerances():
    assert_equivalent("x/3", "x*(1/3)", ulps=2, examples=50)
    assert "1 ULPs apart" in complaint("x/3", "x*(1/3)", ulps=0)
    assert "-0.0" in complaint("x + 0.0", "x", ulps=0)


def test_any_data_compares_what_is_not_finite():
    assert_equivalent("x*0", "zeros_like(x)", examples=50)
    assert "the first gives nan" in complaint("x*0", "zeros_like(x)", any_data=True)


def test_a_changed_argument_is_a_fault():
    def doubles_in_place(x):
        return np.multiply(x, 2, out=x)

    assert "the second changes its argument x" in complaint("2*x", doubles_in_place)
    assert "the first changes its argument x" in complaint(doubles_in_place, "2*x")


def test_comparing_nothing_is_an_error():
    assert "output 1 of the first is NaN or infinite" in complaint("a, sqrt(-1 - a*a)", "a, a", examples=20)
    assert "raises IndexError" in complaint(lambda a: a[9], "a", PAIR, examples=5)


def test_arguments_that_the_first_refuses_are_skipped():
    def checked_root(a):
        if (a < 0).any():
            raise ValueError("negative")
        return np.sqrt(a)

    assert_equivalent(checked_root, "sqrt(abs(a))", PAIR, examples=50)
    assert complaint(checked_root, "a", PAIR)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("log(sum(exp(a - max(a, axis=1, keepdims=True)), axis=1)) + max(a, axis=1)",
         "log(sum(exp(a - max(a)), axis=1)) + max(a)"),
        ("a/(sqrt(p) + 1e-10)", "a/sqrt(p + 1e-20)"),
        ("a/sqrt(p + 1e-12)", "a/(sqrt(p) + 1e-12)"),
        ("where(p < 1e-25, 0, a)", "where(p == 0, 0, a)"),
        ("clip(a, -250, 250)", "clip(a, -250, 251)"),
        ("a - mean(a, axis=0)", "a - a[0]"),
    ],
)  # fmt: skip
def test_subtle_faults_are_found(one, other):
    assert complaint(one, other, {"a": PAIR["a"], "p": Spec((3,), "float32", range=(0, 1))})


def test_products_may_be_regrouped_over_a_whole_range():
    inputs = dict.fromkeys("abc", Spec((8,), "float32", range=(0, 1)))
    assert_equivalent("a*b/(c + 1e-30)", "a/(c + 1e-30)*b", inputs)


def test_complex_values():
    z = {"z": Spec((5,), "complex64")}
    assert_equivalent(lambda a: np.exp(1j * a), lambda a: np.cos(a) + 1j * np.sin(a), PAIR, examples=50)
    assert_equivalent(lambda z: z * np.conj(z), lambda z: abs(z) ** 2 + 0j, z, examples=50)
    assert "ULPs apart" in complaint(lambda z: np.sqrt(z * z), lambda z: z, z)


def test_dicts_are_compared_by_key():
    def one(a, b):
        return {"sum": a + b, "parts": (a * 2, b)}

    assert_equivalent(one, lambda a, b: {"parts": (a + a, b), "sum": b + a}, PAIR, examples=20)
    assert "output 'parts'[1]" in complaint(one, lambda a, b: {"parts": (a + a, -b), "sum": b + a}, PAIR)
    assert "has the outputs" in complaint(one, lambda a, b: {"parts": (a + a, b), "total": b + a}, PAIR)


def test_an_oracle_of_higher_precision():
    def oracle(a):
        return np.tanh(a.astype(float)) / 3 + 1

    assert "float64[4, 3] in the first" in complaint(oracle, "tanh(a)/3 + 1", PAIR)
    assert_equivalent(oracle, "tanh(a)/3 + 1", PAIR, check_dtype=False, examples=50)
    assert complaint(oracle, "tanh(a)*0.3333 + 1", PAIR, check_dtype=False)


def test_pytorch_functions():
    torch = pytest.importorskip("torch")
    assert_equivalent("var(a, axis=1, ddof=1)", lambda a: torch.var(a, 1), PAIR, examples=50)
    assert_equivalent(lambda a: a.sigmoid(), "1/(1 + exp(-a))", PAIR, examples=50)
    assert complaint("var(a, axis=1)", lambda a: torch.var(a, 1), PAIR)
    assert "changes its argument" in complaint("maximum(a, 0)", torch.nn.ReLU(inplace=True), {"a": (4,)})


def test_jax_functions():
    jax = pytest.importorskip("jax")
    assert_equivalent("logaddexp(x, 0)", lambda x: jax.nn.softplus(x), {"x": (5,)}, examples=50)
    assert complaint("x", lambda x: x.at[2].set(0), {"x": (5,)})


def test_ulps_cross_zero():
    tiny = np.float32(1e-45)
    assert ulps_apart(np.array([tiny, 1, np.nan], "f4"), np.array([-tiny, 1, 1], "f4")).tolist() == [
        2,
        0,
        np.inf,
    ]


def test_the_missing_extra_is_named():
    code = "import sys; sys.modules['hypothesis'] = None; import algsimp.testing"
    errors = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert 'pip install ".[testing]"' in errors


def test_text_may_use_a_defined_operator():
    rules = "define cube(x) = x*x*x\n"
    assert_equivalent(
        "cube(a)", algsimp.simplify("cube(a)", PAIR, rules=rules), PAIR, rules=rules, examples=20
    )
    assert complaint("cube(a)", "a*a", PAIR, rules=rules)
