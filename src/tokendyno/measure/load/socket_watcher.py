"""Notes when a stream's first and last tokens arrive, ahead of their turn to be read.

The loop reads sockets in rotation, and with a thousand busy ones a round takes milliseconds. TTFT and TPOT
rest on two chunks of each stream, so between reads this asks the kernel how many bytes wait on the sockets
where such a chunk is due. Those bytes, and no later ones, keep the time of asking.
"""

import fcntl
import select
import termios
from array import array
from math import inf
from time import perf_counter

Mark = tuple[int, float, float]  # a count of unread bytes, when it was taken, and when the poll before was

MOST_MARKS = 3  # between two reads: the headers, a chunk with the role, and the first token
_PERIOD_S = 0.0003


class SocketWatcher:
    def __init__(self) -> None:
        self.due = inf  # when the next poll is
        self.polled_at = 0.0
        self._sockets = select.epoll()
        self._marks: dict[int, list[Mark]] = {}
        self._waiting = array("i", [0])

    def watch(self, socket: int, marks: list[Mark]) -> None:
        if socket not in self._marks:
            self._marks[socket] = marks
            self._sockets.register(socket, select.EPOLLIN | select.EPOLLET)
            if self.due == inf:
                self.due, self.polled_at = 0, perf_counter()

    def watches(self, socket: int) -> bool:
        return socket in self._marks

    def forget(self, socket: int) -> None:
        if self._marks.pop(socket, None) is not None:
            self._sockets.unregister(socket)

    def poll(self) -> None:
        before, self.polled_at = self.polled_at, perf_counter()
        for socket, _ in self._sockets.poll(0):
            if len(marks := self._marks[socket]) < MOST_MARKS:
                fcntl.ioctl(socket, termios.FIONREAD, self._waiting)
                marks.append((self._waiting[0], perf_counter(), before))
        self.due = perf_counter() + _PERIOD_S if self._marks else inf

    def close(self) -> None:
        self._marks.clear()
        self.due = inf
        self._sockets.close()
