"""Runs a phase's tasks, on native worker threads where that pays.

Each thread starts on its own share of the tasks, which keeps its data in its own cache from call to call,
and then helps with the other shares. The caller never waits for a worker that has not begun.
"""

from __future__ import annotations

import ctypes
import time

from algsimp.kernel.runtime.abi import keep_forever, libc, python
from algsimp.kernel.runtime.records import BLOCKS, CUT_WORDS, WORD_BYTES, Status, Worker
from algsimp.kernel.runtime.subset import (
    Word,
    address_of,
    bit_count,
    c_int,
    cold,
    exchange,
    fetch_add,
    fetch_or,
    observe,
    stack,
)
from algsimp.kernel.runtime.threads import MAX_THREADS, pool

# Work is counted in tasks of the usual size, a few microseconds each.
WORK_PER_THREAD = 2
"""With less, handing it to a spinning worker takes as long as doing it."""
WORK_WORTH_WAKING = 16
"""Waking a worker that sleeps takes tens of microseconds."""

# Times are in nanoseconds.
BETWEEN_YIELDS = 10_000
"""A spinning worker offers its core to other threads this often."""
AWAKE_FOR = 300_000
"""How long an idle worker spins: enough for the Python between two calls in a loop, and no more."""
LONGEST_WAIT = 100_000
"""A worker that takes longer than this over its last task has probably lost its core."""
ALONE_FACTOR = 2
"""After waiting for a worker that lost its core, the caller works alone for this many times as long."""

MOST_FAILED_BLOCKS = BLOCKS // 3
"""With more, redoing all of the call is about as quick, and needs no copies."""

MAX_RANK = 64
"""The most axes that a NumPy array can have."""
WORKER_BYTES = ctypes.sizeof(Worker)
SHARE_WORDS = 16
"""Two cache lines, since processors fetch them in pairs."""

keep_forever(pool).workers = ctypes.addressof(keep_forever((Worker * MAX_THREADS)()))


