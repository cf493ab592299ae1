"""Run compiled kernels, which release the GIL, on several cores, and compile them in the background."""

import atexit
import contextlib
import contextvars
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait

from manifoldmrf._utils.resources import get_core_count

_background_jobs: set[Future] = set()
_exit_code: int | None = None
_are_cores_busy = contextvars.ContextVar("are_cores_busy", default=False)
"""Whether an enclosing `map_in_threads` has a job for every core."""


def start_in_background[Outcome](job: Callable[[], Outcome]) -> Future[Outcome]:
    """Start `job` in a thread of its own. A fork and the interpreter's exit wait for it."""
    future: Future[Outcome] = Future()

    def run_job() -> None:
        try:
            future.set_result(job())
        except BaseException as error:
            future.set_exception(error)

    _background_jobs.add(future)
    future.add_done_callback(_background_jobs.discard)
    threading.Thread(target=run_job, daemon=True).start()
    return future


@functools.cache
def start_once_in_background(job: Callable[[], object]) -> Future:
    """`start_in_background`, unless this process has started `job` before."""
    return start_in_background(job)


def abandon_jobs_at_exit(exit_code: int) -> None:
    """Make the process exit with `exit_code` without waiting for background jobs."""
    global _exit_code
    _exit_code = exit_code


def _wait_for_jobs() -> None:
    wait(_background_jobs.copy())


@atexit.register
def _finish_jobs() -> None:
    if _background_jobs and _exit_code is not None:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError):
                stream.flush()
        # A normal exit would destroy the compiler's static objects while a thread uses them.
        os._exit(_exit_code)
    _wait_for_jobs()


if hasattr(os, "register_at_fork"):
    # A child that is forked during a job would inherit its locks, and no thread to release them.
    os.register_at_fork(before=_wait_for_jobs)


def map_in_threads[Job, Outcome](function: Callable[[Job], Outcome], jobs: Iterable[Job]) -> list[Outcome]:
    """Apply `function` to each job in a thread pool, under the caller's `np.errstate`. Keeps the order."""
    jobs = list(jobs)
    if len(jobs) < 2 or _are_cores_busy.get():
        return [function(job) for job in jobs]
    context = contextvars.copy_context()
    context.run(_are_cores_busy.set, len(jobs) >= get_core_count())
    with ThreadPoolExecutor(get_core_count()) as pool:
        return list(pool.map(lambda job: context.copy().run(function, job), jobs))
