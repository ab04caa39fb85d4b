"""Which operations on other libraries' arrays `jit` records. The library itself runs all the others."""

from __future__ import annotations

import operator
import sys
from collections.abc import Sequence

import numpy as np

from algsimp.calls.compiled import compiled_for_shapes
from algsimp.calls.devices import run_in_library
from algsimp.ir.node import Node, substitute, variable, walk
from algsimp.ir.program import Program, Spec
from algsimp.lazy.libraries import (
    dask_arrays,
    device_arrays,
    operands,
    pandas_objects,
    xarray_datasets,
    xarray_objects,
)
from algsimp.lazy.libraries.xarray_datasets import Variables
from algsimp.options import Options
from algsimp.read.trace import trees
from algsimp.read.trace.foreign import Unwrapped
from algsimp.read.trace.operations import Args, Function, Keywords
from algsimp.write.array_api import is_native

_LIBRARIES = (pandas_objects, xarray_objects, xarray_datasets, dask_arrays, device_arrays)


def is_array(value: object) -> bool:
    """Whether some operations on values of this type are recorded."""
    return any(library.owns(value) for library in _LIBRARIES)


def fuses(function: object) -> bool:
    """Whether it is another library's function or unbound method, and may be recorded."""
    dasks = dask_arrays.methods() if "dask.array" in sys.modules else ()
    return id(function) in map(id, [*dasks, *device_arrays.own_functions()])  # a callable may have no hash


def unwrap(function: Function, args: Args, keywords: Keywords) -> Unwrapped | None:
    """The call in NumPy's terms. None if it may mean something else, so that the library must run it."""
    leaves = trees.arguments(args, keywords)
    owners = [library for library in _LIBRARIES if any(map(library.owns, leaves))]
    if len(owners) != 1:
        return None
    if (owner := owners[0]) in (dask_arrays, device_arrays):
        unwrapped: Unwrapped | None = owner.unwrap(function, args, keywords)
    elif keywords or not any(map(owner.owns, args)):
        unwrapped = None
    elif function is np.where and len(args) == 3 and owner is not xarray_datasets:  # it ignores labels
        data = [owner.data_of(x) if owner.owns(x) else x for x in args]
        is_known = all(operands.is_number(x) or operands.is_numpy(x) or operands.is_pending(x) for x in data)
        unwrapped = Unwrapped(function, data, {}, None) if is_known else None
    else:
        unwrapped = owner.unwrap(function, args) if operands.is_elementwise(function) else None
    return unwrapped


def run(program: Program, values: Args, options: Options) -> list[object]:
    """The outputs of a recorded program, each computed by the library whose arrays it reads."""
    named = dict(zip(program.inputs, values, strict=True))
    homes: dict[object, object] = {}
    for node in program.nodes():
        own = _home(named[node.name]) if node.op == "input" else None
        homes[node] = own or next(filter(None, [homes[arg] for arg in node.args]), None)
    groups: dict[object, list[int]] = {}
    for k, output in enumerate(program.outputs):
        groups.setdefault(homes[output], []).append(k)
    results: dict[int, object] = {}
    for members in groups.values():
        outputs = tuple(program.outputs[k] for k in members)
        read = {node.name for node in walk(outputs) if node.op == "input"}
        part = Program({name: spec for name, spec in program.inputs.items() if name in read}, outputs, True)
        results.update(
            zip(members, _computed(part, [named[name] for name in part.inputs], options), strict=True)
        )
    return [results[k] for k in sorted(results)]


def _computed(program: Program, values: Args, options: Options) -> Sequence[object]:
    """The outputs of a program whose inputs all belong to one library and device."""
    if Variables in map(type, values):
        parts = [_computed(*call, options) for call in xarray_datasets.by_variable(program, values)]
        return list(zip(*parts, strict=True))
    if all(map(is_native, values)):
        outputs: Args = compiled_for_shapes(program, options)(*values)
        return outputs
    if any(getattr(x, "requires_grad", False) for x in values):
        return _in_stages(program, values, options)
    return run_in_library(program, values, options)


def _in_stages(program: Program, values: Args, options: Options) -> Sequence[object]:
    """Computes an output before those that are made of it, so that autograd can be asked about it."""
    roots = [x.args[0] if x.op == "keep" else x for x in program.outputs]
    below = set(walk([arg for root in roots for arg in root.args]))
    if not any(root.args and root in below for root in roots):
        return run_in_library(program, values, options)
    named = dict(zip(program.inputs, values, strict=True))
    written = dict(zip(roots, program.outputs, strict=True))
    done: dict[Node, Node] = {}
    for root in [node for node in program.nodes() if node in written]:
        outputs = substitute([written[root]], done)
        inputs = {x.name: Spec(x.shape, x.dtype) for x in walk(outputs) if x.op == "input"}
        done[root] = variable(name := f"stage{len(done)}", root.dtype, root.shape)
        [named[name]] = run_in_library(Program(inputs, outputs, True), [named[x] for x in inputs], options)
    results = [named[done[root].name] for root in roots]
    clone = operator.methodcaller("clone")
    return [clone(x) if roots[k] in roots[:k] else x for k, x in enumerate(results)]


def _home(value: object) -> object:
    """A key that differs between arrays that cannot be mixed. None for NumPy's, which mix with all."""
    if is_native(value):
        return None
    if type(value) is Variables:
        return xarray_datasets.layout(value.dataset, value.names)
    return "dask" if dask_arrays.owns(value) else device_arrays.home_of(value)
