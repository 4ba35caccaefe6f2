"""A configuration, drop-ins and a state directory: how a release wrote them, and how to reuse them."""

import json
import shutil
import subprocess
import zlib
from pathlib import Path
from typing import Any

from daemon import Daemon, eventually
from interface import EXPORTED_NQN, HOST, KEY, NQN, OTHER_HOST, OTHER_KEY

WRITTEN_IN = Path("/run/compat")
DISK_BYTES = 2**20
FILES = ("reserved", "protected", "disabled", "former", "present", "removed", "exported", "unexported")
RESERVED, PROTECTED, DISABLED, REDIRECTED, REMOVED, NULL, ARRAY = range(1, 8)


def make_disks(folder: Path, names: tuple[str, ...]) -> None:
    for name in names:
        (folder / f"{name}.img").write_bytes(name.encode().ljust(DISK_BYTES, b"\0"))


def file_namespace(folder: Path, nsid: int, name: str) -> dict[str, Any]:
    return {"nsid": nsid, "type": "file", "path": f"{folder}/{name}.img"}


def lasting(daemon: Daemon) -> Any:
    """What `status` says, without what describes the machine or is worded for people."""
    status = daemon.ask("status")
    for subsystem in status["subsystems"]:
        for space in subsystem["namespaces"]:
            for member in ("access", "disk", "problem"):
                del space[member]
    listeners = [{member: listener[member] for member in ("name", "address", "port", "drained")}
                 for listener in status["listeners"]]
    return {"listeners": listeners, "subsystems": status["subsystems"]}


