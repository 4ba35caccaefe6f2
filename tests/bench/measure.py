"""Runs a target on a stand-in for a NIC, or fio on a file, and returns the figures."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import instructions
import spdk

KIB = 1024
MIB = 1024 * KIB
NQN = "nqn.2026-12.io.example:bench"
TIMEOUT_SECONDS = 180
LEASE_SECONDS = 2

Figures = dict[str, float]
Json = dict[str, Any]


class BenchError(Exception):
    """A measurement could not be taken."""


@dataclass(frozen=True)
class Workload:
    operation: str = "read"
    size: int = 4 * KIB
    queues: int = 4
    depth: int = 32
    sequential: bool = False
    idle_queues: int = 0
    prefill: bool = False

    def __str__(self) -> str:
        kind = f"sequential {self.operation}" if self.sequential else self.operation
        return f"{self.size // KIB} KiB {kind}, {self.queues} x {self.depth}"

    @property
    def pattern(self) -> str:
        """As fio and nvmeofctl perf spell it."""
        return self.operation if self.sequential else f"rand{self.operation}"

    def environment(self) -> dict[str, object]:
        return {
            "OP": self.operation,
            "BYTES": self.size,
            "QUEUES": self.queues,
            "DEPTH": self.depth,
            "PATTERN": "sequential" if self.sequential else "random",
            "IDLE_QUEUES": self.idle_queues,
            "PREFILL": int(self.prefill),
        }


def null_disk() -> Json:
    return {"type": "null", "size": "1GiB"}


@dataclass(frozen=True)
class Target:
    """The daemon with one disk under load, or else the bare loop or SPDK."""

    bare: bool = False
    spdk: Path | None = None
    provider: str = "verbs"
    disk: Json = field(default_factory=null_disk)
    idle_namespaces: int = 0
    pollers: int = 1
    spare_processors: int = 0  # how many of the last ones it leaves alone

    @property
    def name(self) -> str:
        return "bare" if self.bare else "spdk" if self.spdk else self.provider

    def configuration(self) -> Json:
        disks = [self.disk] + [null_disk()] * self.idle_namespaces
        subsystem = {
            "nqn": NQN,
            "allow_any_host": True,
            "max_io_queues": 1024,
            "namespaces": [{"nsid": nsid, **disk} for nsid, disk in enumerate(disks, 1)],
        }
        listener: Json = {"address": "127.0.0.1"}
        gateway: Json = {}
        if self.disk["type"] == "rbd":
            listener["gateway"] = 1
            gateway = {"gateway": {"id": 1, "lease_seconds": LEASE_SECONDS}}
        return gateway | {
            "listeners": [listener],
            "subsystems": [subsystem],
            "pollers": {"cpus": sorted(processors()[::-1][self.spare_processors:][:self.pollers])},
            "rdma": {"provider": self.provider},
        }


def processors() -> list[int]:
    return sorted(os.sched_getaffinity(0))


def processor_seconds(process: int) -> float:
    fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def resident_bytes(process: int) -> int:
    return int(Path(f"/proc/{process}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


@dataclass
class Run:
    process: "subprocess.Popen[bytes]"
    log: Path

    def await_line(self, words: str) -> str:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while True:
            ended = self.process.poll() is not None
            lines = self.log.read_text(errors="replace").splitlines()
            for line in lines:
                if words in line:
                    return line
            if ended or time.monotonic() > deadline:
                what = f"ended with status {self.process.returncode}" if ended else "is stuck"
                raise BenchError("\n  ".join([f"the target {what}; its last output:", *lines[-20:]]))
            time.sleep(0.1)

    def figures(self) -> Figures:
        # Waiting quietly leaves both processors to the target, and lets callgrind write its profile.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(TIMEOUT_SECONDS)
        self.process.kill()
        pairs = (word.split("=") for word in self.await_line("null-nic: commands=").split()[1:])
        return {name: float(value) for name, value in pairs}


@dataclass(frozen=True)
class Bench:
    build: Path
    seconds: float
    runs: int
    folder: Path
    profiles: Path | None
    spdk: Path | None

    def milliseconds(self) -> int:
        return max(1, round(self.seconds * 1000))

    def built(self, name: str) -> str:
        path = self.build / name
        if not path.exists():
            raise BenchError(f"{path} has not been built; leave out --no-build")
        return str(path)

    def command(self, target: Target, scratch: Path) -> list[str]:
        if target.spdk:
            return spdk.command(target.spdk, scratch, NQN, processors()[-1])
        (scratch / "config.json").write_text(json.dumps(target.configuration()))
        (scratch / "state").mkdir()
        return [self.built("tests/bin/bare_loop" if target.bare else "bin/nvmeofd"),
                "--config", f"{scratch}/config.json", "--state-dir", f"{scratch}/state",
                "--socket", f"{scratch}/control.sock"]

    @contextlib.contextmanager
    def start(self, target: Target, settings: dict[str, object], prefix: list[str],
              nic: str = "null_nic") -> Iterator[Run]:
        ours = ("NULL_NIC_", "SOFT_CONNECTX_")
        environment = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        environment |= {f"NULL_NIC_{name}": str(value) for name, value in settings.items()}
        with tempfile.TemporaryDirectory(prefix="nvmeofd-bench-") as scratch:
            # The loader splits LD_PRELOAD at blanks and colons, which the project's path may have.
            environment["LD_PRELOAD"] = f"{scratch}/{nic}.so"
            os.symlink(self.built(f"tests/bin/{nic}.so"), environment["LD_PRELOAD"])
            command = self.command(target, Path(scratch))
            log = Path(scratch, "log")
            with log.open("wb") as output, subprocess.Popen(
                prefix + command, env=environment, stdout=output, stderr=output
            ) as process:
                try:
                    yield Run(process, log)
                finally:
                    process.send_signal(signal.SIGKILL)

    def count(self, target: Target, workload: Workload) -> Figures:
        """On the soft ConnectX: instructions, work requests, doorbells and completions, all per command.

        The instructions are the sum of those of the "target" and of the "provider". So are the "locked" ones.
        """
        name = "-".join(map(str, [
            target.name, workload.operation, workload.size,
            workload.queues, workload.depth, workload.idle_queues, target.idle_namespaces]))
        # Large transfers make the buffer pool grow at first, which weighs on a short count.
        commands = 200_000 if workload.size > 4 * KIB else 50_000
        with tempfile.TemporaryDirectory(prefix="nvmeofd-bench-") as scratch:
            start_file = Path(scratch, "start")
            settings = workload.environment() | {"COMMANDS": commands, "START_FILE": start_file}
            profile = (self.profiles or Path(scratch)) / f"{name}.callgrind"
            with self.start(target, settings, instructions.callgrind(profile), "soft_connectx") as run:
                if not target.bare:
                    run.await_line(spdk.READY if target.spdk else " info: ready: ")
                start_file.touch()
                figures = run.figures()
            totals, locked = (instructions.split(profile, event) for event in ("Ir", "Ge"))
        owners = ["target", "card"] + ([] if target.provider == "mlx5_direct" else ["provider"])
        if min(totals[owner] for owner in owners) <= 0:
            raise BenchError(f"the profile lacks the target, the provider or the card: {dict(totals)}")
        figures["locked"] = (locked["target"] + locked["provider"]) / figures["commands"]
        each = {owner: totals[owner] / figures["commands"] for owner in ("target", "provider")}
        return figures | each | {"instructions": sum(each.values())}

    def iops(self, target: Target, workload: Workload, delay_ms: int = 500, nic: str = "null_nic") -> float:
        settings = workload.environment() | {"DURATION_MS": self.milliseconds(), "DELAY_MS": delay_ms}
        with self.start(target, settings, [], nic) as run:
            return run.figures()["iops"]

    def beside_a_busy_task(self, target: Target, workload: Workload) -> Figures:
        """IOPS, and the share of the poller's processor that goes to a task which never sleeps."""
        settings = workload.environment() | {"DURATION_MS": self.milliseconds(), "DELAY_MS": 500}
        busy = f"import signal\nsignal.alarm({TIMEOUT_SECONDS})\nwhile True: pass"
        with subprocess.Popen([sys.executable, "-c", busy]) as task:
            try:
                os.sched_setaffinity(task.pid, target.configuration()["pollers"]["cpus"])
                with self.start(target, settings, []) as run:
                    run.await_line("null-nic: connected")
                    began, used = time.monotonic(), processor_seconds(task.pid)
                    figures = run.figures()
                    used = processor_seconds(task.pid) - used
                    return figures | {"share": used / (time.monotonic() - began)}
            finally:
                task.kill()

    def idle(self, target: Target) -> Figures:
        """The share of one processor, and the resident bytes, with a silent host connected."""
        seconds = max(5.0, self.seconds)  # the kernel counts in hundredths
        with self.start(target, Workload(queues=0, idle_queues=4).environment(), []) as run:
            run.await_line("null-nic: connected")
            before = processor_seconds(run.process.pid)
            time.sleep(seconds)
            if run.process.poll() is not None:
                raise BenchError("the target ended while it was idle")
            return {
                "share": (processor_seconds(run.process.pid) - before) / seconds,
                "resident": resident_bytes(run.process.pid),
            }

    def fio_iops(self, file: Path, workload: Workload, options: list[str]) -> float:
        """Zero where this kernel or filesystem refuses the options."""
        command = ["fio", "--name=bench", "--ioengine=io_uring", "--output-format=json", "--gtod_reduce=1"]
        command += ["--filename=" + str(file).replace(":", "\\:"), "--allow_file_create=0", "--invalidate=0"]
        command += [f"--rw={workload.pattern}", f"--bs={workload.size}", "--norandommap"]
        command += [f"--iodepth={workload.queues * workload.depth}"]
        command += ["--zero_buffers"]  # as the null NIC writes
        command += ["--time_based", f"--runtime={self.milliseconds()}ms", *options]
        timeout = self.seconds + TIMEOUT_SECONDS
        # Huge pages, which the daemon's buffers have too, let the block layer build far larger requests.
        environment = os.environ | {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
        result = subprocess.run(command, capture_output=True, text=True, timeout=timeout, env=environment)
        if result.returncode != 0:
            return 0
        report = json.loads(result.stdout[result.stdout.index("{"):])
        return float(report["jobs"][0][workload.operation]["iops"])
