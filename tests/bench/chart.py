"""Draws the instruction counts as an SVG bar chart, for the manual."""

from html import escape

from table import Row, number

WIDTH = 760
LABELS = 190
BAR = 15
COLOURS = {"verbs": "#2a6fbb", "mlx5_dv": "#4fa3d9", "mlx5_direct": "#2fa56b", "SPDK": "#9a9a9a"}


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def draw(rows: list[Row]) -> str:
    """A group of bars for each workload that has a count of SPDK's beside it."""
    groups: dict[str, dict[str, float]] = {}
    for row in rows:
        if row.unit == "instructions" and row.against.startswith("SPDK"):
            workload, _, provider = row.name.rpartition(", ")
            groups.setdefault(workload, {}).update({provider: row.value, "SPDK": row.reference})
    longest = max((count for counts in groups.values() for count in counts.values()), default=1)
    scale = (WIDTH - LABELS - 100) / longest

    parts = [text(LABELS, 22, "Instructions per command, libmlx5 included; shorter is better")]
    y = 38
    for workload, counts in groups.items():
        parts.append(text(LABELS - 10, y + 2.3 * BAR, workload, "end"))
        for name in filter(counts.__contains__, COLOURS):
            length = counts[name] * scale
            place = f'x="{LABELS}" y="{y}" width="{length:.0f}" height="{BAR - 2}"'
            parts.append(f'<rect {place} fill="{COLOURS[name]}"/>')
            parts.append(text(LABELS + length + 6, y + BAR - 4, f"{number(counts[name])} {name}"))
            y += BAR
        y += BAR
    size = f'width="{WIDTH}" height="{y}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *parts, "</svg>", ""])
