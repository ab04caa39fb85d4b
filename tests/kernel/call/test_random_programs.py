"""Random programs, shapes and layouts against NumPy. The data are small integers, so results are exact."""

import contextlib
import ctypes
import mmap

import numpy as np
import pytest

from algsimp import AlgsimpError, Spec
from algsimp.contract.guard import Guard
from algsimp.ir import build
from algsimp.ir.interpret import interpret
from algsimp.ir.program import Program
from algsimp.kernel.call.runner import compile_program
from algsimp.kernel.runtime.target import Target

HOST = Target.host()
TARGETS = [HOST, HOST]
if HOST.has("avx2"):
    TARGETS += [
        Target(HOST.triple, "haswell", "+avx,+avx2,+fma,+f16c"),
        Target(HOST.triple, "nehalem", "+sse4.1,+sse4.2"),
    ]
EXTENTS = [1, 2, 3, 3, 4, 5, 8, 9, 15, 16, 17, 33, 64, 100, 257, 1030, 5000, 40000]
DTYPES = ["f8", "f8", "f8", "f4", "f4", "i8", "i4", "i2", "u1", "u8", "i1", "f2", "?"]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def before_a_fence(count, dtype):
    """Memory that ends at a page which cannot be read."""
    size = count * np.dtype(dtype).itemsize
    usable = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, usable + mmap.PAGESIZE), np.uint8)
    fence = ctypes.c_void_p(memory.ctypes.data + usable)
    assert ctypes.CDLL(None).mprotect(fence, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    return memory[usable - size : usable].view(dtype)


def laid_out(rng, shape, dtype):
    how = pick(rng, ["c", "c", "c", "c", "f", "permuted", "strided", "swapped", "unaligned", "broadcast"])
    values = rng.integers(-2, 3, shape).astype(dtype)
    if not shape:
        return pick(rng, [values, values[()]])
    if how == "swapped":
        return values.astype(values.dtype.newbyteorder())
    if how == "broadcast":
        return np.broadcast_to(values.take([0], rng.integers(len(shape))), shape)
    if how == "unaligned":
        array = np.zeros(shape, [("tag", "u1"), ("value", dtype)])["value"]
    else:
        order = {"f": np.arange(len(shape))[::-1], "permuted": rng.permutation(len(shape))}
        axes = order.get(how, np.arange(len(shape)))
        steps = [pick(rng, [1, 1, -1, 2, 3, -2, 11]) if how == "strided" else 1 for _ in shape]
        spans = [(shape[k] - 1) * abs(step) + 1 for k, step in zip(axes, steps, strict=True)]
        if np.prod(spans) > 10**7:
            return values
        array = before_a_fence(int(np.prod(spans)), dtype).reshape(spans)
        array = array[tuple(slice(None, None, step) for step in steps)].transpose(np.argsort(axes))
    array[...] = values
    array.flags.writeable = False
    return array


def grow(rng, nodes):
    a, b, c = (pick(rng, nodes[-4:] if rng.random() < 0.6 else nodes) for _ in range(3))
    rank, roll = len(a.shape), rng.random()
    if roll < 0.5:
        return build.apply(pick(rng, ["add", "add", "subtract", "multiply", "maximum", "minimum"]), a, b)
    if roll < 0.56:
        return build.apply("where", build.apply("less", a, b), c, pick(rng, [a, 1]))
    if roll < 0.62:
        return build.apply("remainder", a, 3)
    if roll < 0.68:
        cut = pick(rng, [0, -1, slice(1, None), slice(None, None, -2)])
        return build.getitem(a, pick(rng, [cut, (..., cut), (..., cut, None), (slice(None), cut)]))
    if roll < 0.72:
        parts = [build.getitem(x, (..., None)) if roll < 0.7 else x for x in (a, build.broadcast_like(b, a))]
        return build.concatenate(parts, pick(rng, [0, -1, -1]))
    if roll < 0.74:
        return build.apply("matmul", a, b)
    if roll < 0.88:
        axes = tuple(k for k in range(rank) if rng.random() < 0.4) or pick(rng, [None, -1, -1])
        return build.reduce(
            pick(rng, ["sum", "sum", "max", "min"] + ["prod"] * (a.dtype.kind != "f")),
            a,
            axes,
            rng.random() < 0.6,
        )
    if roll < 0.92:
        return build.getitem(a, pick(rng, [None, (..., None), (slice(None), None), slice(None, None, -1)]))
    if roll < 0.95:
        return build.broadcast_like(a, b)
    if roll < 0.965:
        return build.size(a, pick(rng, [None, -1]) if rank else None)
    if roll < 0.985:
        return build.cast(a, np.dtype("f8"))
    return build.transpose(a)


def random_case(rng):
    while True:
        extents = [pick(rng, EXTENTS) for _ in range(pick(rng, [1, 2, 2, 2, 3, 3, 4]))]
        if np.prod(extents, dtype=float) <= 300_000:
            break
    dims = [f"n{k}" if rng.random() < 0.5 else n for k, n in enumerate(extents)]
    dtype, inputs = pick(rng, DTYPES), {}
    for k in range(rng.integers(1, 5)):
        shape = [1 if k and rng.random() < 0.35 else dim for dim in dims][
            rng.integers(len(dims) + 1) * (k % 2) :
        ]
        inputs[f"x{k}"] = Spec(shape, dtype if rng.random() < 0.8 else pick(rng, DTYPES))
    program = Program(inputs, (), returns_tuple=True)
    nodes = [program.input_node(name) for name in inputs]
    for _ in range(rng.integers(1, 12)):
        with contextlib.suppress(AlgsimpError):
            node = grow(rng, nodes)
            if (
                np.prod(
                    [
                        dict(zip(dims, extents, strict=True)).get(n, 1 if isinstance(n, str) else n)
                        for n in node.shape
                    ],
                    dtype=float,
                )
                <= 10**6
            ):
                nodes.append(node)
    outputs = [nodes[-1], *[pick(rng, nodes) for _ in range(rng.integers(3))]]
    return program.with_outputs(outputs), dict(zip(dims, extents, strict=True))


def check_random_program(seed):
    rng = np.random.default_rng(seed)
    program, extents = random_case(rng)
    guard = Guard(program) if rng.random() < 0.5 else None
    runner = compile_program(program, guard, target=pick(rng, TARGETS))
    for _ in range(2):
        layouts = np.random.default_rng(seed)
        specs = program.inputs.values()
        arrays = [laid_out(layouts, [extents.get(n, n) for n in spec.shape], spec.dtype) for spec in specs]
        named = dict(zip(program.inputs, arrays, strict=True))
        try:
            steps = interpret(program.with_outputs(program.nodes()), named)
        except (ValueError, IndexError):  # a named extent met a fixed one
            return
        if any(
            x.dtype.kind == "f" and np.abs(x).sum(dtype="f8") > 2 ** np.finfo(x.dtype).nmant for x in steps
        ):
            return
        got = runner(*arrays)
        for k, (have, want) in enumerate(zip(got, interpret(program, named), strict=True)):
            np.testing.assert_array_equal(have, want, strict=True)
            assert have.flags.writeable
            assert not any(np.may_share_memory(have, other) for other in (*arrays, *got[:k]))
        extents = {
            dim: int(rng.integers(1, n + 9)) if isinstance(dim, str) else n for dim, n in extents.items()
        }


@pytest.mark.parametrize("seed", range(150))
def test_random_program(seed):
    check_random_program(seed)
