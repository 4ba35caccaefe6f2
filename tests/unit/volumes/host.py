"""A host on NVMe/TCP that shares no code with the daemon, with one command in flight at a time."""

import socket
import struct
import threading

from installation import TIMEOUT_SECONDS

HOST = "nqn.2026-12.io.example:host1"
OTHER_HOST = "nqn.2026-12.io.example:host2"
RESPONSE, DATA = 5, 7
INVALID_HOST = 0x184
WRITE_PROTECTED = 0x20
OUT_OF_RANGE = 0x80


class Refused(Exception):
    def __init__(self, status):
        super().__init__(f"status {status:#x}")
        self.status = status


class Queue:
    def __init__(self, server):
        self.socket = server.test.enterContext(
            socket.create_connection(("127.0.0.1", server.port), TIMEOUT_SECONDS))
        self.socket.sendall(struct.pack("<4BI120x", 0, 0, 128, 0, 128))
        self.receive(128)

    def connect(self, subsystem, host, queue_id, controller=0xFFFF):
        """Returns the controller's number."""
        names = struct.pack("<16sH238x256s256s256x", host[-16:].encode(), controller, subsystem.encode(),
                            host.encode())
        self.send(0x7F, 1, [queue_id << 16, 31], names)
        return self.answer()[0] & 0xFFFF

    def send(self, opcode, nsid, dwords, data=b"", wanted=0):
        sgl = struct.pack("<QI3xB", 0, len(data) or wanted, 0x01 if data else 0x5A)
        command = struct.pack("<BBHI16x16s6I", opcode, 0x40, 1, nsid, sgl, *(dwords + [0] * 6)[:6])
        self.socket.sendall(struct.pack("<4BI", 4, 0, 72, 72 if data else 0, 72 + len(data)) + command + data)

    def receive(self, count):
        data = b""
        while len(data) < count:
            if not (more := self.socket.recv(count - len(data))):
                raise ConnectionResetError("the daemon has closed the connection")
            data += more
        return data

    def answer(self):
        """The result and the data."""
        data = b""
        while True:
            kind, flags, offset, length = struct.unpack("<BBxBI", self.receive(8))
            rest = self.receive(length - 8)
            if kind == RESPONSE:
                result, status = struct.unpack("<Q6xH", rest)
                if status >> 1:
                    raise Refused(status >> 1 & 0x7FF)
                return result, data
            assert kind == DATA, kind
            data += rest[offset - 8:]
            if flags & 8:  # it stands for the response
                return 0, data


class Disk:
    """A volume, as `volume list` describes it, seen from a host."""

    def __init__(self, server, volume, host=HOST):
        self.block_size = volume["block_size"]
        self.admin = Queue(server)
        controller = self.admin.connect(volume["subsystem"], host, 0)
        self.admin.send(0x7F, 0, [0, 0x14, 0x460001])  # enables the controller
        self.admin.answer()
        self.queue = Queue(server)
        self.queue.connect(volume["subsystem"], host, 1, controller)

    def identify(self, kind, nsid=1):
        self.admin.send(0x06, nsid, [kind], wanted=4096)
        return self.admin.answer()[1]

    def size(self):
        return struct.unpack_from("<Q", self.identify(0))[0] * self.block_size

    def identity(self):
        """The serial number, the NGUID and the list of identifiers."""
        return self.identify(1, nsid=0)[4:24], self.identify(0)[104:120], self.identify(3).rstrip(b"\0")

    def start_write(self, text, block=0):
        self.queue.send(0x01, 1, [block, 0, 0], text.encode().ljust(self.block_size, b"\0"))

    def write(self, text, block=0):
        self.start_write(text, block)
        self.queue.answer()

    def read(self, block=0):
        """The block's text, which is empty if it has only zeroes."""
        self.queue.send(0x02, 1, [block, 0, 0], wanted=self.block_size)
        data = self.queue.answer()[1]
        assert len(data) == self.block_size
        return data.rstrip(b"\0").decode()


class Counter(threading.Thread):
    """Writes 1, 2, 3... to the first block of each disk in turn, until the test ends or a write fails."""

    def __init__(self, test, *disks):
        super().__init__()
        self.disks = disks
        self.acknowledged = 0  # by every disk
        self.failure = None
        self.stopping = False
        self.start()
        test.addCleanup(self.stop)

    def run(self):
        try:
            while not self.stopping:
                for disk in self.disks:
                    disk.write(str(self.acknowledged + 1))
                self.acknowledged += 1
        except (OSError, Refused) as error:
            self.failure = error

    def stop(self):
        self.stopping = True
        self.join()
