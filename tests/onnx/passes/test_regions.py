import numpy as np
import onnx
import onnxruntime
import pytest

import algsimp.onnx
from tests.onnx.support import Graph, left, operators, run, simplified


def test_the_rules_apply_with_unknown_extents_at_any_opset():
    for opset in (7, 12, 21):
        g = Graph(opset=opset)
        a, b, s = g.input("N", 4), g.input("N", 4), g.input(4)
        total = g.Log(g.Mul(g.Exp(a), g.Exp(b)))
        assert left(g, total, g.Add(g.Mul(a, s), g.Mul(b, s))) == "Add Mul"


def test_a_region_may_read_what_a_layer_made_of_its_own_output():
    g = Graph()
    x = g.Mul(g.Add(g.input(1, 2, 3), g.input(1, 2, 3)), 1)
    y = g.Softsign(x)
    assert left(g, g.Neg(g.Neg(g.Add(x, y)))) == "Add Add Softsign"


def test_conditions_name_the_models_values():
    g = Graph()
    x, y = g.input(8), g.input(8)
    result, report = algsimp.onnx.simplify_with_report(g.model(g.Div(g.Mul(x, y), y)))
    assert operators(result) == {"Identity": 1}
    assert "'x1' != 0" in report.conditions
    assert "'x1' != 0" in str(report)


def test_unchanged_nodes_keep_their_names():
    g = Graph()
    wave = g.Sin(g.Pow(g.input(4), 2))
    result = simplified(g.model(g.Mul(g.Neg(g.Neg(wave)), g.input(4))))
    assert [node.name for node in result.graph.node] == ["Pow0", "Sin1", "Mul4"]


def test_epsilons_and_infinite_masks_survive():
    g = Graph()
    x, mask = g.input(3), np.float32([0, -np.inf, 0])
    masked = g.Add(x, mask)
    outputs = g.Div(x, g.Add(g.Mul(x, 0), 1e-12)), g.Softmax(g.Mul(masked, 2)), g.Sub(masked, masked)
    simplified(g.model(*outputs))


def test_what_feeds_a_step_outside_the_region_keeps_its_bits():
    g = Graph()
    x = g.Mul(g.Mul(g.input(1000), 0.1), 10)
    model = g.model(g.Floor(g.Reshape(x, [10, 100])))
    assert operators(simplified(model, {"x0": np.arange(1000, dtype="f4")}))["Mul"] == 2


@pytest.mark.parametrize("opset", [11, 13, 18])
def test_stable_forms(opset):
    g = Graph(opset=opset)
    x, y = g.input(2, 3), g.input(2, 3)
    total = g.ReduceSum(g.Exp(y), [1]) if opset > 11 else g.ReduceSum(g.Exp(y), axes=[1])
    model = algsimp.onnx.simplify(g.model(g.Log(g.Add(g.Exp(x), 1)), g.Log(total)))
    assert operators(model) == {"Softplus": 1, "ReduceLogSumExp": 1}
    large = np.full((2, 3), 200, "f4")
    softplus, log_sum = run(model, {x: large, y: large})
    np.testing.assert_allclose(softplus, 200)
    np.testing.assert_allclose(log_sum, 200 + np.log(3), rtol=1e-6)


def test_a_dearer_stable_form_is_written_once():
    g = Graph()
    x = g.input(3)
    model = g.model(g.Log(g.Add(x, 1)), g.Sub(g.Exp(x), 1))
    once = algsimp.onnx.simplify(model)
    twice = algsimp.onnx.simplify(once)
    assert operators(twice).total() <= operators(once).total()
    values = np.float32([1e-10, 1e-6, 3])
    np.testing.assert_allclose(run(twice, {x: values}), [np.log1p(values), np.expm1(values)], rtol=1e-6)
    assert operators(algsimp.onnx.simplify(model, rules="-stable")) == operators(model)


def layer_norm(g, x):
    centred = g.Sub(x, g.ReduceMean(x, axes=[-1]))
    spread = g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, 2), axes=[-1]), 1e-12))
    return g.Add(g.Mul(g.Div(centred, spread), g.normal(8)), g.normal(8))


def rms_norm(g, x):
    return g.Mul(g.Div(x, g.Sqrt(g.Add(g.ReduceMean(g.Pow(x, 2), axes=[-1]), 1e-6))), g.normal(8))


def gelu(g, x):
    return g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, 2**0.5)), 1)), 0.5)


def tanh_gelu(g, x):
    inner = g.Mul(g.Add(x, g.Mul(g.Pow(x, 3), 0.044715)), 0.7978845834732056)
    return g.Mul(g.Mul(x, 0.5), g.Add(g.Tanh(inner), 1))


