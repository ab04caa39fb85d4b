"""Runs tasks in parallel, and recovers from workers that die or hang."""

from __future__ import annotations

import contextlib
import itertools
import os
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Hashable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from dataclasses import dataclass
from typing import Generic, TypeVar

from algsimp.ir.errors import AlgsimpError, needs_extra

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")
Tasks = dict[Key, tuple[object, ...]]
_IN_FLIGHT = 256
"""Tasks submitted to an executor at once: enough to fill a cluster, and few to cancel."""
_START_SECONDS = 120
"""How long a new process may take over its imports."""


@dataclass(frozen=True)
class Failure:
    reason: str


def run(
    function: Callable[..., Value],
    tasks: Mapping[Key, tuple[object, ...]],
    executor: Executor | str | None,
    workers: int | None,
    timeout: float,
) -> Generator[tuple[Key, Value | Failure], None, None]:
    """Each task's key and its result or `Failure`, as they finish.

    A hung task cannot be killed on the caller's executor, so what that leaves undone runs in local processes.
    """
    remaining = dict(tasks)
    if remaining and executor is not None:
        with _connected(executor) as connected:
            yield from _on_executor(function, remaining, connected, timeout)
        if remaining:
            warnings.warn(f"the executor left {len(remaining)} tasks undone; they run here", stacklevel=3)
    if remaining:
        yield from _locally(function, remaining, workers, timeout)


@contextlib.contextmanager
def _connected(executor: Executor | str) -> Iterator[Executor]:
    if isinstance(executor, Executor):
        yield executor
        return
    if not isinstance(executor, str):
        kind = type(executor).__name__
        raise AlgsimpError(f"executor takes an Executor or an address, not a {kind}; try its get_executor()")
    try:
        from distributed import Client

        client = Client(executor, set_as_default=False, timeout=10)
    except ModuleNotFoundError:
        raise AlgsimpError('a cluster needs Dask: pip install "dask[distributed]"') from None
    except (OSError, ValueError) as error:
        raise AlgsimpError(f"cannot reach the Dask scheduler at {executor}: {error}") from None
    with client:
        yield client.get_executor(pure=False)


def _caught(function: Callable[..., Value], *arguments: object) -> Value | Failure:
    """The function's result, or a `Failure` that describes what it raised."""
    try:
        return function(*arguments)
    except Exception as error:
        return Failure(str(error) if isinstance(error, AlgsimpError) else f"{type(error).__name__}: {error}")


def _on_executor(
    function: Callable[..., Value], remaining: Tasks[Key], executor: Executor, timeout: float
) -> Iterator[tuple[Key, Value | Failure]]:
    """Yields the results that the executor gives, and removes their tasks from `remaining`."""
    queue, running = iter(list(remaining)), dict[Future[Value | Failure], Key]()
    try:
        while True:
            with contextlib.suppress(BrokenExecutor):
                for key in itertools.islice(queue, _IN_FLIGHT - len(running)):
                    running[executor.submit(_caught, function, *remaining[key])] = key
            if not (done := wait(running, timeout, FIRST_COMPLETED).done):
                return
            for future in done:
                key = running.pop(future)
                if not future.cancelled() and future.exception() is None:
                    del remaining[key]
                    yield key, future.result()
    finally:
        for future in running:
            future.cancel()


class _Worker(Generic[Key, Value]):
    """One process with one task at a time, so that a death or a hang is that task's."""

    def __init__(self, function: Callable[..., Value]) -> None:
        with needs_extra("research"):
            from loky import ProcessPoolExecutor

        self._pool, self._function = ProcessPoolExecutor(1), function
        self.key: Key | None = None
        self.future: Future[Value | Failure] = self._pool.submit(
            _caught, callable, function
        )  # imports are not a task
        self.deadline = time.monotonic() + _START_SECONDS

    def start(self, key: Key, arguments: tuple[object, ...], timeout: float) -> None:
        self.key, self.deadline = key, time.monotonic() + timeout
        try:
            self.future = self._pool.submit(_caught, self._function, *arguments)
        except BrokenExecutor as error:
            self.future = Future()
            self.future.set_exception(error)

    def stop(self) -> None:
        self._pool.shutdown(wait=True, kill_workers=True)


def _locally(
    function: Callable[..., Value], tasks: Tasks[Key], count: int | None, timeout: float
) -> Iterator[tuple[Key, Value | Failure]]:
    """Runs the tasks in local processes. One whose worker dies gets a second try."""
    queue, retried, failed_starts = deque(tasks), set(), 0
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    workers: list[_Worker[Key, Value]] = [
        _Worker(function) for _ in range(min(count or cores or 1, len(tasks)))
    ]
    try:
        while workers:
            seconds_left = min(worker.deadline for worker in workers) - time.monotonic()
            wait([worker.future for worker in workers], max(seconds_left, 0), FIRST_COMPLETED)
            for worker in [w for w in workers if w.future.done() or time.monotonic() >= w.deadline]:
                key, hung = worker.key, not worker.future.done()
                error = None if hung else worker.future.exception()
                if key is None:
                    failed_starts = failed_starts + 1 if hung or error else 0
                    if failed_starts > 2 * len(workers):
                        raise AlgsimpError(f"worker processes do not start: {error or 'no answer'}")
                elif hung:
                    yield key, Failure(f"no answer in {timeout:g} s")
                elif not error:
                    yield key, worker.future.result()
                elif not isinstance(error, BrokenExecutor):
                    raise AlgsimpError(f"a task cannot be sent to a worker: {error.__cause__ or error}")
                elif key in retried:
                    yield key, Failure("the worker died")
                else:
                    retried.add(key)
                    queue.appendleft(key)
                if queue and not hung and not error:
                    worker.start(queue[0], tasks[queue.popleft()], timeout)
                else:
                    workers.remove(worker)
                    worker.stop()
                    workers += [_Worker(function)] if queue else []
    finally:
        for worker in workers:
            worker.stop()
