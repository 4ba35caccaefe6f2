"""The daemon as a process on the real libibverbs and libmlx5, over the soft ConnectX.

    connectx_test.py BUILD_FOLDER [unittest's arguments]
"""

import json
import os
import re
import struct
import subprocess
import sys
import tempfile
import time
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any

NQN = "nqn.2026-12.io.example:bench"
HOST_NQN = "nqn.2026-12.io.example:null-nic"
PROVIDERS = ("verbs", "verbs_ex", "mlx5_dv") + (("mlx5_direct",) if os.uname().machine == "x86_64" else ())
TIMEOUT_SECONDS = 60
ENDLESS = 10**12

Settings = dict[str, object]


class Daemon:
    """One run of it. The host connects once `admit_host` has been called."""

    def __init__(self, build: Path, folder: Path, host: Settings, card: Settings) -> None:
        self.build, self.folder = build, folder
        self.start_file = folder / "start"
        self.start_file.unlink(missing_ok=True)
        # The loader splits LD_PRELOAD at blanks and colons, which the project's path may have.
        library = folder / "soft_connectx.so"
        library.unlink(missing_ok=True)
        library.symlink_to(build / "tests/bin/soft_connectx.so")

        ours = ("NULL_NIC_", "SOFT_CONNECTX_", "NOTIFY_SOCKET")
        environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        host = {"OP": "verify", "WARM_UP": 0, "START_FILE": self.start_file} | host
        environment |= {f"NULL_NIC_{name}": str(value) for name, value in host.items()}
        environment |= {f"SOFT_CONNECTX_{name}": str(value) for name, value in card.items()}
        command = [f"{build}/bin/nvmeofd", "--config", f"{folder}/config.json"]
        command += ["--state-dir", f"{folder}/state", "--socket", f"{folder}/socket"]
        with (folder / "log").open("wb") as log:
            self.process = subprocess.Popen(
                command, env=environment | {"LD_PRELOAD": str(library)}, stdout=log, stderr=log)

    def __enter__(self) -> "Daemon":
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()

    def log(self) -> str:
        return (self.folder / "log").read_text(errors="replace")

    def wait_until(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while True:
            given_up = self.process.poll() is not None or time.monotonic() > deadline
            if condition():
                return
            assert not given_up, f"stuck, or ended with {self.process.returncode}:\n{self.log()}"
            time.sleep(0.005)

    def await_ready(self) -> None:
        self.wait_until(lambda: " info: ready: " in self.log())

    def admit_host(self) -> None:
        self.await_ready()
        self.start_file.touch()

    def ctl(self, *arguments: str) -> Any:
        command = [f"{self.build}/bin/nvmeofctl", "--socket", f"{self.folder}/socket", "--json", *arguments]
        result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
        assert result.returncode == 0, f"{result.stderr}\n{self.log()}"
        return json.loads(result.stdout)

    def await_exit(self, status: int = 0) -> None:
        self.wait_until(lambda: self.process.poll() is not None)
        assert self.process.returncode == status, f"exit status {self.process.returncode}:\n{self.log()}"

    def figures(self) -> dict[str, float]:
        """What the host and the card print at the end of a measurement."""
        lines = re.findall(r"^null-nic: (?:commands=|card ).*", self.log(), re.MULTILINE)
        return {name: float(value) for name, value in re.findall(r"(\w+)=(\S+)", " ".join(lines))}


class Case(unittest.TestCase):
    build: Path

    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="nvmeofd-test-")))

    def run_on_ram_disk(self, provider: str, host: Settings, card: Settings) -> Daemon:
        """To the end of the measurement, with data checked."""
        disk = {"nsid": 1, "type": "ram", "size": "16MiB"}
        (self.folder / "config.json").write_text(json.dumps({
            "listeners": [{"address": "127.0.0.1"}],
            "subsystems": [{"nqn": NQN, "allow_any_host": True, "namespaces": [disk]}],
            "rdma": {"provider": provider}}))
        with Daemon(self.build, self.folder, host, card) as daemon:
            daemon.admit_host()
            daemon.await_exit()
        self.assertGreater(daemon.figures()["verified"], daemon.figures()["commands"] / 4)
        return daemon

    def run_each_provider(self, host: Settings, card: Settings) -> list[dict[str, float]]:
        figures = []
        for provider in PROVIDERS:
            with self.subTest(provider=provider, **host):
                figures.append(self.run_on_ram_disk(provider, host, card).figures())
        return figures


class Providers(Case):
    def test_data_in_capsules_while_every_ring_and_16_bit_counter_wraps(self) -> None:
        host: Settings = {"BYTES": 512, "QUEUES": 1, "DEPTH": 127, "COMMANDS": 70_000}
        for figures in self.run_each_provider(host, {}):
            self.assertGreater(figures["shared_receive_queues"], 0)

    def test_data_through_rdma_reads_and_writes(self) -> None:
        for size in (20 * 1024, 128 * 1024):
            self.run_each_provider({"BYTES": size, "QUEUES": 2, "DEPTH": 8, "COMMANDS": 600}, {})

    def test_reconnects_lose_no_receive_and_no_write(self) -> None:
        for figures in self.run_each_provider({"COMMANDS": 2000}, {"RECONNECTS": 14}):
            self.assertEqual(figures["drop_outs"], 14)

    def test_sleeping_pollers_wake(self) -> None:
        for figures in self.run_each_provider({"QUEUES": 2, "DEPTH": 2, "COMMANDS": 200}, {"PAUSE_US": 3000}):
            self.assertGreater(figures["wake_ups"], 0)

    def test_without_a_shared_receive_queue(self) -> None:
        for figures in self.run_each_provider({"COMMANDS": 5000}, {"SRQ": 0, "RECONNECTS": 4}):
            self.assertEqual(figures["shared_receive_queues"], 0)


