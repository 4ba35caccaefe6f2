"""Times the daemon's start, reload and commands on the null NIC, which never gets as far as connecting."""

import contextlib
import json
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from measure import NQN, TIMEOUT_SECONDS, Bench, BenchError, Figures, Json, resident_bytes


@dataclass(frozen=True)
class Server:
    """A configuration and a state directory, which outlast each daemon."""

    bench: Bench
    folder: Path

    def configure(self, subsystems: int, disks: list[Json], drop_ins: bool = False) -> None:
        """With `drop_ins`, each subsystem has a file of its own, as after `nvmeofctl export`."""
        entries = [{
            "nqn": f"{NQN}-{index}",
            "hosts": [{"nqn": f"{NQN}-host"}],
            "namespaces": [{"nsid": nsid, **disk} for nsid, disk in enumerate(disks[index::subsystems], 1)],
        } for index in range(subsystems)]
        config = {"listeners": [{"address": "127.0.0.1"}], "subsystems": [] if drop_ins else entries}
        (self.folder / "config.json").write_text(json.dumps(config))
        (self.folder / "config.d").mkdir(exist_ok=True)
        for index, entry in enumerate(entries if drop_ins else []):
            (self.folder / f"config.d/{index}.json").write_text(json.dumps({"subsystems": [entry]}))

    def time(self, *arguments: str) -> float:
        """Milliseconds that nvmeofctl takes."""
        command = [self.bench.built("bin/nvmeofctl"), "--socket", f"{self.folder}/socket", *arguments]
        began = time.monotonic()
        result = subprocess.run(command, capture_output=True, text=True)
        took = time.monotonic() - began
        if result.returncode != 0:
            raise BenchError(f"nvmeofctl {arguments[0]} failed: {result.stderr.strip()}")
        return 1000 * took

    @contextlib.contextmanager
    def run(self, namespaces: int) -> Iterator[Figures]:
        """Milliseconds from the start until it logs that it listens and that it is ready, and its memory."""
        command = [self.bench.built("bin/nvmeofd"), "--config", f"{self.folder}/config.json"]
        command += ["--state-dir", f"{self.folder}/state", "--socket", f"{self.folder}/socket"]
        environment = os.environ | {"LD_PRELOAD": f"{self.folder}/null_nic.so", "NULL_NIC_DELAY_MS": "999999"}
        began = time.monotonic()
        with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
            assert process.stderr
            watchdog = threading.Timer(TIMEOUT_SECONDS, process.kill)
            watchdog.start()
            try:
                figures: Figures = {}
                line = ""
                for line in process.stderr:
                    if " info: listening on " in line:
                        figures["listening"] = 1000 * (time.monotonic() - began)
                    if " info: ready: " in line:
                        figures["ready"] = 1000 * (time.monotonic() - began)
                        break
                if "listening" not in figures or f"ready: {namespaces} of {namespaces} " not in line:
                    raise BenchError(f"the daemon did not come to serve everything: {line}")
                threading.Thread(target=process.stderr.read, daemon=True).start()
                yield figures | {"resident": resident_bytes(process.pid), "pid": process.pid}
            finally:
                process.terminate()
                process.wait()
                watchdog.cancel()


@contextlib.contextmanager
def new_server(bench: Bench) -> Iterator[Server]:
    with tempfile.TemporaryDirectory(prefix="nvmeofd-bench-") as scratch:
        os.symlink(bench.built("tests/bin/null_nic.so"), f"{scratch}/null_nic.so")
        yield Server(bench, Path(scratch))


@contextlib.contextmanager
def empty_files(bench: Bench, count: int) -> Iterator[list[Json]]:
    with tempfile.TemporaryDirectory(dir=bench.folder) as images:
        disks: list[Json] = [{"type": "file", "path": f"{images}/{index}"} for index in range(count)]
        for disk in disks:
            with open(disk["path"], "wb") as image:
                image.truncate(2**20)
        yield disks


def restarts(bench: Bench, subsystems: int, namespaces: int) -> list[Figures]:
    """With files that it has served before. Each restart is followed by a reload that changes them all."""
    with new_server(bench) as server, empty_files(bench, namespaces) as disks:
        runs = []
        for _ in range(1 + bench.runs):
            server.configure(subsystems, disks)
            with server.run(namespaces) as figures:
                server.configure(subsystems, [disk | {"ana_group": 2} for disk in disks])
                runs.append(figures | {"reload": server.time("reload")})
        return runs[1:]


def commands(bench: Bench, subsystems: int, namespaces: int, drop_ins: bool) -> list[Figures]:
    """Each round exports a disk into a new subsystem, and times the commands on that."""
    rounds = 10 * bench.runs
    with new_server(bench) as server, empty_files(bench, namespaces + rounds) as disks:
        server.configure(subsystems, disks[:namespaces], drop_ins)
        runs = []
        with server.run(namespaces) as started:
            for disk in disks[namespaces:]:
                path, host = disk["path"], f"{NQN}-other"
                runs.append({"export": server.time("export", path, "--host", f"{NQN}-host"),
                             "allow": server.time("allow", path, host),
                             "deny": server.time("deny", path, host),
                             "disable": server.time("disable", path),
                             "resident": resident_bytes(int(started["pid"]))})
                server.time("unexport", path)
        return runs