def shell(line: str) -> str:
    return subprocess.run(line, shell=True, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def make_array(folder: Path) -> None:
    """An array in a DDF container, for which the kernel's md/uuid is all zeroes."""
    legs = " ".join(shell(f"truncate -s 128M {folder}/{leg} && losetup --find --show {folder}/{leg}")
                    for leg in ("left", "right"))
    shell("modprobe raid0")
    shell(f"MDADM_NO_UDEV=1 mdadm --create /dev/md0 --run --metadata ddf --raid-devices 2 {legs}")
    shell("MDADM_NO_UDEV=1 mdadm --create /dev/md1 --run --level 0 --raid-devices 2 /dev/md0")
    (folder / "array").symlink_to("/dev/md1")


def find_disk(nsid: int) -> str | None:
    """The generic device is made after the block device can be opened."""
    for generic in Path("/dev").glob("ng*n*"):
        name = generic.name.replace("ng", "nvme")
        if int(Path(f"/sys/block/{name}/nsid").read_text()) == nsid:
            return f"/dev/{name}"
    return None


def reserve_and_protect() -> None:
    """As two hosts in turn, through Linux's initiator."""
    for number, host in enumerate((HOST, OTHER_HOST), 1):
        shell(f"nvme connect -t rdma -a 192.0.2.1 -s 4420 -n {NQN} --keep-alive-tmo 30 "
              f"--hostnqn {host} --hostid 00000000-0000-4000-8000-00000000000{number}")
        eventually("the host's disks", lambda: find_disk(RESERVED) and find_disk(PROTECTED))
        shell(f"nvme resv-register {find_disk(RESERVED)} -n {RESERVED} --nrkey 0xa{number} --cptpl 3")
        if host == HOST:
            shell(f"nvme resv-acquire {find_disk(RESERVED)} -n {RESERVED} --crkey 0xa1 --rtype 1")
            shell(f"nvme set-feature {find_disk(PROTECTED)} -n {PROTECTED} --feature-id 0x84 --value 1")
        shell("nvme disconnect-all")
        eventually("the disks' going", lambda: not any(Path("/dev").glob("ng*")))


def record(build: Path, into: Path) -> None:
    """Runs in the lab's guest."""
    folder = WRITTEN_IN
    folder.mkdir()
    daemon = Daemon(build, folder)
    make_disks(folder, FILES[:-2])
    make_array(folder)
    disks = [file_namespace(folder, nsid, name) for nsid, name in (
        (RESERVED, "reserved"), (PROTECTED, "protected"), (DISABLED, "disabled"), (REDIRECTED, "former"),
        (REMOVED, "removed"))]
    disks += [{"nsid": NULL, "type": "null", "size": "1GiB"},
              {"nsid": ARRAY, "type": "block", "path": f"{folder}/array"}]
    hosts = [{"nqn": HOST}, {"nqn": OTHER_HOST}]
    config = {"listeners": [{"name": "a", "address": "192.0.2.1"}, {"name": "b", "address": "192.0.2.2"}],
              "subsystems": [{"nqn": NQN, "hosts": hosts, "namespaces": disks}]}
    daemon.configure(config)
    with daemon.running({}):
        eventually("health", lambda: daemon.ask("health")["healthy"])
        reserve_and_protect()
        eventually("the hosts' leaving", lambda: not daemon.ask("connections")["controllers"])
        earlier = {name: daemon.namespaces()[NQN, nsid]["uuid"]
                   for name, nsid in (("former", REDIRECTED), ("removed", REMOVED))}
        disks[REDIRECTED - 1] = file_namespace(folder, REDIRECTED, "present")
        del disks[REMOVED - 1]
        daemon.configure(config)
        daemon.ask("reload")
        for name in ("unexported", "exported"):
            daemon.ask("export", path=f"{folder}/{name}.img", size=DISK_BYTES, subsystem=EXPORTED_NQN,
                       block_size=4096, hosts=[HOST], listen=[{"address": "192.0.2.1", "port": 4421}])
        daemon.ask("unexport", path=f"{folder}/unexported.img")
        daemon.ask("allow", subsystem=EXPORTED_NQN, host=OTHER_HOST,
                   dhchap_key=KEY, dhchap_ctrl_key=OTHER_KEY)
        daemon.ask("disable", subsystem=NQN, nsid=DISABLED)
        daemon.ask("drain", listener="b")
        eventually("health", lambda: daemon.ask("health")["healthy"])

    # The test has no array, so what it is to find is the status without one.
    (folder / "array").unlink()
    with daemon.running({}):
        eventually("all but the array", lambda: len(daemon.ask("health")["problems"]) == 1)
        expected = {"status": lasting(daemon), "uuids": earlier,
                    "config": json.loads(daemon.ask("config", secrets=True)["text"])}
    for name in ("state", "config.d"):
        shutil.copytree(folder / name, into / name, copy_function=shutil.copyfile)
    shutil.copyfile(folder / "config.json", into / "config.json")
    (into / "expected.json").write_text(json.dumps(expected, indent=2) + "\n")


def first_fingerprint(path: str) -> str:
    """That of a file, as release 0.1.0 makes it."""
    inode, birth = subprocess.check_output(["stat", "--format", "%i %.9W", path], text=True,
                                           env={"LC_ALL": "C"}).split()
    return f"file:{inode}:{birth}" if float(birth) else f"path:{path}"


def restore(sample: Path, folder: Path) -> None:
    """Copies a sample and makes its disks. Only paths, files' fingerprints and the checksum change."""
    make_disks(folder, FILES)
    shutil.copytree(sample, folder, dirs_exist_ok=True)
    for path in folder.rglob("*.json"):
        path.write_text(path.read_text().replace(str(WRITTEN_IN), str(folder)))
        path.chmod(0o600)

    state = json.loads((folder / "state/state.json").read_text())
    for disk in state["content"]["namespaces"] + state["content"]["former"]:
        if disk["type"] == "file":
            disk["fingerprint"] = first_fingerprint(disk["location"])
    content = json.dumps(state["content"], sort_keys=True, separators=(",", ":"))
    state["crc32"] = f"{zlib.crc32(content.encode()):08x}"
    (folder / "state/state.json").write_text(json.dumps(state, indent=2))
