"""Constant folding that never makes the file larger."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from algsimp.ir import shapes
from algsimp.ir.node import Array
from algsimp.onnx.graph import kinds, tensors
from algsimp.onnx.graph.editor import Editor
from algsimp.onnx.graph.facts import attributes_key, fill_of, operands
from algsimp.onnx.graph.infer import anonymous_proto, rearrange
from algsimp.onnx.graph.runtime import RUNTIME_ERRORS, session

_NODE_BYTES = 64
"""About what a node takes in the file."""
_SMALL_RESULT = 1 << 16
"""Results of up to this many elements are cheap to compute, so they are tried to see whether they repeat."""
_LARGEST = 1 << 26
"""Folding more elements than this would take a multiple of a model's size in memory."""
_LARGEST_SHARED_BYTES = 8 * _SMALL_RESULT
"""A larger operand is folded only if the fold frees it."""
_PICKS = ("Gather", "Slice")
"""Their results may be far smaller than a shared operand."""
_UNSIZED = ("NonZero", "Compress", "Unique")
"""Their results have no known shape, yet are never much larger than their operands."""
_LITERALS = {"value_float": "f4", "value_floats": "f4", "value_int": "i8", "value_ints": "i8"}


class Folder:
    """Replaces nodes by their values, and remembers the small results that ONNX Runtime computed."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._results: dict[Hashable, list[Array] | None] = {}

    def lift_literal(self, node: ir.Node) -> bool:
        """Makes a Constant node an initializer."""
        editor = self._editor
        if (node.domain, node.op_type, len(node.attributes)) != ("", "Constant", 1) or editor.is_frozen(node):
            return False
        [(name, found)] = node.attributes.items()
        if name in _LITERALS:
            data: Array | ir.TensorProtocol = np.array(found.value, _LITERALS[name])
        elif name == "value" and found.value.dtype != ir.DataType.STRING:
            # Naming the file's own tensor would write to the caller's model.
            data = found.value if type(found.value) is ir.ExternalTensor else found.value.numpy()
        else:
            return False
        if node.outputs[0].is_graph_output():
            return False
        editor.replace(node.outputs[0], editor.constant(data, node))
        return True

    def fold(self, node: ir.Node) -> bool:
        """Replaces a node whose result is known by a constant. Returns whether it did."""
        editor, op = self._editor, self._editor.op(node)
        if op in ("", "Constant", "Identity") or op in kinds.RANDOM or op in kinds.BOUNDARIES:
            return False
        known = editor.contents.get(node.outputs[0])
        if known is not None and all(isinstance(entry, int) for entry in known.flat):
            results: list[Array] | None = [known.astype(editor.dtype(node.outputs[0]))]
        elif all(editor.tensor(value) is not None for value in operands(node)):
            results = self._results_if_small(node)
        else:
            return False
        if results is None:
            return False
        for value, result in zip(node.outputs, results, strict=True):
            if value.name:
                editor.replace(value, editor.constant(result, node), prune=False)
        editor.prune(node.outputs)
        return True

    def _results_if_small(self, node: ir.Node) -> list[Array] | None:
        """The node's results, if they take no more room than the node and the operands that it frees."""
        editor, inputs = self._editor, operands(node)
        stored = {value: tensors.stored_bytes(value.const_value) for value in inputs if value.const_value}
        freed = sum(n for v, n in stored.items() if v.consumers() == (node,) and not editor.is_exposed(v))
        data = [tensor for value in inputs if (tensor := value.const_value) is not None]
        if any(math.prod(tensors.stored_shape(tensor)) > _LARGEST for tensor in data):
            return None
        if (
            max(stored.values(), default=0) > _LARGEST_SHARED_BYTES
            and not freed
            and node.op_type not in _PICKS
        ):
            return None
        try:
            results = self._evaluate(node, [editor.array(value, _LARGEST) for value in inputs])
        except IndexError:
            return None
        if results is None:
            return None
        # What repeats is written as an Expand, where the opset has one for its dtype.
        expands = editor.opset >= kinds.EXPAND_FROM and all(
            editor.dtype(value) is not None for value in node.outputs
        )

        def fit(arrays: list[Array]) -> bool:
            return sum((tensors.core(x) if expands else x).nbytes for x in arrays) <= freed + _NODE_BYTES

        if expands and not fit(results):
            results = [tensors.compacted(x) if x.size <= _SMALL_RESULT else x for x in results]
        return results if fit(results) else None

    def _evaluate(self, node: ir.Node, arrays: list[Any]) -> list[Array] | None:
        editor, op = self._editor, node.op_type
        result_shapes: list[Any] = [editor.shapes[value] for value in node.outputs]
        if any(array.dtype.kind in "OSU" for array in arrays):
            return None
        if not all(map(shapes.is_concrete, result_shapes)):
            return self._run(node, arrays) if op in _UNSIZED and arrays[0].size <= _SMALL_RESULT else None
        if op == "ConstantOfShape":
            return [np.broadcast_to(fill_of(node), result_shapes[0])]
        if op in kinds.ELEMENTWISE and editor.opset >= kinds.BROADCASTS_FROM:
            arrays = [tensors.core(array) for array in arrays]
            size = math.prod(np.broadcast_shapes(*[array.shape for array in arrays]))
            results = (
                self._run(node, arrays) if size <= max(_SMALL_RESULT, *[x.size for x in arrays]) else None
            )
            return results and [np.broadcast_to(results[0], result_shapes[0])]
        is_view = op in ("Expand", "Transpose") or (op in kinds.RESHAPES and not any(arrays[0].strides))
        most = max(_SMALL_RESULT, sum(tensors.core(array).size for array in arrays))
        if not is_view and max([sum(map(math.prod, result_shapes)), *[x.size for x in arrays]]) > most:
            return None
        if (moved := rearrange(editor, node, arrays)) is not None:
            return [np.broadcast_to(tensors.core(moved).copy(), moved.shape)]
        return self._run(node, arrays)

    def _run(self, node: ir.Node, arrays: list[Array]) -> list[Array] | None:
        """Computes the node in ONNX Runtime, so that folding changes no bits."""
        if any(self._editor.dtype(value) is None for value in [*operands(node), *node.outputs]):
            return None
        if node.op_type in ("Div", "Mod") and arrays[1].dtype.kind != "f" and _traps(*arrays):
            return None
        if sum(array.size for array in arrays) > _SMALL_RESULT:
            return self._run_uncached(node, arrays)
        data = [(array.dtype, array.shape, array.tobytes()) for array in arrays]
        key = (node.op_type, attributes_key(node), len(node.outputs), *map(bool, node.inputs), *data)
        if key not in self._results:
            self._results[key] = self._run_uncached(node, arrays)
        return self._results[key]

    def _run_uncached(self, node: ir.Node, arrays: list[Array]) -> list[Array] | None:
        helper, proto = onnx.helper, anonymous_proto(node)
        feeds = dict(zip(filter(None, proto.input), [np.array(x, order="C") for x in arrays], strict=True))
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ]
        graph = helper.make_graph(
            [proto], "fold", inputs, [*map(helper.make_empty_tensor_value_info, proto.output)]
        )
        model = helper.make_model(
            graph, ir_version=8, opset_imports=[helper.make_opsetid("", self._editor.opset)]
        )
        try:
            return [np.asarray(x) for x in session(model.SerializeToString(), threads=1).run(None, feeds)]
        except RUNTIME_ERRORS:
            return None


def _traps(dividend: Array, divisor: Array) -> bool:
    """Whether an integer division could end the process."""
    return bool((divisor == 0).any() or ((divisor == -1) & (dividend == np.iinfo(dividend.dtype).min)).any())
