"""Runs two models in ONNX Runtime and compares their outputs."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnxruntime import InferenceSession, NodeArg

from algsimp.ir.errors import AlgsimpError
from algsimp.ir.node import Array, DType
from algsimp.onnx.graph import kinds
from algsimp.onnx.graph.convert import subgraph_protos
from algsimp.onnx.graph.runtime import RUNTIME_ERRORS, session

_TOLERANCES = {2: 2e-2, 4: 1e-3, 8: 1e-8}
"""The default relative tolerance, by the bytes of the narrowest float among the inputs and outputs."""
_BATCH_EXTENT, _VECTOR_EXTENT, _OTHER_EXTENTS = 1, 2, 32
"""For the unknown extents of generated inputs: quick to run, yet long enough for strided layers."""


def compare(
    original: Path,
    simplified: Path,
    inputs: Mapping[str, ArrayLike] | None = None,
    tolerance: float | None = None,
) -> tuple[str, ...]:
    """Runs both models and describes each output's difference. Raises if one is too large."""
    try:
        first = _seeded_session(original)
        feeds = _feeds(first, inputs or {})
        names = [output.name for output in first.get_outputs()]
        wanted = first.run(None, feeds)
    except RUNTIME_ERRORS as error:
        raise AlgsimpError(
            f"the check cannot run the original model; supply inputs that it takes: {error}"
        ) from None
    del first  # one model in memory at a time
    try:
        results = _seeded_session(simplified).run(names, feeds)
    except RUNTIME_ERRORS as error:
        raise AlgsimpError(f"the check failed: the simplified model does not run: {error}") from None

    if tolerance is None:
        floats = [x for x in _arrays([*feeds.values(), *wanted]) if x.dtype.kind == "f"]
        tolerance = _TOLERANCES[min((x.dtype.itemsize for x in floats), default=4)]
    lines = []
    for name, want, got in zip(names, wanted, results, strict=True):
        if (difference := _difference(got, want)) > tolerance:
            raise AlgsimpError(
                f"the check failed: {name} differs by {difference:.3g}, more than {tolerance:g}"
            )
        lines.append(f"{name}: largest relative difference {difference:.3g}")
    return tuple(lines)


def _seeded_session(path: Path) -> InferenceSession:
    """Every random operator gets one seed, so that both models draw the same numbers."""
    model = onnx.load(path, format="protobuf", load_external_data=False)
    tops: list[onnx.GraphProto | onnx.FunctionProto] = [model.graph, *model.functions]
    bodies = [*tops, *[graph for body in tops for graph in subgraph_protos(body)]]
    draws = [node for body in bodies for node in body.node if node.op_type in kinds.RANDOM - {"Dropout"}]
    for node in draws:
        if all(found.name != "seed" for found in node.attribute):
            node.attribute.append(onnx.helper.make_attribute("seed", 1.0))
    return session(model.SerializeToString() if draws else str(path), folder=str(path.absolute().parent))


def _feeds(model: InferenceSession, supplied: Mapping[str, ArrayLike]) -> dict[str, Array]:
    """The supplied inputs, and generated ones for the rest."""
    declared = {value.name: value for value in [*model.get_inputs(), *model.get_overridable_initializers()]}
    if unknown := [name for name in supplied if name not in declared]:
        raise AlgsimpError(f"the model has no input {unknown[0]!r}; it has {', '.join(declared)}")
    feeds = {name: np.asarray(array, _dtype(declared[name])) for name, array in supplied.items()}
    extents = {
        dim: extent
        for name, array in feeds.items()
        for dim, extent in zip(declared[name].shape, array.shape, strict=False)
        if isinstance(dim, str)
    }
    random = np.random.default_rng(0)
    for value in model.get_inputs():
        if value.name not in feeds:
            guesses = [
                _BATCH_EXTENT if len(value.shape) > 1 else _VECTOR_EXTENT,
                *[_OTHER_EXTENTS] * len(value.shape),
            ]
            shape = [
                dim if isinstance(dim, int) else extents.setdefault(dim, guess) if dim else guess
                for dim, guess in zip(value.shape, guesses, strict=False)
            ]
            dtype = _dtype(value)
            # Small positive numbers suit logarithms, divisors, indices and masks alike.
            data = random.uniform(0.1, 1, shape) if dtype.kind == "f" else random.integers(0, 2, shape)
            feeds[value.name] = np.asarray(data, dtype)
    return feeds


def _dtype(value: NodeArg) -> DType:
    name = value.type.removeprefix("tensor(").removesuffix(")").upper()
    if name not in onnx.TensorProto.DataType.keys() or name == "STRING":  # noqa: SIM118
        raise AlgsimpError(f"the check takes numeric tensors only, but {value.name!r} is a {value.type}")
    return onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.DataType.Value(name))


def _arrays(result: object) -> list[Array]:
    """The tensors in an output, which may be a sequence or a map."""
    arrays, stack = [], [result]
    while stack:
        if isinstance(part := stack.pop(), list | dict):
            stack += part.values() if isinstance(part, dict) else part
        elif part is not None:
            arrays.append(np.asarray(part))
    return arrays


def _difference(got: object, want: object) -> float:
    """The largest difference, relative to its element or to the median magnitude where that is larger."""
    news, olds, worst = _arrays(got), _arrays(want), 0.0
    if [(x.dtype, x.shape) for x in news] != [(x.dtype, x.shape) for x in olds]:
        return np.inf
    for new, old in zip(news, olds, strict=True):
        is_float = old.dtype.kind == "f"
        finite = np.isfinite(old) if is_float else np.zeros(old.shape, bool)
        if not np.array_equal(new[~finite], old[~finite], equal_nan=is_float):
            return np.inf
        if finite.any():
            sizes = np.abs(old[finite], dtype=np.float64)
            typical = np.median(sizes[sizes > 0]) if sizes.any() else 1
            errors = np.abs(np.subtract(new[finite], old[finite], dtype=np.float64)) / np.maximum(
                sizes, typical
            )
            worst = max(worst, float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max()))
    return worst
