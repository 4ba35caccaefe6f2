"""Takes a callgrind profile, and splits it between the target, the provider and the soft ConnectX."""

from collections import Counter
from pathlib import Path

# The card's functions that only pass a call of the target's on to the C library.
PASSED_ON = ("clock_gettime", "sched_yield", "write", "close")


def callgrind(profile: Path) -> list[str]:
    """What goes before a command. The count starts when a preloaded library asks for it."""
    return ["valgrind", "-q", "--tool=callgrind", "--fair-sched=yes", "--instr-atstart=no",
            "--collect-bus=yes", "--compress-strings=no", "--compress-pos=no",
            f"--callgrind-out-file={profile}"]


def owner(path: str) -> str:
    name = path.rpartition("/")[2]
    if name.startswith("soft_connectx"):
        return "card"
    return "provider" if name.startswith(("libmlx5", "libibverbs")) else "target"


def split(profile: Path, event: str) -> Counter[str]:
    """What the provider or the card calls in the C library, such as memcpy, is its own cost.

    The event "Ir" is an instruction, and "Ge" a locked one.
    """
    column = 0

    def cost(line: str) -> int:
        return sum(map(int, line.split()[column:column + 1]))  # zeroes at the end are left out

    totals: Counter[str] = Counter()
    caller = callee = function = ""
    with profile.open(errors="replace") as lines:
        for line in lines:
            key, _, value = line.rstrip().partition("=")
            if line.startswith("events:"):
                column = line.split().index(event)
            elif key == "ob":
                caller = owner(value)
            elif key == "fn":
                function = value
            elif key == "cob":
                callee = owner(value)
            elif key == "calls":
                inclusive = cost(next(lines))
                passed_on = caller == "card" and function.startswith(PASSED_ON)
                if callee == "target" != caller and not passed_on:
                    totals[caller] += inclusive
                    totals["target"] -= inclusive
                callee = ""
            elif line[0].isdigit():
                totals[caller] += cost(line)
    return totals
