import io
import json
import subprocess
import sys

import numpy as np
import pytest

from algsimp.cli import main
from algsimp.cli.simplify import declarations
from algsimp.ir.program import Spec


@pytest.fixture
def run(capsys):
    def run(*arguments):
        status = main(["simplify", *arguments])
        return (status, *capsys.readouterr())

    return run


@pytest.mark.parametrize("text", ["x + y", "-x", "-hypot(x, y)", "x.T"])
def test_an_expression(run, text):
    assert run(text) == (0, f"{text}\n", "")


@pytest.mark.parametrize("data", ["u = α + 1\nsin(u)\n", "\ufeff# note\r\n\r\nu = α + 1\r\nsin(u)"])
def test_a_file_and_standard_input(run, tmp_path, monkeypatch, data):
    (path := tmp_path / "model.txt").write_bytes(data.encode())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data.encode())))
    assert run(str(path)) == run() == (0, "u = α + 1\nsin(u)\n", "")


def test_numpy_output_runs_even_with_an_explanation(run):
    _, output, _ = run(
        "exp(x) + a", "--input", "x:float32[3]", "-i", "a:float32[]", "--emit", "numpy", "--explain"
    )
    assert "# Stopped: " in output
    exec(output, scope := {})
    np.testing.assert_array_equal(
        scope["simplified"](np.zeros(3, "f"), 1), np.full(3, 2, np.float32), strict=True
    )


def test_json(run):
    report = json.loads(run("x*y", "--input", "x,y:[10]", "--json")[1])
    assert report["text"] == "x*y"
    assert report["inputs"] == {"x": "float64[10]", "y": "float64[10]"}
    assert report["multiply_adds"] == {"before": 10, "after": 10}


@pytest.mark.parametrize(
    ("text", "spec"),
    [
        ("x:float32[1024,64]", Spec((1024, 64), "float32")),
        ("x : int8 [ N, 3, ]", Spec(("N", 3), "int8")),
        ("x:[]", Spec(())),
        ("x:float32", Spec(None, "float32")),
        ("x:float64[...] in [-1e-3, inf]", Spec(range=(-1e-3, None))),
        ("x in [0,1]", Spec(range=(0, 1))),
        ("x: in [0,]", Spec(range=(0, None))),
    ],
)
def test_declarations(text, spec):
    assert declarations([text]) == declarations([f"x:{spec}"]) == {"x": spec}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["x +* y"], "^"),
        (["sqtr(x)"], "did you mean sqrt"),
        (["x^2"], "x**y"),
        (["x + y", "-i", "x:[2]", "-i", "y:[3]"], "do not broadcast"),
        (["x", "-i", "x"], "expected NAME:DTYPE"),
        (["x", "-i", "x:flot32[2]"], "not a dtype"),
        (["x", "-i", "x:[-2]"], "extent '-2'"),
        (["x", "-i", "x:[2] in [1,0]"], "empty"),
        (["x", "-i", "x,x:[2]"], "twice"),
        (["missing.txt"], "no file named missing.txt"),
    ],
)
def test_errors_name_their_cause(run, arguments, message):
    status, output, errors = run(*arguments)
    assert (status, output) == (1, "")
    assert message in errors


def test_a_file_in_another_encoding_is_refused(run, tmp_path):
    (path := tmp_path / "model.txt").write_bytes("x\n+ é".encode("latin-1"))
    assert "line 2: this is not UTF-8" in run(str(path))[2]


def test_help_loads_no_library():
    command = [sys.executable, "-X", "importtime", "-m", "algsimp", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "simplify" in done.stdout
    assert "numpy" not in done.stderr


def test_the_shortest_form(run):
    assert run("x**3 + 3*x**2 + 3*x + 1", "--cost", "size")[1].splitlines()[-1] == "(x + 1)**3"


def test_a_bound_may_be_an_expression():
    assert declarations(["x in [-1/4, 2*pi]"])["x"].range == (-0.25, 2 * np.pi)


def test_a_declaration_that_nothing_uses_is_noted(run):
    assert run("x", "-i", "x,y:[3]") == (0, "x\n", "algsimp: note: the program does not use y\n")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["x", "-i", "x in [0,y]"], "the bound 'y' is not a real number"),
        (["x", "-i", "x in [0,1j]"], "the bound '1j' is not a real number"),
        (["x", "-i", f"x:[{'9' * 5000}]"], "an extent may have 18 digits"),
        (["./"], "./ is a folder"),
    ],
)
def test_bad_arguments_name_their_cause(run, arguments, message):
    status, _, errors = run(*arguments)
    assert status == 1 and message in errors


def test_a_long_file_is_refused_unread(run, tmp_path, monkeypatch):
    monkeypatch.setattr("algsimp.read.text.tokens.MAX_CHARACTERS", 10)
    (path := tmp_path / "long.txt").write_bytes(b"x + " * 20 + b"\xff")
    assert "long.txt is too long" in run(str(path))[2]


def test_a_warning_shows_no_line_of_python(run, tmp_path):
    (path := tmp_path / "idle.rules").write_text("real swap: a + b -> b + a\n")
    _, _, errors = run("x + y", "--rules", str(path))
    assert errors.startswith("algsimp: warning: ") and errors.count("\n") == 1


def test_an_unquoted_program_gets_a_hint(run, capsys):
    with pytest.raises(SystemExit):
        run("x", "+", "y")
    assert "in quotes" in capsys.readouterr().err
