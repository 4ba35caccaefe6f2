"""The nvmeofd program as a process: signals, sockets, systemd's protocol and exit statuses.

    program_test.py NVMEOFD [unittest's arguments]
"""

import contextlib
import fcntl
import http.client
import json
import os
import signal
import socket
import stat
import subprocess
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import Queue
from threading import Thread
from typing import Any

PROGRAM = sys.argv.pop(1)
NQN = "nqn.2026-12.io.example:disks"
TIMEOUT_SECONDS = 30
EX_USAGE = 64
EX_CONFIG = 78


class Program(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="nvmeofd-test-")))
        self.configure()

        # The socket holds only a few messages, and a sender waits for room.
        systemd = self.enterContext(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        systemd.bind(str(self.folder / "notify"))
        self.notices: Queue[str] = Queue()

        def receive() -> None:
            while notice := systemd.recv(65536):
                self.notices.put(notice.decode())

        receiver = Thread(target=receive)
        receiver.start()
        self.addCleanup(receiver.join)
        self.addCleanup(systemd.shutdown, socket.SHUT_RD)

    def configure(self, *namespaces: dict[str, Any], **more: Any) -> None:
        disks = [{"nsid": nsid, "size": "1MiB", **disk} for nsid, disk in enumerate(namespaces, 1)]
        config = {"listeners": [{"address": "127.0.0.1"}], "subsystems": [{"nqn": NQN, "namespaces": disks}]}
        (self.folder / "config.json").write_text(json.dumps(config | more))

    def command(self, state: str = "state") -> list[str]:
        return [PROGRAM, "--config", f"{self.folder}/config.json", "--state-dir", f"{self.folder}/{state}",
                "--socket", f"{self.folder}/socket"]

    def environment(self) -> dict[str, str]:
        return os.environ | {"NOTIFY_SOCKET": f"{self.folder}/notify"}

    def run_to_end(self, *arguments: str, state: str = "state") -> tuple[int, str]:
        result = subprocess.run([*self.command(state), *arguments], env=self.environment(),
                                capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
        return result.returncode, result.stderr

    def start(self, **variables: str) -> "subprocess.Popen[bytes]":
        process = self.enterContext(subprocess.Popen(self.command(), env=self.environment() | variables))
        self.addCleanup(process.kill)
        self.await_notice("READY=1")
        return process

    def stop(self, process: "subprocess.Popen[bytes]") -> None:
        process.terminate()
        self.await_notice("STOPPING=1")
        self.assertEqual(process.wait(TIMEOUT_SECONDS), 0)

    def await_notice(self, line: str) -> str:
        while line not in (notice := self.notices.get(timeout=TIMEOUT_SECONDS)).splitlines():
            pass
        return notice

    def connect(self) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(f"{self.folder}/socket")
        connection.settimeout(TIMEOUT_SECONDS)
        return connection

    def ask(self, command: str, **arguments: Any) -> Any:
        with self.connect() as connection, connection.makefile() as replies:
            connection.sendall(json.dumps({"command": command, **arguments}).encode() + b"\n")
            reply = json.loads(replies.readline())
        self.assertTrue(reply["ok"], reply)
        return reply["result"]

    def online(self) -> set[str]:
        return {space["uuid"] for subsystem in self.ask("status")["subsystems"]
                for space in subsystem["namespaces"] if space["state"] == "online"}

    def test_signals_reload_and_stop_it(self) -> None:
        process = self.start(WATCHDOG_USEC="300000")
        self.await_notice("WATCHDOG=1")
        self.assertEqual(stat.S_IMODE((self.folder / "socket").stat().st_mode), 0o600)

        self.configure({"type": "file", "path": f"{self.folder}/a"}, {"type": "null"})
        process.send_signal(signal.SIGHUP)
        self.await_notice("RELOADING=1")
        self.assertIn("STATUS=2 of 2 namespaces online", self.await_notice("READY=1"))

        (self.folder / "config.json").write_text("{")
        process.send_signal(signal.SIGHUP)
        self.await_notice("READY=1")
        self.assertFalse(self.ask("status")["last_reload"]["ok"])
        self.assertEqual(len(self.online()), 2)

        self.stop(process)
        self.assertFalse((self.folder / "socket").exists())

    def test_a_signal_that_comes_before_the_loop_runs_is_kept(self) -> None:
        def leave_pending() -> None:
            signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
            os.kill(os.getpid(), signal.SIGTERM)

        process = self.enterContext(
            subprocess.Popen(self.command(), env=self.environment(), preexec_fn=leave_pending))
        self.addCleanup(process.kill)
        self.await_notice("STOPPING=1")
        self.assertEqual(process.wait(TIMEOUT_SECONDS), 0)

    def test_signals_interrupt_only_the_control_thread(self) -> None:
        self.configure({"type": "file", "path": f"{self.folder}/a"})
        process = self.start()
        handled = sum(1 << (number - 1) for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM))
        for task in Path(f"/proc/{process.pid}/task").iterdir():
            if task.name != str(process.pid):
                with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # the thread has ended
                    blocked = int((task / "status").read_text().split("SigBlk:")[1].split()[0], 16)
                    self.assertEqual(blocked & handled, handled, (task / "comm").read_text())
        self.stop(process)

    def test_a_log_that_nobody_reads_delays_neither_start_nor_stop(self) -> None:
        reading, writing = os.pipe()
        self.addCleanup(os.close, reading)
        self.addCleanup(os.close, writing)
        os.write(writing, bytes(fcntl.fcntl(writing, fcntl.F_GETPIPE_SZ)))
        process = self.enterContext(subprocess.Popen(self.command(), env=self.environment(), stderr=writing))
        self.addCleanup(process.kill)
        self.await_notice("READY=1")
        self.stop(process)

    def test_fifty_exports_at_once_survive_a_kill(self) -> None:
        process = self.start()

        def export(index: int) -> Any:
            shared = {"subsystem": NQN} if index % 2 else {}
            return self.ask("export", path=f"{self.folder}/{index}", size="1MiB", **shared)["uuid"]

        with ThreadPoolExecutor(50) as pool:
            exported = set(pool.map(export, range(50)))
        process.kill()
        process.wait()

        process = self.start()
        self.assertEqual(len(exported), 50)
        self.assertEqual(self.online(), exported)
        self.stop(process)

    def test_requests_are_answered_in_order_and_limited_in_length(self) -> None:
        process = self.start()
        with self.connect(), self.connect() as connection, connection.makefile() as replies:
            connection.sendall(b'{"command": "reload"}\nnonsense\n{"command": "config"}')
            connection.shutdown(socket.SHUT_WR)
            self.assertEqual([json.loads(line)["ok"] for line in replies], [True, False, True])
        with self.connect() as connection, connection.makefile() as replies:
            connection.sendall(b" " * 2**20)
            self.assertIn("longer than 1 MiB", replies.readline())
        with self.connect() as connection:
            connection.sendall(b'{"command": "reload"}\n')
        self.assertFalse(self.ask("reload")["changed"])
        self.stop(process)

    def test_metrics_are_served_once_configured(self) -> None:
        process = self.start()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.configure({"type": "null"}, metrics={"port": port})
        self.ask("reload")

        def fetch(method: str, path: str) -> tuple[int, str]:
            connection = http.client.HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_SECONDS)
            connection.request(method, path)
            with connection.getresponse() as response:
                return response.status, response.read().decode()

        with socket.create_connection(("127.0.0.1", port)):  # a silent client holds up no other
            self.assertIn('nsid="1",state="online"} 1\n', fetch("GET", "/metrics")[1])
        self.assertEqual(fetch("GET", "/")[0], 404)
        self.assertEqual(fetch("DELETE", "/metrics")[0], 405)
        self.stop(process)

    def test_silent_connections_make_way_for_a_scrape(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.configure(metrics={"port": port})
        process = self.start()
        clients = [self.enterContext(socket.create_connection(("127.0.0.1", port), TIMEOUT_SECONDS))
                   for _ in range(200)]

        # The last 64 ask at once. They would time out if they had to wait for the silent ones to do so.
        for client in clients[-64:]:
            client.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        for client in clients[-64:]:
            with client.makefile() as response:
                self.assertIn("200 OK", response.readline())
        self.assertEqual(clients[0].recv(1), b"")
        self.stop(process)

    def test_a_wrong_command_line_repeats_no_key_and_suggests_an_option(self) -> None:
        secret = "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh+KfiaR"
        status, output = self.run_to_end("--key", f"DHHC-1:00:{secret}:")
        self.assertEqual(status, EX_USAGE)
        self.assertNotIn(secret, output)
        self.assertIn("did you mean --check?", self.run_to_end("--chek")[1])

    def test_a_second_daemon_leaves_the_first_alone(self) -> None:
        process = self.start()
        status, output = self.run_to_end(state="other")
        self.assertEqual(status, 1)
        self.assertIn("another daemon answers there", output)
        self.assertEqual(self.run_to_end("--check")[0], 0)
        self.assertEqual(self.ask("status")["pid"], process.pid)
        self.stop(process)

    def test_what_cannot_be_started_on_is_refused_for_good(self) -> None:
        self.configure({"type": "file", "path": f"{self.folder}/a"})
        self.assertEqual(self.run_to_end("--check")[0], 0)
        self.assertEqual(sorted(os.listdir(self.folder)), ["config.json", "notify"])

        self.stop(self.start())
        state = self.folder / "state/state.json"
        sound = state.read_text()
        later = sound.replace('"version": 1', '"version": 2')
        for text, complaint in ((sound[:100], "is damaged"), (later, "format version 2")):
            state.write_text(text)
            for arguments, expected in (((), EX_CONFIG), (("--check",), 1)):
                status, output = self.run_to_end(*arguments)
                self.assertEqual(status, expected)
                self.assertIn(complaint, output)
            self.assertEqual(state.read_text(), text)


if __name__ == "__main__":
    unittest.main()
