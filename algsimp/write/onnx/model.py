"""A program as a stand-alone ONNX model."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np
import onnx
import onnx_ir as ir

from algsimp.analysis.steps import pinned
from algsimp.ir import build, shapes
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import FLOAT64, Node, constant, transform
from algsimp.ir.program import Program
from algsimp.write.onnx import linalg
from algsimp.write.onnx.nodes import NodeWriter, onnx_dtype
from algsimp.write.onnx.reductions import may_be_long
from algsimp.write.onnx.terms import FLOAT32

_OPSET, _IR_VERSION = 20, 9
"""The opset that gives IsInf and IsNaN every float dtype, and the IR version that goes with it."""
_READ_A_ZEROS_SIGN = ("signbit", "copysign", "arctan2")
_OF_NOTHING = {"prod": 1, "mean": np.nan}
"""The reductions that are not 0 for no elements."""


def to_onnx(program: Program) -> onnx.ModelProto:
    """Inputs keep their names. The outputs are `output`, or `output_0`, `output_1` and so on for a tuple.

    The keys of a dict name its outputs, unless one is empty or is the name of an input.
    """

    def extent_source(extent: str) -> tuple[Node, int]:
        name, axis = program.extent_source(extent)
        return program.input_node(name), axis

    taken = {*program.inputs, *program.output_names}

    def names(stem: str) -> Iterator[str]:
        return (name for k in itertools.count() if (name := f"{stem}_{k}") not in taken)

    if complex_inputs := [name for name, spec in program.inputs.items() if spec.dtype.kind == "c"]:
        raise AlgsimpError(f"ONNX cannot express complex numbers, such as the input {complex_inputs[0]}")
    inputs = {program.input_node(name): ir.Value(name=name) for name in program.inputs}
    signed_zeros = any(node.op in _READ_A_ZEROS_SIGN for node in program.nodes())
    writer = NodeWriter(_OPSET, inputs, extent_source, like_numpy=True, signed_zeros=signed_zeros)
    outputs: list[ir.Value] = []
    for value in writer.write(transform(_with_float16_rounding(program), _for_the_runtime)):
        if value.producer() is None or value in outputs:
            writer.nodes.append(ir.node("Identity", [value]))
            value = writer.nodes[-1].outputs[0]
        outputs.append(value)

    made = [*writer.constants.values(), *[node.outputs[0] for node in writer.nodes]]
    for value, name in [*zip(made, names("t"), strict=False), *zip(outputs, names("output"), strict=False)]:
        value.name = name
    if not program.returns_tuple and len(outputs) == 1 and "output" not in program.inputs:
        outputs[0].name = "output"
    for value, name in zip(outputs, program.output_names, strict=False):
        value.name = name if name and name not in program.inputs else value.name
    for node, value in [*inputs.items(), *zip(program.outputs, outputs, strict=True)]:
        _declare(value, node)
    graph = ir.Graph(
        list(inputs.values()),
        outputs,
        nodes=writer.nodes,
        initializers=[value for value in writer.constants.values() if value.uses()],
        opset_imports={"": _OPSET},
        name="simplified",
    )
    return ir.serde.serialize_model(ir.Model(graph, ir_version=_IR_VERSION, producer_name="algsimp"))


def _with_float16_rounding(program: Program) -> tuple[Node, ...]:
    """The outputs, with each float16 that feeds a step or comes of a product computed in float32 and cast.

    Left to itself, ONNX Runtime rounds only the end of a chain of float16 operations, and its optimiser can
    crash on a chain of float16 matrix products.
    """
    order = program.nodes()
    widened = pinned(order).union(node for node in order if node.operator.kind == "contraction")

    def rounded(node: Node, args: tuple[Node, ...]) -> Node:
        rounds = args and not node.operator.exact and node.op != "astype"
        if not (rounds and node.dtype == np.float16 and node in widened):
            return node.with_args(args)
        wide = tuple(build.cast(arg, FLOAT32) if arg.dtype == node.dtype else arg for arg in args)
        return build.cast(node.with_args(wide), node.dtype)

    return transform(program.outputs, rounded)


def _for_the_runtime(node: Node, args: tuple[Node, ...]) -> Node:
    """An equal node that ONNX Runtime runs better."""
    adds_up = node.operator.kind in ("reduction", "contraction")
    is_known = all(isinstance(dim, int) or shapes.is_declared(dim) for dim in node.shape)
    if args and is_known and (0 in node.shape or (adds_up and any(0 in arg.shape for arg in args))):
        # Several of the runtime's operators crash on an empty tensor.
        return build.broadcast_to(constant(_OF_NOTHING.get(node.op, 0), node.dtype), node.shape)
    if node.op == "astype" and args[0].op == "transpose":  # the optimiser can crash as it swaps these itself
        return args[0].with_args((build.cast(args[0].args[0], node.dtype),))
    is_dot = node.op == "vecdot" or (node.op == "matmul" and not node.shape)
    if is_dot and node.dtype.kind == "f" and may_be_long(args[0].shape[-1:]):
        return linalg.dot_as_sum(*args)
    return _with_softplus(node, args)


def _with_softplus(node: Node, args: tuple[Node, ...]) -> Node:
    """The spellings of softplus that are quickest in NumPy take over a dozen nodes, where ONNX needs one."""
    if node.dtype != FLOAT64 and node.op == "log1p" and args[0].op == "exp":
        return build.apply("logaddexp", args[0].args[0], 0)
    for ramp, rest in (args, args[::-1]) if node.op == "add" else ():
        if ramp.op == "maximum" and rest.op == "logaddexp" and 0 in [arg.number for arg in ramp.args]:
            x = ramp.args[ramp.args[0].number == 0]
            for same in (x, *(x.args if x.op == "negative" else ())):
                if rest is build.apply(
                    "logaddexp", build.apply("negative", build.apply("absolute", same)), 0
                ):
                    return build.apply("logaddexp", x, 0)
    return node.with_args(args)


def _declare(value: ir.Value, node: Node) -> None:
    value.dtype = onnx_dtype(node.dtype)
    if shapes.has_rank(node.shape):
        value.shape = ir.Shape(
            [d if isinstance(d, int) or shapes.is_declared(d) else None for d in node.shape]
        )
