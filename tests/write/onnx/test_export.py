import itertools

import mpmath
import numpy as np
import onnx
import onnxruntime
import pytest

from algsimp import AlgsimpError, Spec, simplify
from algsimp.ir import build, operators
from algsimp.ir.interpret import interpret
from algsimp.ir.node import constant
from algsimp.ir.operators import OPERATORS
from algsimp.ir.program import Program
from algsimp.read.text.reader import read_text
from algsimp.write.onnx.model import to_onnx

INEXPRESSIBLE = ("gcd", "lcm", "nextafter", "spacing", "gamma", "gammaln", "log_ndtr")
ELEMENTWISE = [op.name for op in operators.ELEMENTWISE if op.name not in INEXPRESSIBLE]
DTYPES = ["bool", "int8", "uint8", "int16", "int32", "int64", "uint64", "float16", "float32", "float64"]
FLOATS = [0.0, -0.0, 1e-30, 1e-10, -1e-5, 0.1, 0.5, -0.75, 0.999, 1, -1, 1.5, 2.5, -3, 7.25, -9, 25, 80, 1e20]


def samples(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if np.dtype(dtype).kind == "f":
        with np.errstate(over="ignore"):
            return np.array([*FLOATS, np.inf, -np.inf, np.nan], dtype)
    info = np.iinfo(dtype)
    values = [0, 1, 2, 3, 7, 9, 63, 64, 100, -1, -2, -7, info.min, info.max, info.max // 3, info.min // 3]
    return np.array([value for value in values if value >= info.min], dtype)


def compare(make, arrays, specs=None, ulps=0, floor=0.0):
    inputs = specs or {name: Spec(array.shape, array.dtype) for name, array in arrays.items()}
    empty = Program(inputs, ())
    outputs = make(*map(empty.input_node, inputs))
    program = empty.with_outputs(outputs if isinstance(outputs, list) else [outputs])
    model = to_onnx(program)
    if not specs:
        onnx.checker.check_model(model, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    results = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, arrays)
    for got, want in zip(results, interpret(program, arrays), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if want.dtype.kind == "f":
            info = np.finfo(want.dtype)
            np.testing.assert_allclose(got, want, rtol=ulps * info.eps, atol=max(floor * info.eps, info.tiny))
        else:
            np.testing.assert_array_equal(got, want)
    return model


@pytest.mark.parametrize("op", ELEMENTWISE)
def test_elementwise_operators_mean_what_numpy_means(op):
    operator, compared = OPERATORS[op], 0
    for dtype in DTYPES:
        columns = [samples(dtype)] * operator.arity
        if op == "ldexp":
            columns[1] = np.array([0, 3, -5, 200, -1050, 1100, 5000], np.int32)
        if np.dtype(dtype).kind == "i" and op in ("power", "reciprocal"):  # NumPy raises, or is undefined
            columns[-1] = columns[-1][columns[-1] >= 0 if op == "power" else columns[-1] != 0]
        if np.dtype(dtype).kind in "bu" and op == "reciprocal":
            columns[0] = columns[0][1:]
        arrays = {name: grid.ravel() for name, grid in zip("xyz", np.meshgrid(*columns), strict=False)}
        try:
            node = build.apply(op, *map(constant, arrays.values()))
        except AlgsimpError:
            continue
        if node.dtype.kind == "f" and np.dtype(dtype).kind != "f":
            continue
        # ONNX Runtime's own sigmoid and sine are accurate next to 1, not next to their result.
        floor = 2 if op in ("sigmoid", "sin", "cos", "logaddexp", "logaddexp2") else 0
        ulps = 33 if op == "ndtr" else 8 * operator.rounds + 1  # SciPy's own error at -9
        compare(lambda *nodes: build.apply(op, *nodes), arrays, ulps=ulps, floor=floor)
        compared += 1
    assert compared


@pytest.mark.parametrize("op", INEXPRESSIBLE)
def test_what_onnx_cannot_express_is_named(op):
    x = np.ones(2, "int64" if op in ("gcd", "lcm") else "float32")
    with pytest.raises(AlgsimpError, match=f"ONNX cannot express {op.replace('spacing', 'nextafter')}"):
        compare(lambda x: build.apply(op, *[x] * OPERATORS[op].arity), {"x": x})


@pytest.mark.parametrize("dtype", DTYPES)
def test_casts_products_and_reductions(dtype):
    x = (np.arange(24).reshape(2, 3, 4) % 5).astype(dtype)

    def outputs(x):
        cases = itertools.product(("sum", "mean", "prod", "max", "min"), (None, 1, (0, 2), ()), (False, True))
        reductions = [build.reduce(op, x, axis, keep) for op, axis, keep in cases]
        casts = [build.cast(x, np.dtype(other)) for other in DTYPES]
        return [*reductions, *casts, build.apply("matmul", x, build.transpose(x, (0, 2, 1)))]

    compare(outputs, {"x": x}, ulps=2)


@pytest.mark.parametrize("dtype", ["int64", "uint64", "float32", "float64"])
@pytest.mark.parametrize("op", ["sum", "prod", "max", "min"])
def test_reductions_of_extreme_values(op, dtype):
    values = samples(dtype)
    if op == "prod" and values.dtype.kind != "f":
        values = values[:9]  # ONNX Runtime multiplies integers in float64
    x = np.array(list(itertools.product(values, repeat=2)))
    compare(lambda x: [build.reduce(op, x, 1), build.reduce(op, build.transpose(x), 0)], {"x": x})


@pytest.mark.parametrize("spec", [Spec((2, 3, 4)), Spec(("N", 3, "M")), Spec()])
def test_indexing(spec):
    s = np.s_
    keys = [
        s[0],
        s[-1, 1:],
        s[..., 1],
        s[None, ..., None, 2],
        s[1, ..., 0, 1],
        s[::-1, None, ::2],
        s[0, 1, 2],
    ]
    keys += [s[..., a:b:c] for a, b, c in itertools.product((None, -9, -2, 1, 9), (None, -9, -1, 2), (2, -1))]
    compare(
        lambda x: [build.getitem(x, key) for key in keys],
        {"x": np.arange(24.0).reshape(2, 3, 4)},
        {"x": spec},
    )


def test_layout_with_named_extents():
    def outputs(x, y):
        return [
            build.reshape(x, (3, "N")),
            build.reshape(x, (-1,)),
            build.broadcast_to(y, ("N", 2, 3)),
            build.broadcast_like(y, x),
            build.concatenate([x, x], 0),
            build.size(x, 0),
            build.size(x),
        ]

    arrays = {"x": np.arange(12.0).reshape(4, 3), "y": np.arange(3.0)}
    model = compare(outputs, arrays, {"x": Spec(("N", 3)), "y": Spec((3,))})
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "N"


def test_outputs_that_are_inputs_constants_or_repeats_get_names_of_their_own():
    def outputs(x, y):
        return [x, constant(2.0), build.apply("add", x, y), build.apply("add", x, y)]

    model = compare(outputs, {"output_0": np.ones(2), "t_0": np.ones(2)})
    assert len({value.name for value in [*model.graph.input, *model.graph.output]}) == 6


@pytest.mark.parametrize(("text", "sign"), [("log(1 + exp(x))", 1), ("log(sigmoid(x))", -1)])
def test_softplus_is_one_node(text, sign):
    model = simplify(text, {"x": Spec(("N",), "float32")}).to_onnx()
    assert [node.op_type for node in model.graph.node if node.op_type != "Neg"] == ["Softplus"]
    x = np.float32([-80, -3, 0, 2, 80])
    [got] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    np.testing.assert_allclose(got, sign * np.logaddexp(sign * x, 0), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("base", [2, 10])
def test_logarithms_of_powers_are_whole(base, dtype):
    exponents = np.arange(23.0)
    model = simplify(f"log{base}(x)", {"x": Spec(("N",), dtype)}).to_onnx()
    [got] = onnxruntime.InferenceSession(model.SerializeToString()).run(
        None, {"x": (base**exponents).astype(dtype)}
    )
    np.testing.assert_array_equal(got, exponents)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_erfc_is_accurate_into_its_tail(dtype):
    x = np.linspace(-6, 9 if dtype == "float32" else 26, 401).astype(dtype)
    with mpmath.workdps(40):
        want = np.array([float(mpmath.erfc(float(point))) for point in x])
    model = to_onnx(read_text("erfc(x)", {"x": x}))
    [got] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})
    np.testing.assert_allclose(got, want, rtol=6 * np.finfo(dtype).eps)


LINEAR_ALGEBRA = """(
    vecdot(A, v), vecdot(T, T), einsum("ij,bjk,k->bi", A, T, v), einsum("bii,j->jb", T, v), trace(A),
    diagonal(A[:2]), diagonal(A[:, 1:]), diagonal(T, 0, 1, 2), diag(v), eye(3, dtype=A.dtype), kron(A, A),
)"""


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "uint64", "float32", "float64"])
def test_linear_algebra(dtype):
    large = 2**55 + 1 if "int64" in dtype else 1  # where float64 would round
    shapes = {"A": (3, 3), "T": (2, 3, 3), "v": (3,)}
    rng = np.random.default_rng(0)
    arrays = {name: (rng.integers(0, 9, shape) * large).astype(dtype) for name, shape in shapes.items()}
    compare(lambda *_: list(read_text(LINEAR_ALGEBRA, arrays).outputs), arrays, ulps=2)


