"""Slices, joins, extrema and inverses move to where they cost least."""

import numpy as np
import pytest

import algsimp
from tests.rewrite.tensor.support import (
    POSITIVE,
    assert_as_cheap,
    draw,
    named_in,
    operators,
    simplified,
    specs,
)

SHAPES = {"A": (150, 150), "B": (150, 150), "x": (150,), "u": (9000,), "v": (7000,), "w": (300,)}


def used(text):
    return named_in(text, SHAPES)


@pytest.mark.parametrize(
    ("text", "goal"),
    [
        ("(sin(A @ B) @ A)[3]", "sin(A[3] @ B) @ A"),
        ("sin(A @ B).reshape(10, 15, 3, 50)[:, -1, 1]", "sin(A[14::15] @ B[:, 50:100])"),
        ("sin(u).reshape(90, 100)[88:]", "sin(u[8800:])"),
        ("diag(kron(A[:20, :20], B[:30, :30]))", "outer(diag(A[:20, :20]), diag(B[:30, :30]))"),
        ("J = stack([u + 1, u*u])\nJ[0]*J[1]", "(u + 1)*(u*u)"),
        ("trapezoid(trapezoid(np.multiply.outer(x, w)))", "t = sum(w[1:] + w[:-1])*x\nsum(t[1:] + t[:-1])/4"),
        ("inv(A)[:, 3]", "solve(A, eye(150)[3])"),
        ("inv(A)[-2:]", "solve(A.T, eye(150)[:, -2:])"),
        ("vstack([hstack([A, B]), hstack([B, B])]) @ w", "A @ x + B @ w[:150], B @ x + B @ w[150:]"),
        ("cos(A + x).T[::-10, 2]", "cos(A[2, ::-10] + x[::-10])"),
        (
            "E = exp(A)\n(E/sum(E, axis=1, keepdims=True))[:2]",
            "E = exp(A[:2])\nE/sum(E, axis=1, keepdims=True)",
        ),
        ("diag(cos(x[:, None] - A))", "cos(x - diag(A))"),
        ("concatenate([sin(u), cos(v)])[8995:9005]", "concatenate([sin(u[8995:]), cos(v[:5])])"),
        ("(A @ B).reshape(150, 5, 30)[-2:, 1]", "A[-2:] @ B[:, 30:60]"),
        ("sin(A).ravel()[-160]", "sin(A[148, 140])"),
        ("solve(A, B)[:, 4]", "solve(A, B[:, 4])"),
        ("max(concatenate([u, v]))", "maximum(max(u), max(v))"),
        ("mean(concatenate([u, v]))", "(sum(u) + sum(v))/16000"),
        ("hstack([A, B]) @ w", "A @ w[:150] + B @ w[150:]"),
        ("sum(stack([A, B]), axis=0)", "A + B"),
        ("concatenate([u[10:20], u[20:5000]]) + 1", "u[10:5000] + 1"),
        ("sin(A[1:]) + sin(A[:-1])", "t = sin(A)\nt[1:] + t[:-1]"),
        ("cos(u[2:-9] - u[1:-10])*cos(u[1:-10] - u[:-11])", "t = cos(u[1:-9] - u[:-10])\nt[1:]*t[:-1]"),
        ("max(3 - arctan(A), axis=0)", "3 - arctan(min(A, axis=0))"),
        ("min(1/log1p(u))", "1/log1p(max(u))"),
        (
            "(eye(150, k=1) - eye(150, k=-1)) @ A",
            "z = zeros((1, 150))\nvstack([A[1:], z]) - vstack([z, A[:-1]])",
        ),
        ("x @ ((diag(x[1:], 1) - 2*eye(150))/3)", "(concatenate([zeros(1), x[1:]*x[:-1]]) - 2*x)/3"),
        ("inv(diag(x)) @ A", "A/x[:, None]"),
    ],
)
def test_reaches_the_cheaper_form(text, goal):
    assert_as_cheap(text, goal, POSITIVE, **used(text))


