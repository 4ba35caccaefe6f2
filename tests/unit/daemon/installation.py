"""A daemon in a folder of its own, and the programs as an administrator runs them."""

import json
import subprocess
import tempfile
import time
from pathlib import Path

from service_manager import ServiceManager

TIMEOUT_SECONDS = 30


def wait_until(condition, describe=lambda: "the condition"):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting for {describe()}")
        time.sleep(0.005)
    return value


class Installation:
    def __init__(self, test, binaries):
        self.test = test
        self.binaries = binaries
        self.folder = Path(test.enterContext(tempfile.TemporaryDirectory(prefix="nvmeofd-test-")))
        self.config = self.folder / "config.json"
        self.config.write_text("{}")
        self.locations = ["--config", str(self.config), "--state-dir", f"{self.folder}/state"]
        self.command = [f"{binaries}/nvmeofd", *self.locations, "--socket", f"{self.folder}/socket"]
        self.manager = test.enterContext(ServiceManager(self.command, self.folder))

    def start(self, *options):
        self.manager.command = [*self.command, *options]
        self.manager.start()

    def run(self, command, status):
        """Standard output, and then standard error."""
        result = subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)
        self.test.assertEqual(result.returncode, status, result.stdout + result.stderr)
        return result.stdout + result.stderr

    def daemon(self, *options, status):
        return self.run([*self.command, *options], status)

    def ctl_command(self, *arguments):
        return [f"{self.binaries}/nvmeofctl", "--socket", f"{self.folder}/socket", *map(str, arguments)]

    def ctl(self, *arguments, status=0):
        return self.run(self.ctl_command(*arguments), status)

    def ask(self, *arguments):
        return json.loads(self.ctl("--json", *arguments))
