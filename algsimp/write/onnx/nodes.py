"""IR nodes into ONNX nodes that compute what NumPy does."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from numpy.typing import ArrayLike
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

from algsimp.ir import shapes
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.formulas import can_expand, evaluate_formula, expanded, python_number
from algsimp.ir.node import BOOL, INT64, DType, Node, walk
from algsimp.ir.operators import OPERATORS
from algsimp.write.onnx import linalg, reductions
from algsimp.write.onnx.forms import correction_of, form_of
from algsimp.write.onnx.terms import FAR, FLOAT32, UINT64, Term

_KEEP_BITS = ("Where", "Expand", "Equal", "Einsum")
"""These give the same bits on uint64 as on int64."""
_COMPARISONS = {operator.onnx for operator in OPERATORS.values() if operator.returns == "bool"}


class InexpressibleError(AlgsimpError):
    """ONNX has no way to compute a node."""


def onnx_dtype(dtype: DType) -> ir.DataType:
    return ir.DataType.from_numpy(dtype)


@functools.cache
def schema_of(op_type: str, opset: int) -> Any:
    """The standard operator's definition at an opset, or None."""
    try:
        return onnx.defs.get_schema(op_type, opset)
    except onnx.defs.SchemaError:
        return None


@functools.cache
def _kernels() -> dict[str, list[Any]]:
    kernels: dict[str, list[Any]] = {}
    for kernel in runtime.get_all_opkernel_def():
        if not kernel.domain and kernel.provider == "CPUExecutionProvider":
            kernels.setdefault(kernel.op_name, []).append(kernel)
    return kernels


@functools.cache
def runs(op_type: str, dtype: DType, opset: int) -> bool:
    """Whether the standard allows `dtype` as the operator's main operand, and ONNX Runtime has it too."""
    if (schema := schema_of(op_type, opset)) is None:
        return False
    parameter = schema.inputs[op_type == "Where"]
    name = f"tensor({onnx_dtype(dtype).name.lower()})"
    computed = "tensor(float)" if dtype == np.float16 else name  # the runtime widens by itself
    return name in parameter.types and any(
        kernel.version_range[0] <= schema.since_version <= kernel.version_range[1]
        and computed in kernel.type_constraints.get(parameter.type_str, ())
        for kernel in _kernels().get(op_type, ())
    )


