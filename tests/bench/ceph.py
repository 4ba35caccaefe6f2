"""An RBD image through the daemon, beside Ceph's own benchmark on the same image."""

import contextlib
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from measure import LEASE_SECONDS, TIMEOUT_SECONDS, Bench, BenchError, Target, Workload
from sections import medians
from table import Row

CLUSTER_SCRIPT = str(Path(__file__).resolve().parents[2] / "scripts/ceph")
IMAGE = "rbd/bench"


def output_of(*command: str) -> str:
    result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
    if result.returncode != 0:
        raise BenchError(f"{command[0]} failed: {result.stderr.strip()}")
    return result.stdout


@contextlib.contextmanager
def cluster() -> Iterator[str]:
    """Yields its ceph.conf."""
    for name in ("CEPH_ARGS", "CEPH_KEYRING"):  # they could lead to another cluster
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory(prefix="nvmeofd-bench-") as scratch:
        output_of(CLUSTER_SCRIPT, "start", f"{scratch}/ceph")
        try:
            yield f"{scratch}/ceph/ceph.conf"
        finally:
            output_of(CLUSTER_SCRIPT, "stop", f"{scratch}/ceph")


def rbd_bench(conf: str, workload: Workload, commands: int) -> float:
    """With the cache off, as in the daemon."""
    report = output_of(
        "rbd", "--conf", conf, "--rbd-cache=false", "bench", IMAGE, f"--io-type={workload.operation}",
        f"--io-pattern={'seq' if workload.sequential else 'rand'}", f"--io-size={workload.size}",
        f"--io-threads={workload.depth}", f"--io-total={commands * workload.size}")
    figure = re.search(r"ops/sec: *([0-9.]+)", report)
    if not figure:
        raise BenchError(f"rbd bench gave no figure: {report}")
    return float(figure[1])


def rbd(bench: Bench) -> Iterator[Row]:
    bench.built("lib/nvmeofd/rbd.so")
    with cluster() as conf:
        # Each run of the daemon ends abruptly, and would leave librbd's exclusive lock in the other's way.
        output_of("rbd", "--conf", conf, "create", IMAGE, "--size=256M", "--image-feature=layering")
        rbd_bench(conf, Workload("write", 1 << 20, depth=1, sequential=True), 256)
        target = Target(disk={"type": "rbd", "pool": "rbd", "image": "bench", "ceph_config": conf})
        for operation in ("read", "write"):
            workload = Workload(operation, queues=1)
            commands = round(bench.seconds * rbd_bench(conf, workload, 2000))
            takeover_ms = 1000 * LEASE_SECONDS + 1500
            ours, theirs = medians(
                bench, partial(bench.iops, target, workload, takeover_ms),
                partial(rbd_bench, conf, workload, commands))
            yield Row(f"{workload}, RBD image", "IOPS", ours, "rbd bench", theirs, least_ratio=0.9)
