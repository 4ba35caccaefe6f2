"""The daemon on real loopback sockets, and its restart under a stand-in for systemd.

    tcp_program_test.py BIN_FOLDER [unittest's arguments]
"""

import json
import os
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

from service_manager import ServiceManager
from tcp import free_port

BIN = Path(sys.argv.pop(1))
NQN = "nqn.2026-12.io.example:disks"
HOST = "nqn.2026-12.io.example:host1"
TLS_KEY = "NVMeTLSkey-1:01:AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh+KfiaR:"
TIMEOUT_SECONDS = 30


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


class Queue:
    """One connection of a host that shares no code with the daemon, and sends only when it is told to."""

    def __init__(self, port, queue_id, controller=0xFFFF):
        self.socket = socket.create_connection(("127.0.0.1", port), TIMEOUT_SECONDS)
        self.socket.sendall(struct.pack("<4BI120x", 0, 0, 128, 0, 128))
        self.receive()
        data = struct.pack("<16sH238x256s256s256x", b"\1" * 16, controller, NQN.encode(), HOST.encode())
        self.send(0x7F, 1, [queue_id << 16, 31], data)
        self.controller = self.answer()[0] & 0xFFFF

    def send(self, opcode, nsid, dwords, data=b""):
        sgl = struct.pack("<QI3xB", 0, len(data), 0x01 if data else 0x5A)
        command = struct.pack("<BBHI16x16s6I", opcode, 0x40, 1, nsid, sgl, *(dwords + [0] * 6)[:6])
        self.socket.sendall(struct.pack("<4BI", 4, 0, 72, 72 if data else 0, 72 + len(data)) + command + data)

    def receive(self):
        """A PDU, or nothing if the connection has ended."""
        try:
            header = self.socket.recv(8, socket.MSG_PEEK)
            return header and self.socket.recv(struct.unpack("<4xI", header)[0])
        except ConnectionResetError:
            return b""

    def answer(self):
        """The result and the status."""
        response = self.receive()
        return response and struct.unpack("<8xQ6xH", response)

    def write(self, letter):
        self.send(0x01, 1, [0, 0, 0], letter * 512)


