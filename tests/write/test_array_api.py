import numpy as np
import pytest

from algsimp import AlgsimpError, simplify
from algsimp.ir.interpret import interpret
from algsimp.ir.operators import ELEMENTWISE, OPERATORS
from algsimp.ir.program import Spec
from algsimp.read.text.reader import read_text
from algsimp.write.array_api import Library

NOT_ON_FLOATS = ("bitwise", "invert", "shift", "gcd", "lcm", "ldexp", "astype")
TEXTS = [
    f"{op.name}({', '.join(['x', 'y', '2'][: op.arity])})"
    for op in (*ELEMENTWISE, OPERATORS["matmul"])
    if not any(word in op.name for word in NOT_ON_FLOATS)
] + [
    "(sum(x, axis=0), mean(x, keepdims=True), prod(x, axis=(0, 1)), max(x, axis=1), min(x), sum(x, axis=()))",
    "(x[::-1, None, 2:0:-2], x[-1], x[5:], x.T.reshape(-1), concatenate([x, ones((1, 3), float32)]))",
    "(x, x, zeros_like(y), broadcast_to(x[0], (2, 3)), x*array([1, 2, 3], float32), x/x.size)",
    "(einsum('ij,kj->ki', x, y), vecdot(x, y[0]), diag(x), diag(x[1]), trace(y), logsumexp(x[::2], axis=1))",
    "(solve(x[::2, :2], y[0, :2]), inv(x[::2, :2]), cumsum(x, axis=1), sort(y[0]), i0(x[0]))",
    "(bitwise_xor(~x.astype(int32) << 1, 5), floor((x > 0) & (y > 0)), where(x > 0, x, 0.5))",
]


def to_numpy(array):
    return (
        np.asarray(array) if "jax" in type(array).__module__ else np.from_dlpack(array)
    )  # it may be on a GPU


@pytest.fixture(params=["array_api_strict", "torch", "jax.numpy"])
def xp(request):
    return pytest.importorskip(request.param)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_values_and_dtypes_are_numpys(xp):
    x = np.array([[-2.5, -0.5, 0], [0.25, 1.5, np.nan], [0.75, 3, -1]], np.float32)
    arrays = {"x": x, "y": x.T[::-1] + np.float32(0.125)}
    given = [xp.asarray(array) for array in arrays.values()]
    for text in TEXTS:
        program = read_text(
            text, dict.fromkeys(arrays, Spec(("N", 3) if "size" in text else (3, 3), "float32"))
        )
        for have, want in zip(Library(given).run(program, given), interpret(program, arrays), strict=True):
            assert all(have is not array for array in given)
            np.testing.assert_allclose(to_numpy(have), want, 1e-5, 1e-7, err_msg=text, strict=True)


def test_a_function_that_only_numpy_has_never_drops_a_gradient():
    torch = pytest.importorskip("torch")
    x = torch.ones(3, dtype=torch.float64, requires_grad=True)
    with pytest.raises(AlgsimpError, match="torch has no gamma"):
        Library([x]).run(read_text("gamma(x)", {"x": Spec((3,))}), [x])


@pytest.mark.parametrize(
    ("text", "x"),
    [
        ("(x > 1, maximum(x, 0), min(x), x**x, x.astype(int32))", np.complex64([0, 2 + 1j, 1 - 1j])),
        ("(-x, x + x, x[::-1], x @ x, x << 1)", np.uint32([1, 2, 7])),
        ("(7 // x, reciprocal(x + 2))", np.int32([0, -1, 3])),
        ("abs(x)", np.array([True, False])),
        ("ndtr(x)", np.float32([-9, 0])),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:Casting complex")
@pytest.mark.parametrize("library", ["array_api_strict", "torch"])
def test_what_a_library_refuses_or_defines_differently(library, text, x):
    given, program = [pytest.importorskip(library).asarray(x)], read_text(text, {"x": x})
    for have, want in zip(Library(given).run(program, given), interpret(program, {"x": x}), strict=True):
        np.testing.assert_allclose(to_numpy(have), want, 1e-5, strict=True)


def test_a_dtype_that_the_library_lacks_is_named():
    given = [pytest.importorskip("array_api_strict").asarray([True])]
    with pytest.raises(AlgsimpError, match="array_api_strict has no float16"):
        Library(given).run(read_text("exp(x)", {"x": Spec((1,), "bool")}), given)


@pytest.mark.parametrize(
    ("text", "x"),
    [
        ("min(x, axis=1)", np.arange(6, dtype="float16").reshape(2, 3)),
        ("sum(x, axis=0)", np.float16([-4e4, 0, 4e4, 4e4])),
        ("x.reshape(3, 12)", np.arange(36.0).reshape(2, 18)),
        ("kron(x, x)", np.zeros((0, 2))),
        ("max(sum(x, axis=(3, 0)), axis=1)", np.zeros((3, 0, 3, 0))),
    ],
)
def test_dask_takes_any_dtype_and_shape(text, x):
    chunked = pytest.importorskip("dask.array").from_array(x, chunks=2)
    have = simplify(text, {"x": x})(chunked).compute(scheduler="sync")
    np.testing.assert_array_equal(have, eval(text, vars(np), {"x": x}), strict=True)
