"""Signals: those that end this process, and those that ended an engine."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def interruptible(
    handler: Callable[[int, FrameType | None], object] = signal.default_int_handler,
) -> Iterator[None]:
    numbers = [signal.SIGTERM, signal.SIGINT]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # under nohup, the user asked to outlive it
        numbers.append(signal.SIGHUP)
    on_main_thread = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, handler) for number in numbers if on_main_thread}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def status_of_container(exit_code: int) -> int:
    """Docker and Kubernetes report a signal as 128 plus its number, and `subprocess` as its negative."""
    is_signal = 128 < exit_code < 128 + signal.NSIG  # a program may exit with 255 itself
    return 128 - exit_code if is_signal else exit_code
