import numpy as np
import pytest
from onnx import numpy_helper

from tests.onnx.support import Graph, assert_close, left, operators, run, simplified

GEOMETRIES = [
    {},
    {"strides": [2, 2], "dilations": [2, 1]},
    {"pads": [1, 0, 1, 2]},
    {"auto_pad": "SAME_UPPER", "strides": [2, 1]},
    {"auto_pad": "VALID"},
]


def affine(g, x, *shape):
    return g.Add(g.Mul(g.normal(*shape), x), g.normal(*shape))


def batch_norm(g, x, channels, mean=0.0):
    statistics = g.normal(channels) + g.dtype.type(mean), g.positive(channels)
    return g.BatchNormalization(x, g.normal(channels), g.normal(channels), *statistics)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("groups", [1, 2, 4])
@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_both_sides_of_a_convolution_but_no_shift_into_padding(geometry, groups, dtype):
    g = Graph(dtype)
    x = g.Add(g.Mul(g.input("N", 4, 7, 7), g.positive(4, 1, 1)), g.normal(4, 1, 1))
    y = affine(g, g.Conv(x, g.normal(8, 4 // groups, 2, 3), group=groups, **geometry), 1, 8, 1, 1)
    is_padded = "pads" in geometry or geometry.get("auto_pad") == "SAME_UPPER"
    assert left(g, y) == ("Add Conv" if is_padded else "Conv")


@pytest.mark.parametrize("groups", [1, 2])
def test_transposed_convolution_takes_no_shift_at_its_input(groups):
    g = Graph()
    x = g.Add(g.Mul(g.input(1, 4, "T"), g.positive(4, 1)), g.normal(4, 1))
    y = g.ConvTranspose(x, g.normal(4, 3, 2), group=groups, strides=[2])
    assert left(g, batch_norm(g, y, 3 * groups)) == "Add ConvTranspose"


@pytest.mark.parametrize("bias", [None, (), (1,), (3,), (1, 3), (3, 1), (3, 3)])
@pytest.mark.parametrize("weights_first", [False, True])
@pytest.mark.parametrize(("trans_a", "trans_b"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_gemm_on_square_operands(trans_a, trans_b, weights_first, bias):
    g = Graph()
    is_transposed = trans_b if weights_first else trans_a
    x = affine(g, g.input(3, 3), *((3, 1) if weights_first != is_transposed else (3,)))
    pair = (g.normal(3, 3), x) if weights_first else (x, g.normal(3, 3))
    rest = [] if bias is None else [g.normal(*bias)]
    y = g.Gemm(*pair, *rest, alpha=0.7, beta=-1.5, transA=trans_a, transB=trans_b)
    remaining = left(g, g.Sub(g.normal(1), g.Div(y, g.positive(*((3, 1) if weights_first else (3,))))))
    crosses = bias in (((3,), (1, 3)) if weights_first else ((3, 1),))  # the bias would have to grow
    assert remaining == "Gemm" or crosses


def test_gemm_of_two_inputs_takes_a_scalar_into_alpha_and_beta():
    g = Graph()
    assert left(g, g.Mul(g.Gemm(g.input(2, 3), g.input(3, 4), g.input(4), beta=2.0), 3)) == "Gemm"


def test_matmul_keeps_one_bias():
    g = Graph()
    y = g.Add(g.MatMul(affine(g, g.input("N", "T", 4), 4), g.normal(4, 6)), g.normal(6))
    assert left(g, affine(g, y, 6)) == "Add MatMul"


@pytest.mark.parametrize("shapes", [((4,), (4, 4)), ((4, 4), (4,))])
@pytest.mark.parametrize("weights_first", [False, True])
def test_matmul_with_a_vector(shapes, weights_first):
    g = Graph()
    x, weights = g.Mul(g.input(*shapes[0]), g.normal(4)), g.normal(*shapes[1])
    simplified(g.model(g.Mul(g.MatMul(weights, x) if weights_first else g.MatMul(x, weights), g.normal(4))))


@pytest.mark.parametrize(("sign", "expected"), [(1, "Conv MaxPool Relu"), (-1, "Conv MaxPool Mul Relu")])
@pytest.mark.parametrize("forward", [False, True])
def test_only_positive_scales_pass_relu_and_max_pool(forward, sign, expected):
    g = Graph()
    scale = g.positive(3, 1, 1) * np.float32([1, sign, 1]).reshape(3, 1, 1)
    x = g.input(1, 3, 6, 6)
    x = g.Mul(x, scale) if forward else g.Conv(x, g.normal(3, 3, 1, 1))
    x = g.MaxPool(g.Relu(x), kernel_shape=[2, 2])
    assert left(g, g.Conv(x, g.normal(3, 3, 1, 1)) if forward else g.Mul(x, scale)) == expected


def test_across_branches_and_through_sums():
    g = Graph()
    x = g.Mul(g.input(1, 3, 4, 4), g.positive(3, 1, 1))
    one, other = g.Conv(x, g.normal(2, 3, 1, 1)), g.Conv(g.Add(x, g.Relu(x)), g.normal(2, 3, 1, 1))
    assert left(g, affine(g, g.Sub(one, other), 2, 1, 1)) == "Add Conv Conv Relu Sub"


def test_through_concat_flatten_and_slices():
    g = Graph()
    x = g.Concat(affine(g, g.input("N", 2, 2, 2), 2, 1, 1), g.input("N", 1, 2, 2), axis=1)
    y = g.Unsqueeze(g.Gemm(g.Flatten(x), g.normal(12, 6)), [2])
    gain, bias = g.Slice(y, [0], [3], [1]), g.Slice(y, [3], [6], [1])
    assert left(g, g.Add(gain, 1), bias) == "Concat Flatten Gemm Slice Slice Unsqueeze"


def test_overlapping_slices_and_other_readers_keep_their_values():
    g = Graph()
    y, z = (g.Gemm(g.input(2, 4), g.normal(4, 6)) for _ in range(2))
    outputs = g.Add(g.Slice(y, [0], [4], [1]), 1), g.Slice(y, [3], [6], [1]), g.Mul(z, 2), z
    assert left(g, *outputs) == "Add Gemm Gemm Mul Slice Slice"


def test_batch_norm_takes_factors_from_both_sides():
    g = Graph()
    x = g.Add(g.Mul(g.input(2, 3, 4), g.positive(3, 1)), g.normal(3, 1))
    assert left(g, affine(g, batch_norm(g, x, 3), 3, 1)) == "BatchNormalization"


@pytest.mark.parametrize(("mean", "folds"), [(10.0, True), (1e4, False), (-1e4, False)])
@pytest.mark.parametrize("forward", [False, True])
@pytest.mark.parametrize("spelled_out", [False, True])
def test_a_distant_mean_is_not_folded(spelled_out, forward, mean, folds):
    g = Graph()
    x = g.input(1, 3, 4)
    x = x if forward else g.Conv(x, g.normal(3, 3, 1))
    x = g.Div(g.Sub(x, mean), g.positive(3, 1)) if spelled_out else batch_norm(g, x, 3, mean)
    remaining = left(g, g.Conv(x, g.normal(3, 3, 1)) if forward else x).split()
    assert ("Sub" in remaining or "BatchNormalization" in remaining) != folds


def test_a_mean_is_judged_against_its_deviation():
    g = Graph()
    x = g.Div(g.Sub(g.input(1, 3, 4, 4), 120), 58)
    assert left(g, g.Conv(x, g.normal(2, 3, 2, 2))) == "Conv"


@pytest.mark.parametrize("between", ["Identity", "Transpose"])
@pytest.mark.parametrize("layer", ["Conv", "MatMul"])
def test_a_small_mean_with_a_far_smaller_deviation_is_not_folded(layer, between):
    g = Graph()
    x = g.Mul(getattr(g, between)(g.Sub(g.input(3, 3, 3), 1)), 1e4)
    y = g.Conv(x, g.normal(2, 3, 1)) if layer == "Conv" else g.Add(g.MatMul(x, g.normal(3, 3)), g.normal(3))
    assert "Sub" in left(g, y, feeds={"x0": 1 + g.normal(3, 3, 3) / 10_000})


def test_a_scale_that_keeps_a_float16_sum_in_range_stays_before_it():
    g = Graph("float16")
    x = g.Mul(g.input(1, 1, 2), 0.125)
    assert left(g, g.Conv(g.Add(x, g.Relu(x)), g.normal(1, 1, 1))) == "Add Conv Mul Relu"


def test_epsilons_and_rounding_stay_out_of_biases():
    g = Graph()
    a, b = (g.Conv(g.input(1, 2, 3), g.normal(2, 2, 1), g.normal(2)) for _ in range(2))
    assert left(g, g.Add(a, 1e-8), g.Floor(g.Mul(b, 10))) == "Add Conv Conv Floor Mul"


@pytest.mark.parametrize(("weight", "scale"), [(300, 300), (1e-4, 1e-4)])
def test_float16_weights_stay_in_range(weight, scale):
    g = Graph("float16")
    y = g.Mul(g.Conv(g.input(1, 1, 3), np.full((1, 1, 1), weight, "float16")), scale)
    assert left(g, y, feeds={"x0": np.full((1, 1, 3), 1 / weight, "float16")}) == "Conv Mul"


def test_shared_and_overridable_weights_are_not_scaled():
    g = Graph()
    shared, overridable = g.constant(g.normal(16, 16)), g.input(16, 16)
    g.initializers.append(numpy_helper.from_array(g.normal(16, 16), overridable))
    outputs = [g.Mul(g.MatMul(g.input(2, 16), w), g.normal(16)) for w in (shared, shared, overridable)]
    assert left(g, *outputs) == "MatMul MatMul MatMul Mul Mul Mul"


def test_filled_weights_stay_small():
    g = Graph()
    weights = g.ConstantOfShape([64, 64, 3], value=numpy_helper.from_array(np.float32([0.02])))
    result = simplified(g.model(batch_norm(g, g.Conv(g.input(1, 64, 4), weights), 64)))
    assert operators(result) == {"Conv": 1, "Expand": 1}
    assert result.ByteSize() < 1000


def test_exact_mode_folds_no_scale():
    g = Graph()
    assert left(g, g.Mul(g.MatMul(g.input(2, 3), g.normal(3, 3)), 3), mode="exact") == "MatMul Mul"


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_depthwise_vector_behind_transposes(dtype):
    g = Graph(dtype)
    x = g.Transpose(g.Mul(g.input(1, 2, 2, 2), np.array([2, 0.5], dtype)), perm=[0, 3, 1, 2])
    filters = np.array([[1, 0, 0, 1], [0, 1, 1, 0], [1, 1, 1, 1], [1, -1, 0, 0]], dtype).reshape(4, 1, 2, 2)
    y = g.Transpose(g.Conv(x, filters, group=2), perm=[0, 2, 3, 1])
    result = simplified(g.model(g.Add(g.Mul(y, np.array([1, 2, 3, 4], dtype)), 1)))
    assert operators(result) == {"Conv": 1, "Transpose": 2}
    [got] = run(result, {"x0": np.arange(1, 9, dtype=dtype).reshape(1, 2, 2, 2)})
    assert_close(got, np.array([[[[17, 33, 31, -3]]]], dtype))


@pytest.mark.parametrize("quantised_weights", [False, True])
def test_quantisation_boundaries_stay(quantised_weights):
    g = Graph()
    weights = np.uint8([3, 1, 4, 1]).reshape(4, 1, 1, 1)
    weights = g.DequantizeLinear(weights, 0.25) if quantised_weights else weights * np.float32(0.25)
    y = g.Conv(g.DequantizeLinear(g.input(1, 2, 3, 3, dtype="uint8"), 0.5), weights, group=2)
    model = g.model(g.QuantizeLinear(g.Mul(y, 2), 4))
    result = simplified(model)

    def boundaries(model):
        values = {tensor.name: numpy_helper.to_array(tensor).tolist() for tensor in model.graph.initializer}
        return [[values.get(x) for x in node.input] for node in model.graph.node if "Linear" in node.op_type]

    assert boundaries(result) == boundaries(model)
    assert operators(result)["Mul"] == quantised_weights


@pytest.mark.parametrize(
    ("shape", "constant", "expected"),
    [
        (("N", 3, 4, 5), (3, 1, 1), "Conv"),
        (("N", 3, 4, 5), (1, 3, 1, 1), "Conv"),
        (("N", 4, 5, 3), (3,), "Conv Transpose Transpose"),
        (("N", 4, 5, 3), (1, 1, 1, 3), "Conv Transpose Transpose"),
        (("N", 4, 5, 3), (1, 3), "Add Mul"),
        (("N", 3, 4, 5), (), "Add Mul"),
        (("N", 3, 4, 5), (3, 4, 1), "Add Mul"),
        (("N", 3, 4), (1, 3, 1), "Add Mul"),
    ],
)
def test_depthwise_conversion(shape, constant, expected):
    g = Graph()
    y = affine(g, g.input(*shape), *constant)
    assert (left(g, y), left(g, y, depthwise=True)) == ("Add Mul", expected)


def test_add_then_mul_is_not_made_depthwise():
    g = Graph()
    y = g.Mul(g.Add(g.input(1, 3, 4, 4), g.normal(3, 1, 1)), g.normal(3, 1, 1))
    assert left(g, y, depthwise=True) == "Add Mul"


def test_folded_weights_keep_their_metadata():
    g = Graph()
    model = g.model(g.Mul(g.MatMul(g.input(3, 4), g.normal(4, 5)), g.normal(5)))
    model.graph.initializer[0].doc_string = "trained"
    model.graph.initializer[0].metadata_props.add(key="origin", value="run 7")
    [weights] = simplified(model).graph.initializer
    assert (weights.doc_string, weights.metadata_props[0].value) == ("trained", "run 7")


def test_with_no_rules_no_scale_folds():
    g = Graph()
    assert left(g, g.Mul(g.MatMul(g.input(3, 4), g.normal(4, 5)), g.normal(5)), rules="none") == "MatMul Mul"
