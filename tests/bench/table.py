"""The one table that the benchmarks print."""

from dataclasses import dataclass


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


@dataclass(frozen=True)
class Row:
    """A figure, what it is compared with, and its goal.

    `at_most` bounds the figure itself; `least_ratio` and `most_ratio` bound its ratio to the reference.
    Only an `enforced` goal decides the exit status, and none of those depends on time.
    """

    name: str
    unit: str
    value: float
    against: str = ""
    reference: float = 0
    at_most: float | None = None
    least_ratio: float | None = None
    most_ratio: float | None = None
    enforced: bool = False

    def goal(self) -> tuple[str, bool]:
        if self.at_most is not None:
            return f"<= {number(self.at_most)}", self.value <= self.at_most
        if self.least_ratio is not None:
            return f"ratio >= {self.least_ratio}", self.value >= self.least_ratio * self.reference
        if self.most_ratio is not None:
            return f"ratio <= {self.most_ratio}", self.value <= self.most_ratio * self.reference
        return "", True

    def fails(self) -> bool:
        return self.enforced and not self.goal()[1]

    def cells(self) -> list[str]:
        goal, met = self.goal()
        verdict = "" if not goal else "met" if met else "FAILED" if self.enforced else "missed"
        compared = ["", ""]
        if self.reference:
            compared = [number(self.reference), f"{self.value / self.reference:.2f}"]
        return [self.name, number(self.value), self.unit, self.against, *compared, goal, verdict]


def render(rows: list[Row]) -> str:
    """In Markdown, so that it can go into the manual as it is."""
    header = ["Measurement", "Result", "Unit", "Against", "Theirs", "Ratio", "Goal", "Verdict"]
    alignments = "<><<>><<"
    lines = [header] + [row.cells() for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines)]
    columns = list(zip(alignments, widths))
    lines.insert(1, ["-" * (width - 1) + (":" if side == ">" else "-") for side, width in columns])
    padded = ([f"{cell:{side}{width}}" for cell, (side, width) in zip(line, columns)] for line in lines)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded)