class Stopping(Case):
    def test_sigterm_under_load_closes_every_queue_pair(self) -> None:
        for provider in PROVIDERS:
            for shared in (1, 0):
                with self.subTest(provider=provider, shared=shared):
                    card: Settings = {"TERMINATE": 1, "SRQ": shared}
                    daemon = self.run_on_ram_disk(provider, {"COMMANDS": 2000}, card)
                    self.assertIn(" info: stopped", daemon.log())
                    self.assertNotIn(" error: ", daemon.log())


class Removal(Case):
    def test_a_card_that_is_removed_under_load_leaves_nothing_behind(self) -> None:
        """The card comes back only when its objects are destroyed and its completion channels closed."""
        for provider in PROVIDERS:
            with self.subTest(provider=provider):
                daemon = self.run_on_ram_disk(provider, {"COMMANDS": 2000}, {"REMOVALS": 3})
                self.assertEqual(daemon.figures()["removals"], 3)
                heap = [int(size) for size in re.findall(r"connected heap_bytes=(\d+)", daemon.log())]
                self.assertEqual(len(heap), 4)
                self.assertLess(heap[3] - heap[1], 512 * 1024, heap)


class MainJob(Case):
    """A file is exported, and written to without a pause while the daemon is restarted."""

    BYTES = 16 * 1024
    POSITIONS = 2 * 8 * 4  # queues, depth, and positions for each slot

    def setUp(self) -> None:
        super().setUp()
        self.disk, self.ledger = self.folder / "disk.img", self.folder / "ledger"
        (self.folder / "config.json").write_text("{}")

    def start(self, commands: int, **card: object) -> Daemon:
        host: Settings = {"BYTES": self.BYTES, "QUEUES": 2, "DEPTH": 8, "LEDGER": self.ledger}
        return self.enterContext(Daemon(self.build, self.folder, host | {"COMMANDS": commands}, card))

    def export(self, daemon: Daemon) -> Any:
        daemon.await_ready()
        return daemon.ctl("export", str(self.disk), "--size", "4MiB", "--subsystem", NQN, "--host", HOST_NQN,
                          "--listen", "127.0.0.1")

    def entries(self) -> list[tuple[int, ...]]:
        """For each position, the number of the last write that was acknowledged, and that was sent."""
        return list(struct.iter_unpack("<II", self.ledger.read_bytes())) if self.ledger.exists() else []

    def await_writes(self, daemon: Daemon) -> None:
        """Until every position has been written twice more."""
        before = self.entries() or [(0, 0)] * self.POSITIONS
        daemon.admit_host()
        daemon.wait_until(lambda: self.POSITIONS == sum(
            now[0] >= then[1] + 2 for now, then in zip(self.entries(), before)))

    def check_file(self) -> None:
        """Past the daemon, so that a mistake in both directions cannot cancel out."""
        sectors = list(struct.iter_unpack("<128I", self.disk.read_bytes()[:self.POSITIONS * self.BYTES]))
        entries = self.entries()
        self.assertEqual(len(sectors), self.POSITIONS * self.BYTES // 512)
        for number, words in enumerate(sectors):
            acknowledged, sent = entries[number * 512 // self.BYTES]
            self.assertEqual(words[0::2], tuple(range(64 * number, 64 * number + 64)))
            self.assertEqual(set(words[1::2]), {words[1]})
            self.assertTrue(0 < acknowledged <= words[1] <= sent, (number, acknowledged, words[1], sent))

    def test_export_connect_write_and_restart_under_load(self) -> None:
        daemon = self.start(ENDLESS, PERSIST=1)
        uuid = self.export(daemon)["uuid"]
        self.await_writes(daemon)
        self.assertIn(HOST_NQN, json.dumps(daemon.ctl("connections")))
        daemon.process.terminate()
        daemon.await_exit()
        self.check_file()

        daemon = self.start(ENDLESS)
        self.await_writes(daemon)
        daemon.process.kill()
        daemon.await_exit(-9)
        self.check_file()

        daemon = self.start(1000, TERMINATE=1)
        daemon.await_ready()
        self.assertEqual(daemon.ctl("status")["subsystems"][0]["namespaces"][0]["uuid"], uuid)
        daemon.admit_host()
        daemon.await_exit()
        self.assertGreater(daemon.figures()["verified"], self.POSITIONS)
        self.check_file()

    def test_the_load_outlasts_reloads_and_maintenance(self) -> None:
        daemon = self.start(ENDLESS, PERSIST=1)
        self.export(daemon)
        steps: list[list[list[str]]] = [
            [["reload"]],
            [["disconnect", HOST_NQN]],
            [["disable", str(self.disk)], ["enable", str(self.disk)]],
            [["deny", NQN, HOST_NQN], ["allow", NQN, HOST_NQN]]]
        for commands in steps:
            self.await_writes(daemon)
            for command in commands:
                daemon.ctl(*command)
        self.await_writes(daemon)
        daemon.process.terminate()
        daemon.await_exit()
        self.check_file()

    def test_the_host_notices_a_changed_byte_after_a_restart(self) -> None:
        daemon = self.start(1000, TERMINATE=1)
        self.export(daemon)
        daemon.admit_host()
        daemon.await_exit()
        with self.disk.open("r+b") as disk:
            disk.seek(self.POSITIONS * self.BYTES - 1)
            disk.write(b"\x7f")

        daemon = self.start(1000)
        daemon.admit_host()
        daemon.await_exit(1)
        self.assertIn("a read differs from what was written", daemon.log())


if __name__ == "__main__":
    Case.build = Path(sys.argv.pop(1)).resolve()
    unittest.main()
