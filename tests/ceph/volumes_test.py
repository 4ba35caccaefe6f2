"""A pool of the type "rbd" on a real cluster, used by a Ceph user that has only `profile rbd`.

    scripts/ceph run volumes_test.py BIN_FOLDER [UNITTEST_ARGUMENT...]

PYTHONPATH needs tests/unit/volumes, tests/unit/daemon and tests/bench.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import unittest
from pathlib import Path

from installation import TIMEOUT_SECONDS, Installation, wait_until
from server import MIB, free_ports
from service_manager import ServiceManager

BINARIES = sys.argv.pop(1)
CLUSTER = Path(os.environ["NVMEOFD_TEST_CEPH"])
CONFIG = CLUSTER / "ceph.conf"
HOST = "nqn.2026-12.io.example:host1"


def admin(tool, *arguments):
    return subprocess.check_output([tool, f"--conf={CONFIG}", *arguments], timeout=TIMEOUT_SECONDS)


def listed(*arguments):
    return json.loads(admin("rbd", *arguments, "--format=json"))


def setUpModule():
    """Only a manager gives the monitor the figures for `ceph df`. It needs none of its modules for that."""
    folder = CLUSTER / "mgr"
    folder.mkdir()
    keyring = folder / "keyring"
    keyring.write_bytes(admin("ceph", "auth", "get-or-create", "mgr.a", "mon", "allow *", "osd", "allow *"))
    manager = subprocess.Popen(
        ["ceph-mgr", f"--conf={CONFIG}", "--id=a", "--foreground", f"--keyring={keyring}",
         f"--mgr-data={folder}", f"--mgr-module-path={folder}", "--mgr-stats-period=1",
         "--mgr-tick-period=1"], stderr=subprocess.DEVNULL)
    unittest.addModuleCleanup(manager.wait)
    unittest.addModuleCleanup(manager.kill)


class RbdPool(unittest.TestCase):
    def setUp(self):
        self.site = site = Installation(self, BINARIES)
        (self.port,) = free_ports(1)
        site.config.write_text(json.dumps({
            "pollers": {"spin_microseconds": 0},
            "listeners": [
                {"transport": "tcp", "address": "127.0.0.1", "port": self.port, "discovery_port": 0}],
            "pools": [{"name": "ceph", "type": "rbd", "pool": "rbd", "user": "gateway",
                       "ceph_config": str(CONFIG)}]}))
        site.start()
        self.tools = site.folder / "tools"
        self.tools.mkdir()
        command = ["env", f"PATH={self.tools}:{os.environ['PATH']}", f"{BINARIES}/nvmeofd-volumes",
                   "--state-dir", f"{site.folder}/state", "--socket", f"{site.folder}/socket"]
        self.service = self.enterContext(ServiceManager(command, self.tools))
        self.service.start()
        wait_until(lambda: not self.pool()["problem"], self.pool)

    def pool(self):
        return self.site.ask("pool", "list")["pools"][0]

    def create(self, name, *options):
        return self.site.ask("volume", "create", name, *options)["volume"]

    def perf(self, volume, *options):
        return self.site.ask("perf", f"tcp://127.0.0.1:{self.port}", "--nqn", volume["subsystem"],
                             "--host-nqn", HOST, "--size=64KiB", "--depth=4", "--duration=0.3", *options)

    def write(self, volume):
        self.perf(volume, "--pattern=write", "--allow-writes", "--verify")

    def contents(self, name):
        (image,) = [each for each in listed("ls") if each.rpartition(".")[0] == f"nvmeofd.{name}"]
        return admin("rbd", "export", "--no-progress", image, "-")

    def delete(self, name):
        self.site.ctl("volume", "detach", name, "--all")
        self.site.ctl("volume", "delete", name)

    def assert_nothing_is_left(self):
        """Each volume's lease stays, as an empty object."""
        self.assertEqual(listed("ls"), [])
        self.assertEqual(listed("trash", "ls", "--all"), [])
        for name in admin("rados", "--pool=rbd", "ls").decode().split():
            self.assertRegex(name, r"^(rbd_(directory|info|trash)|nvmeofd\.group\..*)$")

    def test_copies_outlive_their_source_and_the_reverse(self):
        source = self.create("ceph/a", "--size=4MiB", "--host", HOST)
        self.assertEqual(self.contents("a"), bytes(4 * MIB))
        self.write(source)
        before = self.contents("a")
        self.assertTrue(any(before))
        self.site.ctl("snapshot", "create", "ceph/a@s")
        self.site.ctl("volume", "resize", "ceph/a", "--size=8MiB")
        self.perf(source, "--pattern=randwrite", "--allow-writes", "--verify")
        after = self.contents("a")
        self.assertEqual(len(after), 8 * MIB)
        self.assertTrue(after[:4 * MIB] != before and any(after[4 * MIB:]))

        restored = self.create("ceph/restored", "--from=ceph/a@s", "--size=6MiB", "--host", HOST)
        self.assertNotEqual(restored["uuid"], source["uuid"])
        self.create("ceph/direct", "--from=ceph/a")
        self.assertTrue(self.contents("direct") == after)
        wait_until(lambda: self.pool()["used"] >= 4 * MIB, self.pool)
        pool = self.pool()
        self.assertEqual((pool["provisioned"], pool["volumes"], pool["snapshots"]), (22 * MIB, 3, 1))
        self.assertTrue(pool["used"] < 64 * MIB and 1024 * MIB < pool["size"] <= 2048 * MIB, pool)

        self.delete("ceph/direct")
        self.assertTrue(self.contents("a") == after)
        self.delete("ceph/a")
        self.site.ctl("snapshot", "delete", "ceph/a@s")
        self.assertTrue(self.contents("restored") == before + bytes(2 * MIB))
        self.write(restored)
        self.delete("ceph/restored")
        self.assert_nothing_is_left()

    def test_an_interrupted_copy_is_removed(self):
        self.create("ceph/a", "--size=4MiB")
        (image,) = listed("ls")
        wrapper = self.tools / "rbd"
        # `rbd snap create` leaves a snapshot, and `rbd clone` an image as well.
        for step, images in (("snap create", 1), ("clone", 2)):
            wrapper.write_text(f'#!/bin/sh\n{shutil.which("rbd")} "$@" || exit\n'
                               f'case "$*" in *" {step} "*) kill -KILL $PPID ;; esac\n')
            wrapper.chmod(0o755)
            self.site.ctl("snapshot", "create", "ceph/a@s", status=3)
            self.service.end(signal.SIGKILL)
            self.assertEqual((len(listed("ls")), len(listed("snap", "ls", image))), (images, 1))
            wrapper.unlink()
            self.service.start()
            wait_until(lambda: not self.site.ask("snapshot", "list")["snapshots"], self.service.log.read_text)
            self.assertEqual((listed("ls"), listed("snap", "ls", "--all", image)), ([image], []))
        self.delete("ceph/a")
        self.assert_nothing_is_left()

    def test_a_quota_is_the_size(self):
        self.addCleanup(admin, "ceph", "osd", "pool", "set-quota", "rbd", "max_bytes", "0")
        admin("ceph", "osd", "pool", "set-quota", "rbd", "max_bytes", str(256 * MIB))
        wait_until(lambda: self.pool()["size"] == 256 * MIB, self.pool)

    def test_a_refused_user_is_a_problem_whose_text_stays_the_same(self):
        self.site.config.write_text(self.site.config.read_text().replace('"gateway"', '"stranger"'))
        self.site.ctl("reload")
        problem = wait_until(lambda: self.pool()["problem"], self.pool)
        self.assertIn("permission denied", problem)
        self.assertIn(problem, self.site.ctl("volume", "create", "ceph/a", "--size=4MiB", status=1))


if __name__ == "__main__":
    unittest.main()
