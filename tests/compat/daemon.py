"""The programs of one build, run on a folder of their own."""

import http.client
import json
import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TIMEOUT_SECONDS = 60


def eventually(what: str, condition: Callable[[], Any]) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(what)
        time.sleep(0.02)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def run(*command: str | Path) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True,
                          timeout=TIMEOUT_SECONDS)


@dataclass
class Daemon:
    build: Path
    folder: Path

    def configure(self, config: Any) -> None:
        (self.folder / "config.json").write_text(json.dumps(config, indent=2) + "\n")

    def command(self, *more: str) -> list[str]:
        return [f"{self.build}/bin/nvmeofd", "--config", f"{self.folder}/config.json",
                "--state-dir", f"{self.folder}/state", "--socket", f"{self.folder}/socket", *more]

    def null_nic(self, **settings: str | int) -> dict[str, str]:
        """The variables that put the null NIC in place of the verbs libraries, so that nothing is sent."""
        return {"LD_PRELOAD": f"{self.build}/tests/bin/null_nic.so",
                **{f"NULL_NIC_{name}": str(value) for name, value in settings.items()}}

    @contextmanager
    def running(self, variables: dict[str, str]) -> Iterator["subprocess.Popen[bytes]"]:
        with subprocess.Popen(self.command(), env=os.environ | variables) as process:
            try:
                eventually("the daemon's start", lambda: process.poll() is not None or self.answers())
                if process.poll() is not None:
                    raise RuntimeError(f"the daemon exited with status {process.returncode}")
                yield process
            finally:
                process.kill()

    def answers(self) -> bool:
        try:
            return bool(self.send('{"command": "status"}')["ok"])
        except (FileNotFoundError, ConnectionError):
            return False

    def send(self, request: str) -> Any:
        with socket.socket(socket.AF_UNIX) as connection, connection.makefile() as replies:
            connection.settimeout(TIMEOUT_SECONDS)
            connection.connect(f"{self.folder}/socket")
            connection.sendall(request.encode() + b"\n")
            return json.loads(replies.readline())

    def ask(self, command: str, **arguments: Any) -> Any:
        reply = self.send(json.dumps({"command": command, **arguments}))
        if not reply["ok"]:
            raise RuntimeError(f"{command}: {reply}")
        return reply["result"]

    def ctl(self, *arguments: str) -> "subprocess.CompletedProcess[str]":
        return run(self.build / "bin/nvmeofctl", "--socket", self.folder / "socket", *arguments)

    def namespaces(self) -> dict[tuple[str, int], Any]:
        return {(subsystem["nqn"], space["nsid"]): space
                for subsystem in self.ask("status")["subsystems"] for space in subsystem["namespaces"]}

    def await_state(self, nqn: str, nsid: int, state: str) -> Any:
        eventually(f"namespace {nsid} of {nqn} being {state}",
                   lambda: self.namespaces()[nqn, nsid]["state"] == state)
        return self.namespaces()[nqn, nsid]

    def metrics(self, port: int) -> str:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_SECONDS)
        connection.request("GET", "/metrics")
        with connection.getresponse() as response:
            return response.read().decode()
