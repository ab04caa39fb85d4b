"""Builds small models, and holds simplified ones to ONNX Runtime's answers for the originals."""

from collections import Counter

import numpy as np
import onnx
from onnx import helper, numpy_helper

import algsimp.onnx
from algsimp.onnx.graph.runtime import session

EXTENTS = {"N": 2, "T": 5, "M": 3}
TOLERANCES = {"float16": 1e-2, "float32": 2e-5, "float64": 1e-12}


class Graph:
    """`g.Conv(x, weights, pads=...)` adds a node. Arrays and numbers become initializers."""

    def __init__(self, dtype="float32", opset=18, seed=0, prefix=""):
        self.dtype, self.opset, self.prefix = np.dtype(dtype), opset, prefix
        self.random = np.random.default_rng(seed)
        self.nodes, self.inputs, self.initializers = [], [], []

    def input(self, *shape, dtype=None):
        element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype or self.dtype))
        self.inputs.append(helper.make_tensor_value_info(f"{self.prefix}x{len(self.inputs)}", element, shape))
        return self.inputs[-1].name

    def normal(self, *shape):
        return self.random.normal(size=shape).astype(self.dtype)

    def positive(self, *shape):
        return self.random.uniform(0.5, 2, shape).astype(self.dtype)

    def constant(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value, self.dtype if isinstance(value, int | float) else None)
        self.initializers.append(numpy_helper.from_array(array, f"{self.prefix}c{len(self.initializers)}"))
        return self.initializers[-1].name

    def __getattr__(self, op):
        def add(*operands, outputs=1, **attributes):
            name = f"{self.prefix}{op}{len(self.nodes)}"
            results = [f"{name}_{k}" for k in range(outputs)]
            inputs = [self.constant(operand) for operand in operands]
            self.nodes.append(helper.make_node(op, inputs, results, name, **attributes))
            return results[0] if outputs == 1 else results

        return add

    def graph(self, *outputs):
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        return helper.make_graph(self.nodes, f"{self.prefix}graph", self.inputs, results, self.initializers)

    def model(self, *outputs, ir_version=9):
        domains = {node.domain for node in self.nodes} - {""}
        opsets = [helper.make_opsetid("", self.opset), *[helper.make_opsetid(name, 1) for name in domains]]
        return helper.make_model(self.graph(*outputs), opset_imports=opsets, ir_version=ir_version)


def sample(model, seed=0):
    random, feeds = np.random.default_rng(seed), {}
    given = {tensor.name for tensor in model.graph.initializer}
    for value in model.graph.input:
        if value.name not in given:
            tensor = value.type.tensor_type
            shape = [EXTENTS.get(dim.dim_param, dim.dim_value) for dim in tensor.shape.dim]
            dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            data = random.normal(size=shape) if dtype.kind == "f" else random.integers(-9, 10, shape)
            feeds[value.name] = np.asarray(data).astype(dtype)
    return feeds


def run(model, feeds):
    return session(model.SerializeToString(), threads=1).run(None, feeds)


def operators(model):
    return Counter(node.op_type for node in model.graph.node)


def assert_close(got, want):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind != "f":
        return np.testing.assert_array_equal(got, want)
    tolerance = TOLERANCES[want.dtype.name]
    typical = float(np.abs(want[np.isfinite(want)]).max(initial=0))
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * typical)


def simplified(model, feeds=None, **options):
    """The simplified model, which must be well formed, keep its interface and give the same outputs."""
    written = model.SerializeToString()
    result = algsimp.onnx.simplify(model, **options)
    assert model.SerializeToString() == written
    assert [value.name for value in result.graph.output] == [value.name for value in model.graph.output]
    assert model.ir_version < 4 or result.graph.input == model.graph.input
    checked = onnx.ModelProto.FromString(result.SerializeToString())
    del checked.graph.output[:]  # the checker wants their types
    onnx.checker.check_model(checked)
    feeds = sample(model) if feeds is None else feeds
    for got, want in zip(run(result, feeds), run(model, feeds), strict=True):
        assert_close(got, want)
    return result


def left(g, *outputs, **options):
    """The operators that remain, in alphabetical order."""
    return " ".join(sorted(operators(simplified(g.model(*outputs), **options)).elements()))
