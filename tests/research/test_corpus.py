import json

import numpy as np
import pytest

from algsimp import AlgsimpError, Spec
from algsimp.ir.interpret import interpret
from algsimp.research import read_corpus

RECORDS = [
    {
        "id": "μ",
        "program": "t = x*x\nt + y",
        "inputs": {"x": {"shape": [4, 1], "dtype": "float32", "range": [1, 2]}},
    },
    {"program": "a + a", "inputs": {"a": {"value": [1, 2]}}, "mode": "fast"},
    {"id": "μ", "program": "b * w", "inputs": {"b": [3]}, "constants": {"w": 2}},
]


def corpus_of(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    return read_corpus(tmp_path / name)


def core(tmp_path, text):
    return corpus_of(tmp_path, "a.fpcore", text).cases[0].program


@pytest.mark.parametrize(("start", "end"), [("", "\n"), ("\ufeff", "\r\n\r\n")])
def test_json_lines(tmp_path, start, end):
    first, second, third = corpus_of(tmp_path, "c.jsonl", start + end.join(map(json.dumps, RECORDS)) + end)
    assert (first.id, third.id) == ("μ", "μ (1)")
    assert first.program.inputs == {"x": Spec((4, 1), "float32", (1, 2)), "y": Spec()}
    assert (second.mode, second.program.inputs) == ("fast", {"a": Spec((2,))})
    assert list(third.program.inputs) == ["b"]


def test_a_folder_holds_every_kind_of_file(tmp_path):
    (tmp_path / "one.txt").write_text("# a comment\nx + 1\n")
    (tmp_path / "two.fpcore").write_text('(FPCore (x) :name "named" x)')
    (tmp_path / "notes.md").write_text("not a program")
    assert [case.id for case in read_corpus([tmp_path, {"program": "y"}])] == ["one", "named", "case"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("c.jsonl", '{"program": "x"}\n{"program": ', "c.jsonl:2: expected one JSON object"),
        ("c.jsonl", '\n{"program": "x +"}', "c.jsonl:2: "),
        ("c.jsonl", "[1]", 'c.jsonl:1: a case is an object with the text of a "program"'),
        ("c.jsonl", '{"program": "x", "inputs": {"x": {"dtype": "real"}}}', "c.jsonl:1: input x: "),
        ("c.jsonl", "\n", "holds no program"),
        ("c.fpcore", "\n(FPCore (x) (+ x 1)", "c.fpcore:2: this parenthesis is never closed"),
        ("c.fpcore", "(FPCore (x) x))", r"c.fpcore:1: unexpected \)"),
        ("c.fpcore", "(FPCore (x) (let (x) x))", "malformed"),
    ],
)
def test_a_bad_file_names_its_line(tmp_path, name, text, message):
    with pytest.raises(AlgsimpError, match=message):
        corpus_of(tmp_path, name, text)


@pytest.mark.parametrize(
    ("body", "value"),
    [
        ("(let ([x (+ x 1)] [y x]) (* x y))", 12),
        ("(let* ([x (+ x 1)] [y x]) (* x y))", 16),
        ("(if (and (< 1 x 4) (not (== x 2))) (- x) (/ x))", -3),
        ("(+ 1/4 0x1.8p1 (digits 5 -1 10) -1e1 x) ; comment", -3.25),
        ("(fma x x (round -2.5))", 6),
        ("(while (< i 4) ([i 0 (+ i 1)] [s 0 (+ s (* i x))]) s)", 18),
        ("(while* (< i 4) ([i 0 (+ i 1)] [s 0 (+ s (* i x))]) s)", 30),
        ("(! :precision binary32 (/ 1 x))", np.float32(1 / 3)),
        ("(* (atan2 0 (- x)) (pow x 2) M_1_PI)", 9),
        ("(+ 1 " * 3000 + "x" + ")" * 3000, 3003),
    ],
    ids=range(10),
)
def test_fpcore_values(tmp_path, body, value):
    assert interpret(core(tmp_path, f"(FPCore (x) {body}\n)"), {"x": 3.0})[0] == pytest.approx(
        value, rel=1e-15
    )


def test_fpcore_arguments_take_precision_and_ranges(tmp_path):
    pre = "(and (<= -1 x.re 1/2) (>= lambda 2) (< x.re lambda))"
    program = core(
        tmp_path, f"(FPCore (x.re lambda (! :precision binary64 x_re)) :precision binary32 :pre {pre} x.re)"
    )
    assert program.inputs == {
        "x_re": Spec(None, "float32", (-1, 0.5)),
        "lambda_": Spec(None, "float32", (2, None)),
        "x_re_": Spec(),
    }


def test_fpcore_calls_earlier_cores_and_skips_what_it_cannot_read(tmp_path):
    text = """(FPCore twice (x) (+ x x)) (FPCore (y) :name "caller" (twice (sin y)))
        (FPCore (x) :name "gamma" (lgamma x)) (FPCore (n) :name "loop" (while (< i n) ([i 0 (+ i 1)]) i))"""
    corpus = corpus_of(tmp_path, "a.fpcore", text)
    assert interpret(corpus.cases[1].program, {"y": 1.0})[0] == 2 * np.sin(1.0)
    assert "a.fpcore:2: lgamma is not supported" in corpus.skipped["gamma"]
    assert "depends on the arguments" in corpus.skipped["loop"]


def test_fpcore_fma_rounds_once(tmp_path):
    program = core(tmp_path, "(FPCore (x y) (fma x y #e-1))")
    (value,) = interpret(program, {"x": np.array([1 + 2.0**-40, 1e308]), "y": np.array([1 - 2.0**-40, 0.5])})
    assert value.tolist() == [-(2.0**-80), 5e307]


def test_a_corpus_of_the_first_release_keeps_its_meaning(tmp_path):
    line = {"program": "max(a, 0)*e", "inputs": {"a": {"shape": ["2", 3]}}}
    with pytest.warns(UserWarning, match="unlike in simplify"):
        (case,) = corpus_of(tmp_path, "old.jsonl", json.dumps(line))
    assert interpret(case.program, {"a": np.ones((2, 3))})[0].tolist() == [np.e] * 3


def test_extents_may_be_saved_as_text_or_with_a_point():
    [case] = read_corpus({"program": "x + 1", "inputs": {"x": {"shape": ["3", 2.0, "N"]}}})
    assert case.program.inputs["x"].shape == (3, 2, "N")


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_array_and_indented_objects(tmp_path, indent):
    records = [{"program": "x + 1"}, {"program": "2*y"}]
    for text in (
        json.dumps(records, indent=indent),
        "\n".join(json.dumps(x, indent=indent) for x in records),
    ):
        assert [list(case.program.inputs) for case in corpus_of(tmp_path, "a.json", text)] == [["x"], ["y"]]


def test_a_program_that_returns_a_dict_is_not_json(tmp_path):
    assert corpus_of(tmp_path, "a.txt", '{"a": x + 1}').cases[0].program.output_names == ("a",)


def test_an_empty_program_is_named(tmp_path):
    with pytest.raises(AlgsimpError, match=r"blank\.txt.*the program is empty"):
        corpus_of(tmp_path, "blank.txt", "# nothing\n")


def test_only_text_that_simplify_reads_otherwise_is_warned_of(recwarn):
    read_corpus([{"program": "max(x, axis=0)*np.e + 1e-3"}, {"program": "2*e", "inputs": {"e": [3]}}])
    assert not recwarn
    for text in ("1 - e**2*a", "max(x, 0)"):
        with pytest.warns(UserWarning, match="unlike in simplify"):
            read_corpus({"program": text})