class Tcp(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="nvmeofd-test-")))
        self.port = free_port()
        self.configure()
        command = [f"{BIN}/nvmeofd", "--config", f"{self.folder}/config.json",
                   "--state-dir", f"{self.folder}/state", "--socket", f"{self.folder}/socket"]
        self.manager = self.enterContext(ServiceManager(command, self.folder))

    def configure(self, host=None, **listener):
        disks = [{"nsid": 1, "type": "file", "path": f"{self.folder}/a.img", "size": "4MiB"},
                 {"nsid": 2, "type": "ram", "size": "4MiB"}]
        usual = {"transport": "tcp", "address": "127.0.0.1", "port": self.port, "discovery_port": 0}
        subsystem = {"nqn": NQN, "hosts": [{"nqn": HOST, **(host or {})}], "namespaces": disks}
        config = {"listeners": [usual | listener], "subsystems": [subsystem]}
        (self.folder / "config.json").write_text(json.dumps(config))

    def start_ctl(self, *arguments):
        command = [f"{BIN}/nvmeofctl", "--socket", f"{self.folder}/socket", "--json", *arguments]
        process = self.enterContext(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        self.addCleanup(process.kill)
        return process

    def result_of(self, process, status=0):
        output = process.communicate(timeout=TIMEOUT_SECONDS)[0]
        self.assertEqual(process.returncode, status, output + self.log())
        return json.loads(output)

    def ctl(self, *arguments, status=0):
        return self.result_of(self.start_ctl(*arguments), status)

    def start_load(self, *options, address="127.0.0.1", nsid="1"):
        return self.start_ctl("perf", f"tcp://{address}:{self.port}", "--nqn", NQN, "--host-nqn", HOST,
                              "--nsid", nsid, "--pattern", "randwrite", "--allow-writes", "--verify",
                              "--queues", "2", "--depth", "8", *options)

    def log(self):
        return self.manager.log.read_text()

    def connect(self):
        admin = Queue(self.port, 0)
        self.addCleanup(admin.socket.close)
        admin.send(0x7F, 0, [0, 0x14, 0x460001])  # enables the controller
        self.assertEqual(admin.answer()[1], 0)
        queue = Queue(self.port, 1, admin.controller)
        self.addCleanup(queue.socket.close)
        queue.write(b"a")
        self.assertEqual(queue.answer()[1], 0)
        return queue

    def io_queues(self):
        return [each["io_queues"] for each in self.ctl("connections")["controllers"]]

    def on_disk(self):
        return (self.folder / "a.img").read_bytes()[:1]

    def stop_with_a_write_waiting(self):
        self.manager.start()
        queue = self.connect()
        self.assertEqual(self.manager.end(), 0)
        queue.write(b"b")
        return queue

    def assert_falls_back(self, queue, reason):
        self.manager.start()
        self.assertEqual(queue.answer(), b"")
        self.assertIn(reason, self.log())
        self.assertEqual(self.on_disk(), b"a")
        self.assertEqual(len(self.manager.store), 1)  # the RAM disk
        self.connect()

    def test_data_of_each_size_with_digests_and_with_tls(self):
        (self.folder / "key").write_text(TLS_KEY + "\n")
        self.configure(tls="optional")
        self.manager.start()
        for options in (["--header-digest", "--data-digest"], ["--tls-key-file", f"{self.folder}/key"]):
            for size in ("512", "16KiB", "128KiB"):
                report = self.result_of(self.start_load("--duration", "0.1", "--size", size, *options))
                self.assertGreater(report["verified_bytes"], 0)
            self.configure({"tls_key": {"file": f"{self.folder}/key"}}, tls="optional")
            self.ctl("reload")
        self.result_of(self.start_load("--duration", "0.1"), status=1)
        self.assertIn("has to use TLS", self.log())
        self.assertEqual(self.manager.end(), 0)

    @unittest.skipUnless(has_ipv6(), "SKIPPED: this machine has no IPv6 loopback; the lab's ipv6-tcp has")
    def test_ipv6(self):
        self.configure(address="::1")
        self.manager.start()
        report = self.result_of(self.start_load("--duration", "0.1", address="[::1]"))
        self.assertGreater(report["verified_bytes"], 0)

    def test_a_discovery_port_that_is_taken_costs_nothing_else(self):
        with socket.create_server(("127.0.0.1", 0)) as other:
            port = other.getsockname()[1]
            self.configure(discovery_port=port)
            self.manager.start()
            self.assertIn("in use", self.ctl("status")["listeners"][0]["discovery_problem"])
            self.connect()
        self.await_true(lambda: self.ctl("status")["listeners"][0]["discovery_problem"] is None)
        self.assertIn(NQN, json.dumps(self.ctl("probe", f"tcp://127.0.0.1:{port}", "--host-nqn", HOST)))

    def await_true(self, condition):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not condition():
            self.assertLess(time.monotonic(), deadline, self.log())
            time.sleep(0.02)

    def test_a_verifying_host_outlasts_restarts(self):
        """perf fails if it loses a connection, so its controllers go on only if they are resumed."""
        self.manager.start()
        loads = [self.start_load("--duration", "100", "--size", "64KiB", "--data-digest"),
                 self.start_load("--duration", "100", nsid="2")]
        self.await_true(lambda: self.io_queues() == [2, 2])
        for _ in range(5):
            self.assertEqual(self.manager.end(), 0)
            self.assertEqual(self.manager.names().count("tcp"), 6, self.log())
            self.manager.start()
            self.await_true(lambda: self.io_queues() == [2, 2])
        for load in loads:
            load.send_signal(signal.SIGINT)
            self.assertGreater(self.result_of(load)["verified_bytes"], 0)

    def test_a_write_that_waited_runs_once(self):
        queue = self.stop_with_a_write_waiting()
        kept = [(name, os.dup(number)) for name, number in self.manager.store if name.startswith("tcp")]
        self.manager.start()
        self.assertEqual(queue.answer()[1], 0)
        self.assertEqual(self.on_disk(), b"b")
        queue.write(b"a")
        self.assertEqual(queue.answer()[1], 0)

        # As if it had died before systemd dropped anything.
        self.manager.end(signal.SIGKILL)
        self.manager.store += kept
        queue.write(b"c")
        self.assert_falls_back(queue, "has been used already")

    def test_what_waited_too_long_is_discarded(self):
        queue = self.stop_with_a_write_waiting()
        time.sleep(2.1)
        self.assert_falls_back(queue, "took more than 2 s")

    def test_an_unknown_version_is_closed(self):
        queue = self.stop_with_a_write_waiting()
        description = dict(self.manager.store)["tcp-state"]
        text = json.loads(os.pread(description, 1 << 20, 0)) | {"version": 2}
        os.ftruncate(description, 0)
        os.pwrite(description, json.dumps(text).encode(), 0)
        self.assert_falls_back(queue, "version 2")

    def test_a_crash_half_way_closes_the_whole_controller(self):
        queue = self.stop_with_a_write_waiting()
        os.close(self.manager.store.pop(self.manager.names().index("tcp"))[1])
        self.assert_falls_back(queue, "has to reconnect")

    def test_sockets_take_no_room_that_ram_disks_have(self):
        self.manager.capacity = 3
        self.manager.start()
        queue, names = self.connect(), self.manager.names()
        self.assertEqual(self.manager.end(), 0)
        self.assertEqual(self.manager.names(), names)
        self.assert_falls_back(queue, "no room for their sockets")


if __name__ == "__main__":
    unittest.main()
