"""Holds the JSON Schema to the verdicts that schema_test.cpp holds the parser to."""

import json
import re
import unittest
from pathlib import Path

from jsonschema import Draft202012Validator

HERE = Path(__file__).resolve().parent
CONFIG = HERE.parents[2] / "config"


def read(path):
    return json.loads(re.sub(r"(?m)^\s*//.*$", "", path.read_text()))


def changed(case):
    document = parent = read(HERE / "samples/format-1.json")
    steps = case["at"].split("/")[1:]
    *path, last = [int(step) if step.isdigit() else step for step in steps]
    for step in path:
        parent = parent[step]
    if "value" not in case:
        del parent[last]
    elif last == "-":
        parent.append(case["value"])
    else:
        parent[last if isinstance(parent, list) else str(last)] = case["value"]
    return document


class SchemaTest(unittest.TestCase):
    schema = read(CONFIG / "config.schema.json")
    validator = Draft202012Validator(schema)

    def test_is_a_schema(self):
        Draft202012Validator.check_schema(self.schema)

    def test_accepts_the_examples(self):
        examples = list(CONFIG.glob("examples/*.json"))
        self.assertTrue(examples)
        for example in examples:
            self.validator.validate(read(example))

    def test_agrees_with_the_parser(self):
        for case in read(HERE / "cases.json"):
            with self.subTest(case):
                valid = "error" not in case or "beyond_schema" in case
                self.assertEqual(self.validator.is_valid(changed(case)), valid)


if __name__ == "__main__":
    unittest.main()