@pytest.mark.parametrize("text", ["solve({}, y)", "solve({}, Y)", "inv({})", "y @ inv({})"])
def test_a_kronecker_product_is_solved_by_its_factors(text):
    shapes = {"A": (12, 12), "B": (20, 20), "y": (240,), "Y": (240, 3)}
    result = simplified(
        text.format("kron(A + 30*eye(12), B + 30*eye(20))"), **named_in(f"A B {text}", shapes)
    )
    orders = [node.args[0].shape[0] for node in result.program.nodes() if node.op in ("inv", "solve")]
    assert sorted(orders) == [12, 20]


@pytest.mark.parametrize("text", ["min(x[:, None] - w)", "max(outer(x, w))", "max(x[:, None]/exp(w))"])
def test_an_extremum_over_two_axes_is_taken_along_each(text):
    result = simplified(text, POSITIVE, **used(text))
    assert all(len(node.shape) < 2 for node in result.program.nodes())


@pytest.mark.parametrize(("text", "answer"), [("A @ B @ c", "A @ (B @ c)"), ("c.T @ (A @ B)", "c.T @ A @ B")])
def test_a_column_stays_a_column(text, answer):
    assert str(simplified(text, c=(150, 1), **used(text))) == answer


def test_a_kronecker_system_may_have_no_right_side():
    simplified("solve(kron(A, B), Y)", A=(2, 2), B=(6, 6), Y=(12, 0))


def test_a_band_of_ones_is_not_multiplied_by():
    result = simplified("(diag(ones(149), 1) - eye(150)) @ x", **used("x"))
    assert "multiply" not in operators(result) and "matmul" not in operators(result)


def test_a_matrix_is_factorised_once_for_solves_that_do_not_feed_each_other():
    text = "t = inv(A)\nsin(t @ x), t @ B, t @ sin(t @ x), solve(A, cos(t @ x))"
    assert operators(simplified(text, **used(text))).count("solve") == 2


def test_a_value_that_is_needed_whole_is_computed_once():
    assert operators(simplified("t = sin(A)\nt, t[0]", **used("A"))).count("sin") == 1


def test_what_feeds_a_step_keeps_its_product():
    result = simplified("floor(A @ B)[0]", **used("A, B"))
    assert [node.shape for node in result.program.nodes() if node.op == "matmul"] == [(150, 150)]


def test_an_extremum_does_not_hide_a_nan():
    u = np.linspace(-1, 1, 9000)
    with np.errstate(invalid="ignore"):
        for text in ("max(log(u))", "min(arccos(2*u))", "min(sqrt(u))"):
            assert np.isnan(algsimp.simplify(text, used("u"))(u)), text


@pytest.mark.parametrize(
    "text", ["inv(A) @ x", "x @ inv(A)", "B @ inv(A)", "inv(A).T @ B", "t = inv(A)\nt, t @ x"]
)
def test_products_with_an_inverse_become_solves(text):
    assert "solve" in operators(simplified(text, **used(text)))
    assert "solve" not in operators(algsimp.simplify(text, used(text), rules="default,-solve_systems"))


@pytest.mark.parametrize("text", ["inv(A) @ x", "inv(diag(x)) @ A"])
def test_a_singular_matrix_still_raises(text):
    arrays = {name: 0 * x for name, x in draw(specs(used(text))).items()}
    with pytest.raises(np.linalg.LinAlgError):
        algsimp.simplify(text, used(text))(**arrays)


def test_exponentials_separate_only_where_no_factor_can_overflow():
    def is_separated(text, bounds=None):
        result = simplified(text, bounds, x=(150,), w=(300,))
        return all(len(node.shape) < 2 or 1 in node.shape for node in result.program.nodes())

    assert is_separated("sum(exp(-(x[:, None]**2 + w**2)/3))")
    assert is_separated("sum(exp(x[:, None] + w))", (-9, 9))
    assert not is_separated("sum(exp(x[:, None] + w))")
