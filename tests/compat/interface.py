"""Uses every command as a script would, and notes the shape of each answer under a name.

A release is compared by those names, so a step that has been recorded never changes. Add new ones.
"""

import json
import re
import subprocess
from pathlib import Path
from typing import Any

import shapes
from daemon import Daemon, eventually, free_port, run
from shapes import Shape

NQN = "nqn.2026-12.io.example:disks"
OPEN_NQN = "nqn.2026-12.io.example:open"
EXPORTED_NQN = "nqn.2026-12.io.example:exported"
HOST = "nqn.2026-12.io.example:host1"
OTHER_HOST = "nqn.2026-12.io.example:host2"
KEY = "DHHC-1:00:AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh+KfiaR:"
OTHER_KEY = "DHHC-1:00:ICEiIyQlJicoKSorLC0uLzAxMjM0NTY3ODk6Ozw9Pj/jBqb2:"


def of_process(result: "subprocess.CompletedProcess[str]", prints_json: bool = True) -> Shape:
    shape = shapes.of_json(json.loads(result.stdout)) if prints_json and result.stdout else {}
    return shape | {"exit status": [str(result.returncode)]}


class Session:
    """Goes through the steps either with nvmeofctl or on the control socket."""

    def __init__(self, daemon: Daemon, by_socket: bool) -> None:
        self.daemon = daemon
        self.by_socket = by_socket
        self.seen: dict[str, Shape] = {}

    def step(self, name: str, line: str, **request: Any) -> None:
        """`request` has the arguments that say the same as `line`, and its command where that differs."""
        if self.by_socket:
            self.request(name, json.dumps({"command": line.split()[0], **request}))
        else:
            self.ctl(name, line)

    def ctl(self, name: str, line: str) -> None:
        if not self.by_socket:
            words = [word.replace("@", f"{self.daemon.folder}/") for word in line.split()]
            self.seen[f"nvmeofctl {name}"] = of_process(self.daemon.ctl(*words, "--json"))

    def request(self, name: str, text: str) -> None:
        if self.by_socket:
            reply = self.daemon.send(text.replace("@", f"{self.daemon.folder}/"))
            self.seen[f"protocol {name}"] = shapes.of_json(reply)


def configuration(folder: Path, metrics_port: int) -> Any:
    hosts = [{"nqn": HOST, "dhchap_key": KEY, "dhchap_ctrl_key": OTHER_KEY},
             {"nqn": OTHER_HOST, "dhchap_key": KEY}, {"nqn": f"{HOST}0"}]
    disks = [{"nsid": 1, "type": "file", "path": f"{folder}/a.img", "size": "2MiB",
              "hosts": [{"nqn": HOST, "read_only": True}]},
             {"nsid": 2, "type": "ram", "size": "1MiB", "eui64": "0a1b2c3d4e5f6071", "reservations": False}]
    # The limit keeps the null NIC's host from taking a whole processor.
    limited = {"nsid": 1, "type": "null", "size": "1MiB", "qos": {"iops": 200, "bandwidth": "1GiB"}}
    return {"listeners": [{"name": "a", "address": "127.0.0.1", "ana": {"2": "non-optimized"}}],
            "referrals": [{"address": "127.0.0.2"}],
            "subsystems": [{"nqn": OPEN_NQN, "allow_any_host": True, "namespaces": [limited]},
                           {"nqn": NQN, "hosts": hosts, "namespaces": disks}],
            "metrics": {"port": metrics_port}, "log_level": "error"}


def look(session: Session) -> None:
    session.step("status", "status --timeout 30", version=1)
    session.step("health", "health")
    session.step("connections", "connections --queues")
    session.step("config", "config show")
    session.step("config with secrets", "config show --secrets", secrets=True)
    session.request("statistics", '{"command": "statistics"}')
    session.ctl("top", "top --interval 0.5 --count 1")


