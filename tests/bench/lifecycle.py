"""Times the daemon's start and reload on the null NIC, which never gets as far as connecting."""

import contextlib
import json
import os
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from measure import NQN, PATIENCE_SECONDS, Bench, BenchError, Figures, Json, resident_bytes


@dataclass(frozen=True)
class Server:
    """A configuration and a state directory, which outlast each daemon."""

    bench: Bench
    folder: Path

    def configure(self, subsystems: int, disks: list[Json]) -> None:
        entries = [{
            "nqn": f"{NQN}-{index}",
            "allow_any_host": True,
            "namespaces": [{"nsid": nsid, **disk} for nsid, disk in enumerate(disks[index::subsystems], 1)],
        } for index in range(subsystems)]
        config = {"listeners": [{"address": "127.0.0.1"}], "subsystems": entries}
        (self.folder / "config.json").write_text(json.dumps(config))

    def reload(self) -> float:
        """In milliseconds, until the reply."""
        with socket.socket(socket.AF_UNIX) as daemon, daemon.makefile() as replies:
            daemon.settimeout(PATIENCE_SECONDS)
            daemon.connect(str(self.folder / "socket"))
            began = time.monotonic()
            daemon.sendall(b'{"command": "reload"}\n')
            reply = replies.readline()
            took = time.monotonic() - began
        if not json.loads(reply)["ok"]:
            raise BenchError(f"the reload failed: {reply}")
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
            watchdog = threading.Timer(PATIENCE_SECONDS, process.kill)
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
                yield figures | {"resident": resident_bytes(process.pid)}
            finally:
                process.terminate()
                process.communicate()
                watchdog.cancel()


@contextlib.contextmanager
def new_server(bench: Bench) -> Iterator[Server]:
    with tempfile.TemporaryDirectory(prefix="nvmeofd-bench-") as scratch:
        os.symlink(bench.built("tests/bin/null_nic.so"), f"{scratch}/null_nic.so")
        yield Server(bench, Path(scratch))


def restarts(bench: Bench, subsystems: int, namespaces: int) -> list[Figures]:
    """With files that it has served before. Each restart is followed by a reload that changes them all."""
    with new_server(bench) as server, tempfile.TemporaryDirectory(dir=bench.folder) as images:
        disks: list[Json] = [{"type": "file", "path": f"{images}/{index}"} for index in range(namespaces)]
        for disk in disks:
            with open(disk["path"], "wb") as image:
                image.truncate(2**20)
        runs = []
        for _ in range(1 + bench.runs):
            server.configure(subsystems, disks)
            with server.run(namespaces) as figures:
                server.configure(subsystems, [disk | {"ana_group": 2} for disk in disks])
                runs.append(figures | {"reload": server.reload()})
        return runs[1:]
