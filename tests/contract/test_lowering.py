"""Where NumPy's bits are promised, a product or a sum adds in NumPy's order, however its operands lie."""

import numpy as np
import pytest

import algsimp
from algsimp.testing.samples import LAYOUTS

NAMES = vars(np.linalg) | vars(np)
SHAPES = {"A": (37, 37), "T": (3, 37, 37), "x": (37,), "F": (37, 37), "z": (37,)}
DTYPES = {"F": "float32", "z": "complex128"}


def arrays_for(text, layout):
    random = np.random.default_rng(0)
    arrays = {name: random.uniform(-9, 9, shape).astype(DTYPES.get(name)) for name, shape in SHAPES.items()}
    arrays["z"] += 1j * random.uniform(-9, 9, SHAPES["z"])
    return {name: layout(arrays[name]) for name in compile(text, "", "eval").co_names if name in arrays}


@pytest.mark.parametrize("template, mode", [("{}", "exact"), ("keep({})", "safe")])
@pytest.mark.parametrize(
    "text",
    [
        "norm(A)", "norm(z)", "dot(A, x)", "dot(T, A)", "inner(A, T)", "vecdot(z, z[::-1])", "vecmat(z, A)",
        "matvec(T, x)", "tensordot(x, A, 1)", "multi_dot([x, A, A])", "F @ x", "F.astype(x.dtype) @ x",
        "einsum('ij,ij->i', F, A.T)", "einsum('ij,j->', A, F[0])", "(x*1) @ A",
        "sum(where(A.T > 0, F, F), 0)", "A.copy().sum(0)", "x.ravel() @ A[0].flatten()",
        "mean(ones_like(A)*A, -1)", "(full_like(F, 0.1, dtype=A.dtype)*A).sum()", "(z*z[::-1])[:1]",
        "inner(x, (T*T)[:, :, 6])",
    ],
)  # fmt: skip
def test_source_and_calls_have_numpys_bits(text, template, mode):
    result = algsimp.simplify(template.format(text), arrays_for(text, LAYOUTS[0]), mode=mode)
    exec(result.source(), scope := {})
    for layout in LAYOUTS:
        arrays = arrays_for(text, layout)
        for function in (scope["simplified"], result):
            np.testing.assert_array_equal(function(**arrays), eval(text, NAMES, arrays), strict=True)


def test_a_call_is_lowered_unless_it_feeds_a_step():
    shapes = {"A": (200, 200), "x": (200,)}
    assert str(algsimp.simplify("dot(dot(A, A), x)", shapes)) == "A @ (A @ x)"
    assert str(algsimp.simplify("dot(dot(A, A), x) > 0", shapes)) == "dot(dot(A, A), x) > 0"


@pytest.mark.parametrize("text", ["dot(s, R)", "inner(R.T, s)", "tensordot(s, R, 1)"])
def test_zero_times_nan_is_what_numpys_dot_makes_of_it(text):
    arrays = {"s": np.zeros(1), "R": np.array([[1, np.nan, np.inf]])}
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(algsimp.simplify(text, arrays)(**arrays), eval(text, NAMES, arrays))


def test_a_kept_call_still_reaches_sympy_and_onnx():
    result = algsimp.simplify("dot(A, A)", {"A": (3, 3)}, mode="exact")
    assert str(result.to_sympy()) == "A**2"
    assert "MatMul" in [node.op_type for node in result.to_onnx().graph.node]
