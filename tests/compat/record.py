"""Records a release, for compat_test.py to hold later ones to. Some parts need the lab's guest:

    scripts/lab --out tests/compat/VERSION python3 -B tests/compat/record.py BUILD SCHEMA

BUILD is the release's build folder, and SCHEMA its config.schema.json. Delete the console.log afterwards.
"""

import json
import os
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import interface
import shapes
import stored
from daemon import Daemon
from shapes import Shape

PARTS: dict[str, Callable[[Daemon], dict[str, Shape]]] = {
    "nvmeofctl": partial(interface.commands, by_socket=False),
    "protocol": partial(interface.commands, by_socket=True),
    "programs": interface.programs,
    "initiator": interface.initiator,
}


def observe(part: str, build: Path) -> dict[str, Shape]:
    with tempfile.TemporaryDirectory(prefix="nvmeofd-test-") as folder:
        return PARTS[part](Daemon(build, Path(folder)))


def observe_schema(path: Path) -> dict[str, Shape]:
    return {"configuration": shapes.of_schema(json.loads(path.read_text()))}


def write(path: Path, seen: dict[str, Shape]) -> None:
    """As JSON with a line for each place."""

    def block(shape: Shape) -> str:
        return ",\n".join(f"    {json.dumps(place)}: {json.dumps(shape[place])}" for place in sorted(shape))

    blocks = (f"  {json.dumps(name)}: {{\n{block(shape)}\n  }}" for name, shape in seen.items())
    path.write_text("{\n" + ",\n".join(blocks) + "\n}\n")


def main(build: Path, schema: Path, into: Path) -> None:
    write(into / "schema.json", observe_schema(schema))
    for part in PARTS:
        write(into / f"{part}.json", observe(part, build))
    stored.record(build, into / "stored")


if __name__ == "__main__":
    if len(sys.argv) != 3 or "LAB_OUT" not in os.environ:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]), Path(os.environ["LAB_OUT"]))
