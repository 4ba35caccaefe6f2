"""What is stored of volumes: restarts, lost and damaged files, backups, and earlier formats."""

import shutil
import signal
import unittest
from pathlib import Path

from case import BIN, IN_USE, UNREACHABLE, Case, files_of
from host import HOST, OTHER_HOST, WRITE_PROTECTED, Disk
from installation import wait_until
from server import MIB, Server

SAMPLES = Path(__file__).parent / "samples"


class Records(Case):
    def setUp(self):
        super().setUp()
        self.volume = self.server.create("files/a", "--host", HOST, "--shared")
        disk = Disk(self.server, self.volume)
        disk.write("data")
        self.identity = disk.identity()
        self.record, = self.server.records.iterdir()
        self.backup = self.server.folder / "backup"
        self.server.ask("snapshot", "create", "files/a@s")

    def assert_is_served(self, server):
        disk = Disk(server, self.volume)
        self.assertEqual((disk.read(), disk.identity()), ("data", self.identity))

    def test_everything_outlasts_restarts_of_either_program(self):
        server = self.server
        server.ask("volume", "attach", "files/a", OTHER_HOST, "--shared", "--read-only")
        before = server.volumes(), server.snapshots()
        for restart in (server.restart_daemon, lambda: server.restart_daemon(signal.SIGKILL),
                        server.restart_service):
            restart()
            self.assertEqual((server.volumes(), server.snapshots()), before)
            self.assert_is_served(server)
            self.assert_status(WRITE_PROTECTED, Disk(server, self.volume, OTHER_HOST).write, "forbidden")
            server.ctl("volume", "attach", "files/a", f"{HOST}3", status=IN_USE)

    def test_volumes_are_served_without_the_service(self):
        self.server.service.end()
        self.server.restart_daemon(signal.SIGKILL)
        self.assert_is_served(self.server)

    def test_a_volume_whose_drop_in_was_deleted_is_served_again_without_hosts(self):
        server = self.server
        drop_in, = server.folder.glob("config.d/*")
        drop_in.unlink()
        server.ctl("reload", "--force")
        server.restart_service()  # or it is noticed within 15 s
        wait_until(lambda: server.volumes()["files/a"]["state"] == "online", server.logs)
        self.assert_cannot_connect(self.volume, HOST)
        server.ask("volume", "attach", "files/a", HOST)
        self.assert_is_served(server)

    def test_a_damaged_record_stops_creations_and_loses_nothing(self):
        server = self.server
        server.ctl("backup", self.backup)
        self.record.write_text(self.record.read_text().replace('"ready"', '"deleting"'))
        server.restart_service()
        before = files_of(server)
        for command in ("volume create files/a --size 4MiB", "volume create files/b --size 4MiB",
                        "volume delete files/a", "volume resize files/a 8MiB"):
            self.assertRegex(server.refusal(*command.split()), f"^failed: {self.record} .*nvmeofctl restore")
        self.assertEqual(files_of(server), before)
        wait_until(lambda: self.record.name in server.ctl("status"), server.logs)
        self.assert_is_served(server)

        server.ctl("restore", self.backup)
        self.assertEqual(server.volumes(), {"files/a": self.volume})
        self.assertEqual(server.create("files/b")["state"], "online")

    def test_a_lost_record_is_not_replaced_by_a_blank_volume(self):
        server = self.server
        server.ctl("backup", self.backup)
        self.record.unlink()
        server.restart_service()
        self.assertRegex(server.refusal("volume", "create", "files/a", "--size", "4MiB"), "record is lost")
        self.assertRegex(server.refusal("volume", "delete", "files/a"), "record is lost")
        self.assert_is_served(server)
        server.ctl("restore", self.backup)
        self.assertEqual(server.volumes(), {"files/a": self.volume})
        self.assert_tidy()

    def test_a_host_is_detached_even_without_the_record(self):
        self.record.unlink()
        self.server.restart_service()
        self.assertTrue(self.server.ask("volume", "detach", "files/a", HOST)["changed"])
        self.assert_cannot_connect(self.volume, HOST)

    def test_a_disabled_volume_is_left_to_the_server_that_may_be_using_it(self):
        server = self.server
        server.ask("volume", "detach", "files/a", HOST)
        server.ctl("disable", self.volume["path"])
        before = files_of(server)
        for command in ("volume delete files/a", "volume resize files/a 8MiB", "snapshot delete files/a@s"):
            self.assertRegex(server.refusal(*command.split(), status=IN_USE), "is disabled")
        self.assertRegex(server.refusal("volume", "attach", "files/a", HOST, status=UNREACHABLE), "disabled")
        self.assertEqual(files_of(server).keys(), before.keys())
        self.assertEqual(Path(self.volume["path"]).stat().st_size, 4 * MIB)
        server.ctl("enable", "--all")
        self.assertEqual(server.volumes()["files/a"]["hosts"], [])
        self.assertTrue(server.ask("volume", "delete", "files/a")["changed"])

    def test_a_lost_drop_in_does_not_make_a_standby_serve_or_delete(self):
        server = self.server
        drop_in, = server.folder.glob("config.d/*")
        for volume in (self.volume, server.create("files/b")):
            server.ctl("disable", volume["path"])
        server.service.end()
        drop_in.unlink()
        server.ctl("reload", "--force")
        before = files_of(server)
        server.start_service()
        wait_until(lambda: "files/a: every volume" in server.logs(), server.logs)
        for command in ("volume delete files/a", "snapshot delete files/a@s", "volume resize files/a 4MiB",
                        "volume resize files/a 8MiB", "volume create files/a --size 4MiB"):
            self.assertRegex(server.refusal(*command.split(), status=IN_USE), "every volume .* is disabled")
        self.assertEqual(files_of(server), before)

        server.ctl("enable", "--all")
        server.restart_service()  # or it is noticed within 15 s
        wait_until(lambda: server.volumes()["files/a"]["state"] == "online", server.logs)

    def test_a_restore_on_the_same_server_leaves_volumes_as_they_are(self):
        server = self.server
        for name in ("files/deleted", "files/replaced"):
            server.create(name)
        server.ctl("backup", self.backup)
        for command in ("volume delete files/deleted", "volume delete files/replaced",
                        "volume create files/replaced --size 8MiB", "snapshot delete files/a@s",
                        f"volume create files/later --size 4MiB --host {HOST}", "snapshot create files/a@t",
                        "volume resize files/a 8MiB", f"volume detach files/a {HOST}"):
            server.ask(*command.split())
        before = server.volumes(), server.snapshots()
        server.ctl("restore", self.backup)
        self.assertEqual((server.volumes(), server.snapshots()), before)
        self.assert_cannot_connect(self.volume, HOST)
        self.assert_tidy()

    def test_a_restore_over_a_broken_file_leaves_volumes_as_they_are(self):
        server = self.server
        server.ctl("backup", self.backup)
        server.create("files/later", "--host", HOST)
        server.ask("volume", "attach", "files/a", OTHER_HOST, "--shared")
        before = server.volumes()
        wait_until((server.folder / "state/last-good.json").exists)
        server.service.end()
        server.manager.end()
        server.config.write_text("{")
        server.ctl("restore", self.backup, *server.locations)
        server.manager.start()
        server.start_service()
        self.assertEqual(server.volumes(), before)

    def test_another_server_takes_over_from_a_backup(self):
        server = self.server
        server.ctl("backup", self.backup)
        snapshots = server.snapshots()
        server.service.end()
        server.manager.end()

        standby = Server(self, BIN)
        standby.port = server.port
        standby.ctl("restore", self.backup, *standby.locations)
        standby.manager.start()
        standby.start_service()
        self.assertEqual(standby.volumes(), {"files/a": standby.volumes()["files/a"] | {"state": "disabled"}})
        standby.ctl("enable", "--all")
        self.assertEqual((standby.volumes(), standby.snapshots()), ({"files/a": self.volume}, snapshots))
        self.assert_is_served(standby)
        self.assertEqual(Disk(standby, standby.clone("files/b", "files/a@s", "--host", HOST)).read(), "data")

        standby.ctl("restore", self.backup, "--force")
        self.assertEqual(list(standby.volumes()), ["files/a", "files/b"], "it keeps what it has made since")


class Samples(Case):
    def test_records_of_format_1_are_read(self):
        server = self.server
        shutil.copytree(SAMPLES / "version-1", server.records)
        server.restart_service()
        volume = server.volumes()["files/a"]
        wanted = {"size": 8 * MIB, "block_size": 4096, "created": 1798719260, "source": "files/base@s",
                  "label": "sample", "uuid": "c7536401-5c35-40e1-8e55-fff81048b3c2",
                  "subsystem": "nqn.2026-12.local.nvmeofd:files:a:7e5c51cc27e1f045"}
        self.assertEqual({key: volume[key] for key in wanted}, wanted)
        self.assertEqual(server.snapshots(), {"files/a@s": {
            "id": "files/a@s", "pool": "files", "name": "s", "state": "ready", "size": 4 * MIB,
            "block_size": 4096, "created": 1798719300, "source": "files/a"}})
        self.assertFalse(server.ask("snapshot", "create", "files/a@s")["changed"])
        self.assertRegex(server.refusal("volume", "delete", "files/a"), "was made in /srv/volumes")


if __name__ == "__main__":
    unittest.main()
