"""The onnx package's own tests of each operator that is lifted."""

import importlib
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case import node as node_cases

import algsimp.onnx
from algsimp.ir.interpret import interpret
from algsimp.ir.node import variable
from algsimp.ir.program import Program
from algsimp.onnx.graph import convert
from algsimp.onnx.graph.editor import Editor
from algsimp.onnx.graph.runtime import RUNTIME_ERRORS
from algsimp.onnx.passes.lift import LIFTED, lift, literal
from tests.onnx.support import run

NEWEST_OPSET = 22
"""One that every supported ONNX Runtime has. The lifted operators have only gained dtypes since."""


def cases_of(op):
    stems = {op.lower(), re.sub("(?<=.)(?=[A-Z])", "_", op).lower()}
    stems |= {stem.replace("_or_", "_") for stem in stems}  # as older releases of onnx name them
    with warnings.catch_warnings(action="ignore"):
        for name in [f"{node_cases.__name__}.{stem}{end}" for stem in stems for end in ("", "_")]:
            if importlib.util.find_spec(name):
                importlib.import_module(name)
    return [case for case in node_cases._NodeTestCases if [x.op_type for x in case.model.graph.node] == [op]]


def as_array(data):
    return numpy_helper.to_array(data) if isinstance(data, onnx.TensorProto) else np.asarray(data)


def with_constants(case, first):
    """The case's model with its inputs from `first` on made constant, and the inputs that remain."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    model.ir_version = min(max(model.ir_version, 4), 10)
    model.opset_import[0].version = min(model.opset_import[0].version, NEWEST_OPSET)
    named = [(v.name, as_array(x)) for v, x in zip(model.graph.input, case.data_sets[0][0], strict=True)]
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in named[first:])
    del model.graph.input[first:]
    return model, dict(named[:first])


@pytest.mark.parametrize("op", sorted(LIFTED))
def test_outputs_stay_the_same(op):
    compared = 0
    for case in cases_of(op):
        for first in {0, 1, len(case.model.graph.input)}:
            model, feeds = with_constants(case, first)
            result = algsimp.onnx.simplify(model)
            try:
                [want] = run(model, feeds)
            except RUNTIME_ERRORS:
                continue
            [got] = run(result, feeds)
            np.testing.assert_array_equal(got, want, strict=True, err_msg=case.name)
            compared += 1
    assert compared


@pytest.mark.parametrize("op", sorted(LIFTED))
def test_the_lifted_node_means_the_same(op):
    compared = 0
    for case in cases_of(op):
        model, feeds = with_constants(case, 1)
        editor = Editor(convert.unpack(model))
        [node] = editor.nodes()
        editor.infer(node)

        def leaf(value, editor=editor):
            return literal(editor, value) or variable(value.name, editor.dtype(value), editor.shapes[value])

        if (lifted := lift(editor, node, leaf)) is not None:
            arrays = {tensor.name: as_array(tensor) for tensor in model.graph.initializer} | feeds
            [got], want = interpret(Program({}, (lifted,)), arrays), as_array(case.data_sets[0][1][0])
            np.testing.assert_allclose(got, want, case.rtol, case.atol, strict=True, err_msg=case.name)
            compared += 1
    assert compared