def run_tasks(phase: Word, frame: Word, watched: Word, first: Word, stop: Word) -> Word:
    """Runs the tasks from `first` to `stop`, and returns a `Status` or 0.

    `watched` holds the floating-point flags that spoil the result.
    """
    work = (stop - first) * frame[phase.weight_at]
    n_shares = min(min(pool.n_threads, stop - first), work // WORK_PER_THREAD)
    if n_shares > 1 and now() > pool.alone_until and not exchange(pool.taken, 1):
        status = _share_out(phase, frame, watched, first, stop, n_shares)
        exchange(pool.taken, 0)
        return status
    clear_flags(watched)
    for task in range(first, stop):
        status = _run_task(phase, frame, watched, task)
        if status:
            return status
    return 0


@cold
def now() -> Word:
    """The monotonic clock, in nanoseconds."""
    reading = stack(2)
    libc.clock_gettime(time.CLOCK_MONOTONIC, reading)
    return reading[0] * 1_000_000_000 + reading[1]


def clear_flags(watched: Word) -> None:
    if watched and c_int(libc.fetestexcept(watched)):
        libc.feclearexcept(watched)


def _run_task(phase: Word, frame: Word, watched: Word, task: Word) -> Word:
    """Works out the task's box from the phase's grid, and runs the stages on it."""
    box = stack(CUT_WORDS * MAX_RANK)
    for axis in range(phase.grid_rank):
        k = CUT_WORDS * (phase.grid_rank - 1 - axis)
        index = task
        task = 0
        if k and index:
            task = index // frame[phase.grid_at[k + 2]]
            index -= task * frame[phase.grid_at[k + 2]]
        chunk = frame[phase.grid_at[k + 1]]
        box[k] = index * chunk
        box[k + 1] = min(index * chunk + chunk, frame[phase.grid_at[k]])
        box[k + 2] = index
    if not phase.notes_failures_at:
        return _run_box(phase, frame, watched, box)
    failures = address_of(frame[phase.notes_failures_at])
    failed = observe(failures.failed_blocks)
    if failed and not _blocks_of(phase, frame, box) & ~failed:
        return 0  # it will be redone anyway
    status = _run_box(phase, frame, watched, box)
    if not status:
        return 0
    clear_flags(watched)
    fetch_or(failures.reasons, status)
    fetch_or(failures.failed_blocks, _blocks_of(phase, frame, box))
    if bit_count(observe(failures.failed_blocks)) > MOST_FAILED_BLOCKS:
        return observe(failures.reasons)
    return 0


@cold
def _blocks_of(phase: Word, frame: Word, box: Word) -> Word:
    """A bit for each block that the box touches."""
    extent = frame[phase.grid_at[0]]
    return (2 << (box[1] - 1) * BLOCKS // extent) - (1 << box[0] * BLOCKS // extent)


def _run_box(phase: Word, frame: Word, watched: Word, box: Word) -> Word:
    for k in range(phase.n_stages):
        status = phase.stages[k](frame, box)
        if status:
            return status
    if watched and c_int(libc.fetestexcept(watched)):
        return Status.UNTRUSTED
    return 0


@cold
def _share_out(phase: Word, frame: Word, watched: Word, first: Word, stop: Word, n_shares: Word) -> Word:
    """Posts the tasks as a job for the workers, and takes part in it."""
    job = stack(SHARE_WORDS)
    job.phase = phase
    job.job_frame = frame
    job.job_watched = watched
    job.n_shares = n_shares
    job.status = 0
    job.shares = stack(SHARE_WORDS * n_shares)
    for k in range(n_shares):
        job.shares[SHARE_WORDS * k] = first + (stop - first) * k // n_shares
        job.shares[SHARE_WORDS * k + 1] = first + (stop - first) * (k + 1) // n_shares
    began = now()
    exchange(pool.job, job)
    fetch_add(pool.generation, 1)
    # Waking costs as much as a small job, so it waits until a few of them have come.
    pool.unaided += (stop - first) * frame[phase.weight_at]
    if pool.unaided >= WORK_WORTH_WAKING:
        pool.unaided = 0
        _wake(n_shares - 1)
    _drain(job, 0)
    exchange(pool.job, 0)
    drained = now()
    waited = 0
    while observe(pool.helping):
        waited = now() - drained
        if waited > LONGEST_WAIT:
            libc.sched_yield()
    if waited > LONGEST_WAIT + drained - began:
        pool.alone_until = drained + waited + ALONE_FACTOR * waited
    return job.status


@cold
def _drain(job: Word, own: Word) -> None:
    """Runs tasks until none is left: first from the share `own`, then from the others."""
    clear_flags(job.job_watched)
    for k in range(own, own + job.n_shares):
        share = job.shares + WORD_BYTES * SHARE_WORDS * (k % job.n_shares)
        while observe(share[0]) < share[1] and not observe(job.status):
            task = fetch_add(share[0], 1)
            if task < share[1]:
                status = _run_task(job.phase, job.job_frame, job.job_watched, task)
                if status:
                    fetch_or(job.status, status)


@cold
def _wake(count: Word) -> None:
    """Wakes this many workers, and starts those that do not exist yet."""
    for k in range(count):
        worker: Word = pool.workers + k * WORKER_BYTES
        if k == pool.n_started:
            worker.asleep = 0
            worker.alarm = python.PyThread_allocate_lock()
            if not worker.alarm:
                return
            python.PyThread_acquire_lock(worker.alarm, 1)
            if c_int(libc.pthread_create(address_of(worker.thread), 0, _serve, k)):
                python.PyThread_free_lock(worker.alarm)
                return
            pool.n_started += 1
        elif observe(worker.asleep) and exchange(worker.asleep, 0):
            python.PyThread_release_lock(worker.alarm)


@cold
def _serve(k: Word) -> None:
    """The main loop of a worker thread."""
    worker: Word = pool.workers + k * WORKER_BYTES
    seen = -1
    last_useful = now()
    last_yield = last_useful
    while not observe(pool.retiring):
        if observe(pool.generation) != seen:
            seen = observe(pool.generation)
            fetch_add(pool.helping, 1)
            job = observe(pool.job)
            if job and k + 1 < job.n_shares:
                _drain(job, k + 1)
                last_useful = 0
            fetch_add(pool.helping, -1)
        moment = now()
        if not last_useful:
            last_useful = moment
            last_yield = moment
        if moment - last_useful > AWAKE_FOR:
            _sleep(worker, seen)
            last_useful = 0
        elif moment - last_yield > BETWEEN_YIELDS:
            libc.sched_yield()
            last_yield = moment


@cold
def _sleep(worker: Word, seen: Word) -> None:
    """Waits on the worker's lock, unless a job has come.

    A thread that clears `asleep` also releases the lock, which must then be taken in any case.
    """
    exchange(worker.asleep, 1)
    if (observe(pool.generation) == seen and not observe(pool.retiring)) or not exchange(worker.asleep, 0):
        python.PyThread_acquire_lock(worker.alarm, 1)


@cold
def retire_workers() -> None:
    """Ends the workers unless they are in use. The next large call starts new ones."""
    if exchange(pool.taken, 1):
        return
    exchange(pool.retiring, 1)
    _wake(pool.n_started)
    for k in range(pool.n_started):
        worker: Word = pool.workers + k * WORKER_BYTES
        libc.pthread_join(worker.thread, 0)
        python.PyThread_free_lock(worker.alarm)
    pool.n_started = 0
    exchange(pool.retiring, 0)
    exchange(pool.taken, 0)
