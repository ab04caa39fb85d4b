"""Seeded random graphs over the whole operator table, built directly so that no reader shapes them."""

import contextlib
import random

import numpy as np

from algsimp.ir import build, shapes
from algsimp.ir.errors import AlgsimpError
from algsimp.ir.interpret import interpret
from algsimp.ir.node import constant
from algsimp.ir.operators import ELEMENTWISE, OPERATORS
from algsimp.ir.program import Program, Spec

ARITHMETIC = [OPERATORS[name] for name in ("add", "subtract", "multiply", "divide", "negative", "power")]
DTYPES = ["float64", "float64", "float32", "float32", "float16", "int64", "int8", "uint8", "bool"]
SHAPES = [(), (3,), (3, 1), (1, 3), (3, 3), (3, 3), ("N", 3)]
LITERALS = [0, 1, 2, -1, -3, 0.5, 0.1, -0.0, 2.0, 1e-9, 1e30, np.inf, np.pi, True]
NAMES = ["x", "y", "t0", "np", "exp", "pi", "s0", "α"]


def _grown(rng, pool):
    def pick():
        return pool[-min(len(pool), 1 + int(rng.expovariate(0.4)))]

    x, kind = pick(), rng.random()
    if kind < 0.75:
        op = rng.choice(ARITHMETIC if kind < 0.4 else ELEMENTWISE)
        args = [x, *[rng.choice(LITERALS) if rng.random() < 0.3 else pick() for _ in range(op.arity - 1)]]
        return build.apply(op.name, *rng.sample(args, len(args)))
    reduction, keeps = rng.choice(["sum", "mean", "prod", "max", "min"]), rng.random() < 0.5
    return rng.choice([
        lambda: build.cast(x, np.dtype(rng.choice(DTYPES))),
        lambda: build.reduce(reduction, x, rng.choice([None, 0, -1]), keeps),
        lambda: build.apply("matmul", x, pick()),
        lambda: build.transpose(x),
        lambda: build.reshape(x, rng.choice([(-1,), (-1, 1)])),
        lambda: build.getitem(x, rng.choice([0, None, slice(None, None, -1), (..., slice(1, None))])),
        lambda: build.broadcast_like(rng.choice([x, constant(1.5)]), pick()),
        lambda: build.broadcast_to(x, (3, 3)),
        lambda: build.concatenate([x, pick()]),
        lambda: x if shapes.is_concrete(x.shape) else build.size(x),
        lambda: constant([0.1, -2.0, np.nan], np.dtype("float32")),
    ])()  # fmt: skip


def random_case(seed):
    """A program that NumPy can run, and arrays for it."""
    rng, data = random.Random(seed), np.random.default_rng(seed)
    unshaped = rng.choice([None, None, None, (), (3, 3)])
    inputs, arrays = {}, {}
    for name in rng.sample(NAMES, 3):
        spec = inputs[name] = Spec(rng.choice(SHAPES) if unshaped is None else None, rng.choice(DTYPES))
        shape = [3 if dim == "N" else dim for dim in spec.shape] if unshaped is None else unshaped
        arrays[name] = np.asarray(data.uniform(-3 * (spec.dtype.kind != "u"), 3, shape)).astype(spec.dtype)
    program = Program(inputs, ())
    pool = [program.input_node(name) for name in inputs]
    for _ in range(rng.randint(2, 24)):
        with contextlib.suppress(AlgsimpError, ValueError, IndexError):
            node = _grown(rng, pool)
            interpret(program.with_outputs([node]), arrays)
            pool.append(node)
    outputs = (pool[-1], *rng.choices(pool, k=rng.choice([0, 0, 2])))
    return Program(inputs, outputs, len(outputs) > 1), arrays
