"""Takes every record through every reader and writer."""

import pickle

import numpy as np
import pytest
import scipy.special
import sympy

import algsimp
from algsimp import AlgsimpError
from algsimp.analysis.facts import FactTable
from algsimp.ir.interpret import compute, evaluate_nodes, interpret
from algsimp.ir.operators import ELEMENTWISE, OPERATORS
from algsimp.ir.printer import program_text
from algsimp.read.sympy.reader import read_sympy
from algsimp.read.text.reader import read_text
from algsimp.read.trace.reader import trace
from algsimp.rewrite.cost import kernel_cost, numpy_cost
from algsimp.write.array_api import Library
from algsimp.write.source.module import numpy_source
from algsimp.write.sympy.expressions import to_sympy

ARRAYS = {
    "x": np.array([[0.25, 0.5], [0.875, 0.375]]),
    "y": np.array([[1.5, 2.25], [0.75, 4.0]]),
    "i": np.array([[6, 3], [12, 1]]),
    "Z": np.array([[1 + 2j, -3j], [-2 + 0.5j, 4]]),
}
ON_INTEGERS = ("bitwise", "invert", "shift", "gcd", "lcm")


def call_of(op):
    operands = ["i", "i.T"] if any(word in op.name for word in ON_INTEGERS) else ["x", "y", "2.0"]
    return f"{op.path}({', '.join(operands[: op.arity])})"


EXAMPLES = {
    **{op.name: call_of(op) for op in ELEMENTWISE},
    **{op.name: f"{op.path}(Z)" for op in OPERATORS.values() if op.complex_only},
    **{op.name: f"{op.path}(x, axis=1)" for op in OPERATORS.values() if "keepdims" in op.attributes},
    **{name: f"{OPERATORS[name].path}(x, y)" for name in ("matmul", "vecdot", "solve")},
    "input": "x",
    "constant": "x + numpy.array([1.5, 2.0])",
    "keep": "keep(x)",
    "astype": "x.astype(numpy.float32)",
    "arccosh": "numpy.arccosh(y + 1)",
    "ldexp": "numpy.ldexp(x, i)",
    "where": "numpy.where(x > 0.4, x, y)",
    "broadcast_to": "numpy.broadcast_to(x, (3, 2, 2))",
    "broadcast_like": "numpy.ones_like(x[1:])",
    "reshape": "x.reshape(-1)",
    "transpose": "x.T",
    "getitem": "x[1, ::-1]",
    "concatenate": "numpy.concatenate([x, y], axis=1)",
    "size": "x / x.size",
    "einsum": "numpy.einsum('ij,jk,ki->i', x, y, x)",
    "diagonal": "numpy.diagonal(x)",
    "diag": "numpy.diag(x[0])",
    "inv": "numpy.linalg.inv(x)",
    "elementwise_call": "scipy.special.jv(1, x)",
    "array_call": "numpy.argsort(x, axis=1)",
    "continuous_call": "numpy.cumsum(x, axis=0)",
}
NEED_OPEN_EXTENTS = ("broadcast_like", "size")
NOT_IN_ONNX = {"gcd", "lcm", "nextafter", "spacing", "gamma", "gammaln", "log_ndtr"}


class Example:
    def __init__(self, op):
        self.op, self.text = op, EXAMPLES[op.name]
        self.arrays = {
            name: x for name, x in ARRAYS.items() if name in compile(self.text, "", "eval").co_names
        }
        self.inputs = {"x": ("N", 2)} if op.name in NEED_OPEN_EXTENTS else self.arrays
        scope = {"numpy": np, "scipy": scipy, "keep": algsimp.keep}
        self.function = eval(f"lambda {', '.join(self.arrays)}: {self.text}", scope)
        self.program, self.want = read_text(self.text, self.inputs), self.function(**self.arrays)
        self.node = next(node for node in self.program.nodes() if node.operator is op)

    def check(self, have):
        np.testing.assert_allclose(np.asarray(have), self.want, rtol=1e-13, strict=True)


@pytest.fixture(scope="module", params=OPERATORS.values(), ids=list(OPERATORS))
def example(request):
    return Example(request.param)


def test_text_runs_as_numpy_does_and_reads_back(example):
    np.testing.assert_array_equal(interpret(example.program, example.arrays)[0], example.want, strict=True)
    assert read_text(program_text(example.program), example.inputs).outputs == example.program.outputs
    assert pickle.loads(pickle.dumps(example.program)).outputs == example.program.outputs
    assert {name for name, _ in example.node.attrs} <= {"name", *example.op.attributes}


def test_a_function_traces_to_the_same_nodes(example):
    if example.op.name != "logsumexp":  # SciPy converts its argument to an array before anything else
        assert trace(example.function, example.inputs).outputs == example.program.outputs


def test_source(example):
    exec(numpy_source(example.program), scope := {})
    example.check(scope["simplified"](**example.arrays))


def test_facts_cost_and_views(example):
    def visit(node, operands):
        return example.arrays[node.name] if node.op == "input" else compute(node, operands, {"N": 2})

    node = example.node
    values = evaluate_nodes([node], visit, keep=True)
    ranges = {
        name: algsimp.Spec(spec.shape, spec.dtype, None if name == "Z" else (0.25, 12))
        for name, spec in example.program.inputs.items()
    }
    facts = FactTable(ranges)[node]
    if node.dtype.kind != "c":
        assert facts.low <= np.min(values[node]) and np.max(values[node]) <= facts.high
    assert (numpy_cost(node) > 0) == (kernel_cost(node) > 0) == (example.op.cost > 0)
    assert example.op.view or not any(np.shares_memory(values[node], values[arg]) for arg in node.args)


def test_sympy_takes_it_and_gives_it_back(example):
    symbols = {name: sympy.Symbol(name) for name in example.arrays}
    (expression,) = to_sympy(example.program.outputs, symbols)
    if not expression.atoms(sympy.core.function.AppliedUndef):
        back = read_sympy(expression, example.arrays)
        have = interpret(back, example.arrays)[0]
        np.testing.assert_allclose(np.broadcast_to(have, example.want.shape), example.want, 1e-13)
    else:
        assert not (example.op.sympy or example.op.definition) or example.op.kind != "elementwise"


def test_the_array_api(example):
    torch = pytest.importorskip("torch")
    arrays = [torch.tensor(x) for x in example.arrays.values()]
    example.check(Library(arrays).run(example.program, arrays)[0])


def test_onnx(example):
    onnxruntime = pytest.importorskip("onnxruntime")
    from algsimp.write.onnx.model import to_onnx

    if example.op.name in NOT_IN_ONNX or example.op.complex_only or example.node.attr("function"):
        with pytest.raises(AlgsimpError, match="ONNX cannot express"):
            to_onnx(example.program)
    else:
        session = onnxruntime.InferenceSession(to_onnx(example.program).SerializeToString())
        example.check(session.run(None, example.arrays)[0])
