"""Runs the chosen sections and prints the table. scripts/bench builds first, and has the help text."""

import argparse
import os
import platform
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import chart
import sections
from ceph import rbd
from measure import Bench, BenchError, processors
from table import Row, render
from tcp import tcp, tcp_budgets
from volumes import volumes

ROOT = Path(__file__).resolve().parents[2]
NATIVE = sections.ON_A_STAND_IN | {"tcp-budgets": tcp_budgets, "tcp": tcp, "volumes": volumes}


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", usage="see --help", allow_abbrev=False)
    parser.add_argument("sections", nargs="*")
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--no-build", action="store_true")
    parser.add_argument("--seconds", type=float, default=1)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--folder", type=Path)
    parser.add_argument("--device", type=Path)
    parser.add_argument("--profiles", type=Path)
    parser.add_argument("--spdk", type=Path)
    parser.add_argument("--chart", type=Path)
    split = arguments.index("--") if "--" in arguments else len(arguments)
    options = parser.parse_intermixed_args(arguments[:split])
    options.passed_on = arguments[split + 1:]
    if options.runs < 1 or not 0 < options.seconds <= 120:
        parser.error("--runs must be at least 1, and --seconds above 0 and at most 120")
    if options.spdk and not (options.spdk.is_file() and os.access(options.spdk, os.X_OK)):
        parser.error(f"--spdk takes the path of the program nvmf_tgt, and {options.spdk} is not a program")
    options.address = None
    if options.sections[:1] == ["nic"]:
        if len(options.sections) != 2:
            parser.error("nic takes the target's address, and no other section")
        options.address = options.sections.pop()
    else:
        known = [*NATIVE, "system", "lab"]
        options.sections = options.sections or known.copy()
        known += ["rbd", "block"]
        for unknown in set(options.sections) - set(known):
            parser.error(f"there is no section {unknown!r}; choose from {', '.join(known)}")
    return options


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), "")
    return f"{model or platform.machine()}, {len(processors())} processors, Linux {platform.release()}"


def main() -> int:
    options = parse(sys.argv[1:])
    build = options.build.resolve()
    if options.profiles:
        os.makedirs(options.profiles, exist_ok=True)
    bench = Bench(build, options.seconds, options.runs, (options.folder or build).resolve(), options.profiles,
                  options.spdk and options.spdk.resolve())
    known: dict[str, Callable[[Bench], Iterator[Row]]] = {
        **NATIVE,
        "rbd": rbd,
        "block": partial(sections.block, device=options.device),
        "nic": partial(sections.nic, address=options.address, perf_arguments=options.passed_on)}

    rows: list[Row] = []
    failed = False
    for name in filter(known.__contains__, options.sections):
        print(f"Measuring: {name}", file=sys.stderr)
        try:
            rows.extend(known[name](bench))
        except (BenchError, OSError, subprocess.TimeoutExpired) as error:
            print(f"NOT MEASURED: {name}: {error}", file=sys.stderr)
            failed = True
    if rows:
        print(f"{describe_machine()}\n\n{render(rows)}", flush=True)
    if options.chart:
        options.chart.write_text(chart.draw(rows))
    if "system" in options.sections:
        system = [str(ROOT / "tests/lab/whole_system.sh"), "--bin", str(build / "bin")]
        system += ["--spdk", str(bench.spdk)] if bench.spdk else []
        failed |= subprocess.run(system).returncode != 0
    if "lab" in options.sections:
        for transport in ("rdma", "tcp"):
            lab = [str(ROOT / "tests/lab/bench.sh"), "--bin", str(build / "bin"), "--transport", transport]
            failed |= subprocess.run([*lab, *options.passed_on]).returncode != 0
    return int(failed or any(row.fails() for row in rows))


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
