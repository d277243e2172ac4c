"""Docker and Kubernetes report a signal as 128 plus its number, and `subprocess` as its negative."""

import signal


def status_of_container(exit_code: int) -> int:
    is_signal = 128 < exit_code < 128 + signal.NSIG  # a program may exit with 255 itself
    return 128 - exit_code if is_signal else exit_code
