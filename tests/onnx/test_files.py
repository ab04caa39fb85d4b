"""Files, external data, the check and the command."""

import subprocess
import sys
import tracemalloc

import numpy as np
import onnx
import pytest

import algsimp.onnx
from algsimp import AlgsimpError
from algsimp.cli import main
from algsimp.onnx import files
from tests.onnx.support import Graph, assert_close, operators, run, sample


def layers(count=2, width=32):
    g = Graph()
    y = g.input("N", width)
    for _ in range(count):
        y = g.Tanh(g.Mul(g.MatMul(y, g.normal(width, width) / width), g.normal(width)))
    return g.model(y)


def save_external(model, path):
    onnx.save(onnx.ModelProto.FromString(model.SerializeToString()), path, save_as_external_data=True,
              location=f"{path.name}.data", size_threshold=0)  # fmt: skip
    return path


def assert_equivalent(path, model):
    result = onnx.load(path)
    assert "Mul" not in operators(result)
    assert_close(run(result, sample(model))[0], run(model, sample(model))[0])


def test_the_command_reports_and_checks(tmp_path, capsys):
    onnx.save(model := layers(), tmp_path / "in.onnx")
    assert main(["onnx", str(tmp_path / "in.onnx"), str(tmp_path / "out.onnx"), "--check"]) == 0
    printed = capsys.readouterr()
    rows = {line[:18].strip(): line[18:].replace(",", "").split() for line in printed.out.splitlines()}
    assert (rows["nodes"], rows["arithmetic nodes"]) == (["6", "4"], ["4", "2"])
    assert (rows["arithmetic work"], rows["multiply-adds"]) == (["320", "256"], ["2048", "2048"])
    assert rows["file size (bytes)"] == [
        str((tmp_path / name).stat().st_size) for name in ("in.onnx", "out.onnx")
    ]
    assert "largest relative difference" in printed.out
    assert "folding scales" in printed.err
    assert_equivalent(tmp_path / "out.onnx", model)


def test_a_failed_check_on_supplied_inputs_writes_nothing(tmp_path, capsys):
    g = Graph()
    x, y = g.input("N"), g.input("N")
    onnx.save(g.model(g.Div(g.Mul(x, y), y)), tmp_path / "in.onnx")
    np.savez(tmp_path / "zeros.npz", x1=np.zeros(7))
    command = ["onnx", str(tmp_path / "in.onnx"), str(tmp_path / "out.onnx")]
    assert main([*command, "--inputs", str(tmp_path / "zeros.npz")]) == 1
    assert "the check failed: Div1_0 differs" in capsys.readouterr().err
    assert main([*command, "--inputs", str(tmp_path / "in.onnx")]) == 1
    assert "numpy.savez" in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.onnx", "zeros.npz"]


def test_the_check_gives_both_models_the_same_noise(tmp_path):
    g = Graph()
    noise = g.RandomNormalLike(g.Mul(g.input(4), 1))
    path = save_external(g.model(g.Add(noise, g.normal(300, 4))), tmp_path / "model.onnx")
    assert algsimp.onnx.simplify_file(path, path, check=True).checks == (
        "Add2_0: largest relative difference 0",
    )


def test_external_data_outside_the_models_folder_is_refused(tmp_path):
    model = onnx.load(save_external(layers(), tmp_path / "in.onnx"), load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../in.onnx.data"
    (tmp_path / "inner").mkdir()
    (source := tmp_path / "inner" / "in.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(AlgsimpError, match="cannot be read"):
        algsimp.onnx.simplify_file(source, tmp_path / "out.onnx")


def test_external_data_moves_with_the_model_and_old_data_goes(tmp_path):
    source, folder = save_external(model := layers(), tmp_path / "in.onnx"), tmp_path / "elsewhere"
    folder.mkdir()
    for _ in range(2):
        algsimp.onnx.simplify_file(source, folder / "out.onnx", check=True)
        assert len(list(folder.iterdir())) == 2
        assert_equivalent(folder / "out.onnx", model)
    (backup := tmp_path / "backup.onnx").write_bytes(source.read_bytes())
    algsimp.onnx.simplify_file(source, source)
    assert_equivalent(source, model)
    assert_close(run(onnx.load(backup), sample(model))[0], run(model, sample(model))[0])


def test_external_data_is_read_one_tensor_at_a_time(tmp_path):
    source = save_external(layers(count=24, width=400), tmp_path / "in.onnx")
    algsimp.onnx.simplify(layers())  # imports
    tracemalloc.start()
    report = algsimp.onnx.simplify_file(source, tmp_path / "out.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert report.after.arithmetic_nodes == 24
    assert peak < report.before.file_bytes / 2


def test_external_data_that_was_not_loaded_is_left_alone(tmp_path):
    model = onnx.load(save_external(layers(), tmp_path / "in.onnx"), load_external_data=False)
    assert algsimp.onnx.simplify(model).graph.initializer == model.graph.initializer


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(proto, path, format):
        path.write_bytes(b"half")
        raise OSError(28, "No space left on device")

    source = save_external(layers(), tmp_path / "model.onnx")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(files.onnx, "save", fill_the_disk)
    with pytest.raises(AlgsimpError, match=r"cannot write .*No space left"):
        algsimp.onnx.simplify_file(source, source)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("in.onnx", lambda data: data[: len(data) // 2], "corrupt or cut short"),
        ("in.onnx", lambda data: b"", "lacks a graph"),
        ("in.onnx", lambda data: b"version https://git-lfs\n", "not an ONNX model"),
        ("in.onnx", lambda data: data.replace(b"\x04Tanh", b"\x04T\xffnh"), "is corrupt"),
        ("in.onnx", None, "cannot read"),
        ("in.onnx.data", lambda data: data[:-1], "is cut short"),
        ("in.onnx.data", None, "is missing"),
    ],
)
def test_a_corrupt_file_is_named(tmp_path, name, spoil, message):
    source, path = save_external(layers(), tmp_path / "in.onnx"), tmp_path / name
    path.write_bytes(spoil(path.read_bytes())) if spoil else path.unlink()
    with pytest.raises(AlgsimpError, match=message) as caught:
        algsimp.onnx.simplify_file(source, tmp_path / "out.onnx")
    assert name in str(caught.value)
    assert not (tmp_path / "out.onnx").exists()


def test_a_missing_extra_names_the_install_command():
    script = "import sys; sys.modules['onnx'] = None; from algsimp.cli import main; main(['onnx', 'a', 'b'])"
    assert (
        '".[onnx]"' in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )


@pytest.mark.parametrize("tolerance", [-1.0, float("nan")])
def test_a_tolerance_that_checks_nothing_is_refused(tmp_path, tolerance):
    with pytest.raises(AlgsimpError, match="tolerance"):
        algsimp.onnx.simplify_file(tmp_path / "a.onnx", tmp_path / "b.onnx", check=True, tolerance=tolerance)
