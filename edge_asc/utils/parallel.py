"""A parallel map over all cores, with worker processes that exit when their parent does."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Any, TypeVar

from edge_asc.utils.errors import LOGGER, translate_errors

_MAX_JOBS_PER_CHUNK = 16
_TARGET_CHUNKS_PER_WORKER = 32

Job = TypeVar("Job")
Result = TypeVar("Result")

_worker_function: Callable[[Any], Any]  # Exists only in a worker process.


def count_usable_cores() -> int:
    """Return the number of CPU cores that this process may run on."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def parallel_map(function: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
    """Apply `function` to each job in a process pool, or in this process if a pool cannot help.

    Args:
        function: A picklable callable. Each worker receives it once, so it may cache its own state.
        jobs: Picklable arguments.

    Yields:
        The results, in the order of `jobs`.

    Raises:
        EdgeAscError: A worker process was killed.
    """
    worker_count = min(count_usable_cores(), len(jobs))
    if worker_count < 2 or multiprocessing.current_process().daemon:
        yield from map(function, jobs)
        return
    chunk_count = _TARGET_CHUNKS_PER_WORKER * worker_count
    chunk_size = min(_MAX_JOBS_PER_CHUNK, 1 + len(jobs) // chunk_count)
    cause = "a worker process was killed, most likely for lack of memory"
    with (
        translate_errors(BrokenProcessPool, cause, "free some memory and try again"),
        ProcessPoolExecutor(
            worker_count, initializer=_initialize_worker, initargs=(function,)
        ) as pool,
    ):
        try:
            yield from pool.map(_run_job, jobs, chunksize=chunk_size)
        except (KeyboardInterrupt, GeneratorExit):
            # Shutting the pool down would wait for running jobs, which can take minutes.
            for worker in multiprocessing.active_children():
                worker.terminate()
            raise


@contextmanager
def capture_warnings() -> Iterator[list[str]]:
    """Collect the block's log messages instead of emitting them.

    A worker returns them with its result, so that the parent can log them in job order.

    Yields:
        The list that receives the messages.
    """
    messages: list[str] = []

    def capture_record(record: logging.LogRecord) -> bool:
        messages.append(record.getMessage())
        return False

    LOGGER.addFilter(capture_record)
    try:
        yield messages
    finally:
        LOGGER.removeFilter(capture_record)


def _run_job(job: object) -> Any:
    return _worker_function(job)


def _initialize_worker(function: Callable[[Any], Any]) -> None:
    """Store `function`, ignore SIGINT, and exit when the parent ends, even by SIGKILL.

    The parent handles SIGINT. A worker is always stopped by SIGTERM, which lets an atomic write
    delete its temporary file.
    """
    global _worker_function
    _worker_function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # A fork inherits the parent's handler.
    main_thread_id = threading.get_ident()
    parent = multiprocessing.parent_process()
    assert parent is not None

    def exit_with_parent() -> None:
        parent.join()
        signal.pthread_kill(main_thread_id, signal.SIGTERM)

    threading.Thread(target=exit_with_parent, daemon=True).start()
