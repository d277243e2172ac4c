"""Docker and Kubernetes report a signal as 128 plus its number, and `subprocess` as its negative."""


def status_of_container(exit_code: int) -> int:
    return 128 - exit_code if exit_code > 128 else exit_code
