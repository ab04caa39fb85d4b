import itertools

import mpmath
import numpy as np
import onnx
import onnxruntime
import pytest

from algsimp import AlgsimpError, Spec, simplify
from algsimp.contract.lowering import lowered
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
        floor = 2 if op in ("logaddexp", "logaddexp2") else 0  # they cancel where they cross zero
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


def exported(text, specs=None, **arrays):
    """The first output of the simplified program in ONNX Runtime."""
    model = simplify(text, specs or arrays).to_onnx()
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, arrays)[0]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("text", ["sigmoid(x)", "1/(1 + exp(-x))"])
def test_a_sigmoid_is_accurate_into_its_tail(text, dtype):
    x = np.array([-80, -30, -17, 0, 30], dtype)
    np.testing.assert_allclose(exported(text, x=x), 1 / (1 + np.exp(-x)), rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_the_float_nearest_to_a_root_is_no_root(name):
    x = np.arange(-8, 9) * (np.pi / 2)
    np.testing.assert_allclose(exported(f"{name}(x)", x=x), getattr(np, name)(x), rtol=1e-14)


@pytest.mark.parametrize("spec", [(2, 45), ("M", "N"), None])
def test_integer_products_wrap_around_exactly(spec):
    x = np.arange(3, 183, 2).reshape(2, 45)
    for arguments in ["", "keepdims=True", *["axis=1"] * bool(spec)]:
        got = exported(f"prod(x, {arguments})", {"x": Spec(spec, "int64")}, x=x)
        np.testing.assert_array_equal(got, eval(f"np.prod(x, {arguments})"), strict=True)


def test_an_integer_product_of_nothing_is_one():
    assert exported("prod(x)", {"x": Spec(("N",), "int64")}, x=np.zeros(0, np.int64)) == 1


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("text", ["sum(x)", "mean(x)", "sum(x*x)", "sum(x.reshape(2, -1), axis=1)"])
def test_the_error_of_a_sum_does_not_grow_with_its_length(text, dtype):
    x = np.full(100_000, 0.1, dtype)
    np.testing.assert_allclose(exported(text, x=x), eval(text, vars(np), {"x": x}), 8 * np.finfo(dtype).eps)


def test_a_long_sum_of_extreme_values():
    x = np.array([[np.inf, 1], [np.inf, -np.inf], [np.nan, 1], [1e308, -1e308], [5e-324, 0], [1e308, 1]])
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(exported("sum(x, axis=1)", {"x": (6, "N")}, x=x), x.sum(axis=1))


@pytest.mark.parametrize("text", ["where(y < 1, x, y)", "expm1(x)", "arctan(x)", "x % y", "x // y"])
def test_the_sign_of_a_zero_picks_the_side_of_a_cut(text):
    x, y = np.array([-0.0, 0.0, -0.0, 0.0]), np.array([0.5, 0.5, -0.5, -0.5])
    text = f"arctan2({text}, -1.0) + 0*y"
    np.testing.assert_allclose(exported(text, x=x, y=y), eval(text, vars(np), {"x": x, "y": y}))


def test_a_subnormal_is_not_taken_for_a_power_of_ten():
    x = np.float32([1.4e-45, 9.8e-45])
    np.testing.assert_allclose(exported("log10(x)", x=x), np.log10(x), rtol=1e-6)


def test_empty_tensors():
    arrays = {"A": np.ones((3, 0)), "T": np.ones((2, 0, 0))}
    text = '(A @ A.T, diagonal(T, 0, 1, 2), einsum("ij,bjj->bi", A, T), prod(A, axis=1))'
    compare(lambda *_: list(read_text(text, arrays).outputs), arrays)


def test_a_complex_input_is_refused():
    with pytest.raises(AlgsimpError, match="complex numbers, such as the input z"):
        simplify("abs(z)", {"z": "complex128"}).to_onnx()


@pytest.mark.parametrize("text", ["A.mT @ v", "(2*A.mT) @ v"])
@pytest.mark.parametrize("shape", [(3, 3), (2, 3, 3)])
def test_a_transposed_matrix_times_a_vector(text, shape):
    arrays = {"A": np.arange(np.prod(shape), dtype=float).reshape(shape), "v": np.array([1.0, 2, 4])}
    compare(lambda *_: list(read_text(text, arrays).outputs), arrays)


@pytest.mark.parametrize("text", ["(y + 64 - 64) - y > 0", "floor(y*y*999)", "sum(y*y) + 64 - 64 > sum(y*y)"])
def test_float16_is_rounded_at_each_operation_before_a_step(text):
    y = np.float16([-1.836, 0.9634, -0.458])
    np.testing.assert_array_equal(exported(text, y=y), eval(text, vars(np), {"y": y}))


@pytest.mark.parametrize("length", [0, 2])
def test_products_over_an_axis_that_may_be_empty(length):
    specs = {
        "A": Spec(("M", 3)),
        "T": Spec((3, 3, "M")),
        "v": Spec((3,)),
        "S": Spec(("M", "M")),
        "c": Spec(()),
    }
    text = 'einsum("ik,lji,k,->ijk", A, T, v, c), einsum("ik,lji,k->j", A, T, v), diagonal(S), S @ A, A.T @ S'
    shapes = {name: [length if dim == "M" else dim for dim in spec.shape] for name, spec in specs.items()}
    arrays = {name: np.arange(1.0, np.prod(shape) + 1).reshape(shape) for name, shape in shapes.items()}
    compare(lambda *_: list(read_text(text, specs).outputs), arrays, specs)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_product_with_a_transpose_that_is_widened(dtype):
    arrays = {"A": np.ones((3, 3), dtype), "T": np.arange(18, dtype="float16").reshape(3, 3, 2)}
    specs = {"A": Spec((3, 3), dtype), "T": Spec((3, 3, "M"), "float16")}
    text = "A @ transpose(T, (1, 0, 2)) @ T[0, 0]"
    compare(lambda *_: list(lowered(read_text(text, specs)).outputs), arrays, specs)


def test_an_unsigned_product_of_no_terms():
    x = np.zeros(0, np.uint32)
    assert exported("x @ x", {"x": Spec(("N",), "uint32")}, x=x) == 0
