"""Input and goal pairs: the answer costs no more than the goal, and has NumPy's values."""

import numpy as np
import pytest

import algsimp
from algsimp import Spec
from algsimp.ir.interpret import interpret
from algsimp.read.text.reader import read_text
from algsimp.rewrite.cost import numpy_cost, total_cost

GRID = (12, 20)
INPUTS = {
    **dict.fromkeys("xyz", Spec(GRID)),
    **dict.fromkeys("uv", Spec(GRID, range=(0.5, 2))),
    **dict.fromkeys("st", Spec(())),
    **dict.fromkeys("mn", Spec(GRID, "int32")),
    **dict.fromkeys("AB", Spec((20, 20))),
    "col": Spec((12, 1), range=(0.5, 2)),
    "row": Spec((20,), range=(0.5, 2)),
}

BY_RULES_ALONE = [
    ("log(exp(x) * exp(y))", "x + y"),
    ("log(u) + log(v)", "log(u*v)"),
    ("u**1.3 * u**0.4", "u**1.7"),
    ("(u**x)**y", "u**(x*y)"),
    ("(x + y) - y", "x"),
    ("x*y / y", "x"),
    ("x*y + z*x", "x*(y + z)"),
    ("(x + s) + t", "x + (s + t)"),
    ("max(exp(x), axis=0)", "exp(max(x, axis=0))"),
    ("sin(col + row)", "sin(col)*cos(row) + cos(col)*sin(row)"),
]
BY_ALL = [
    ("x*1 + zeros((12, 20)) - 0/u", "x"),
    ("3*x - y + 2*y - x", "2*x + y"),
    ("x - y - (y - x)", "2*(x - y)"),
    ("(s*x + s*y) / (x + y)", "broadcast_to(s, (12, 20))"),
    ("x*y*x*z / (y*x)", "x*z"),
    ("0.5*(4*x)/8 + x", "1.25*x"),
    ("x**5", "a = x*x\na*a*x"),
    ("sqrt(u) * sqrt(v) / u", "sqrt(v/u)"),
    ("x**(2/3) + x**(1/3)", "a = x**(1/3)\na*a + a"),
    ("(x/u, y/u, z/u**2)", "r = 1/u\n(x*r, y*r, z*r*r)"),
    ("x / s / col", "x * (1/(s*col))"),
    ("sqrt(s*s*col/row)", "sqrt(s*s*col) * (1/sqrt(row))"),
    ("col + x + s + row + col*t", "(col + s + col*t) + x + row"),
    ("t*(s*x + col)", "t*s*x + t*col"),
    ("4*x**3 + 3*x**2 + 2*x + 1", "((4*x + 3)*x + 2)*x + 1"),
    ("0.3 - 0.7*x + 0.11*x**2 - 0.05*x**3", "((-0.05*x + 0.11)*x - 0.7)*x + 0.3"),
    ("(x*y*z, z*u*x, x + y + z, z + x + u)", "p = x*z\nq = x + z\n(p*y, p*u, q + y, q + u)"),
    ("exp(x) + exp(3*x)", "a = exp(x)\na*(1 + a*a)"),
    ("u**x + u**y", "a = log(u)\nexp(a*x) + exp(a*y)"),
    ("(x + y)**2 - x*x - 2*x*y", "y*y"),
    ("((u + 3)**2 - 4) / (u + 1)", "u + 5"),
    ("y*sin(x)**2 + z + y*cos(x)**2", "y + z"),
    ("maximum(u, 1e-6) + clip(sin(v), -5, 1.5) + minimum(x*x, -1)", "u + sin(v) + minimum(x*x, -1)"),
    ("where(u + v > 20, x, log(u)) + where(v <= 2, y, z)", "log(u) + y"),
    ("2*n + m*3 - n - m", "n + 2*m"),
    ("n*m + n*n + n % 8", "n*(m + n) + (n & 7)"),
    ("sum(x * col * 3, axis=1)", "sum(x, axis=1) * (3*col[:, 0])"),
    ("sum(col * row)", "sum(col) * sum(row)"),
    ("mean(x + s)", "mean(x) + s"),
    ("A @ B @ row", "A @ (B @ row)"),
    ("(A @ B).T @ row", "B.T @ (A.T @ row)"),
    ("x @ A + y @ A", "(x + y) @ A"),
    ("sum(x @ A, axis=1)", "x @ sum(A, axis=1)"),
    ("((s*A) @ row)", "s * (A @ row)"),
    ("exp(x * row)[2, :5]", "exp(x[2, :5] * row[:5])"),
    ("(x.T + y.T).T", "x + y"),
    ("sin(broadcast_to(s, (12, 20))) * x", "sin(s) * x"),
    ("concatenate((x*2, x*2)) * 3", "a = x*6\nconcatenate((a, a))"),
    ("x + array([1.0, 2.0])[1] * exp(ones(20))", "x + 1"),
]


def check(text, goal, **options):
    result = algsimp.simplify(text, INPUTS, **options)
    assert result.cost_after <= total_cost(read_text(goal, INPUTS).outputs, numpy_cost), str(result)
    generator = np.random.default_rng(0)
    arrays = {
        name: generator.uniform(
            *(spec.range or (-50, 50) if spec.dtype.kind == "i" else (0.5, 2)), spec.shape
        ).astype(spec.dtype)
        for name, spec in INPUTS.items()
    }
    for have, want in zip(interpret(result.program, arrays), interpret(result.original, arrays), strict=True):
        np.testing.assert_allclose(have, want, rtol=1e-11, atol=1e-12, strict=True)
    return result


@pytest.mark.parametrize(("text", "goal"), BY_RULES_ALONE)
def test_rules_work_by_themselves(text, goal):
    check(text, goal, rules="rules,fold_constants")


@pytest.mark.parametrize(("text", "goal"), BY_RULES_ALONE + BY_ALL)
def test_reaches_the_goal_and_stays_there(text, goal):
    result = check(text, goal)
    assert algsimp.simplify(str(result), INPUTS).cost_after <= result.cost_after


@pytest.mark.parametrize(
    ("text", "goal"),
    [("(x - y)*s + y*s", "s*x"), ("log(x) + log(y)", "log(x*y)"), ("x**s * x**t", "x**(s + t)")],
)
def test_fast_mode_takes_any_identity(text, goal):
    check(text, goal, mode="fast")


def test_exact_mode_shares_and_folds_but_does_not_regroup():
    check("x*1 + y/2 + (x*y + y*x) + n*2*3", "p = x*y\nx + y*0.5 + (p + p) + n*6", mode="exact")
    result = algsimp.simplify("(x + s) + t + x/3", INPUTS, mode="exact")
    assert result.program.outputs == result.original.outputs


def test_bound_constants_fold_into_the_weights():
    weights, scale = np.arange(40.0).reshape(20, 2), np.array([2.0, 3.0])
    result = algsimp.simplify("(x @ w) * k", {"x": GRID}, constants={"w": weights, "k": scale})
    [product] = result.program.outputs
    assert product.op == "matmul"
    np.testing.assert_array_equal(product.args[1].value, weights * scale)
