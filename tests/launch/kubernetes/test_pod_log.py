import threading

from tests.support.project import wait_for
from tokendyno.launch.keeper.job import PodLog

LINES = [f"2026-01-01T00:00:0{second}.000000000Z line {second}\n" for second in range(3)]


class StallsOnce:
    """As behind a proxy that has dropped the first stream without a word."""

    def __init__(self):
        self.streams, self.wakes = 0, threading.Event()

    def follow_log(self, pod, container):
        self.streams += 1
        yield LINES[0]
        if self.streams == 1:
            self.wakes.wait()
        yield from LINES[1:]


def test_a_stalled_stream_is_read_anew_and_no_line_comes_twice():
    cluster, written = StallsOnce(), []
    log = PodLog(cluster, "pod", "engine", 1, written.append)
    wait_for(lambda: written)
    log.check_against(LINES[-1])
    assert cluster.streams == 1  # the line may still be on its way
    log.check_against(LINES[-1])
    wait_for(lambda: len(written) == len(LINES))
    cluster.wakes.set()
    log.finish()
    assert written == [f"[node rank 1] line {second}\n".encode() for second in range(3)]


class OutOfWatchers:
    """The kubelet gives what it has so far, and then its own error."""

    streams = 0

    def follow_log(self, pod, container):
        self.streams += 1
        yield from LINES[: self.streams]
        yield "failed to create fsnotify watcher: too many open files"


def test_the_kubelets_own_error_stays_out_of_the_engines_log():
    written = []
    log = PodLog(OutOfWatchers(), "pod", "engine", 0, written.append)
    wait_for(lambda: len(written) > 1)
    log.finish()
    assert written == [f"line {second}\n".encode() for second in range(3)]