def export(session: Session) -> None:
    line = (f"export @b.img --size 1MiB --subsystem {EXPORTED_NQN} --nsid 7 --block-size 4096 --host {HOST} "
            "--listen 127.0.0.1:4421")
    for name in ("export", "export again"):
        session.step(name, line, path="@b.img", size="1MiB", subsystem=EXPORTED_NQN, nsid=7, block_size=4096,
                     hosts=[HOST], listen=[{"address": "127.0.0.1", "port": 4421}])
    (session.daemon.folder / "c.img").write_bytes(bytes(2**20))
    session.step("export to any host", "export @c.img --read-only --allow-any-host",
                 path="@c.img", read_only=True, allow_any_host=True)
    session.step("export of nothing", "export @absent.img", path="@absent.img")

    (session.daemon.folder / "key").write_text(KEY)
    (session.daemon.folder / "other-key").write_text(OTHER_KEY)
    keys = "--dhchap-key-file @key --dhchap-ctrl-key-file @other-key"
    for name in ("allow", "allow again"):
        session.step(name, f"allow @b.img {OTHER_HOST} {keys}",
                     path="@b.img", host=OTHER_HOST, dhchap_key=KEY, dhchap_ctrl_key=OTHER_KEY)
    for name in ("deny", "deny again"):
        session.step(name, f"deny {EXPORTED_NQN} {OTHER_HOST}", subsystem=EXPORTED_NQN, host=OTHER_HOST)
    session.step("deny any host", "deny @c.img --any-host", path="@c.img", any_host=True)
    session.step("allow any host", "allow @c.img --any-host", path="@c.img", any_host=True)
    session.step("allow in no subsystem", f"allow {NQN}0 {HOST}", subsystem=f"{NQN}0", host=HOST)
    session.step("deny in the administrator's file", f"deny {NQN} {HOST}", subsystem=NQN, host=HOST)
    for name in ("unexport", "unexport again"):
        session.step(name, "unexport @c.img --force", path="@c.img", force=True)


def replace_disk(session: Session) -> None:
    daemon = session.daemon
    daemon.ask("disable", subsystem=NQN, nsid=1)
    (daemon.folder / "new.img").write_bytes(bytes(2 * 2**20))
    (daemon.folder / "new.img").replace(daemon.folder / "a.img")
    session.step("enable of another disk", f"enable {NQN} 1", subsystem=NQN, nsid=1)
    # The reply does not wait for the refused disk to close, so only the member's type is fixed.
    program = "protocol" if session.by_socket else "nvmeofctl"
    for path, kinds in session.seen[f"{program} enable of another disk"].items():
        if path.endswith(".closed") and kinds[0].startswith("boolean"):
            kinds[:] = ["boolean false", "boolean true"]
    daemon.await_state(NQN, 1, "wrong_disk")


def maintain(session: Session) -> None:
    for name in ("disable", "disable again", "enable", "enable again"):
        session.step(name, f"{name.split()[0]} @a.img", path="@a.img")
    session.step("disable of no namespace", f"disable {NQN} 9", subsystem=NQN, nsid=9)
    replace_disk(session)
    session.step("health with a problem", "health")
    session.step("adopt, keeping", "adopt @a.img --keep-identity", path="@a.img", identity="keep")
    replace_disk(session)
    session.step("adopt, anew", "adopt @a.img --new-identity --force",
                 path="@a.img", identity="new", force=True)
    session.step("drain of a last path", "drain a", listener="a")
    session.step("drain of no listener", "drain z", listener="z")
    session.step("drain", "drain 127.0.0.1:4421 --force", listener="127.0.0.1:4421", force=True)
    for name in ("undrain", "undrain again"):
        session.step(name, "undrain 127.0.0.1:4421", listener="127.0.0.1:4421")
    session.step("disconnect of nobody", f"disconnect {HOST} --subsystem {NQN} --controller 1",
                 host=HOST, subsystem=NQN, controller_id=1)


def reload(session: Session, config: Any) -> None:
    daemon = session.daemon
    session.step("reload without a change", "reload")
    daemon.configure(config | {"subsystems": config["subsystems"][1:]})
    session.step("reload, planned", "reload --dry-run", dry_run=True)
    session.step("reload of a disk in use", "reload")
    daemon.configure(config | {"listners": []})
    session.step("reload of a mistake", "reload")
    daemon.configure(config | {"rdma": {"max_connections": 100}})
    session.step("reload", "reload --force", force=True)
    daemon.configure(config | {"listners": []})
    daemon.send('{"command": "reload"}')
    session.step("status after reloads", "status")
    # With a mistake in the configuration there is an error on any machine.
    session.ctl("doctor", "doctor --config @config.json")


def misuse(session: Session) -> None:
    session.request("not JSON", "status")
    session.step("unknown command", "dance")
    session.step("unknown argument", "status --colour", colour=True)
    session.step("wrong value", "export @a.img --block-size 1000", path="@a.img", block_size=1000)


