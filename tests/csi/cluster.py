"""What Kubernetes does with a volume, in the lab guest. `run_csi_tests` of tests/lab runs the tests.

The nodes share the guest's kernel, each with its own driver, NQN and folder.
"""

import contextlib
import os
import sys
import threading
from pathlib import Path

from driver import MIB, CsiTest, Driver, await_true, mounted

SCRATCH = Path.cwd()
drivers = contextlib.ExitStack()


def shell(line):
    """Has the scenario's shell run it, with all of tests/lab/lib. A failure ends the scenario."""
    print(line, flush=True)
    assert sys.stdin.readline(), line


def start_driver(name, *options, socket=None):
    return drivers.enter_context(
        Driver(os.environ["bin"], socket or SCRATCH / f"{name}.sock", SCRATCH / f"{name}.log", *options))


def start_controller():
    return start_driver("controller", "--server=https://127.0.0.1:9421",
                        f"--certificates={SCRATCH}/certificates/clients/kubernetes")


def start_node(name, nqn=None, wrapper=()):
    node = start_driver(name, f"--host-nqn={nqn or 'nqn.2026-12.io.example:' + name}")
    if wrapper:
        node.command[:0] = wrapper
        node.restart()
    node.id = node.NodeGetInfo().node_id
    node.folder = SCRATCH / "nodes" / name
    return node


def text_of(path):
    """Empty if it has gone."""
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""


def controllers(volume_id=""):
    """The kernel's controllers for one volume, or for all, as folders of sysfs."""
    part = f":{volume_id.replace('/', ':')}:" if volume_id else ""
    return sorted(each for each in Path("/sys/class/nvme").glob("*") if part in text_of(each / "subsysnqn"))


def tolerate_stalls(volume_id):
    """The driver keeps Linux's keep-alive time of 5 s, which a stall of the emulator can exceed."""
    for each in controllers(volume_id):
        shell(f"transport={text_of(each / 'transport')} allow_timeouts {each.name}")


def restart_server(volume_id, ending="kill_daemon"):
    """Returns once every path of the volume has connected again."""
    paths = controllers(volume_id)

    def all_are(state):
        return lambda: paths and all(text_of(each / "state") == state for each in paths)

    shell(f"kill_volumes; {ending}")
    await_true(all_are("connecting"), "the loss of each path")
    shell("start_daemon; start_volumes")
    await_true(all_are("live"), "each path", 60)


def mounts_in(folder):
    """Maps each path to its options, and to its type."""
    lines = [line.split() for line in text_of("/proc/self/mounts").splitlines()]
    return {Path(line[1]): {line[2], *line[3].split(",")}
            for line in lines if line[1].startswith(f"{folder}/")}