def test_a_diagonal_matrix_of_any_length_keeps_nan_in_place():
    specs = {"v": Spec(("N",))}
    compare(lambda _: list(read_text("diag(v)", specs).outputs), {"v": np.array([1, np.nan, np.inf])}, specs)


def test_logsumexp_of_extreme_values():
    x = np.array(list(itertools.product([0, -40, 1000, -np.inf, np.inf, np.nan], repeat=2)))
    compare(lambda x: build.reduce("logsumexp", x, 1), {"x": x}, ulps=4)


def test_the_keys_of_a_dict_name_the_outputs():
    x = read_text("x", {"x": (2,)})
    program = Program(x.inputs, x.outputs * 3, True, ("t_0", "x", "total"))
    assert [value.name for value in to_onnx(program).graph.output] == ["t_0", "output_1", "total"]


def test_an_opaque_call_is_named():
    with pytest.raises(AlgsimpError, match=r"cannot express scipy\.special\.jv"):
        to_onnx(read_text("jv(0, x)"))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_systems_are_solved_with_pivoting(dtype):
    rng = np.random.default_rng(0)
    matrices = (rng.normal(size=(2, 4, 4)) + 4 * np.eye(4))[:, ::-1]
    matrices[0, 0, 0], matrices[1, :2, 0] = 0, (1e-12, -matrices[1, 3, 0])  # no pivot, a tiny one, and a tie
    arrays = {"A": matrices.astype(dtype), "b": np.arange(4, dtype=dtype), "B": np.ones((3, 1, 4, 2), dtype)}
    outputs = read_text("(solve(A, b), solve(A, B), inv(A))", arrays).outputs
    compare(lambda *_: list(outputs), arrays, ulps=16, floor=16)


def test_a_system_of_open_order_is_refused():
    with pytest.raises(AlgsimpError, match="inv of order N"):
        to_onnx(read_text("inv(A)", {"A": ("N", "N")}))
