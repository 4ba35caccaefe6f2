"""Reduces output to what scripts rely on, and compares that between releases."""

import json
import re
from collections import defaultdict
from typing import Any

# For each place in some output, the sorted kinds of value seen there.
Shape = dict[str, list[str]]

# Members whose words a script compares. Of other strings only the type counts.
KEYWORDS = {"authentication", "code", "kind", "pattern", "reason", "result", "state", "step", "type"}
KEYWORD_LABELS = {"le", "operation", "reason", "state"}
TYPES = {dict: "object", list: "array", str: "string", int: "integer", float: "real", type(None): "null"}


def of_json(document: Any) -> Shape:
    places: dict[str, list[Any]] = defaultdict(list)

    def visit(path: str, value: Any) -> None:
        places[path].append(value)
        if isinstance(value, dict):
            for name, member in value.items():
                visit(f"{path}.{name}", member)
        elif isinstance(value, list):
            for entry in value:
                visit(f"{path}[]", entry)

    def kind(path: str, value: Any) -> str:
        if isinstance(value, bool):
            return f"boolean {json.dumps(value)}"
        if isinstance(value, str) and path.rpartition(".")[2] in KEYWORDS:
            return f"string {value}"
        return TYPES[type(value)]

    visit("$", document)
    shape = {path: {kind(path, value) for value in values} for path, values in places.items()}
    for path, values in places.items():
        objects = [value for value in values if isinstance(value, dict)]
        for name in {name for one in objects for name in one}:
            if not all(name in one for one in objects):
                shape[f"{path}.{name}"].add("absent")
    return {path: sorted(kinds) for path, kinds in shape.items()}


def of_metrics(page: str) -> Shape:
    """A further label counts as a change: it splits series that queries take to be one."""
    shape: dict[str, set[str]] = defaultdict(set)
    for name, kind in re.findall(r"^# TYPE (\S+) (\S+)$", page, re.MULTILINE):
        shape[f"type of {name}"].add(kind)
    for name, text in re.findall(r"^(\w+)(\{.*\})? \S+$", page, re.MULTILINE):
        labels = dict(re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', text))
        shape[name].add("{" + ",".join(sorted(labels)) + "}")
        for label in KEYWORD_LABELS & labels.keys():
            shape[f"{name} {label}"].add(f"string {labels[label]}")
    return {path: sorted(kinds) for path, kinds in shape.items()}


def of_help(text: str) -> Shape:
    options = re.findall(r"^  (-[-\w,]+)( [A-Z]+\b)?", text, re.MULTILINE)
    return {name: ["value" if value else "flag"] for names, value in options for name in names.split(",")}


def of_schema(schema: Any) -> Shape:
    """Each configuration key with its words and default, and whether it may be left out."""
    shape: dict[str, set[str]] = defaultdict(set)

    def visit(path: str, node: Any) -> None:
        if "$ref" in node:
            visit(path, schema["$defs"][node["$ref"].rpartition("/")[2]])
        for choice in node.get("anyOf", []) + node.get("oneOf", []):
            visit(path, choice)
        for word in node.get("enum", []):
            shape[f"{path} words"].add(f"word {word}")
        if "default" in node:
            shape[f"{path} default"].add(json.dumps(node["default"]))
        if "items" in node:
            visit(f"{path}[]", node["items"])
        for name, member in node.get("properties", {}).items():
            shape[f"{path}.{name}"].add("required" if name in node.get("required", []) else "optional")
            visit(f"{path}.{name}", member)

    visit("$", schema)
    return {path: sorted(kinds) for path, kinds in shape.items()}


def breaks(released: dict[str, Shape], today: dict[str, Shape]) -> list[str]:
    """New places and new words are additions. A place or word that has gone is a break, as is a new type."""

    def types(kinds: list[str]) -> set[str]:
        return {kind.split()[0] for kind in kinds}

    found = []
    for name, shape in released.items():
        for path, before in shape.items():
            now = today.get(name, {}).get(path, [])
            if not set(before) <= set(now) or types(now) != types(before):
                found.append(f"{name}: {path} was {before}, and is {now or 'gone'}")
    return found


def lost_values(released: Any, today: Any, path: str = "$") -> list[str]:
    """Where two documents differ, other than by members that were added."""
    if isinstance(released, dict) and isinstance(today, dict):
        return [line for name, value in released.items()
                for line in lost_values(value, today.get(name, "gone"), f"{path}.{name}")]
    if isinstance(released, list) and isinstance(today, list) and len(released) == len(today):
        return [line for index, (before, now) in enumerate(zip(released, today))
                for line in lost_values(before, now, f"{path}[{index}]")]
    return [] if released == today else [f"{path} was {released!r}, and is {today!r}"]
