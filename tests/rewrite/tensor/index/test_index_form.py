"""Sums of products are reordered, factored and written for BLAS, and keep their accuracy."""

import numpy as np
import pytest

import algsimp
from algsimp import Spec
from algsimp.ir.interpret import interpret
from algsimp.options import Options
from algsimp.read.text.reader import read_text
from algsimp.rewrite.passes.search import search
from tests.rewrite.tensor.support import (
    POSITIVE,
    as_written,
    assert_as_cheap,
    draw,
    named_in,
    operators,
    simplified,
    source_of,
    specs,
)

SHAPES = {
    **dict.fromkeys("ABC", (120, 120)), **dict.fromkeys("xyd", (120,)), **dict.fromkeys("UV", (120, 4)),
    "T": (10, 12, 120), "P": (12, 12), "Q": (10, 10), "s": (),
}  # fmt: skip


def used(text):
    return named_in(text, SHAPES)


@pytest.mark.parametrize(
    ("text", "goal"),
    [
        ("x @ (A @ B @ C) @ y", "x @ A @ B @ C @ y"),
        ("(U @ V.T).T @ A", "V @ (U.T @ A)"),
        ("mean(A @ B + d, axis=0)", "mean(A, axis=0) @ B + d"),
        ("sum(outer(x, y) + s)", "sum(x)*sum(y) + 14400*s"),
        ("A @ B - A @ C", "A @ (B - C)"),
        ("diag(d) @ A @ diag(x) @ y", "d*(A @ (x*y))"),
        ("trace(U @ V.T @ A)", "sum(vecdot(A @ U, V))"),
        ("(eye(120) - U @ U.T) @ x", "x - U @ (x @ U)"),
        ("(s + s*A) @ x", "s*(sum(x) + A @ x)"),
        ("sum(T[:, :, :, None]*U, axis=2)", "T @ U"),
        ('einsum("abi,ij,jr->abr", T, A, U)', "T @ (A @ U)"),
        ("kron(Q, P) @ x", "(Q @ x.reshape(10, 12) @ P.T).ravel()"),
        ("trace(kron(Q, P))", "trace(Q)*trace(P)"),
        ("norm(outer(x, y))", "sqrt((x @ x)*(y @ y))"),
        ("sum(abs(outer(x, y)))", "sum(abs(x))*sum(abs(y))"),
        ("A @ B.T + B @ A.T", "t = A @ B.T\nt + t.T"),
        ("(2*A + B.T) @ x", "2*(A @ x) + x @ B"),
        ("A @ B @ C + A @ A.T @ C", "A @ (B + A.T) @ C"),
        ("(2*inv(A)) @ inv(B) @ x", "2*solve(A, solve(B, x))"),
        ("solve(A, B) @ x", "solve(A, B @ x)"),
        ("S = U @ V.T\nS @ x, S.T @ y", "U @ (x @ V), V @ (y @ U)"),
        ("sum(x[:, None]*y*exp(-(x[:, None]**2 + y**2)))", "(x @ exp(-x**2))*(y @ exp(-y**2))"),
    ],
)
def test_reaches_the_cheaper_form(text, goal):
    assert_as_cheap(text, goal, **used(text))


@pytest.mark.parametrize(
    "text",
    [
        "A @ (B @ x)",
        "(A @ U) @ V.T",
        "(A + B) @ C",
        "t = A @ B\nt, trace(t)",
        "t = A @ A\nt @ t",
        "x @ A + x @ B",
    ],
)
def test_a_good_order_stays(text):
    result = simplified(text, **used(text))
    assert result.program.outputs == result.answer.original.outputs


def test_a_chain_is_reordered_across_a_widening_cast():
    result = algsimp.simplify("A @ B @ x", {**specs(used("A, B"), "float32"), "x": Spec((120,))})
    assert all(len(node.shape) == 1 for node in result.program.nodes() if node.op == "matmul")


def test_both_sides_of_a_quadratic_form_share_one_product():
    result = simplified("diag(V.T @ (X.T @ X) @ V)", X=(600, 200), V=(200, 4))
    assert operators(result).count("matmul") == 1


