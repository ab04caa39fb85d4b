"""The native way in: arguments, memory, threads, signals and fork."""

import ctypes
import gc
import os
import signal
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import algsimp
from algsimp import AlgsimpError, Spec
from algsimp.contract.guard import Guard
from algsimp.kernel.call import native
from algsimp.kernel.call.runner import compile_program
from algsimp.kernel.runtime import abi, machine
from algsimp.read.text.reader import read_text

ROW = Spec(("n",))


def runner_of(text, guarded=False, **specs):
    program = read_text(text, specs)
    return compile_program(program, Guard(program) if guarded else None)


@pytest.fixture
def four_threads():
    before = algsimp.get_num_threads()
    algsimp.set_num_threads(4)
    yield
    algsimp.set_num_threads(before)


def test_fast_serves_new_lengths_and_scalars():
    runner = runner_of("x * s + k", x=ROW, s=Spec(()), k=Spec((), "int64"))
    assert runner.fast(np.ones(5), 2.0, 1) is NotImplemented
    runner(np.ones(5), 2.0, 1)
    for n in (1, 7, 100, 100_001):
        np.testing.assert_array_equal(runner.fast(np.arange(n, dtype=float), 0.5, -n), np.arange(n) / 2 - n)


def test_fast_declines_anything_else():
    runner, x = runner_of("x + y*k", x=ROW, y=ROW, k=Spec((), "int64")), np.ones(6)
    runner(x, x, 1)
    others = [
        x[:5],
        x[:0],
        x.astype("f4"),
        x.astype(">f8"),
        x.astype("i8"),
        x[None],
        x[::-1],
        [1.0] * 6,
        1.0,
        None,
    ]
    for other in [*others, np.ma.array(x)]:
        assert runner.fast(x, other, 1) is NotImplemented
    for scalar in (2**63, 1.0, True, np.int64(1)):
        assert runner.fast(x, x, scalar) is NotImplemented
    assert runner.fast(x, x) is NotImplemented


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "i8", "u1", "?"])
def test_scalar_arguments(dtype):
    runner = runner_of("where(x > 0, s, s)", x=ROW, s=Spec((), dtype))
    value = np.dtype(dtype).type(3)
    for form in (value, np.array(value), value.item()):
        np.testing.assert_array_equal(runner(np.ones(3), form)[0], np.full(3, value), strict=True)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i2", "u8"])
def test_python_ints_are_converted_if_they_fit(dtype):
    runner, x = runner_of("x + s", x=Spec(("n",), dtype), s=Spec((), dtype)), np.ones(3, dtype)
    runner(x, 1)
    np.testing.assert_array_equal(runner.fast(x, 300), x + 300, strict=True)
    assert (runner.fast(x, -40_000) is NotImplemented) == (dtype in ("i2", "u8"))


def test_fast_returns_what_the_program_does():
    x = np.ones(3)
    for text, kind in (
        ("sum(x)", np.float64),
        ("x + 1", np.ndarray),
        ("(x + 1,)", tuple),
        ("x @ x", np.float64),
    ):
        runner = runner_of(text, x=ROW)
        assert type(runner(x)[0]) is np.ndarray
        assert type(runner.fast(x)) is kind


def test_unknown_rank():
    runner = runner_of("x*x - max(x)", x=Spec())
    for shape in [(), (4,), (2, 3), (1, 5, 1)]:
        x = np.arange(np.prod(shape), dtype=float).reshape(shape)
        np.testing.assert_array_equal(runner(x)[0], x * x - x.max(), strict=True)


def test_old_plans_are_dropped(monkeypatch):
    monkeypatch.setattr(native, "MOST_PLANS", 2)
    runner, x = runner_of("x + 1", x=ROW), np.ones(40)
    for step in (1, 2, 3):
        runner(x[::step])
    assert [runner.fast(x[::step]) is NotImplemented for step in (1, 2, 3)] == [True, False, False]


def test_large_outputs_are_ordinary_arrays():
    (result,) = runner_of("x + 1", x=ROW)(np.zeros(50_000))
    assert result.flags.owndata
    result.resize(60_000, refcheck=False)
    assert result.sum() == 50_000
    assert np._core.multiarray.get_handler_name() == "default_allocator"


def test_outputs_that_are_alive_are_never_reused():
    runner, x = runner_of("x + s", x=ROW, s=Spec(())), np.zeros(20_000)
    kept = [runner(x, float(k))[0] for k in range(100)][::3]
    kept += [runner(x, float(k))[0] for k in range(102, 200, 3)]
    assert all((result == 3 * k).all() for k, result in enumerate(kept))


def test_an_output_too_large_for_memory():
    runner = runner_of("x + y", x=Spec(("m", 1)), y=ROW)
    with pytest.raises(MemoryError):
        runner(np.broadcast_to(0.0, (2**27, 1)), np.broadcast_to(0.0, (2**27,)))


@pytest.mark.parametrize("value", [1.0, np.inf])
def test_calls_leak_nothing(value):
    runner, x = runner_of("(x*x + 1, sum(x))", guarded=True, x=ROW), np.full(5000, value)
    watched = (x, x.dtype, NotImplemented, runner.fast.__self__)

    def counts():
        for _ in range(1000):
            runner(x)
            runner.fast(None)
        return [sys.getallocatedblocks(), *map(sys.getrefcount, watched)]

    counts()
    assert np.abs(np.subtract(counts(), counts())).max() < 100


