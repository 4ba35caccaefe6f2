"""As much of systemd as a restart needs: notifications, and the store of descriptors (sd_notify(3)).

The lab's scenarios do the same under the real one.
"""

import fcntl
import os
import signal
import socket
import threading
import time
from pathlib import Path
from queue import Empty, Queue
from typing import Self

TIMEOUT_SECONDS = 60


class ServiceManager:
    def __init__(self, command: list[str], folder: Path, capacity: int = 4096) -> None:
        self.command = command
        self.capacity = capacity
        self.log = folder / "log"
        self.store: list[tuple[str, int]] = []
        self.pid = 0
        self._address = str(folder / "notify")
        self._notices: Queue[list[str]] = Queue()
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self._socket.bind(self._address)
        self._receiver = threading.Thread(target=self._receive)

    def __enter__(self) -> Self:
        self._receiver.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.pid:
            self.end(signal.SIGKILL)
        self._socket.shutdown(socket.SHUT_RD)
        self._receiver.join()
        self._socket.close()
        for name in self.names():
            self.drop(name)

    def names(self) -> list[str]:
        return [name for name, _ in self.store]

    def drop(self, name: str) -> None:
        for entry in [entry for entry in self.store if entry[0] == name]:
            self.store.remove(entry)
            os.close(entry[1])

    def start(self) -> None:
        """Returns once the daemon is ready."""
        count = len(self.store)
        environment = os.environ | {
            "NOTIFY_SOCKET": self._address, "FDSTORE": str(self.capacity),
            "LISTEN_FDS": str(count), "LISTEN_FDNAMES": ":".join(self.names())}
        # Above the numbers that they are about to get.
        copies = [fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 3 + count) for _, descriptor in self.store]
        with self.log.open("ab") as log:
            moves = [(log.fileno(), 2), *zip(copies, range(3, 3 + count))]
            self.pid = os.posix_spawn(
                "/bin/sh", ["sh", "-c", 'LISTEN_PID=$$ exec "$@"', "sh", *self.command], environment,
                file_actions=[(os.POSIX_SPAWN_DUP2, *move) for move in moves])
        for copy in copies:
            os.close(copy)
        self._await("READY=1")

    def end(self, number: int = signal.SIGTERM) -> int:
        """Returns the exit status, once the store has everything that the daemon sent."""
        os.kill(self.pid, number)
        status = os.waitpid(self.pid, 0)[1]
        self.pid = 0
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender:
            sender.sendto(b"ENDED=1", self._address)
        self._await("ENDED=1")
        return os.waitstatus_to_exitcode(status)

    def _await(self, line: str) -> None:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            try:
                if line in self._notices.get(timeout=0.1):
                    return
            except Empty:
                if self.pid and os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                    break
        raise OSError(f"the daemon has not sent {line}: {self.log.read_text()}")

    def _receive(self) -> None:
        while (message := socket.recv_fds(self._socket, 65536, 253))[0]:
            lines = message[0].decode().splitlines()
            name = next((line[7:] for line in lines if line.startswith("FDNAME=")), "stored")
            if "FDSTOREREMOVE=1" in lines:
                self.drop(name)
            for descriptor in message[1]:
                os.set_inheritable(descriptor, False)
                if "FDSTORE=1" in lines and len(self.store) < self.capacity:
                    self.store.append((name, descriptor))
                else:
                    os.close(descriptor)
            self._notices.put(lines)
