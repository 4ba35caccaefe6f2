"""What is measured, and the goals. Each section yields rows of the table."""

import contextlib
import json
import os
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from lifecycle import commands, restarts
from measure import KIB, MIB, Bench, BenchError, Figures, Target, Workload, processors
from table import Row

READ = Workload()
LONE_READ = Workload(queues=1, depth=1)
BARE_LOOP = Target(bare=True)
LIBRARY_PROVIDERS = ("verbs", "mlx5_dv")
PROVIDERS = LIBRARY_PROVIDERS + (("mlx5_direct",) if os.uname().machine == "x86_64" else ())


class Budget(NamedTuple):
    verbs: int
    mlx5_dv: int
    mlx5_direct: int
    spdk: int


# Instructions per command, provider included. SPDK 26.05's are no budget: they stand in for a count of it
# when --spdk is not given.
BUDGETS = {
    READ: Budget(940, 800, 390, spdk=2751),
    Workload("write"): Budget(804, 720, 390, spdk=2150),
    Workload(size=128 * KIB): Budget(952, 820, 410, spdk=2754),
    Workload("write", 128 * KIB): Budget(1242, 1100, 620, spdk=3086),
    LONE_READ: Budget(1919, 1700, 1000, spdk=5168),
    Workload(queues=64): Budget(938, 800, 390, spdk=2865),
}

DISK_WORKLOADS = (
    READ,
    Workload("write"),
    Workload("read", 128 * KIB, sequential=True),
    Workload("write", 128 * KIB, sequential=True),
    Workload(queues=1),
    LONE_READ,
)

FIO_TUNED = ["--fixedbufs", "--registerfiles"]
FIO_TUNED += ["--iodepth_batch_submit=32", "--iodepth_batch_complete_max=128"]
FIO_VARIANTS: list[list[str]] = [[], FIO_TUNED, FIO_TUNED + ["--sqthread_poll"]]


def count_all(bench: Bench, cases: list[tuple[Target, Workload]]) -> list[Figures]:
    """Counts do not depend on time, so these may run side by side."""
    with ThreadPoolExecutor(min(4, len(processors()))) as pool:
        return list(pool.map(lambda case: bench.count(*case), cases))


def medians(bench: Bench, *measurements: Callable[[], float]) -> list[float]:
    """Takes turns, so that a change in the machine's pace touches all alike."""
    rounds = [[measure() for measure in measurements] for _ in range(bench.runs)]
    return [statistics.median(column) for column in zip(*rounds)]


def count_spdk(bench: Bench) -> dict[Workload, int]:
    if not bench.spdk:
        return {workload: budget.spdk for workload, budget in BUDGETS.items()}
    counts = count_all(bench, [(Target(spdk=bench.spdk), workload) for workload in BUDGETS])
    return {workload: round(figures["instructions"]) for workload, figures in zip(BUDGETS, counts)}


def budgets(bench: Bench) -> Iterator[Row]:
    spdk = count_spdk(bench)
    against = "SPDK, counted now" if bench.spdk else "SPDK 26.05"
    cases = [(Target(provider=provider), workload) for provider in PROVIDERS for workload in BUDGETS]
    for (target, workload), figures in zip(cases, count_all(bench, cases)):
        name = f"{workload}, {target.provider}"
        budget = getattr(BUDGETS[workload], target.provider)
        total, own = round(figures["instructions"]), round(figures["target"])
        yield Row(name, "instructions", total, against, spdk[workload], at_most=budget, enforced=True)
        yield Row(name, "of them in the provider", total - own)
        # The count includes the other threads, whose timers lock now and then.
        lock_free = target.provider == "mlx5_direct" and workload.operation == "read"
        yield Row(name, "of them locked", abs(round(figures["locked"], 1)), at_most=0 if lock_free else None,
                  enforced=True)
        if workload == READ:
            yield Row(name, "CQEs", figures["cqes"], "SPDK", 2, at_most=1.1, enforced=True)
            yield Row(name, "doorbells", figures["doorbells"], "SPDK", 0.03, at_most=0.05, enforced=True)


def ceiling(bench: Bench) -> Iterator[Row]:
    figures = bench.count(BARE_LOOP, READ)
    for unit in ("instructions", "CQEs", "doorbells"):
        yield Row(f"{READ}, bare loop", unit, figures[unit.lower()])
    yield Row(f"{READ}, bare loop", "instructions in the provider", figures["provider"])