def commands(daemon: Daemon, by_socket: bool) -> dict[str, Shape]:
    session = Session(daemon, by_socket)
    port = free_port()
    config = configuration(daemon.folder, port)
    daemon.configure(config)
    with daemon.running(daemon.null_nic(NQN=OPEN_NQN, QUEUES=1, DEPTH=1, DELAY_MS=300)):
        eventually("health", lambda: daemon.ask("health")["healthy"])
        eventually("a read", lambda: any(use["read"]["bytes"] for use in daemon.ask("statistics")["usage"]))
        if by_socket:
            session.seen["metrics"] = shapes.of_metrics(daemon.metrics(port))
        look(session)
        export(session)
        maintain(session)
        misuse(session)
        reload(session, config)
    session.ctl("without a daemon", "status")
    return session.seen


def programs(daemon: Daemon) -> dict[str, Shape]:
    """What needs no running daemon."""
    listed = daemon.ctl("--help").stdout
    seen = {"nvmeofd --help": shapes.of_help(run(*daemon.command("--help")).stdout),
            "nvmeofctl --help": shapes.of_help(listed)}
    for command in re.findall(r"^  ([a-z]+) ", listed, re.MULTILINE):
        seen[f"nvmeofctl {command} --help"] = shapes.of_help(daemon.ctl(command, "--help").stdout)

    def note(name: str, *arguments: str) -> None:
        seen[f"nvmeofd {name}"] = of_process(run(*daemon.command(*arguments)), prints_json=False)

    daemon.configure({})
    note("--check", "--check")
    note("--version", "--version")
    note("with an unknown option", "--colour")
    daemon.configure({"listners": []})
    note("--check of a mistake", "--check")
    note("with a mistake")

    saved = {"ports": [{"portid": 1, "subsystems": [NQN], "addr": {
                 "trtype": kind, "adrfam": "ipv4", "traddr": "127.0.0.1", "trsvcid": "4420"}}
                 for kind in ("rdma", "tcp", "loop")],
             "subsystems": [{"nqn": NQN, "attr": {"allow_any_host": "1"}, "namespaces": [
                 {"nsid": 1, "enable": 1, "device": {"path": "/dev/vg0/db"}}]}]}
    (daemon.folder / "saved.json").write_text(json.dumps(saved))
    session = Session(daemon, by_socket=False)
    session.ctl("import", "import @saved.json")
    session.ctl("import of something else", "import @config.json")
    session.ctl("import with a wrong map", "import @saved.json --map nothing")
    return seen | session.seen


def ended_connections(daemon: Daemon) -> "subprocess.CompletedProcess[str]":
    """A host closes its I/O queues and then shuts its controller down. Every release may hear of either
    first, and gives the queue's end that reason, so this puts them in the order of sending."""
    result = daemon.ctl("connections", "--json")
    reply = json.loads(result.stdout)
    for queue in reply["recently_ended"]:
        if queue["queue_id"] and queue["reason"] == "controller_ended" and "shut down" in queue["detail"]:
            queue |= {"reason": "host_disconnected", "detail": None}
    result.stdout = json.dumps(reply)
    return result


def initiator(daemon: Daemon) -> dict[str, Shape]:
    """What needs RDMA at both ends: this runs in the lab's guest."""
    session = Session(daemon, by_socket=False)
    ram = {"nsid": 1, "type": "ram", "size": "1MiB"}
    daemon.configure({"listeners": [{"address": "192.0.2.1"}],
                      "subsystems": [{"nqn": NQN, "allow_any_host": True, "namespaces": [ram]}]})
    with daemon.running({}):
        eventually("health", lambda: daemon.ask("health")["healthy"])
        target = f"192.0.2.1 --nqn {NQN} --nsid 1 --host-nqn {HOST} --source 192.0.2.2 --tos 104 --timeout 30"
        session.ctl("probe", f"probe {target} --provider verbs")
        session.ctl("probe of a closed port", "probe 192.0.2.1:4429")
        session.ctl("perf", f"perf {target} --pattern mixed --read-percent 50 --size 4KiB --depth 4 "
                            "--queues 1 --duration 0.3 --allow-writes --verify --no-progress")
        session.ctl("perf of a closed port", "perf 192.0.2.1:4429")
        eventually("the end of all connections", lambda: not daemon.ask("connections")["connections"])
        session.seen["nvmeofctl connections that have ended"] = of_process(ended_connections(daemon))
    return session.seen
