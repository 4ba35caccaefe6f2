"""The sections on TCP: a target on loopback with one poller and a null disk, under `nvmeofctl perf`."""

import contextlib
import json
import os
import signal
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import instructions
import spdk
from measure import (KIB, NQN, TIMEOUT_SECONDS, Bench, BenchError, Figures, Json, Run, Target, Workload,
                     processors, resident_bytes)
from service_manager import ServiceManager
from table import Row


class Goal(NamedTuple):
    instructions: int
    spdk_instructions: int  # of 26.05, for when --spdk is not given
    loop_ratio: float


GOALS = {
    Workload(): Goal(700, 3462, 0.8),
    Workload("write"): Goal(1100, 4224, 0.7),
    Workload(size=128 * KIB): Goal(750, 3466, 0.85),
}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def daemon_command(bench: Bench, scratch: Path, port: int, target: Target, spins: bool) -> list[str]:
    config = target.configuration()
    config["listeners"] = [{"transport": "tcp", "address": "127.0.0.1", "port": port, "discovery_port": 0}]
    if not spins:
        config["pollers"]["spin_microseconds"] = 0
    (scratch / "config.json").write_text(json.dumps(config))
    return [bench.built("bin/nvmeofd"), "--config", f"{scratch}/config.json",
            "--state-dir", f"{scratch}/state", "--socket", f"{scratch}/control.sock"]


def processor_nanoseconds(process: int) -> int:
    """The kernel's time included."""
    tasks = Path(f"/proc/{process}/task").iterdir()
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks)


@dataclass(frozen=True)
class Served:
    bench: Bench
    pid: int
    port: int
    host_prefix: tuple[str, ...] = ("taskset", "--cpu-list", str(processors()[0]))

    def start_perf(self, workload: Workload, seconds: float, *options: str) -> "subprocess.Popen[str]":
        command = [*self.host_prefix, self.bench.built("bin/nvmeofctl"), "perf"]
        command += [f"tcp://127.0.0.1:{self.port}", "--nqn", NQN, "--host-nqn", f"{NQN}-host", "--json"]
        command += ["--pattern", workload.pattern, "--size", str(workload.size)]
        command += ["--nsid", "1", "--allow-writes"]
        command += ["--queues", str(workload.queues), "--depth", str(workload.depth), "--timeout", "60"]
        return subprocess.Popen([*command, "--duration", str(seconds), *options], text=True,
                                stdout=subprocess.PIPE, stderr=subprocess.PIPE)

    def perf(self, workload: Workload, seconds: float, *options: str) -> Json:
        return report_of(self.start_perf(workload, seconds, *options))


def report_of(perf: "subprocess.Popen[str]") -> Json:
    output, errors = perf.communicate()
    if perf.returncode != 0:
        raise BenchError(f"nvmeofctl perf failed: {output.strip()} {errors.strip()}")
    return dict(json.loads(output))


@contextlib.contextmanager
def serving(bench: Bench, target: Target, prefix: list[str], spins: bool = False) -> Iterator[Served]:
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="nvmeofd-bench-") as name:
        scratch = Path(name)
        # The loader splits LD_PRELOAD at blanks and colons, which the project's path may have.
        (scratch / "meter.so").symlink_to(bench.built("tests/bin/socket_meter.so"))
        environment = os.environ | {"LD_PRELOAD": f"{scratch}/meter.so"}
        if target.spdk:
            command, ready = spdk.command(target.spdk, scratch, NQN, processors()[-1], port), spdk.READY
            environment["SOCKET_METER_SLEEP"] = "1"
        elif target.bare:
            command, ready = [bench.built("tests/bin/bare_socket_loop"), str(port)], "listening"
            prefix = ["taskset", "--cpu-list", str(processors()[-1]), *prefix]
        else:
            command, ready = daemon_command(bench, scratch, port, target, spins), " info: ready: "
        with (scratch / "log").open("wb") as log, subprocess.Popen(
            prefix + command, env=environment, stdout=log, stderr=log
        ) as process:
            try:
                Run(process, scratch / "log").await_line(ready)
                yield Served(bench, process.pid, port)
            finally:
                process.kill()


def count(bench: Bench, target: Target, workload: Workload) -> float:
    """The process's own instructions for each command.

    Host and target share a processor, and neither preempts the other when it wakes. Side by side, the size
    of a batch would depend on which of the two is faster on this machine.
    """
    in_turns = ("taskset", "--cpu-list", str(processors()[-1]), "chrt", "--batch", "0")
    with tempfile.TemporaryDirectory(prefix="nvmeofd-bench-") as scratch:
        name = f"tcp-{target.name}-{workload.operation}-{workload.size}.callgrind"
        profile = (bench.profiles or Path(scratch)) / name
        dump = Path(f"{profile}.1")
        dump.unlink(missing_ok=True)
        with serving(bench, target, [*in_turns, *instructions.callgrind(profile)]) as served:
            report = replace(served, host_prefix=in_turns).perf(workload, 3 * bench.seconds)
            commands = report[workload.operation]["commands"]
            deadline = time.monotonic() + TIMEOUT_SECONDS
            while not (dump.exists() and "\ntotals:" in dump.read_text(errors="replace")):
                if time.monotonic() > deadline:
                    raise BenchError("the target has not closed its connections")
                time.sleep(0.1)
        return float(instructions.split(dump, "Ir")["target"] / commands)