def quick_gelu(g, x):
    return g.Mul(x, g.Sigmoid(g.Mul(x, 1.702)))


@pytest.mark.parametrize("block", [layer_norm, rms_norm, gelu, tanh_gelu, quick_gelu])
def test_what_the_runtime_fuses_keeps_its_form(block, tmp_path):
    def fused(model):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.optimized_model_filepath = str(tmp_path / "fused.onnx")
        onnxruntime.InferenceSession(model.SerializeToString(), options)
        return [
            op
            for op in operators(onnx.load(tmp_path / "fused.onnx"))
            if op.endswith(("Gelu", "Normalization"))
        ]

    g = Graph(opset=17)
    x = g.Mul(g.MatMul(g.input("N", "T", 8), g.normal(8, 8)), 2)
    model = g.model(g.MatMul(g.Mul(block(g, x), 3), g.normal(8, 8)))
    result = simplified(model)
    assert operators(model) - operators(result) == {"Mul": 2}
    assert fused(result) == fused(model) != []


def test_a_transposed_product_stays_one_that_the_runtime_fuses():
    g = Graph()
    queries, keys = g.input("N", 2, 96, "T"), g.input("N", 2, 96, "T")
    scores = g.MatMul(g.Transpose(queries, perm=[0, 1, 3, 2]), keys)
    assert left(g, g.Neg(g.Neg(scores))) == "MatMul Transpose"


def test_a_sum_of_products_is_not_spelled_in_more_nodes():
    g = Graph()
    a, b, c = (g.input(64, 64) for _ in range(3))
    assert left(g, g.ReduceSum(g.Mul(g.MatMul(a, b), c))) == "MatMul Mul ReduceSum"


@pytest.mark.parametrize(
    "hide",
    [
        lambda g, x: g.Shrink(x),
        lambda g, x: g.ThresholdedRelu(x, alpha=-9.0),
        lambda g, x: g.Where(g.IsNaN(y := g.Gemm(x, g.normal(3, 3))), 7, y),
    ],
)
@pytest.mark.parametrize(
    "partial", [lambda g, x: g.Exp(g.Log(x)), lambda g, x: g.Pow(g.Sqrt(x), 2), lambda g, x: g.Div(x, x)]
)
def test_a_nan_that_a_later_node_hides_is_kept(partial, hide):
    g = Graph()
    x = g.input(2, 3)
    simplified(g.model(hide(g, partial(g, x))), {x: np.float32([[-2, 0, 3], [1, 2, 3]])})


@pytest.mark.parametrize(
    "form",
    [
        lambda g, x, w: g.Div(g.Exp(x), g.ReduceSum(g.Exp(x), [1])),
        lambda g, x, w: g.Log(g.Div(g.Exp(x), g.ReduceSum(g.Exp(x), [1]))),
        lambda g, x, w: g.Log(g.ReduceSum(g.Mul(w, g.Exp(x)), [1])),
        lambda g, x, w: g.Log(g.Add(g.Exp(x), g.Exp(g.Mul(x, 2)))),
        lambda g, x, w: g.ReduceSum(g.Exp(g.Add(x, g.ReduceMean(w, [1]))), [1]),
    ],
)
def test_stable_forms_treat_a_masked_input_as_the_model_did(form):
    g = Graph()
    x, w = g.input(3, 3), g.input(3, 3)
    scores = np.float32([[1, -np.inf, 2], [-np.inf] * 3, [0, 3, -1]])
    simplified(g.model(form(g, x, w)), {x: scores, w: np.float32([[0, 1, 2]] * 3)})


def test_large_weights_are_not_multiplied_together_at_run_time():
    g = Graph()
    hidden = g.Add(g.MatMul(g.input("N", "T", 128), g.normal(128, 384)), g.normal(384))
    model = g.model(*[g.MatMul(hidden, g.normal(384, 384)) for _ in range(3)])
    report = algsimp.onnx.simplify_with_report(model)[1]
    assert report.after.multiply_adds <= report.before.multiply_adds


@pytest.mark.parametrize(("mode", "has_sigmoid"), [("safe", False), ("fast", True)])
def test_the_runtimes_coarse_sigmoid_comes_in_only_in_fast_mode(mode, has_sigmoid):
    g = Graph()
    model = g.model(g.Div(np.float32(1), g.Add(g.Exp(g.Neg(g.input(3))), 1)))
    assert ("Sigmoid" in operators(algsimp.onnx.simplify(model, mode=mode))) == has_sigmoid
