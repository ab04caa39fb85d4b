import json

import pytest

from algsimp.cli import main


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.rules").write_bytes(
        "\ufeff# mine\r\nreal merge: exp(α) * exp(β) -> exp(α + β)\r\n".encode()
    )
    (tmp_path / "bad.rules").write_text("real root: sqrt(x*x) -> x\n")
    (tmp_path / "program.txt").write_text("exp(a) * exp(b)\n")


@pytest.mark.parametrize(
    ("arguments", "key", "text"),
    [
        ("list trig fold_constants", "steps", "pythagoras"),
        ("check mine.rules", "passed", "1 proved, 0 tested, 0 refuted; 1 derived"),
        ("stats program.txt --rules mine.rules --extractor ilp", "never_fired", "saturated"),
        ("ablate program.txt --rules mine.rules -j 1", "variants", "without mine  +92.31%"),
        ("discover --operators exp,log --size 2 --rules none -o found.rules", "rules", "log(exp(x)) -> x"),
        ("derive program.txt --rules mine.rules", "steps", "1. merge: "),
        ("egraph program.txt --rules mine.rules -o g.egg", "root_eclasses", "*exp("),
    ],
)
def test_each_command_prints_text_or_json(capsys, arguments, key, text):
    assert main(["rules", *arguments.split()]) == 0
    assert text in capsys.readouterr().out
    assert main(["rules", *arguments.split(), "--json"]) == 0
    assert key in json.loads(capsys.readouterr().out)


def test_a_refuted_rule_fails_the_check(capsys):
    assert main(["rules", "check", "mine.rules", "bad.rules"]) == 1
    assert "bad.rules:1: at x = -1.0" in capsys.readouterr().out


@pytest.mark.parametrize("arguments", ["check absent.rules", "stats absent.jsonl", "list absent"])
def test_a_missing_file_is_one_line(capsys, arguments):
    assert main(["rules", *arguments.split()]) == 1
    error = capsys.readouterr().err
    assert "absent" in error and error.count("\n") == 1