class NodeWriter:
    """Collects `nodes` and `constants` that belong to no graph yet.

    `values` holds what is already computed, the inputs at least. `extent_source` gives the input and the
    axis that carry a named extent. With `like_numpy`, further nodes make up for where an operator of ONNX
    Runtime is less accurate than NumPy's. With `signed_zeros`, they keep a -0.0 that `Where` would lose.
    """

    def __init__(
        self,
        opset: int,
        values: dict[Node, ir.Value],
        extent_source: Callable[[str], tuple[Node, int]] | None = None,
        *,
        like_numpy: bool = False,
        signed_zeros: bool = False,
    ) -> None:
        self.opset, self._like_numpy, self._signed_zeros = opset, like_numpy, signed_zeros
        self.nodes: list[ir.Node] = []
        self.constants: dict[Hashable, ir.Value] = {}
        self._terms = {node: Term(self, value, node.dtype) for node, value in values.items()}
        self._extent_source = extent_source

    def write(self, roots: Iterable[Node]) -> list[ir.Value]:
        """Adds the nodes that compute `roots`, and returns their values."""
        roots = list(roots)
        for node in walk(roots, self._terms):
            if node not in self._terms:
                self._terms[node] = self._write(node)
        return [self._terms[root].value for root in roots]

    def constant(self, value: ArrayLike, dtype: DType) -> Term:
        with np.errstate(over="ignore"):
            array = np.asarray(value, dtype)
        key = (dtype, array.shape, array.tobytes())
        if key not in self.constants:
            self.constants[key] = ir.Value(const_value=ir.Tensor(array))
        return Term(self, self.constants[key], dtype, array.item() if array.ndim == 0 else None)

    def emit(self, op_type: str, *operands: Term, returns: DType | None = None, **attributes: Any) -> Term:
        """One ONNX node. Integers and booleans that it does not take are widened, and narrowed again."""
        dtype = operands[op_type == "Where"].dtype
        returns = dtype if returns is None else returns
        if not runs(op_type, dtype, self.opset):
            fits = dtype != UINT64 or op_type in _KEEP_BITS
            if dtype.kind == "f" or not fits or not runs(op_type, INT64, self.opset):
                raise InexpressibleError(f"ONNX opset {self.opset} has no {op_type} on {dtype}")
            wide = [
                x.astype(INT64) if x.dtype == dtype and (k or op_type != "Where") else x
                for k, x in enumerate(operands)
            ]
            compares = op_type in _COMPARISONS
            return self.emit(op_type, *wide, returns=BOOL if compares else None, **attributes).astype(returns)
        self.nodes.append(node := ir.node(op_type, [x.value for x in operands], attributes))
        return Term(self, node.outputs[0], returns)

    def cast(self, x: Term, dtype: DType) -> Term:
        if x.dtype == dtype:
            return x
        if x.number is not None:
            with np.errstate(all="ignore"):
                return self.constant(np.asarray(x.number, x.dtype).astype(dtype), dtype)
        return self.emit("Cast", x, returns=dtype, to=int(onnx_dtype(dtype)))

    def apply(self, op: str, *operands: Term | float) -> Term:
        """An elementwise operator by its NumPy name. Python numbers take the other operands' dtype."""
        typed = [x for x in operands[op == "where" :] if isinstance(x, Term)]
        dtype = typed[0].dtype
        terms = [x if isinstance(x, Term) else self.constant(x, dtype) for x in operands]
        operator = OPERATORS[op]
        returns = dtype if operator.returns in ("", "real") else np.dtype(operator.returns)
        if (activation := self._as_activation(op, terms)) is not None:
            return activation
        if op == "sign" and dtype == np.float16:  # the runtime's loses NaN
            return self.apply(op, terms[0].astype(FLOAT32)).astype(dtype)
        if op == "where" and self._signed_zeros and dtype.kind == "f":
            return self._signed_where(*terms)
        correction = correction_of(op, dtype) if self._like_numpy else None
        native = operator.onnx and not correction and not (op == "power" and dtype.kind != "f")
        form = correction or form_of(op, dtype)
        has_other_way = form is not None or (operator.expansion and dtype.kind == "f")
        if native and (not has_other_way or runs(operator.onnx, dtype, self.opset)):
            return self.emit(operator.onnx, *terms, returns=returns)
        if form is None and operator.expansion:
            form = functools.partial(self._expansion, operator.expansion)
        if form is None:
            raise InexpressibleError(f"ONNX cannot express {op} on {dtype}")
        if dtype == np.float16:  # as NumPy does
            terms = [x.astype(FLOAT32) if x.dtype == dtype else x for x in terms]
        return form(*terms).astype(returns)

    def _signed_where(self, condition: Term, x: Term, y: Term) -> Term:
        """The runtime's Where keeps a -0.0 only from its last operand. Its optimiser would undo a Not."""
        one = self.constant(1, x.dtype)
        return self.emit("Where", condition ^ True, one, x) * self.emit("Where", condition, one, y)

    def _expansion(self, formula: str, *operands: Term | float) -> Term:
        def apply(op: str, values: list[Term | float]) -> Term | float:
            if any(isinstance(value, Term) for value in values):
                return self.apply(op, *values)
            return float(OPERATORS[op].evaluate(*values))

        result = evaluate_formula(formula, operands, apply, python_number)
        assert isinstance(result, Term)
        return result

    def _as_activation(self, op: str, terms: list[Term]) -> Term | None:
        """Relu, Softplus or Clip, where the operation is one of these, since runtimes fuse them by name."""
        x, numbers = terms[0], [term.number for term in terms]
        name = {"maximum": "Relu", "logaddexp": "Softplus"}.get(op)
        if name and 0 in numbers and x.dtype.kind == "f" and runs(name, x.dtype, self.opset):
            return self.emit(name, terms[numbers[0] == 0])
        bounds = [number for number in numbers[1:] if number is not None]
        if op == "clip" and x.dtype.kind == "f" and len(bounds) == 2 and bounds[0] <= bounds[1]:
            if self.opset < 11 and x.dtype == FLOAT32:
                return self.emit("Clip", x, min=numbers[1], max=numbers[2])
            return self.emit("Clip", *terms) if self.opset >= 11 else None
        return None

    def _write(self, node: Node) -> Term:
        operands = [self._terms[arg] for arg in node.args]
        if node.is_complex or node.operator.is_call:
            raise InexpressibleError(f"ONNX cannot express {node.attr('function', 'complex numbers')}")
        if node.op == "constant":
            return self.constant(node.value, node.dtype)
        if node.op in ("keep", "astype"):
            return operands[0].astype(node.dtype)
        if node.operator.kind == "elementwise":
            return self.apply(node.op, *operands)
        if node.operator.kind == "reduction":
            return self._reduction(node, operands[0])
        if can_expand(node):
            return self._written(expanded(node))
        return self._linear_algebra(node, *operands) or self._layout(node, *operands)

    def _reduction(self, node: Node, x: Term) -> Term:
        if node.attr("axis") == ():
            return x
        if self._like_numpy:
            return reductions.reduction(node, x)
        return reductions.reduce(node.operator.onnx, x, node)

    def _written(self, node: Node) -> Term:
        self.write([node])
        return self._terms[node]

    def _linear_algebra(self, node: Node, x: Term, *others: Term) -> Term | None:
        match node.op:
            case "matmul" if self._needs_a_column(*node.args):
                return self._written(linalg.with_a_column(*node.args))
            case "matmul" if node.dtype.kind == "u":  # the runtime's fails on an empty axis
                return self.emit("MatMul", *[y.astype(INT64) for y in (x, *others)]).astype(node.dtype)
            case "matmul":
                return self.emit("MatMul", x, *others)
            case "vecdot":
                return self._written(linalg.vecdot_as_matmul(node))
            case "einsum" if node.dtype.kind == "f":
                return self._einsum(node, [x, *others])
            case "einsum":
                return self._written(linalg.einsum_as_sum(node))
            case "solve" | "inv":
                order = node.args[0].shape[-1]
                if not (isinstance(order, int) and 0 < order <= linalg.LARGEST_SYSTEM):
                    limit = linalg.LARGEST_SYSTEM
                    raise InexpressibleError(
                        f"ONNX cannot express {node.op} of order {order}, only of 1 to {limit}"
                    )
                return self._written(linalg.as_elimination(node))
            case "diagonal":
                return self._diagonal(node, x)
            case "diag":
                count = self.emit("Size", x, returns=INT64)
                places = self.emit("Range", self._integers(0), count, self._integers(1))
                on_diagonal = self.apply("equal", self.with_axes("Unsqueeze", places, [1]), places)
                return self.apply("where", on_diagonal, x, 0)
        return None

    def _einsum(self, node: Node, operands: list[Term]) -> Term:
        """The runtime's Einsum can end the process on an empty axis, so such an axis gets one zero."""
        equation = node.attr("subscripts")
        if all(shapes.is_concrete(arg.shape) for arg in node.args):
            return self.emit("Einsum", *operands, equation=equation)
        sources, result = equation.split("->")
        extents = [self._shape_of(x) for x in operands]
        padded = [
            self.emit("Pad", x, self.emit("Concat", 0 * own, (own < 1).astype(INT64), axis=0))
            if arg.shape
            else x
            for arg, x, own in zip(node.args, operands, extents, strict=True)
        ]
        total = self.emit("Einsum", *padded, equation=equation)
        if shapes.is_concrete(node.shape):
            return total
        places = self._integers([sources.replace(",", "").index(letter) for letter in result])
        ends = self.emit("Gather", self.emit("Concat", *extents, axis=0), places)
        return self.emit("Slice", total, 0 * ends, ends)

    def _needs_a_column(self, left: Node, right: Node) -> bool:
        """Whether the runtime may fuse a Transpose into a product with a vector, which then ignores it."""
        is_matrix_by_vector = len(left.shape) > 1 and len(right.shape) == 1 and shapes.has_rank(right.shape)
        return is_matrix_by_vector and (self._like_numpy or left.op == "transpose")

    def _diagonal(self, node: Node, x: Term) -> Term:
        *batch, rows, columns = node.args[0].shape
        if rows != columns:
            extents = self.emit("Gather", self._shape_of(x), self._integers([len(batch), len(batch) + 1]))
            shorter = self.emit("Expand", self.emit("ReduceMin", extents), self._integers([2]))
            x = self.emit("Slice", x, self._integers([0, 0]), shorter, self._integers([-2, -1]))
        return self.emit("Einsum", x, equation="...ii->...i")

    def _integers(self, values: ArrayLike) -> Term:
        return self.constant(values, INT64)

    def with_axes(self, op_type: str, x: Term, axes: Iterable[int], **attributes: Any) -> Term:
        """Emits an operator whose axes are an attribute in old opsets and an operand in new ones."""
        if "axes" in schema_of(op_type, self.opset).attributes:
            return self.emit(op_type, x, axes=list(axes), **attributes)
        return self.emit(op_type, x, self._integers(list(axes)), **attributes)

    def _shape_of(self, x: Term) -> Term:
        return self.emit("Shape", x, returns=INT64)

    def _shape(self, shape: shapes.Shape) -> Term:
        if shapes.is_concrete(shape):
            return self._integers(shape)
        if self._extent_source is None or not all(isinstance(d, int) or shapes.is_declared(d) for d in shape):
            raise InexpressibleError(f"no input carries the shape {shapes.describe(shape)}")
        parts = []
        for dim in shape:
            if isinstance(dim, int):
                parts.append(self._integers([dim]))
            else:
                source, axis = self._extent_source(dim)
                parts.append(self.emit("Gather", self._shape_of(self._terms[source]), self._integers([axis])))
        return self.emit("Concat", *parts, axis=0)

    def _layout(self, node: Node, x: Term, *others: Term) -> Term:
        match node.op:
            case "broadcast_to":
                return self.emit("Expand", x, self._shape(node.attr("shape")))
            case "broadcast_like":
                return self.emit("Expand", x, self._shape_of(others[0]))
            case "reshape":
                literal = self.opset >= 14 and -1 not in node.attr("shape")
                if not literal and 0 in node.attr("shape"):
                    raise InexpressibleError(f"ONNX opset {self.opset} cannot reshape to an empty tensor")
                target = self._shape(node.attr("shape"))
                return self.emit("Reshape", x, target, allowzero=1 if literal else None)
            case "transpose":
                return x if node.shape == () else self.emit("Transpose", x, perm=node.attr("axes"))
            case "concatenate":
                return self.emit("Concat", x, *others, axis=node.attr("axis"))
            case "size" if node.attr("axis") is None:
                return self.emit("Size", x, returns=INT64)
            case "size":
                return self.emit("Gather", self._shape_of(x), self._integers(node.attr("axis")))
            case "getitem":
                return self._index(x, node.attr("index"))
        raise InexpressibleError(f"ONNX cannot express {node.op}")

    def _index(self, x: Term, index: shapes.Index) -> Term:
        """Slices, then picks, then adds axes. Entries after an ellipsis count their axes from the back."""
        if self.opset < 11:
            raise InexpressibleError(f"indexing needs ONNX opset 11, not {self.opset}")

        def placed(entries: list[Any]) -> list[tuple[int, Any]]:
            split = entries.index("...") if "..." in entries else len(entries)
            return [(k if k < split else k - len(entries), e) for k, e in enumerate(entries) if k != split]

        taken = placed([entry for entry in index if entry is not None])
        for axis, entry in taken:
            if isinstance(entry, tuple) and entry != (None, None, None):
                x = self._slice(x, axis, *entry)
        # Removing an axis renumbers those further from the end that they count from.
        for axis, entry in sorted(taken, key=lambda pair: -abs(pair[0])):
            if isinstance(entry, int):
                x = self.emit("Gather", x, self._integers(entry), axis=axis)
        added = [k for k, entry in placed([e for e in index if not isinstance(e, int)]) if entry is None]
        return self.with_axes("Unsqueeze", x, added) if added else x

    def _slice(self, x: Term, axis: int, start: int | None, stop: int | None, step: int | None) -> Term:
        if step is not None and step < 0:
            # ONNX clamps a backward slice differently from Python, so reverse and slice forwards.
            x = self.emit("Slice", x, *[self._integers([k]) for k in (-1, -FAR, axis, -1)])
            if (start, stop, step) == (None, None, -1):
                return x
            start, stop, step = start if start is None else ~start, stop if stop is None else ~stop, -step
        bounds = (start or 0, FAR if stop is None else stop, axis, step or 1)
        return self.emit("Slice", x, *[self._integers([max(-FAR, min(k, FAR))]) for k in bounds])