@pytest.mark.parametrize("divisor", ["einsum('i,j->ij', x, y)", "sum(x[:, None]*y)", "outer(y, x) @ y"])
def test_a_sum_that_is_zero_keeps_its_sign_where_that_shows(divisor):
    result = algsimp.simplify(f"tanh(1/({divisor}))", specs({"x": (200,), "y": (200,)}))
    with np.errstate(divide="ignore"):
        assert (source_of(result)(np.zeros(200), -np.ones(200)) == 1).all()


@pytest.mark.parametrize("text", ["G = X @ X.T\ntrace(G @ G)", "sum((X @ X.T)*(Y @ Y.T))"])
def test_a_sum_of_squares_is_formed_whatever_the_signs(text):
    result = simplified(text, **named_in(text, {"X": (300, 8), "Y": (300, 5)}))
    assert (300, 300) not in [node.shape for node in result.program.nodes()]


@pytest.mark.parametrize(("bounds", "is_reordered"), [(None, False), ((0.5, 2), True)])
def test_a_divisor_that_can_cancel_keeps_its_order(bounds, is_reordered):
    result = algsimp.simplify("1/sum(A @ B, axis=1)", specs(used("A, B"), bounds=bounds))
    assert ("order_contractions" in result.answer.rules_used) == is_reordered


def test_steps_can_be_switched_off():
    for text, step in (("A @ B @ x", "order_contractions"), ("sum(outer(x, y))", "pull_scales")):
        on, off = (
            algsimp.simplify(text, used(text), rules=rules) for rules in ("default", f"default,-{step}")
        )
        assert step in on.answer.rules_used
        assert on.cost_after < off.cost_after / 10


def test_a_sum_that_can_cancel_is_squared_only_whole():
    text = "sum((U @ V.T)**2)"
    assert_as_cheap(text, "sum((U.T @ U)*(V.T @ V))", POSITIVE, **used(text))
    result = simplified(text, **used(text))
    U = np.ones((120, 4))
    V = np.tile([1, -1, 1, -1 + 1e-9], (120, 1))
    assert source_of(result)(U=U, V=V) == pytest.approx(14400e-18, rel=1e-5, abs=0)


@pytest.mark.parametrize(
    "text", ["A @ B @ C @ D", "(A @ B) @ (C @ D)", "t = A @ B @ C\nt @ D + t @ D[::-1]*2"]
)
def test_no_product_is_formed_between_two_sums_that_cancel(text):
    random, signs = np.random.default_rng(0), np.tile([1.0, -1, 1, -1], (60, 1))
    A, D, B, C = signs, signs.T, *(random.random(60) + 1e-7 * random.random((4, 60)) for _ in range(2))
    arrays = {"A": A, "B": B, "C": C.T.copy(), "D": D}
    shapes = {name: x.shape for name, x in arrays.items()}
    result = algsimp.simplify(text, specs(shapes))
    np.testing.assert_allclose(source_of(result)(**arrays), as_written(result, arrays)[0], rtol=1e-4)
    assert (4, 4) in [node.shape for node in simplified(text, POSITIVE, **shapes).program.nodes()]


def test_a_gram_matrix_is_not_formed_between_two_copies_of_one_factor():
    result = simplified("W.T @ X.T @ X @ W", X=(3000, 20), W=(20, 40))
    X = np.random.default_rng(0).random((3000, 1)) * np.ones(20)
    W = np.resize([1, -1 + 1e-9], (40, 20)).T.copy()
    np.testing.assert_allclose(source_of(result)(W=W, X=X), (X @ W).T @ (X @ W), rtol=1e-5)


