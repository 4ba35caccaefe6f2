"""The time that `nvmeofctl volume create` takes in a directory pool, as the pool fills."""

import json
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

from lifecycle import Server
from measure import NQN, Bench
from service_manager import ServiceManager
from table import Row
from tcp import free_port

VOLUMES = 1000
SAMPLE = 21


def creations(bench: Bench, options: list[str]) -> list[float]:
    """Milliseconds for each, with the start of nvmeofctl."""
    with tempfile.TemporaryDirectory(prefix="nvmeofd-bench-", dir=bench.folder) as disks, \
            tempfile.TemporaryDirectory(prefix="nvmeofd-bench-") as name:
        files, sockets = Path(disks), Path(name)
        for folder in (files / "pool", sockets / "volumes"):
            folder.mkdir()
        listener = {"transport": "tcp", "address": "127.0.0.1", "port": free_port(), "discovery_port": 0}
        pool = {"name": "files", "type": "directory", "path": f"{files}/pool"}
        (files / "config.json").write_text(json.dumps({"listeners": [listener], "pools": [pool]}))
        common = ["--state-dir", f"{files}/state", "--socket", f"{sockets}/socket"]
        daemon = [bench.built("bin/nvmeofd"), "--config", f"{files}/config.json", *common]
        with ServiceManager(daemon, sockets) as target, \
                ServiceManager([bench.built("bin/nvmeofd-volumes"), *common], sockets / "volumes") as service:
            target.start()
            service.start()
            server = Server(bench, sockets)
            return [server.time("volume", "create", f"files/v{index}", "--size", "1MiB", *options)
                    for index in range(VOLUMES)]


def volumes(bench: Bench) -> Iterator[Row]:
    for name, *options in (["create a file volume"], ["create and attach", "--host", f"{NQN}-host"]):
        times = creations(bench, options)
        first, last = statistics.median(times[:SAMPLE]), statistics.median(times[-SAMPLE:])
        yield Row(f"{name}, the first", "ms", first, at_most=100)
        yield Row(f"{name}, the 1,000th", "ms", last, "the first", first, most_ratio=2)
