"""A daemon and its volume service in a folder of their own, with directory pools that have reflinks.

PYTHONPATH needs tests/unit/daemon and tests/bench.
"""

import json
import os
import signal
import socket
import subprocess
from pathlib import Path

from installation import TIMEOUT_SECONDS, Installation, wait_until
from service_manager import ServiceManager

MIB = 1 << 20
GIB = 1 << 30


def free_ports(count):
    probes = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [probe.getsockname()[1] for probe in probes]
    for probe in probes:
        probe.close()
    return ports


class Server(Installation):
    """`clients` maps each remote client to its pools. Without any, remote management is off.

    `faults` is volume_faults.so, by default where the build puts it. Each pool seems to have 100 GiB free.
    """

    def __init__(self, test, binaries, pools=("files",), clients=None, faults=None):
        super().__init__(test, binaries)
        self.port, self.remote_port = free_ports(2)
        self.url = f"https://127.0.0.1:{self.remote_port}"
        self.certificates = self.folder / "certificates"
        self.records = self.folder / "state/volumes"
        self.faults = self.folder / "faults"
        for folder in (self.faults, self.folder / "service", *map(self.pool_folder, pools)):
            folder.mkdir(parents=True)
        self.set_space(100 * GIB, 0)

        self.settings = {
            "pollers": {"spin_microseconds": 0},
            "listeners": [
                {"transport": "tcp", "address": "127.0.0.1", "port": self.port, "discovery_port": 0}],
            "pools": [{"name": name, "type": "directory", "path": str(self.pool_folder(name))}
                      for name in pools]}
        if clients:
            self.settings["remote_management"] = {
                "address": "127.0.0.1", "port": self.remote_port, "certificates": str(self.certificates),
                "clients": [{"name": name, "pools": list(its)} for name, its in clients.items()]}
            self.ctl("certificates", "--folder", self.certificates, "--server", "127.0.0.1",
                     *(f"--client={name}" for name in clients))

        library = Path(faults or Path(binaries).parent / "tests/bin/volume_faults.so")
        test.assertTrue(library.exists(), library)
        # GCC's sanitizer is a shared library, which wants to be loaded first.
        sanitizer = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
        command = ["env", f"LD_PRELOAD={library}", f"VOLUME_FAULTS={self.faults}",
                   f"ASAN_OPTIONS={sanitizer}", f"{binaries}/nvmeofd-volumes",
                   "--state-dir", f"{self.folder}/state", "--socket", f"{self.folder}/socket"]
        self.service = test.enterContext(ServiceManager(command, self.folder / "service"))
        test.addCleanup(lambda: test.assertNotRegex(self.logs(), "Sanitizer|runtime error"))

    def start(self, *options):
        """Writes `settings`, and starts both programs."""
        self.config.write_text(json.dumps(self.settings))
        super().start(*options)
        self.start_service()
        return self

    def start_service(self):
        earlier = self.service.log.stat().st_size if self.service.log.exists() else 0
        self.service.start()
        if "remote_management" in self.settings:
            wait_until(lambda: b"remote management is" in self.service.log.read_bytes()[earlier:], self.logs)

    def restart_service(self):
        self.service.end(signal.SIGKILL)
        self.start_service()

    def restart_daemon(self, number=signal.SIGTERM):
        self.manager.end(number)
        self.manager.start()

    def reload(self):
        """Puts `settings` in force."""
        self.config.write_text(json.dumps(self.settings))
        self.ctl("reload")

    def logs(self):
        return "".join(each.log.read_text() for each in (self.manager, self.service) if each.log.exists())

    def pool_folder(self, pool="files"):
        return self.folder / "pools" / pool

    def client_folder(self, name):
        """It has ca.crt, tls.crt and tls.key."""
        return self.certificates / "clients" / name

    def order(self, name, text=""):
        """Gives faults.cpp one of its orders."""
        (self.faults / "draft").write_text(text)
        (self.faults / "draft").rename(self.faults / name)

    def cancel(self, name):
        (self.faults / name).unlink(missing_ok=True)

    def set_space(self, size, used):
        self.order("space", f"{size} {used}")

    def hold_copies(self):
        self.cancel("copy-is-held")
        self.order("hold-copies")

    def await_held_copy(self):
        wait_until((self.faults / "copy-is-held").exists, self.logs)

    def release_copies(self):
        self.cancel("hold-copies")

    def start_ctl(self, *arguments):
        process = self.test.enterContext(subprocess.Popen(
            self.ctl_command("--json", *arguments), stdout=subprocess.PIPE, stderr=subprocess.PIPE,
            text=True))
        self.test.addCleanup(process.kill)
        return process

    def result_of(self, process, status=0):
        output, errors = process.communicate(timeout=TIMEOUT_SECONDS)
        if process.returncode != status:
            self.test.fail(f"{process.args} ended with {process.returncode}: {output}{errors}{self.logs()}")
        return json.loads(output)

    def ask(self, *arguments, status=0):
        return self.result_of(self.start_ctl(*arguments), status)

    def refusal(self, *arguments, status=1):
        """As "CODE: MESSAGE [DETAILS]"."""
        return "{code}: {message} {details}".format(**self.ask(*arguments, status=status)["error"])

    def create(self, name, *options, size="4MiB"):
        return self.ask("volume", "create", name, *(["--size", size] if size else []), *options)["volume"]

    def clone(self, name, source, *options):
        return self.create(name, "--from", source, *options, size=None)

    def request(self, command, to="socket.volumes", **arguments):
        """Quicker than starting nvmeofctl."""
        with socket.socket(socket.AF_UNIX) as stream:
            stream.settimeout(TIMEOUT_SECONDS)
            stream.connect(f"{self.folder}/{to}")
            stream.sendall(json.dumps({"command": command, **arguments}).encode() + b"\n")
            with stream.makefile() as lines:
                reply = json.loads(lines.readline())
        self.test.assertTrue(reply["ok"], reply)
        return reply["result"]

    def subsystems(self):
        return self.request("status", to="socket")["subsystems"]

    def volumes(self):
        return {each["id"]: each for each in self.request("volume_list")["volumes"]}

    def snapshots(self):
        return {each["id"]: each for each in self.request("snapshot_list")["snapshots"]}
