"""Temporary handlers for the signals that stop a process.

Python lets only the main thread set handlers, so in other threads these functions have no effect.
"""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def defer_stop_signals() -> Iterator[None]:
    """Postpone SIGINT, SIGTERM and SIGHUP until the block has ended."""
    received_signals: list[int] = []
    try:
        with _replace_handlers(STOP_SIGNALS, received_signals.append):
            yield
    finally:
        for signal_number in received_signals:
            signal.raise_signal(signal_number)


def handle_fatal_signals(cleanup: Callable[[], None]) -> AbstractContextManager[None]:
    """Return a context manager that calls `cleanup` before a stop signal kills the process.

    A signal that is ignored or already has a handler is unaffected.
    """

    def clean_up_and_terminate(signal_number: int) -> None:
        cleanup()
        signal.signal(signal_number, signal.SIG_DFL)
        signal.raise_signal(signal_number)

    fatal_signals = [item for item in STOP_SIGNALS if signal.getsignal(item) == signal.SIG_DFL]
    return _replace_handlers(fatal_signals, clean_up_and_terminate)


@contextmanager
def _replace_handlers(
    signal_numbers: Iterable[int], handler: Callable[[int], None]
) -> Iterator[None]:
    """Install `handler` for the duration of the block. Off the main thread, this does nothing."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for signal_number in signal_numbers:
                previous_handler = signal.signal(signal_number, lambda number, _: handler(number))
                stack.callback(signal.signal, signal_number, previous_handler)
        yield
