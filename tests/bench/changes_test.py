"""The real daemon, changed and questioned from several sides at once while a host verifies its data.

    changes_test.py BUILD_FOLDER [unittest's arguments]

It is written for ThreadSanitizer, under which a race ends the daemon.
"""

import http.client
import json
import os
import signal
import socket
import sys
import unittest
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event
from typing import Any

from connectx_test import ENDLESS, HOST_NQN, NQN, TIMEOUT_SECONDS, Case, Daemon, Settings

LISTENER = "127.0.0.1:4420"
ROUNDS = 3


class ChangesUnderLoad(Case):
    def setUp(self) -> None:
        super().setUp()
        self.disk, self.ledger = self.folder / "disk.img", self.folder / "ledger"
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.metrics_port = probe.getsockname()[1]

    def configure(self, *others: dict[str, Any], **settings: Any) -> None:
        disks = [{"type": "file", "path": str(self.disk), "size": "16MiB", **settings}, *others]
        namespaces = [{"nsid": nsid, **disk} for nsid, disk in enumerate(disks, 1)]
        draft = self.folder / "draft"
        draft.write_text(json.dumps({
            "listeners": [{"address": "127.0.0.1"}],
            "subsystems": [{"nqn": NQN, "namespaces": namespaces}],
            "pollers": {"cpus": sorted(os.sched_getaffinity(0))[:2], "spin_microseconds": 20},
            "metrics": {"port": self.metrics_port}}))
        draft.replace(self.folder / "config.json")

    def await_writes(self, daemon: Daemon) -> None:
        def ledger() -> bytes:
            return self.ledger.read_bytes() if self.ledger.exists() else b""

        # One change can be from before the step, and one can be a write that is only sent.
        for _ in range(3):
            before = ledger()
            daemon.wait_until(lambda: ledger() != before)

    def observe(self, daemon: Daemon) -> None:
        for command in (["status"], ["connections"], ["config", "show"]):
            daemon.ctl(*command)
        connection = http.client.HTTPConnection("127.0.0.1", self.metrics_port, timeout=TIMEOUT_SECONDS)
        connection.request("GET", "/metrics")
        with connection.getresponse() as response:
            self.assertIn(b"nvmeofd_", response.read())

    def export_another(self, daemon: Daemon) -> None:
        path = str(self.folder / "other.img")
        daemon.ctl("export", path, "--size", "1MiB", "--host", HOST_NQN)
        daemon.ctl("unexport", path)

    def change(self, daemon: Daemon) -> None:
        def reload(*others: dict[str, Any], **settings: Any) -> None:
            self.configure(*others, **settings)
            daemon.process.send_signal(signal.SIGHUP)
            daemon.ctl("reload", "--force")

        def commands(*lines: list[str]) -> None:
            for line in lines:
                daemon.ctl(*line)

        def withdraw_and_restore() -> None:
            reload(read_only=True)
            reload(hosts=[])
            reload()

        steps: list[Callable[[], object]] = [
            lambda: reload({"type": "ram", "size": "1MiB"}, {"type": "null", "size": "1MiB"}),
            lambda: reload(qos={"iops": 5000}),
            withdraw_and_restore,
            lambda: commands(["disconnect", HOST_NQN]),
            lambda: commands(["deny", NQN, HOST_NQN], ["allow", NQN, HOST_NQN]),
            lambda: commands(["disable", str(self.disk)], ["enable", str(self.disk)]),
            lambda: commands(["drain", LISTENER, "--force"], ["undrain", LISTENER])]
        for step in steps * ROUNDS:
            self.await_writes(daemon)
            step()
        self.await_writes(daemon)

    def test_the_host_keeps_its_data_and_the_daemon_stops_cleanly(self) -> None:
        self.configure()
        host: Settings = {"BYTES": 16384, "DEPTH": 8, "COMMANDS": ENDLESS, "LEDGER": self.ledger}
        daemon = self.enterContext(Daemon(self.build, self.folder, host, {"PERSIST": 1}))
        daemon.await_ready()
        daemon.ctl("allow", NQN, HOST_NQN)
        daemon.admit_host()
        finished = Event()

        def repeat(action: Callable[[Daemon], None]) -> None:
            action(daemon)
            while not finished.wait(0.05):
                action(daemon)

        with ThreadPoolExecutor() as pool:
            others = [pool.submit(repeat, action) for action in (self.observe, self.export_another)]
            try:
                self.change(daemon)
            finally:
                finished.set()
            for other in others:
                other.result()
        daemon.process.terminate()
        daemon.await_exit()
        self.assertGreater(daemon.log().count("null-nic: connected"), 2 * ROUNDS)


if __name__ == "__main__":
    Case.build = Path(sys.argv.pop(1)).resolve()
    unittest.main()
