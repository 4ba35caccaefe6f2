"""What snapshots and clones hold, and what hosts see while one is cut."""

import select
import signal
import unittest

from case import UNREACHABLE, Case
from host import HOST, Counter, Disk
from installation import wait_until
from server import MIB


class Copying(Case):
    pools = ("files", "other")

    def setUp(self):
        super().setUp()
        self.disk = self.new_disk("files/a")
        self.disk.write("before")
        self.clones = 0

    def new_disk(self, name):
        return Disk(self.server, self.server.create(name, "--host", HOST))

    def clone_of(self, source, *options):
        self.clones += 1
        name = f"{source.split('/')[0]}/clone{self.clones}"
        return Disk(self.server, self.server.clone(name, source, "--host", HOST, *options))

    def start_held(self, *command):
        """Returns while the copy hangs, and a write waits for it."""
        self.server.hold_copies()
        process = self.server.start_ctl(*command)
        self.server.await_held_copy()
        self.disk.start_write("after")
        self.assertEqual(self.disk.read(), "before")
        return process


class Contents(Copying):
    def test_a_clone_has_the_data_of_its_source_and_its_own_identity(self):
        self.server.ask("snapshot", "create", "files/a@s")
        self.disk.write("after")
        disks = [self.disk, self.clone_of("files/a"), self.clone_of("files/a@s"), self.clone_of("files/a@s")]
        self.assertEqual([disk.read() for disk in disks], ["after", "after", "before", "before"])
        for values in zip(*(disk.identity() for disk in disks)):
            self.assertEqual(len(set(values)), len(disks))
        for index, disk in enumerate(disks):
            disk.write(str(index))
        self.assertEqual([disk.read() for disk in disks], list("0123"))

    def test_a_clone_gets_no_host_from_its_source(self):
        self.assert_cannot_connect(self.server.clone("files/b", "files/a"), HOST)

    def test_a_snapshot_outlives_its_volume_and_a_clone_its_snapshot(self):
        server = self.server
        server.ask("snapshot", "create", "files/a@s")
        server.ask("volume", "detach", "files/a", HOST)
        server.ask("volume", "delete", "files/a")
        server.restart_service()
        self.assertEqual(server.snapshots()["files/a@s"]["state"], "ready")
        clone = self.clone_of("files/a@s")
        server.ask("snapshot", "delete", "files/a@s")
        self.assertEqual(clone.read(), "before")
        self.assert_tidy()

    def test_the_snapshot_of_an_earlier_volume_is_not_taken_for_a_new_one(self):
        server = self.server
        server.ask("snapshot", "create", "files/a@s")
        server.ask("volume", "detach", "files/a", HOST)
        server.ask("volume", "delete", "files/a")
        self.new_disk("files/a").write("new")
        self.assertRegex(server.refusal("snapshot", "create", "files/a@s"), "^exists: .*earlier volume")
        self.assertEqual(self.clone_of("files/a@s").read(), "before")

    def test_volumes_and_clones_grow_and_snapshots_do_not(self):
        self.server.ask("snapshot", "create", "files/a@s")
        self.server.ask("volume", "resize", "files/a", "8MiB")
        disks = [self.disk, self.clone_of("files/a"), self.clone_of("files/a@s"),
                 self.clone_of("files/a@s", "--size", "16MiB")]
        self.assertEqual([disk.size() // MIB for disk in disks], [8, 8, 4, 16])
        for disk in disks:
            self.assertEqual((disk.read(), disk.read(disk.size() // disk.block_size - 1)), ("before", ""))

    def test_volumes_under_load_are_cut_at_one_instant_with_every_acknowledged_write(self):
        names = ["files/a", "other/b", "files/c"]
        counter = Counter(self, self.disk, *map(self.new_disk, names[1:]))
        acknowledged = 0
        for cut in range(8):
            wait_until(lambda: counter.acknowledged > acknowledged + 2, lambda: counter.failure)
            acknowledged = counter.acknowledged
            snapshots = [f"{name}@{cut}" for name in names]
            self.server.ask("snapshot", "create", *(snapshots if cut % 2 else reversed(snapshots)))
            first, second, third = (int(self.clone_of(name).read()) for name in snapshots)
            self.assertTrue(acknowledged <= third <= second <= first <= third + 1,
                            (acknowledged, first, second, third))
        self.assertIsNone(counter.failure)

    def test_every_volume_of_a_cut_is_paused_before_the_first_is_copied(self):
        second = self.new_disk("other/b")
        snapshot = self.start_held("snapshot", "create", "files/a@s", "other/b@s")
        second.start_write("after")
        self.assertEqual(second.read(), "")
        self.server.release_copies()
        self.server.result_of(snapshot)
        for disk in (self.disk, second):
            disk.queue.answer()
            self.assertEqual(disk.read(), "after")
        self.assertEqual([self.clone_of(name).read() for name in ("files/a@s", "other/b@s")], ["before", ""])

    def test_writes_wait_while_a_volume_is_cloned(self):
        cloning = self.start_held("volume", "create", "files/b", "--from", "files/a", "--host", HOST)
        self.server.release_copies()
        clone = Disk(self.server, self.server.result_of(cloning)["volume"])
        self.disk.queue.answer()
        self.assertEqual((clone.read(), self.disk.read()), ("before", "after"))

    def test_a_service_that_starts_ends_the_pause_of_one_that_died(self):
        server = self.server
        snapshot = self.start_held("snapshot", "create", "files/a@s")
        server.restart_service()
        server.result_of(snapshot, UNREACHABLE)
        self.disk.queue.answer()
        self.assertNotIn("taken too long", server.logs())
        wait_until(lambda: not server.snapshots(), server.logs)
        self.assert_tidy()

    def test_a_copy_is_given_up_if_the_daemon_restarts_meanwhile(self):
        server = self.server
        for number, command in ((signal.SIGKILL, ("snapshot", "create", "files/a@s")),
                                (signal.SIGTERM, ("volume", "create", "files/b", "--from", "files/a"))):
            copying = self.start_held(*command)
            server.restart_daemon(number)
            server.release_copies()
            self.assertRegex(server.result_of(copying, UNREACHABLE)["error"]["message"], "given up")
            self.assert_tidy()
            self.assertTrue(server.ask(*command)["changed"])
            self.disk = Disk(server, server.volumes()["files/a"])
            self.disk.write("before")


class Hanging(Copying):
    def test_writes_go_on_by_themselves_and_the_copies_fail(self):
        """The pause of a service that has died ends in the same 10 s."""
        server = self.server
        orphan = Copying()
        orphan.setUp()
        self.addCleanup(orphan.doCleanups)
        lost = orphan.start_held("snapshot", "create", "files/a@s")
        orphan.server.service.end(signal.SIGKILL)
        orphan.server.result_of(lost, UNREACHABLE)

        neighbour = self.new_disk("files/b")
        snapshot = self.start_held("snapshot", "create", "files/a@s")
        for disk in (neighbour, self.new_disk("other/c")):
            disk.write("goes on")
            self.assertEqual(disk.read(), "goes on")
        self.assertEqual(server.snapshots()["files/a@s"]["state"], "creating")
        self.assertRegex(server.refusal("snapshot", "delete", "files/a@s", "--timeout", 1), "^busy")
        self.assertEqual(select.select([self.disk.queue.socket], [], [], 0)[0], [], "it has not waited")

        for disk in (self.disk, orphan.disk):
            disk.queue.answer()
            self.assertEqual(disk.read(), "after")
        server.release_copies()
        self.assertRegex(server.result_of(snapshot, UNREACHABLE)["error"]["message"], "over 10 s")
        self.assertIn("taken too long", server.logs())
        self.assertEqual(server.snapshots(), {})
        self.assert_tidy()
        self.assertTrue(server.ask("snapshot", "create", "files/a@s")["changed"])


if __name__ == "__main__":
    unittest.main()
