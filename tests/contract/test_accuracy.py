"""The accuracy check tells tensor programs apart."""

import numpy as np
import pytest

from algsimp import Spec
from algsimp.analysis.facts import FactTable
from algsimp.contract.accuracy import AccuracyCheck, agree_in_miniature
from algsimp.contract.probes import Probes
from algsimp.read.text.reader import read_text

INPUTS = {
    "A": Spec((36, 36)), "B": Spec((36, 36)), "C": Spec((6, 6)), "x": Spec((36,)), "N": Spec(("n", "n")),
    "L": Spec((100_000, 4), "float32"), "Z": Spec((36, 36), "complex128"),
}  # fmt: skip


def read(written, candidate):
    program = read_text(f"{written}, {candidate}", INPUTS)
    facts = FactTable(INPUTS)
    return *program.outputs, {node: facts[node] for node in program.nodes() if node.op == "input"}


@pytest.mark.parametrize(
    ("written", "candidate", "agrees"),
    [
        ("A @ B", "B @ A", False),
        ("A @ B", "(B.T @ A.T).T", True),
        ("A @ A.T", "A.T @ A", False),
        ("N @ N.T", "N.T @ N", False),
        ("Z @ Z.T", "Z.T @ Z", False),
        ("Z @ Z @ Z[0]", "Z @ (Z @ Z[0])", True),
        ("(A @ B)[7]", "A[7] @ B", True),
        ("(A @ B)[7]", "A[8] @ B", False),
        ("mean(A @ B, axis=0)", "sum(A, axis=0) @ B/36", True),
        ("kron(C, C.T) @ x", "(C @ x.reshape(6, 6) @ C).ravel()", True),
        ("kron(C, C.T) @ x", "(C @ x.reshape(6, 6) @ C.T).ravel()", False),
        ("inv(A) @ B @ x", "solve(A, B @ x)", True),
        ("sum(L*L)", "sum(sum(L*L, axis=1))", True),
        ("sum(L*L)", "sum(sum(L*L, axis=0))", False),
        ("sum(L*L)", 'einsum("ij,ij", L, L)', False),
        ("cumsum(x)*2*3", "6*cumsum(x)", True),
    ],
)
@np.errstate(all="ignore")
def test_candidates(written, candidate, agrees):
    old, new, leaves = read(written, candidate)
    assert AccuracyCheck([old], leaves).failures(old, new).any() != agrees


@pytest.mark.parametrize("x", ["a", "a*b", "a + b", "2*a*b*c", "sin(a)*b + c", "a*b + c*d"])
@np.errstate(all="ignore")
def test_a_true_form_passes_where_rounding_has_a_value_on_one_side_only(x):
    program = read_text(f"arccos(1/sqrt(1 + ({x})**2)), arctan(abs({x}))")
    (old, new), facts = program.outputs, FactTable(program.inputs)
    leaves = {node: facts[node] for node in program.nodes() if node.op == "input"}
    assert not AccuracyCheck([old], leaves).failures(old, new).any()


@np.errstate(all="ignore")
def test_a_probe_has_negative_zeros():
    old, new, leaves = read("arctan(1/exp(log(a))) + sqrt(b*c)", "arctan(1/a) + sqrt(b*c)")
    assert AccuracyCheck([old], leaves).failures(old, new).any()


@np.errstate(all="ignore")
def test_no_two_of_many_inputs_are_equal_at_every_probe():
    names = [f"a{k}" for k in range(100)]
    *_, leaves = read(" + ".join(names), "0")
    probes = Probes(leaves, list(leaves), 1, False)
    assert len({probes.leaf(leaf).tobytes() for leaf in leaves}) == len(names)


@np.errstate(all="ignore")
def test_a_miniature_shows_lost_cancellation():
    old, new, leaves = read("mean((x - mean(x))**2)", "mean(x**2) - mean(x)**2")
    assert not agree_in_miniature([old], [new], leaves)
