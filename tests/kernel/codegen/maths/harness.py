"""Runs vector forms in the plainest loop, apart from the rest of the kernel."""

import ctypes
import functools
import platform

import numpy as np
import pytest
from llvmlite import binding

from algsimp.ir import build
from algsimp.ir.node import BOOL, variable, walk
from algsimp.ir.ops.record import REALS
from algsimp.kernel.codegen import maths
from algsimp.kernel.codegen.lanes import Emitter, Vec
from algsimp.kernel.runtime.target import Target

binding.initialize_all_targets()
binding.initialize_all_asmprinters()

HOST = Target.host()
ARM = Target("aarch64-unknown-linux-gnu", "generic", "+neon")
AVX512 = Target("x86_64-unknown-linux-gnu", "x86-64-v4", "+avx2,+fma,+f16c,+avx512dq,+avx512vl,+avx512bw")
TARGETS = {
    "host": HOST,
    "avx2": Target(HOST.triple, "x86-64-v3", "+avx2,+fma,+f16c"),
    "no-fma": Target(HOST.triple, "x86-64", "+sse2"),
}
BYTE = np.dtype(np.uint8)


def runnable(name):
    target = TARGETS[name]
    if name != "host" and (platform.machine() != "x86_64" or (target.fma and not HOST.has("avx2"))):
        pytest.skip(f"this machine cannot run {name} code")
    return target


def node_of(op, *operands):
    """An operand given as a dtype becomes an input."""
    return build.apply(
        op, *[variable(f"x{k}", x, ("n",)) if isinstance(x, np.dtype) else x for k, x in enumerate(operands)]
    )


def inputs_of(outputs):
    return sorted((node for node in walk(outputs) if node.op == "input"), key=lambda node: node.name)


def module_text(outputs, target, ways, lanes=None, bounds=REALS):
    order = walk(outputs)
    emitter = Emitter(target, lanes or target.lanes(node.dtype for node in order))
    emit, inputs = emitter.emit, inputs_of(outputs)

    def places(k, dtype):
        starts = [emit(f"add i64 %at, {way * emitter.lanes}") for way in range(ways)]
        return [emit(f"getelementptr i{8 * dtype.itemsize}, ptr %p{k}, i64 {start}") for start in starts]

    emitter.block("loop")
    values = {}
    for node in order:
        if node.op == "input":
            stored = BYTE if node.dtype == BOOL else node.dtype
            pointers = places(inputs.index(node), stored)
            loads = tuple(emit(f"load {emitter.type(stored)}, ptr {p}, align 1") for p in pointers)
            values[node] = maths.cast(Vec(emitter, stored, loads), node.dtype).bounded(*bounds)
        elif node.op == "constant":
            values[node] = emitter.constant(node.number, node.dtype)
        else:
            values[node] = maths.vector_form(node, [values[arg] for arg in node.args], set(order))
    for k, node in enumerate(outputs, len(inputs)):
        x = maths.cast(values[node], BYTE) if node.dtype == BOOL else values[node]
        for register, p in zip(x.registers * ways, places(k, x.dtype), strict=False):
            emitter.lines.append(f"store {x.type} {register}, ptr {p}, align 1")
    parameters = "".join(f", ptr noalias %p{k}" for k in range(len(inputs) + len(outputs)))
    return "\n".join([
        *emitter.globals.values(),
        f"define void @run(i64 %n{parameters}) {{\nentry:\nbr label %loop",
        emitter.lines[0],
        f"%at = phi i64 [0, %entry], [%next, %{emitter.label}]",
        *emitter.lines[1:],
        f"%next = add i64 %at, {ways * emitter.lanes}\n%more = icmp slt i64 %next, %n",
        "br i1 %more, label %loop, label %done\ndone:\nret void\n}",
    ])  # fmt: skip


def parsed(outputs, target, ways, lanes=None, bounds=REALS):
    module = binding.parse_assembly(module_text(outputs, target, ways, lanes, bounds))
    module.triple = target.triple
    module.verify()
    machine = binding.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu,
        features=target.features,
        opt=2,
        codemodel="default" if target is ARM else "jitdefault",
    )
    return module, machine


@functools.cache
def compiled(outputs, target=HOST, ways=2, lanes=None, bounds=REALS):
    """A function from the inputs' arrays, in the order of their names, to a list of the outputs'."""
    engine = binding.create_mcjit_compiler(*parsed(outputs, target, ways, lanes, bounds))
    pointers = [ctypes.c_void_p] * (len(inputs_of(outputs)) + len(outputs))
    loop = ctypes.CFUNCTYPE(None, ctypes.c_int64, *pointers)(engine.get_function_address("run"))

    def run(*arrays):
        size = len(arrays[0])
        padded = [np.resize(array, size + 64 * ways) for array in arrays]
        results = [np.empty(size + 64 * ways, node.dtype) for node in outputs]
        run.flags = _flags_raised(lambda: loop(size, *[array.ctypes.data for array in padded + results]))
        return [result[:size] for result in results]

    run.engine, run.loop = engine, loop
    return run


def _flags_raised(action):
    """NumPy reports the processor's flags after a ufunc, whoever raised them."""
    raised = set()
    with np.errstate(all="ignore", over="call", under="call", call=lambda kind, _: raised.add(kind)):
        np.frompyfunc(action, 0, 1)()
    return raised


def every_pair(*columns):
    return [grid.ravel() for grid in np.meshgrid(*columns)]


def special_values(dtype):
    if dtype == BOOL:
        return np.array([False, True])
    if dtype.kind != "f":
        info = np.iinfo(dtype)
        ends = [info.min, info.min + 1, info.max - 1, info.max, info.max // 2, info.max // 2 + 1]
        small = [
            k for k in (-100, -7, -2, -1, 0, 1, 2, 3, 7, 8, 15, 16, 31, 32, 63, 64, 100) if k >= info.min
        ]
        return np.array(ends + small, dtype)
    info = np.finfo(dtype)
    sizes = [
        0,
        info.smallest_subnormal,
        info.tiny,
        0.1,
        0.5,
        1 - info.epsneg,
        1,
        1 + info.eps,
        1.5,
        2,
        2.5,
        3,
    ]
    sizes += [300, 1 / info.eps + 1, 4 / info.eps, info.max, np.inf, np.nan]
    return np.array([sign * size for size in sizes for sign in (1, -1)], dtype)


def random_values(dtype, count, rng):
    """Half are random bits, and half are of everyday size."""
    if dtype == BOOL:
        return rng.random(count) < 0.5
    bits = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    everyday = rng.normal(size=count) * 10 ** rng.uniform(-2, 2, count)
    everyday = everyday.astype(dtype) if dtype.kind == "f" else everyday.astype(np.int64).astype(dtype)
    return np.where((rng.random(count) < 0.5) & (bits == bits), bits, everyday)