def test_code_is_freed_with_its_runner():
    before = set(machine._loaded.values())
    runner = runner_of("x * 123.25 + 7", x=ROW)
    runner(np.ones(3))
    code = [weakref.ref(x) for x in machine._loaded.values() if x not in before and x.address("stage0")]
    gc.disable()
    try:
        del runner
        assert [reference() for reference in code] == [None]
    finally:
        gc.enable()


@pytest.mark.usefixtures("four_threads")
def test_calls_from_several_threads():
    runner = runner_of("(x*2 + 1, sum(x))", guarded=True, x=ROW)

    def work(k):
        x = np.full(100_000 + k, float(k))[:: 1 + k % 2]
        results = [runner(x) for _ in range(30)]
        return all((line == 2 * k + 1).all() and total == k * len(x) for line, total in results)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(8)))


@pytest.mark.usefixtures("four_threads")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_calls_after_fork():
    runner, x = runner_of("sum(x * 2)", x=ROW), np.ones(2_000_000)
    runner(x)
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(int(runner(x)[0] != 4e6 or runner_of("sum(x * 3)", x=ROW)(x)[0] != 6e6))
    assert os.waitpid(child, 0)[1] == 0
    assert runner(x)[0] == 4e6


def test_a_signal_interrupts_an_endless_call():
    runner = runner_of("sum(sin(x * y), axis=1)", x=Spec(("m", 1)), y=ROW)
    runner(np.ones((20, 1)), np.ones(20))
    x = np.ones(3_000_000)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(KeyboardInterrupt):
            runner(x[:, None], x)
    finally:
        signal.signal(signal.SIGALRM, previous)


@pytest.mark.parametrize("count", [0, -1, 1.5, "2", 10**6])
def test_bad_thread_counts(count):
    with pytest.raises(AlgsimpError, match="number of threads"):
        algsimp.set_num_threads(count)


def test_thread_count_follows_openmp():
    command = [sys.executable, "-c", "import algsimp; print(algsimp.get_num_threads())"]
    assert subprocess.check_output(command, env={**os.environ, "OMP_NUM_THREADS": "3,1"}).strip() == b"3"


def test_this_process_has_the_layouts_that_compiled_code_reads():
    assert abi.is_supported()


@pytest.mark.parametrize(
    ("layout", "fields"),
    [
        ("NDArray", ["data", "shape", "ndim", "strides", "dtype", "flags"]),
        ("Object", ["payload", "type"]),
        ("Descr", ["byteorder"]),
        ("ErrorState", ["buffer_size", "error_modes"]),
    ],
)
def test_another_layout_is_noticed(monkeypatch, layout, fields):
    other = type(layout, (ctypes.Structure,), {"_fields_": [(name, ctypes.c_int64) for name in fields]})
    monkeypatch.setattr(abi, layout, other)
    assert not abi.is_supported.__wrapped__()


@pytest.mark.parametrize("text", ["log(x) + 1", "log(x[1:]) + 1"])
def test_trapped_errors_come_as_in_numpy(text):
    runner, x = runner_of(text, x=ROW), np.zeros(5)
    runner(x)
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError, match="divide by zero"):
        runner(x)
    seen = []
    with np.errstate(divide="call", call=lambda kind, _: seen.append(kind)):
        assert runner.fast(x) is NotImplemented
        assert runner(x)[0][0] == -np.inf
    assert seen == ["divide by zero"]
    with np.errstate(all="ignore"):
        assert runner.fast(x)[0] == -np.inf


@pytest.mark.parametrize(
    "text",
    ["x*2 + 1", "0.25*(x[2:] + x[:-2])", "stack([x[:, 1], x[:, 0], x[:, 2]*2], axis=1)", "sum(x, axis=0)"],
)
@pytest.mark.parametrize("window", [np.s_[...], np.s_[::-1], np.s_[..., ::2], np.s_[..., 1:-1]])
@pytest.mark.parametrize("rows", [5, 3000])
def test_an_output_is_written_into_a_view(text, window, rows):
    runner, x = runner_of(text, x=Spec(("n", 3))), np.arange(3.0 * rows).reshape(rows, 3)
    (want,) = runner(x)
    last = next(n for n in range(3, 7) if np.empty((2, n))[window].shape[-1] == 3)
    have, expected = np.zeros((2, *want.shape[:-1], last))
    expected[window] = want
    assert runner.into(have[window], x)
    np.testing.assert_array_equal(have, expected)


@pytest.mark.parametrize("text", ["x*2", "x[::-1]*2"])
def test_nothing_is_written_into_an_array_that_does_not_suit(text):
    runner, x = runner_of(text, guarded=True, x=ROW), np.ones(5)
    assert runner.into(np.zeros(5), x)
    read_only = np.zeros(5)
    read_only.flags.writeable = False
    for out in (
        read_only,
        np.zeros(4),
        np.zeros(1),
        np.zeros((1, 5)),
        np.zeros(5, "f4"),
        np.zeros(5, ">f8"),
        [0.0] * 5,
    ):
        assert not runner.into(out, x)
        assert not np.any(out)
    assert not runner.into(np.zeros(5), x * np.inf)
