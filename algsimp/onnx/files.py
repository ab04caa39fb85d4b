"""Reads a model's file, and writes one atomically."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from algsimp.ir.errors import AlgsimpError
from algsimp.onnx.graph import convert

_LARGEST_MESSAGE = 2**31 - 2**26
"""Bytes of tensors in one file. Protocol buffers end at 2 GiB, and the graph needs room too."""
_SMALLEST_EXTERNAL = 1024
"""Bytes. Smaller tensors, such as shapes, stay in the model, where shape inference can read them."""
_PAGE = 1 << 16
"""External tensors start at multiples of this, so that any system can map them into memory."""


def load(path: Path) -> tuple[onnx.ModelProto, ir.Model]:
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
        return proto, convert.unpack(proto, os.fspath(path.absolute().parent))
    except OSError as error:
        raise AlgsimpError(f"cannot read {path}: {error.strerror}") from None
    except DecodeError:
        raise AlgsimpError(f"{path} is not an ONNX model, or it is corrupt or cut short") from None
    except AlgsimpError as error:
        raise AlgsimpError(f"{path}: {error}") from None


def data_files(model: ir.Model) -> set[Path]:
    return {Path(x.path).resolve() for x in convert.all_tensors(model) if isinstance(x, ir.ExternalTensor)}


def total_size(paths: Iterable[Path]) -> int:
    return sum(path.stat().st_size for path in paths)


@contextlib.contextmanager
def staged(target: Path, protected: set[Path]) -> Iterator[Path]:
    """A path to write to, in a folder of its own. On success the folder's files take their places.

    The model moves last, and its data never has an existing file's name, so one rename switches to both.
    The data of the model that it replaces is then removed, unless it is in `protected`.
    """
    try:
        with tempfile.TemporaryDirectory(prefix=".algsimp-", dir=target.parent) as folder:
            yield (draft := Path(folder, target.name))
            outdated = _own_data(target) - protected
            if target.exists():
                shutil.copymode(target, draft)
            for path in sorted(Path(folder).iterdir(), key=lambda path: path == draft):
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
                path.replace(target.parent / path.name)
            for path in outdated:
                path.unlink()
    except OSError as error:
        raise AlgsimpError(f"cannot write {target}: {error.strerror or error}") from None


def _own_data(target: Path) -> set[Path]:
    """The data files that an earlier run wrote for `target`, and that it still reads."""
    pattern = re.escape(target.name) + r"(\.\d+)?\.data"
    if not (found := {path for path in target.parent.iterdir() if re.fullmatch(pattern, path.name)}):
        return found
    try:
        return found & data_files(load(target)[1])
    except AlgsimpError:
        return set()


def save(model: ir.Model, original: onnx.ModelProto, draft: Path, target: Path, external: bool) -> None:
    """Writes the model to `draft`, with external data named after `target` if asked for or needed."""
    if external or sum(tensor.nbytes for tensor in convert.all_tensors(model)) > _LARGEST_MESSAGE:
        names = (f"{target.name}{f'.{k}' if k else ''}.data" for k in itertools.count())
        name = next(name for name in names if not os.path.lexists(target.parent / name))
        _inline_function_data(model)
        ir.external_data.unload_from_model(
            model, draft.parent, name, size_threshold_bytes=_SMALLEST_EXTERNAL, alignment=_PAGE
        )
    onnx.save(convert.pack(model, original), draft, format="protobuf")


def _inline_function_data(model: ir.Model) -> None:
    """Loads the external tensors of functions, since `onnx_ir` moves only those of the main graph."""
    for node in [node for function in model.functions.values() for node in function.all_nodes()]:
        for name, found in list(node.attributes.items()):
            if isinstance(found.value, ir.ExternalTensor):
                [tensor] = ir.external_data.convert_tensors_from_external([found.value])
                node.attributes[name] = ir.AttrTensor(name, tensor)
