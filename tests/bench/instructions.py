"""Splits a callgrind profile between the target, the provider and the soft ConnectX."""

from collections import Counter
from pathlib import Path

# The card's functions that only pass a call of the target's on to the C library.
PASSED_ON = ("clock_gettime", "sched_yield", "write", "close")


def owner(path: str) -> str:
    name = path.rpartition("/")[2]
    if name.startswith("soft_connectx"):
        return "card"
    return "provider" if name.startswith(("libmlx5", "libibverbs")) else "target"


def split(profile: Path) -> Counter[str]:
    """What the provider or the card calls in the C library, such as memcpy, is its own cost."""
    totals: Counter[str] = Counter()
    caller = callee = function = ""
    with profile.open(errors="replace") as lines:
        for line in lines:
            key, _, value = line.rstrip().partition("=")
            if key == "ob":
                caller = owner(value)
            elif key == "fn":
                function = value
            elif key == "cob":
                callee = owner(value)
            elif key == "calls":
                inclusive = sum(map(int, next(lines).split()[1:2]))
                passed_on = caller == "card" and function.startswith(PASSED_ON)
                if callee == "target" != caller and not passed_on:
                    totals[caller] += inclusive
                    totals["target"] -= inclusive
                callee = ""
            elif line[0].isdigit():
                totals[caller] += sum(map(int, line.split()[1:2]))
    return totals
