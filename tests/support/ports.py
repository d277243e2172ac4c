from contextlib import ExitStack

from tokendyno.launch.runtimes.host import reserved_port

_held = ExitStack()


def free_port():
    """It stays reserved, so that no engine of another worker takes it while a test leaves it closed."""
    return _held.enter_context(reserved_port())