def native(bench: Bench) -> Iterator[Row]:
    """The null NIC has no rings, so mlx5_direct is left out."""
    targets = [BARE_LOOP] + [Target(provider=provider) for provider in LIBRARY_PROVIDERS]
    bare, *ours = medians(bench, *(partial(bench.iops, target, READ) for target in targets))
    for provider, iops in zip(LIBRARY_PROVIDERS, ours):
        yield Row(f"{READ}, {provider}", "IOPS", iops, "bare loop", bare, least_ratio=0.5)


def providers(bench: Bench) -> Iterator[Row]:
    """The time includes the soft ConnectX's own, which is the same for every provider."""
    for workload in (READ, Workload("write"), LONE_READ):
        rates = medians(bench, *(partial(bench.iops, Target(provider=provider), workload, nic="soft_connectx")
                                 for provider in PROVIDERS))
        for provider, iops in zip(PROVIDERS, rates):
            yield Row(f"{workload}, {provider}, soft ConnectX", "ns", 1e9 / iops, "verbs", 1e9 / rates[0])


def scale(bench: Bench) -> Iterator[Row]:
    cases = [(Target(), READ), (Target(idle_namespaces=500), READ), (Target(), Workload(idle_queues=500))]
    alone, *crowded = (figures["instructions"] for figures in count_all(bench, cases))
    for what, count in zip(("namespaces", "queues"), crowded):
        name = f"{READ}, 500 idle {what}"
        yield Row(name, "instructions", count, "none idle", alone, most_ratio=1.05, enforced=True)