def write_durably(path, data):
    with open(os.open(path, os.O_WRONLY | os.O_CREAT), "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def read_start(path, size):
    with open(path, "rb") as file:
        return file.read(size)


class Writer(threading.Thread):
    """Writes numbered records, each durably, until it is stopped or meets an error."""

    most_records = 100_000

    def __init__(self, path):
        super().__init__(daemon=True)
        self.path, self.count, self.error, self.stopping = path, 0, None, threading.Event()
        self.start()
        self.makes_progress()

    def run(self):
        try:
            with open(os.open(self.path, os.O_WRONLY | os.O_CREAT), "wb", buffering=0) as file:
                while self.count < self.most_records and not self.stopping.wait(0.01):
                    file.write(b"%015d\n" % self.count)
                    os.fsync(file.fileno())
                    self.count += 1
        except OSError as error:
            self.error = error

    def makes_progress(self):
        goal = self.count + 5
        await_true(lambda: self.count >= goal or self.error, "more records")
        assert not self.error, self.error

    def stop(self):
        """Returns the records that were acknowledged."""
        self.stopping.set()
        self.join()
        return b"".join(b"%015d\n" % number for number in range(self.count))


class Volume:
    """One volume on one node. Each method is a call, whose fields `changes` replace."""

    def __init__(self, controller, node, created, capability, secrets=None):
        self.controller, self.node, self.created = controller, node, created
        self.capability, self.secrets = capability, secrets
        self.id = created.volume_id
        self.staging = node.folder / "staged" / self.id / "globalmount"
        self.path = node.folder / "pods" / self.id / "mount"
        self.context = {}
        for folder in (self.staging, self.path.parent):
            folder.mkdir(parents=True, exist_ok=True)

    def attach(self, **changes):
        self.context = dict(self.controller.ControllerPublishVolume(**{
            "volume_id": self.id, "node_id": self.node.id, "volume_capability": self.capability,
            "secrets": self.secrets, "volume_context": self.created.volume_context,
            **changes}).publish_context)
        return self

    def stage_request(self):
        return {"volume_id": self.id, "staging_target_path": str(self.staging),
                "volume_capability": self.capability, "publish_context": self.context}

    def stage(self, **changes):
        self.node.NodeStageVolume(**{**self.stage_request(), "secrets": self.secrets, **changes})
        tolerate_stalls(self.id)
        return self

    def publish(self, path=None, **changes):
        self.node.NodePublishVolume(
            **{**self.stage_request(), "target_path": str(path or self.path), **changes})
        return self

    def unpublish(self, path=None):
        self.node.NodeUnpublishVolume(volume_id=self.id, target_path=str(path or self.path))
        return self

    def unstage(self, path=None):
        self.node.NodeUnstageVolume(volume_id=self.id, staging_target_path=str(path or self.staging))
        return self

    def detach(self):
        self.controller.ControllerUnpublishVolume(volume_id=self.id, node_id=self.node.id)
        return self

    def use(self):
        return self.attach().stage().publish()

    def release(self):
        return self.unpublish().unstage().detach()

    def expand_request(self, size):
        return {"volume_id": self.id, "volume_path": str(self.path),
                "capacity_range": {"required_bytes": size}}

    def expand_on_server(self, size):
        return self.controller.ControllerExpandVolume(
            volume_id=self.id, capacity_range={"required_bytes": size})

    def expand(self, size):
        """Returns the size that the node reports."""
        assert self.expand_on_server(size).node_expansion_required
        return self.node.NodeExpandVolume(**self.expand_request(size)).capacity_bytes

    def usage(self):
        """Of bytes, and for a filesystem then of inodes."""
        return self.node.NodeGetVolumeStats(volume_id=self.id, volume_path=str(self.path)).usage

    def stored(self):
        """What the server's file holds."""
        (file,) = (SCRATCH / "pool").glob(f"nvmeofd.{self.id.split('/')[1]}.{'?' * 16}.img")
        return file.read_bytes()


class ClusterTest(CsiTest):
    """Each test has to leave no mount and no connection once its volumes are released."""

    @classmethod
    def setUpClass(cls):
        cls.addClassCleanup(drivers.close)
        cls.controller, cls.node = start_controller(), start_node("node1")

    def setUp(self):
        self.addCleanup(lambda: self.assertEqual((mounts_in(SCRATCH / "nodes"), controllers()), ({}, [])))

    def create(self, name, capability=mounted(), size=16 * MIB, source=None, secrets=None, node=None,
               **parameters):
        created = self.controller.CreateVolume(
            name=name, volume_capabilities=[capability], capacity_range={"required_bytes": size},
            parameters={"pool": "pool", **parameters}, volume_content_source=source).volume
        self.addCleanup(self.controller.DeleteVolume, volume_id=created.volume_id)
        return self.on_node(node or self.node, created, capability, secrets)

    def on_node(self, node, created, capability, secrets=None):
        volume = Volume(self.controller, node, created, capability, secrets)
        self.addCleanup(volume.release)
        return volume

    def snapshot(self, volume, name):
        """Returns it as the source of a volume."""
        made = self.controller.CreateSnapshot(name=name, source_volume_id=volume.id).snapshot
        self.addCleanup(self.controller.DeleteSnapshot, snapshot_id=made.snapshot_id)
        return {"snapshot": {"snapshot_id": made.snapshot_id}}

    def write_on(self, path):
        writer = Writer(path)
        self.addCleanup(writer.stop)
        return writer
