"""Plans follow real lengths in calls, and hold at every length in text."""

import pytest

from algsimp.options import Options
from algsimp.read.text.reader import read_text
from algsimp.rewrite.passes.search import search
from algsimp.rewrite.tensor.plans import plan_key, stays_accurate
from tests.rewrite.tensor.support import simplified, specs

CHAIN = read_text("x @ A @ B", specs({"x": ("N", "K"), "A": ("K", "R"), "B": ("R", "M")}))
THIN, TALL = {"N": 500, "K": 900, "R": 8, "M": 900}, {"N": 9000, "K": 40, "R": 900, "M": 40}


@pytest.mark.parametrize(
    ("text", "shapes", "gains"),
    [
        ("A @ B @ x", {"A": ("N", "K"), "B": ("K", "M"), "x": ("M",)}, True),
        ("diag(A @ B)", {"A": ("N", "K"), "B": ("K", "N")}, True),
        ("sum(X @ W + b, axis=0)", {"X": ("N", 64), "W": (64, 64), "b": (64,)}, True),
        ("(A[:, :, None]*B).sum(1)", {"A": ("N", "K"), "B": ("K", "M")}, True),
        ("X @ W @ V", {"X": ("N", 64), "W": (64, 512), "V": (512, 64)}, False),
        ("X @ (W @ V)", {"X": ("N", "K"), "W": ("K", "R"), "V": ("R", 3)}, False),
    ],
)
def test_named_extents_take_only_what_wins_at_every_length(text, shapes, gains):
    result = simplified(text, **shapes)
    assert (result.cost_after < result.cost_before / 1.5) == gains


def test_given_lengths_decide_the_order():
    def outputs(extents):
        return search(
            CHAIN, Options(cost="kernel", extents=tuple(extents.items()), guarded=True)
        ).program.outputs

    assert outputs(THIN) == CHAIN.outputs
    assert outputs(TALL) == read_text("x @ (A @ B)", CHAIN.inputs).outputs


def test_the_key_changes_only_with_the_order():
    keys = {plan_key(CHAIN, THIN | {"N": length}) for length in (0, 100, 333, 5000, 70_000)}
    assert len(keys) == 1
    assert plan_key(CHAIN, TALL) not in keys


def test_a_program_with_no_choice_has_no_key():
    for text in ("exp(x)*x", "sum(x*x)", "x @ x"):
        assert plan_key(read_text(text, specs({"x": ("N",)})), {"N": 5}) is None


def test_an_answer_is_not_kept_for_lengths_at_which_its_sums_lose_accuracy():
    program = read_text("sum(outer(x, y)*x[:, None])", specs({"x": ("N",), "y": ("M",)}))
    answer = search(program, Options(extents=(("M", 500), ("N", 500)), guarded=True))
    assert stays_accurate(answer, {"M": 9000, "N": 9000})
    assert not stays_accurate(answer, {"M": 500, "N": 10**6})


def test_a_named_extent_passes_through_a_reshape():
    text = "J = (D[:, :, None]*X[:, None]).reshape(len(D), 600)\nJ @ J.T"
    program = read_text(text, specs({"D": ("N", 20), "X": ("N", 30)}, bounds=(1, 2)))
    answer = search(program, Options(cost="kernel", extents=(("N", 100),), guarded=True))
    assert "reshape" not in {node.op for node in answer.program.nodes()}


def test_an_axis_is_not_added_only_to_be_dropped():
    result = simplified("sum(a/sqrt(sum(a**2, axis=1, keepdims=True))*b, axis=1)", a=(500, 60), b=(500, 60))
    assert str(result) == "vecdot(a, b)/sqrt(vecdot(a, a))"