@contextlib.contextmanager
def written_file(folder: Path, size: int) -> Iterator[Path]:
    # The null NIC spreads its commands over a power of two.
    while size > shutil.disk_usage(folder).free / 2:
        size //= 2
    if size < 16 * MIB:
        raise BenchError(f"{folder} has no room for a file to measure")
    with tempfile.NamedTemporaryFile(dir=folder, prefix="nvmeofd-bench-") as file:
        for _ in range(size // MIB):  # holes would be read without touching the disk
            file.write(os.urandom(MIB))
        file.flush()
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        yield Path(file.name)


def serving(file: Path) -> Target:
    return Target(disk={"type": "block", "path": str(file), "read_only": True} if file.is_block_device()
                  else {"type": "file", "path": str(file)})


def against_fio(bench: Bench, file: Path, workload: Workload, label: str, fio_options: list[str],
                variants: list[list[str]] = FIO_VARIANTS) -> Row:
    fio = (partial(bench.fio_iops, file, workload, fio_options + more) for more in variants)
    ours, *theirs = medians(bench, partial(bench.iops, serving(file), workload), *fio)
    if not max(theirs):
        raise BenchError(f"fio cannot use io_uring in {file.parent}; choose another with --folder")
    return Row(f"{workload}, {label}", "IOPS", ours, "fio", max(theirs), least_ratio=0.95)


def file(bench: Bench) -> Iterator[Row]:
    with written_file(bench.folder, 1024 * MIB) as path:
        for workload in DISK_WORKLOADS:
            yield against_fio(bench, path, workload, "file", ["--direct=1"])


def block(bench: Bench, device: Path | None) -> Iterator[Row]:
    """It only reads. fio is tried with polling too, which it refuses where the disk has no poll queues."""
    if not device or not device.is_block_device():
        raise BenchError("name an unused block device with --device")
    for workload in DISK_WORKLOADS:
        if workload.operation == "read":
            yield against_fio(bench, device, workload, "block", ["--direct=1", "--readonly"],
                              FIO_VARIANTS + [FIO_TUNED + ["--hipri"]])


def holes(bench: Bench) -> Iterator[Row]:
    """A file on an infinitely fast disk: what is left is the filesystem, and the handover to a thread."""
    with tempfile.NamedTemporaryFile(dir=bench.folder, prefix="nvmeofd-bench-") as empty:
        empty.truncate(1024 * MIB)
        yield replace(against_fio(bench, Path(empty.name), READ, "holes", ["--direct=1"]), least_ratio=None)


def tmpfs(bench: Bench) -> Iterator[Row]:
    with written_file(Path("/dev/shm"), 256 * MIB) as path:
        for workload in DISK_WORKLOADS:
            yield against_fio(bench, path, workload, "tmpfs", [])


def sharing(bench: Bench) -> Iterator[Row]:
    """At depth 1 the poller mostly waits for the disk, and so has time to give away."""
    with written_file(bench.folder, 256 * MIB) as path:
        target = serving(path)
        runs = [(bench.iops(target, LONE_READ), bench.beside_a_busy_task(target, LONE_READ))
                for _ in range(bench.runs)]
    name = f"{LONE_READ}, file, beside a busy task"
    iops, share = (statistics.median(run[key] for _, run in runs) for key in ("iops", "share"))
    yield Row(name, "IOPS", iops, "alone", statistics.median(alone for alone, _ in runs))
    yield Row(name, "% left to the task", 100 * share)


def ram(bench: Bench) -> Iterator[Row]:
    target = Target(disk={"type": "ram", "size": "256MiB"})
    for operation in ("read", "write"):
        workload = Workload(operation, prefill=True)
        yield Row(f"{workload}, RAM disk", "IOPS", medians(bench, partial(bench.iops, target, workload))[0])


def two_daemons(bench: Bench) -> float:
    """They share nothing, so this is what the two processors can do. Those may be halves of one core."""
    with ThreadPoolExecutor(2) as pool:
        return sum(pool.map(lambda spare: bench.iops(Target(spare_processors=spare), READ), (0, 1)))


def pollers(bench: Bench) -> Iterator[Row]:
    if len(processors()) < 2:
        raise BenchError("two pollers need two processors")
    # Each poller gets the same load in both runs.
    double = Workload(queues=2 * READ.queues)
    one, two, apart = medians(
        bench, partial(bench.iops, Target(), READ), partial(bench.iops, Target(pollers=2), double),
        partial(two_daemons, bench))
    yield Row(f"{double}, two pollers", "IOPS", two, "one poller", one, least_ratio=1.8)
    yield Row(f"{double}, two pollers", "IOPS", two, "two daemons", apart)


def idle(bench: Bench) -> Iterator[Row]:
    figures = bench.idle(Target())
    yield Row("idle, a host connected", "% of a core", 100 * figures["share"], at_most=1)
    yield Row("idle, a host connected", "MiB resident", figures["resident"] / MIB, at_most=32)


def median_figures(runs: list[Figures]) -> Figures:
    return {name: statistics.median(run[name] for run in runs) for name in runs[0]}


def startup(bench: Bench) -> Iterator[Row]:
    sizes = (1, 100), (100, 410), (1000, 4096)
    few, tenth, many = (median_figures(restarts(bench, *size)) for size in sizes)
    yield Row("restart with 100 files, until listening", "ms", few["listening"], at_most=200)
    for what, name, unit, scale_by in (("restart", "ready", "ms", 1), ("reload", "reload", "ms", 1),
                                       ("memory", "resident", "MiB resident", MIB)):
        yield Row(f"{what} with 1,000 subsystems and 4,096 files", unit, many[name] / scale_by,
                  "a tenth of them", tenth[name] / scale_by, most_ratio=10)


def changes(bench: Bench) -> Iterator[Row]:
    for layout, drop_ins in (("one file", False), ("drop-ins", True)):
        runs = commands(bench, 10, 41, drop_ins), commands(bench, 1000, 4096, drop_ins)
        # `disable` does little but rewrite state.json, so its growth is that of the rewrite.
        small_rewrite = statistics.median(run["disable"] for run in runs[0])
        for run in runs[1]:
            run["export, less the growth of state.json"] = run["export"] - (run["disable"] - small_rewrite)
        ten, many = map(median_figures, runs)
        where = f"1,000 subsystems in {layout}"
        for name in ("allow", "deny", "export", "export, less the growth of state.json"):
            yield Row(f"{where}: {name}", "ms", many[name], "ten", ten[name.partition(",")[0]],
                      most_ratio=None if name == "export" else 2)
        resident = max(run["resident"] for run in runs[1])
        yield Row(f"{where}: memory", "MiB resident", resident / MIB, at_most=120)


def nic(bench: Bench, address: str, perf_arguments: list[str]) -> Iterator[Row]:
    """It writes only if the arguments for nvmeofctl perf allow that."""
    for workload in DISK_WORKLOADS:
        if workload.operation == "write" and "--allow-writes" not in perf_arguments:
            continue
        command = [bench.built("bin/nvmeofctl"), "perf", address, "--json", "--pattern", workload.pattern]
        command += ["--size", str(workload.size), "--queues", str(workload.queues)]
        command += ["--depth", str(workload.depth)]
        command += ["--duration", str(max(1, round(bench.seconds))), *perf_arguments]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode != 0:
            raise BenchError(f"nvmeofctl perf failed: {result.stderr.strip()}")
        report = json.loads(result.stdout)
        name = f"{workload}, {address}"
        yield Row(name, "IOPS", report["iops"])
        for percentile in ("p50", "p99"):
            yield Row(name, f"us, {percentile}", report[workload.operation]["latency_us"][percentile])


ON_A_STAND_IN = {
    section.__name__: section
    for section in (budgets, ceiling, native, providers, scale, file, holes, tmpfs, ram, pollers, sharing,
                    idle, startup, changes)
}