@pytest.mark.parametrize(
    "text",
    [
        "sum((A - U @ V.T)**2)",
        "(A - d) @ B @ x",
        "sum((x[:, None] - y)**2)",
        "D = A - U @ V.T\nsum(D*(D @ B))",
    ],
)
def test_written_differences_keep_their_cancellation(text):
    inputs = specs(used(text))
    arrays = {name: 1e4 + 1e-4 * x for name, x in draw(inputs).items()}
    arrays |= {name: np.sqrt(x / 4) for name, x in arrays.items() if name in "UV"}
    result = algsimp.simplify(text, inputs)
    np.testing.assert_allclose(source_of(result)(**arrays), as_written(result, arrays)[0], rtol=1e-5)
    assert "subtract" in operators(result)


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("sum(x*w)", {"x": (200_000, 4), "w": (4,)}),
        ("sum(x*w, axis=1)", {"x": (3, 200_003), "w": (200_003,)}),
        ("sum(x @ w.T)", {"x": (200_000, 2), "w": (3, 2)}),
        ("diag(x.T @ w)", {"x": (60_001, 8), "w": (60_001, 8)}),
        ("sum(hstack([x.T, w]), axis=1)", {"x": (50_000, 3), "w": (3, 10)}),
        ("sum(x[::-1]*w, axis=-1)", {"x": (9000,), "w": (2, 9000)}),
    ],
)
def test_a_long_sum_is_not_added_in_sequence(text, shapes):
    result = algsimp.simplify(text, specs(shapes, "float32"))
    arrays = {name: np.full(shape, 0.3, "float32") for name, shape in shapes.items()}
    truth = eval(text, vars(np) | {name: x.astype(float) for name, x in arrays.items()})
    np.testing.assert_allclose(source_of(result)(**arrays), truth, rtol=96 * np.finfo("float32").eps)


@pytest.mark.parametrize("text", ["A @ B @ x", "sum(A @ B)", "trace(A @ B)", "(3*A + outer(x, x)) @ x"])
def test_integers_wrap_as_in_numpy(text):
    simplified(text, (0, 100), "int8", **used(text))


def test_exact_mode_reorders_integers_alone():
    for dtype, gains in (("int32", True), ("float64", False)):
        result = algsimp.simplify("A @ B @ x", specs(used("A @ B @ x"), dtype), mode="exact")
        assert (result.cost_after < result.cost_before) == gains


@pytest.mark.parametrize("extent", [0, 1])
@pytest.mark.parametrize("text", ["sum(A @ B)", "diag(A @ B)", "B @ A @ B", "(A[:, :, None]*B).sum(1)"])
def test_empty_axes_and_axes_of_extent_one(text, extent):
    simplified(text, A=(90, extent), B=(extent, 90))
    simplified(text, A=(extent, 90), B=(90, extent))


@pytest.mark.parametrize(
    "text", ["diag(d) @ A", "trace(diag(d) @ A)", "A @ B @ d", "sum(eye(120)*A)", "eye(120, k=1) @ A"]
)
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_calls_spread_nan_and_infinities_as_numpy_does(text, value):
    inputs = specs(used(text))
    result, arrays = algsimp.simplify(text, inputs), draw(inputs)
    arrays["A"][0, 5] = value
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(result(**arrays), as_written(result, arrays)[0], rtol=1e-9)


def test_without_a_guard_no_infinity_is_hidden():
    text = "trace(diag(d) @ A)"
    program = read_text(text, specs(used(text)))
    assert "isfinite(A)" in search(program, Options()).conditions
    answer, arrays = search(program, Options(cost="kernel", unconditional=True)), draw(program.inputs)
    arrays["A"][0, 5] = np.inf
    assert np.isnan(interpret(answer.program, arrays)[0])


def test_a_long_chain_is_ordered_by_a_narrow_search():
    names = [f"M{k}" for k in range(20)]
    result = simplified(" @ ".join(names) + " @ x", (-0.3, 0.3), x=(40,), **dict.fromkeys(names, (40, 40)))
    assert all(len(node.shape) == 1 for node in result.program.nodes() if node.args)


def test_constant_matrices_are_multiplied_once_and_diagonal_ones_are_seen():
    random = np.random.default_rng(0)
    constants = {"W": random.random((50, 50)), "V": random.random((50, 50)), "D": np.diag(random.random(50))}
    inputs = {"X": Spec((20, 50))}
    assert operators(algsimp.simplify("X @ W @ V", inputs, constants={k: constants[k] for k in "WV"})) == [
        "matmul"
    ]
    assert operators(algsimp.simplify("X @ D", inputs, constants={"D": constants["D"]})) == ["multiply"]
