"""Folding, merging, layout and scatters, and all that must survive them."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import algsimp.onnx
from algsimp import AlgsimpError
from tests.onnx.support import Graph, left, operators, run, simplified

FLOAT = onnx.TensorProto.FLOAT


def fill(value):
    return numpy_helper.from_array(np.float32([value]))


def test_constants_and_known_extents_fold():
    g = Graph()
    x = g.input("N", 4)
    width = g.Cast(g.Gather(g.Shape(x), np.int64(1)), to=FLOAT)
    g.Exp(x)
    assert left(g, g.Add(x, g.Mul(g.Sqrt(width), g.Transpose(g.Constant(value=fill(3)))))) == "Add"


def test_folding_never_bloats():
    g = Graph()
    outputs = [
        g.Add(g.input(300, 300), g.Tile(g.normal(3, 3), [100, 100])),
        g.Mul(g.input(300, 300), g.Add(g.normal(300, 1), g.normal(300))),
        g.Max(g.input(300, 300), g.Exp(g.ConstantOfShape([300, 300], value=fill(2)))),
        g.MatMul(g.input(2, 50), g.Cast(g.normal(50, 50).astype("float16"), to=FLOAT)),
        g.Add(g.input(5000), g.Range(0, 5000, 1)),
    ]
    model = g.model(*outputs)
    result = simplified(model)
    assert result.ByteSize() <= model.ByteSize()
    assert "Exp" not in operators(result)


def test_integer_division_truncates_and_a_zero_divisor_is_left():
    g = Graph("int64")
    x = g.input(20)
    assert left(g, g.Add(x, g.Div(-7, 2)), g.Div(g.Mul(x, 3), 2), g.Neg(g.Div(x, 1))) == "Add Div Mul Neg"
    assert operators(algsimp.onnx.simplify(g.model(g.Div(1, 0)))) == {"Div": 1}


@pytest.mark.parametrize(("ir_version", "expected"), [(3, {"Add": 1}), (4, {"Add": 1, "Neg": 1})])
def test_an_initializer_that_is_an_input_can_be_overridden_from_ir_version_4(ir_version, expected):
    g = Graph(opset=8)
    x, w = g.input(3), g.input(3)
    g.initializers.append(numpy_helper.from_array(g.normal(3), w))
    result = simplified(g.model(g.Add(g.Neg(w), x), ir_version=ir_version), rules="none")
    assert operators(result) == expected


def test_duplicates_merge_but_for_signed_zeros_and_random_draws():
    g = Graph()
    x, w = g.input(2, 40), g.normal(40, 40)
    twins = [g.Softsign(g.MatMul(x, w)) for _ in range(2)]
    zeros = [g.LeakyRelu(x, alpha=alpha) for alpha in (0.0, -0.0)]
    draws = [g.Bernoulli(x) for _ in range(2)] + [g.RandomNormal(shape=[2]) for _ in range(2)]
    result = algsimp.onnx.simplify(
        g.model(g.Concat(*twins, *zeros, axis=0), g.Concat(*draws[:2], axis=0), g.Sub(*draws[2:]))
    )
    assert len(result.graph.initializer) == 1
    counts = operators(result)
    assert [counts[op] for op in ("MatMul", "Softsign", "LeakyRelu", "Bernoulli", "RandomNormal")] == [
        1,
        1,
        2,
        2,
        2,
    ]


def test_outputs_that_become_inputs_constants_or_each_other_keep_their_names():
    g = Graph()
    x = g.input(3)
    assert left(g, g.Mul(x, 1), g.Add(1, 2), g.Sin(x), g.Sin(x)) == "Identity Identity Identity Sin"


def test_zeros_of_unknown_shape_vanish_only_where_they_cannot_broadcast():
    g = Graph()
    x, y = g.input("N", 4, "T"), g.input("N", 4, 1)
    zeros = g.ConstantOfShape(g.Shape(x), value=fill(0))
    same = g.Conv(x, g.normal(4, 4, 3), pads=[1, 1])
    outputs = g.Mul(g.Add(same, zeros), g.Exp(g.Neg(zeros))), g.Add(y, zeros)
    assert left(g, *outputs) == "Conv Expand Shape"


def test_extents_of_different_names_may_broadcast():
    g = Graph()
    x, y = g.input("N"), g.input("M")
    model = g.model(g.Sub(g.Add(x, y), y), g.Add(x, g.Mul(y, 0)))
    simplified(model, {"x0": np.float32([1]), "x1": np.float32([1, 2, 3])})


def test_stale_shapes_in_the_file_are_not_believed():
    g = Graph()
    y = g.Relu(g.input("N", 3))
    model = g.model(g.Shape(y))
    model.graph.value_info.append(helper.make_tensor_value_info(y, FLOAT, [1, 3]))
    assert run(algsimp.onnx.simplify(model), {"x0": np.ones((4, 3), "f4")})[0].tolist() == [4, 3]


def test_transposes_cancel_across_elementwise_nodes():
    g = Graph()
    a, b = (g.Transpose(g.input("N", 3, 4, 5), perm=[0, 2, 3, 1]) for _ in range(2))
    y = g.Elu(g.Add(g.Mul(a, g.normal(3)), b))
    assert left(g, g.Transpose(y, perm=[0, 3, 1, 2])) == "Add Elu Mul"


@pytest.mark.parametrize("batch", [(2, 5), ("N", 5), ("N", "T")])
def test_reshapes_cancel_across_elementwise_nodes(batch):
    g = Graph()
    x = g.input(*batch, 6)
    y = g.Tanh(g.Mul(g.Reshape(x, [-1, 6]), g.normal(6)))
    assert left(g, g.Reshape(y, g.Shape(x))) == "Mul Tanh"


def test_a_reshape_that_copies_an_extent_merges_rightly():
    g = Graph()
    assert left(g, g.Reshape(g.Reshape(g.input(2, 3, 4), [6, 4]), [0, 2, -1])) == "Reshape"


@pytest.mark.parametrize("op", ["ScatterND", "ScatterElements"])
@pytest.mark.parametrize(
    ("base", "reduction", "chains"), [(0, "add", True), (1, "add", False), (0, "none", False)]
)
def test_a_sum_of_scatter_adds_becomes_a_chain(op, base, reduction, chains):
    g = Graph()
    zeros = g.ConstantOfShape(g.Shape(g.input("T")), value=fill(base))
    indices = [
        np.reshape(rows, (-1, 1) if op == "ScatterND" else -1) for rows in ([0, 1], [1, 2], [4, 1], [3, 0])
    ]
    a, b, c, d = (getattr(g, op)(zeros, rows, g.input(2), reduction=reduction) for rows in indices)
    remaining = left(g, g.Add(g.Add(a, b), g.Sum(c, d))).split()
    assert (remaining.count(op), "Add" not in remaining) == (4, chains)


@pytest.mark.parametrize(("ir_version", "opset"), [(3, 9), (9, 18)])
def test_subgraphs_are_simplified_and_what_they_read_survives(ir_version, opset):
    g, yes, no = Graph(opset=opset), Graph(prefix="yes"), Graph(prefix="no")
    x, w = g.input(2, 3), g.input(3, 3)
    g.initializers.append(numpy_helper.from_array(g.normal(3, 3), w))
    product, same = g.MatMul(x, w), g.Identity(x)
    two = yes.Constant(value=fill(2))
    branches = yes.graph(yes.Add(product, yes.Exp(two))), no.graph(no.Neg(no.Neg(same)))
    for branch in branches:
        branch.output[0].CopyFrom(helper.make_tensor_value_info(branch.output[0].name, FLOAT, [2, 3]))
    y = g.If(g.input(dtype="bool"), then_branch=branches[0], else_branch=branches[1])
    model = g.model(y, g.Neg(product), ir_version=ir_version)
    for choice in (True, False):
        result = simplified(model, {"x0": g.normal(2, 3), "x2": np.array(choice)})
    assert {product, same} <= {name for node in result.graph.node for name in node.output}
    [choice] = [node for node in result.graph.node if node.op_type == "If"]
    assert not {"Exp", "Neg"} & {node.op_type for found in choice.attribute for node in found.g.node}


def test_metadata_functions_and_unknown_operators_survive():
    g = Graph()
    x = g.input(3)
    calls = [g.Counter(x, domain="custom", step=2) for _ in range(3)]
    y = g.Twice(g.Mul(g.Sub(calls[0], calls[1]), 1), domain="local")
    model = g.model(y)
    body = [helper.make_node("Add", ["a", "a"], ["b"])]
    model.functions.append(helper.make_function("local", "Twice", ["a"], ["b"], body, model.opset_import[:1]))
    model.doc_string, model.graph.doc_string, model.producer_name, model.model_version = "a", "b", "c", 7
    model.graph.node[0].doc_string = "d"
    for holder in (model, model.graph, model.graph.node[0], model.graph.input[0]):
        holder.metadata_props.add(key="origin", value="test")
    result = algsimp.onnx.simplify(model)
    assert operators(result) == {"Counter": 3, "Sub": 1, "Twice": 1}
    assert result.graph.node[0] == model.graph.node[0]
    for proto in (model, result):
        del proto.graph.node[:], proto.graph.initializer[:]
    assert result == model


def test_sparse_initializers_and_quantisation_annotations_survive():
    g = Graph()
    y = g.Mul(g.Add(g.input(4), "sparse"), 1)
    scale = g.constant(0.5)
    model = g.model(g.Relu(y))
    values, indices = (
        numpy_helper.from_array(np.float32([5]), "sparse"),
        numpy_helper.from_array(np.int64([2])),
    )
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [4]))
    model.graph.quantization_annotation.add(tensor_name=y).quant_parameter_tensor_names.add(
        key="SCALE_TENSOR", value=scale
    )
    result = simplified(model)
    assert result.graph.quantization_annotation == model.graph.quantization_annotation
    assert scale in {tensor.name for tensor in result.graph.initializer}


@pytest.mark.parametrize(("stages", "expected"), [((0, 0), 2), ((0, 1), 4)])
def test_nothing_merges_across_devices(stages, expected):
    g = Graph()
    x = g.input(2, 3)
    product, first = g.MatMul(x, g.normal(3, 3)), g.Sin(x)
    outputs = g.Mul(product, 2), g.Sin(x)
    model = g.model(g.Concat(first, *outputs, axis=0), ir_version=11)
    model.configuration.add(name="pair", num_devices=2)
    for node, stage in zip(model.graph.node, np.repeat(stages, 2), strict=False):
        node.device_configurations.add(configuration_id="pair", pipeline_stage=stage)
    result = simplified(model)
    assert result.configuration == model.configuration
    assert [len(node.device_configurations) for node in result.graph.node] == [1] * expected + [0]


def test_a_sharded_node_is_left_as_it_is():
    g = Graph()
    y = g.Mul(g.input(4), 1)
    model = g.model(g.Neg(y), ir_version=11)
    model.configuration.add(name="pair", num_devices=2)
    model.graph.node[0].device_configurations.add(configuration_id="pair").sharding_spec.add(
        tensor_name=y, device=[0, 1]
    )
    assert simplified(model).graph.node[0] == model.graph.node[0]


def test_long_chains_and_unsorted_nodes():
    g = Graph()
    y = g.input(3)
    for _ in range(1500):
        y = g.Identity(g.Softsign(y))
    g.nodes.reverse()
    assert operators(algsimp.onnx.simplify(g.model(y))) == {"Softsign": 1500}


def test_malformed_models_are_refused():
    g = Graph()
    with pytest.raises(AlgsimpError, match="nothing computes the value 'missing', read by Neg"):
        algsimp.onnx.simplify(g.model(g.Neg("missing")))
    g = Graph()
    with pytest.raises(AlgsimpError, match="cycle"):
        algsimp.onnx.simplify(g.model(g.Neg(g.Abs("Neg1_0"))))
    with pytest.raises(AlgsimpError, match="lacks a graph"):
        algsimp.onnx.simplify(onnx.ModelProto())
    with pytest.raises(AlgsimpError, match="simplify_file"):
        algsimp.onnx.simplify("model.onnx")


def test_a_constant_that_gives_a_node_its_shape_keeps_it():
    g = Graph()
    assert left(g, g.Reshape(g.Mul(g.input(), g.normal(1, 4)), [1, 1, 4])) == "Mul Reshape"


def test_a_node_with_an_omitted_output_folds():
    g = Graph()
    _, state = g.RNN(g.normal(2, 1, 3), g.normal(1, 2, 3), g.normal(1, 2, 2), hidden_size=2, outputs=2)
    g.nodes[0].output[0] = ""
    assert left(g, g.Add(g.input(2), state)) == "Add"


def test_a_shared_constant_folds_once_its_readers_have_merged():
    g = Graph()
    weights = g.constant(g.normal(20, 20))
    assert left(g, *[g.MatMul(g.input(2, 20), g.Transpose(weights)) for _ in range(2)]) == "MatMul MatMul"


def test_duplicates_merge_where_types_are_unknown():
    g = Graph()
    x = g.Mystery(g.input(3), domain="custom")
    assert operators(algsimp.onnx.simplify(g.model(g.Add(g.Elu(x), g.Elu(x)))))["Elu"] == 1


def test_a_clips_bounds_keep_their_rank():
    g = Graph()
    clipped = g.Clip(g.Transpose(g.input(4, 5)), np.float32([-0.5]), np.float32([0.5]))
    assert "Clip" in left(g, g.Transpose(clipped))


@pytest.mark.parametrize("end", [2**31 - 1, 2**63 - 1])
def test_a_backward_slice_to_the_largest_integer_has_the_runtimes_length(end):
    g = Graph()
    length = g.Shape(g.Slice(g.input(6), [4], [end], [0], [-2]))
    assert "Slice" in left(g, length)


def test_an_error_function_stays_one_node():
    g = Graph()
    assert left(g, g.Mul(g.Add(g.Erf(g.input(50)), np.float32(1)), g.input(50))).count("Erf") == 1
