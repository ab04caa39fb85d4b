"""Runs a program in another array library, through the array API: on its device, and differentiably."""

from __future__ import annotations

import contextlib
import functools
import importlib
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import array_api_compat
import numpy as np

from algsimp.ir import formulas, interpret, shapes
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import DType, Node
from algsimp.ir.ops import opaque
from algsimp.ir.program import Program

_NAMESAKES = {
    "torch": {"scipy.special": "torch.special"},
    "jax": {"numpy": "jax.numpy", "scipy.special": "jax.scipy.special"},
    "cupy": {"numpy": "cupy", "scipy.special": "cupyx.scipy.special"},
}
"""Each library's modules whose functions mean what those of NumPy and SciPy with the same names mean."""
_HINTS = ("protected", "scalar", "optimize")
"""Attributes that only say how NumPy or the search should go about an operation."""
_RETURN_VIEWS = ("keep", "real", "imag")
"""Elementwise operators whose result, as written here, may share memory with the operand."""


ForeignArray = Any
"""An array of whichever library is in use, or a NumPy value that has not met one yet."""


def is_native(value: object) -> bool:
    """Whether NumPy holds the value. Constants and Python numbers stay there until they meet an array."""
    return isinstance(value, np.ndarray | np.generic | int | float | complex)


class Library:
    """The library and the device of some arrays."""

    def __init__(self, arrays: Sequence[ForeignArray]) -> None:
        try:
            self.xp = array_api_compat.array_namespace(*arrays)
        except TypeError:
            kinds = " and ".join(sorted({type(x).__module__.partition(".")[0] for x in arrays}))
            raise AlgsimpError(f"arrays from {kinds} cannot be mixed in one call") from None
        self.name = self.xp.__name__.removeprefix("array_api_compat.").partition(".")[0]
        # JAX moves constants to wherever they are needed, sharded arrays included.
        self.device = None if self.name == "jax" else array_api_compat.device(arrays[0])

    def dtype(self, dtype: DType) -> Any:
        if self.name == "jax":  # 64 bits may be switched off
            return importlib.import_module("jax.dtypes").canonicalize_dtype(dtype)
        return getattr(self.xp, dtype.name)

    def adopt(self, value: Any) -> Any:
        """The value as one of the library's arrays."""
        if not is_native(value):
            return value
        array = np.array(value)
        if array.ndim:
            return self.xp.asarray(array, dtype=self.dtype(array.dtype), device=self.device)
        return self.xp.full((), array.item(), dtype=self.dtype(array.dtype), device=self.device)

    def run(self, program: Program, arrays: Sequence[ForeignArray]) -> list[ForeignArray]:
        """New arrays for the outputs."""
        named = dict(zip(program.inputs, arrays, strict=True))
        extents = interpret.bind_extents(program, named)

        def visit(node: Node, operands: list[ForeignArray]) -> Any:
            if node.op != "input":
                return self.compute(node, operands, extents)
            return (
                np.asarray(named[node.name], node.dtype) if is_native(named[node.name]) else named[node.name]
            )

        values = interpret.evaluate_nodes(program.outputs, visit)
        outputs = []
        for k, node in enumerate(program.outputs):
            output = self.adopt(values[node])
            is_new = node.operator.kind not in ("leaf", "layout") and node.op not in _RETURN_VIEWS
            outputs.append(output if is_new and program.outputs.index(node) == k else self._copy(output))
        return outputs

    def compute(self, node: Node, operands: Sequence[ForeignArray], extents: Mapping[str, int]) -> Any:
        """One node's value: by the library's function, else by the operator's expansion, else by NumPy."""
        if all(map(is_native, operands)):
            with np.errstate(all="ignore"):
                return interpret.compute(node, operands, extents)
        args = list(map(self.adopt, operands))
        if node.operator.kind == "layout":
            return self._layout(node, args, extents)
        if (result := self._special_case(node, args)) is not None:
            return result
        if function := self._function(node):
            result = function(*args)
            is_widened = node.operator.kind != "elementwise" and result.dtype != self.dtype(node.dtype)
            return self.xp.astype(result, self.dtype(node.dtype)) if is_widened else result
        if formulas.can_expand(node):
            return self._expanded(node, args, extents)
        return self._in_numpy(node, args)

    def _copy(self, x: Any) -> Any:
        return self.xp.astype(x, x.dtype, copy=True)

    def _special_case(self, node: Node, args: Sequence[ForeignArray]) -> Any:
        """The value where some library's function is missing or differs from NumPy's. None elsewhere."""
        xp = self.xp
        match node.op:
            case "keep":
                return args[0]
            case "astype":
                return xp.astype(args[0], self.dtype(node.dtype))
            case "floor" | "ceil" | "trunc" if node.dtype.kind != "f":
                return self._copy(args[0])
            case "clip":
                return xp.minimum(xp.maximum(args[0], args[1]), args[2])
            case "heaviside":  # PyTorch's loses NaN and has no gradient
                return xp.where(args[0] == 0, args[1], (xp.sign(args[0]) + 1) / 2)
            case "cbrt" if not hasattr(xp, "cbrt"):
                return xp.copysign(xp.abs(args[0]) ** (1 / 3), args[0])
            case "conjugate" if self.name == "torch":  # `conj` gives a view that NumPy cannot read
                return args[0].conj_physical()
            case "vecdot":  # a compiler can fuse this form
                return xp.astype(xp.sum(args[0] * args[1], axis=-1), self.dtype(node.dtype), copy=False)
        if node.attr("axis") == ():  # PyTorch would reduce every axis
            return self._copy(args[0])
        return None

    def _function(self, node: Node) -> Callable[..., Any] | None:
        """The library's function for a node, with the node's attributes bound."""
        record = node.operator
        keywords = {name: value for name, value in node.attrs if name not in _HINTS}
        if "function" in record.attributes:
            namesake = self._function_named(keywords["function"]) if self.name != "torch" else None
            return namesake and functools.partial(self._call_opaque, namesake, node)
        if record.special and record.arity > 1 and formulas.can_expand(node):
            return None  # the libraries differ from SciPy where one operand is NaN and the other at an edge
        if record.special:
            function = self._function_named(f"scipy.special.{record.special}")
        else:
            function = _found(self.xp, record.array_api or record.name)
        if function and node.op == "einsum":
            return functools.partial(function, keywords["subscripts"])
        return function and functools.partial(function, **keywords)

    def _function_named(self, path: str) -> Callable[..., Any] | None:
        for theirs, own in _NAMESAKES.get(self.name, {}).items():
            if path.startswith(f"{theirs}."):
                return _found(importlib.import_module(own), path.removeprefix(f"{theirs}."))
        return None

    def _call_opaque(self, function: Callable[..., Any], node: Node, *operands: Any) -> Any:
        args, keywords = opaque.bind_arguments(node.attr("arguments"), operands)
        result = function(*args, **keywords)
        return self.xp.astype(
            result if node.attr("item") is None else result[node.attr("item")], self.dtype(node.dtype)
        )

    def _expanded(self, node: Node, args: Sequence[ForeignArray], extents: Mapping[str, int]) -> Any:
        root = formulas.expanded(node)
        values = dict(zip(node.args, args, strict=True))
        return interpret.evaluate_nodes([root], functools.partial(self.compute, extents=extents), values)[
            root
        ]

    def _in_numpy(self, node: Node, args: Sequence[ForeignArray]) -> Any:
        try:
            arrays = list(map(np.from_dlpack, args))
        except (AttributeError, BufferError, RuntimeError, TypeError) as error:
            name = node.attr("function", node.op)
            raise AlgsimpError(
                f"{self.name} has no {name}, and NumPy cannot take arrays that have gradients or are on a GPU"
            ) from error
        return self.adopt(self.compute(node, arrays, {}))

    def _layout(self, node: Node, args: Sequence[ForeignArray], extents: Mapping[str, int]) -> Any:
        xp, x = self.xp, args[0]
        match node.op:
            case "broadcast_to" | "reshape":
                return getattr(xp, node.op)(x, tuple(extents.get(dim, dim) for dim in node.attr("shape")))
            case "broadcast_like":
                return xp.broadcast_arrays(x, args[1])[0]
            case "transpose":
                return xp.permute_dims(x, node.attr("axes"))
            case "concatenate":
                return xp.concat(args, axis=node.attr("axis"))
            case "size":
                return np.int64(
                    math.prod(x.shape) if node.attr("axis") is None else x.shape[node.attr("axis")]
                )
            case "getitem":
                return self._indexed(x, node.attr("index"))
            case "diagonal":
                return xp.diagonal(x, 0, -2, -1) if hasattr(xp, "diagonal") else xp.linalg.diagonal(x)
            case "diag" if hasattr(xp, "diag"):
                return xp.diag(x)
            case "diag":
                return xp.where(xp.eye(x.shape[0], dtype=xp.bool, device=self.device), x, xp.zeros_like(x))
        return self._in_numpy(node, args)

    def _indexed(self, x: Any, index: shapes.Index) -> Any:
        key: list[object] = []
        axis = 0
        for entry in index:
            if entry == (None, None, None):  # its extent may be symbolic
                key.append(slice(None))
            elif isinstance(entry, tuple):
                taken = range(*slice(*entry).indices(x.shape[axis]))
                if taken.step < 0:  # PyTorch cannot step backwards
                    x, last = self.xp.flip(x, axis=axis), x.shape[axis] - 1
                    taken = range(last - taken.start, last - taken.stop, -taken.step)
                key.append(slice(taken.start, taken.stop, taken.step) if taken else slice(0, 0))
            else:
                key.append(entry)
            axis += entry is not None
        return x[tuple(key)]


def _found(module: object, path: str) -> Callable[..., Any] | None:
    with contextlib.suppress(AttributeError):
        function: Callable[..., Any] = operator.attrgetter(path)(module)
        return function
    return None