def tcp_budgets(bench: Bench) -> Iterator[Row]:
    for workload, goal in GOALS.items():
        against, theirs = "SPDK 26.05", float(goal.spdk_instructions)
        if bench.spdk:
            against, theirs = "SPDK, counted now", count(bench, Target(spdk=bench.spdk), workload)
        yield Row(f"{workload}, TCP", "instructions", count(bench, Target(), workload), against, theirs,
                  at_most=goal.instructions, enforced=True)


def cost(served: Served, workload: Workload, *options: str) -> Figures:
    before = processor_nanoseconds(served.pid)
    report = served.perf(workload, served.bench.seconds, *options)
    used = processor_nanoseconds(served.pid) - before
    return {"ns": used / report[workload.operation]["commands"], "iops": report["iops"]}


def tcp_time(bench: Bench) -> Iterator[Row]:
    """The targets take turns, so that a change in the machine's pace touches all alike."""
    targets = {"bare loop": Target(bare=True), "nvmeofd": Target()}
    if bench.spdk:
        targets["SPDK"] = Target(spdk=bench.spdk)
    for workload, goal in GOALS.items():
        runs: dict[str, list[Figures]] = {name: [] for name in targets}
        for _ in range(bench.runs):
            for name, target in targets.items():
                with serving(bench, target, []) as served:
                    runs[name].append(cost(served, workload))
        middle = {name: {key: statistics.median(run[key] for run in own) for key in own[0]}
                  for name, own in runs.items()}
        loop = middle.pop("bare loop")
        for name, figures in middle.items():
            yield Row(f"{workload}, TCP, {name}", "commands a processor second", 1e9 / figures["ns"],
                      "bare loop", 1e9 / loop["ns"],
                      least_ratio=goal.loop_ratio if name == "nvmeofd" else None)
            yield Row(f"{workload}, TCP, {name}", "IOPS", figures["iops"], "bare loop", loop["iops"])


def tcp_idle(bench: Bench) -> Iterator[Row]:
    """A host that is stopped under load leaves its connections open and silent."""
    queues, seconds = 500, 3
    with serving(bench, Target(), [], spins=True) as served:
        served.perf(Workload(), 0.1)
        before = resident_bytes(served.pid)
        with served.start_perf(Workload("write", queues=queues, depth=128), 60) as host:
            try:
                time.sleep(2)
                host.send_signal(signal.SIGSTOP)
                time.sleep(12)  # buffers go back within ten seconds
                used = processor_nanoseconds(served.pid)
                time.sleep(seconds)
                used = processor_nanoseconds(served.pid) - used
                grown = resident_bytes(served.pid) - before
                if len(os.listdir(f"/proc/{served.pid}/fd")) < queues:
                    raise BenchError("the idle host is not connected")
            finally:
                host.kill()
    yield Row(f"idle, {queues} TCP connections", "% of a core", used / seconds / 1e7, at_most=1)
    yield Row(f"idle, {queues} TCP connections", "KiB for each", grown / queues / KIB, at_most=64)


def longest_pause(bench: Bench) -> float:
    """In milliseconds: the slowest command of a verifying host while the daemon restarts."""
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="nvmeofd-bench-", dir=bench.folder) as disks, \
            tempfile.TemporaryDirectory(prefix="nvmeofd-bench-") as name:
        scratch = Path(name)
        command = daemon_command(bench, scratch, port, Target(), spins=True)
        config = json.loads((scratch / "config.json").read_text())
        config["subsystems"][0]["namespaces"] = [
            {"nsid": nsid, "type": "file", "path": f"{disks}/{nsid}", "size": "16MiB"}
            for nsid in range(1, 101)]
        (scratch / "config.json").write_text(json.dumps(config))
        with ServiceManager(command, scratch) as manager:
            manager.start()
            with Served(bench, manager.pid, port).start_perf(Workload("write"), 1.5, "--verify") as host:
                time.sleep(0.7)
                manager.end()
                manager.start()
                report = report_of(host)
    return float(max(report[kind]["latency_us"]["max"] for kind in ("read", "write")) / 1000)


def tcp_restart(bench: Bench) -> Iterator[Row]:
    pauses = [longest_pause(bench) for _ in range(bench.runs)]
    yield Row("restart under TCP load, with 100 files", "ms of pause", statistics.median(pauses), at_most=250)
    yield Row("restart under TCP load, with 100 files", "ms of pause, at worst", max(pauses), at_most=250)


def tcp(bench: Bench) -> Iterator[Row]:
    for part in (tcp_time, tcp_idle, tcp_restart):
        yield from part(bench)
