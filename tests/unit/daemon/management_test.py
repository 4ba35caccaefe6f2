"""What needs the real programs: --last-good, --candidate, and backups without a daemon.

    management_test.py BIN_FOLDER [unittest's arguments]
"""

import json
import shutil
import signal
import stat
import sys
import unittest
from pathlib import Path

from installation import Installation, wait_until
from tcp import free_port

BIN = Path(sys.argv.pop(1))
HOST = "nqn.2026-12.io.example:host1"
KEY = "DHHC-1:00:AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh+KfiaR:"
EX_CONFIG = 78


def disks_of(server):
    return {space["uuid"]: space["state"]
            for subsystem in server.ask("status")["subsystems"] for space in subsystem["namespaces"]}


class Management(unittest.TestCase):
    def setUp(self):
        self.server = Installation(self, BIN)
        self.folder = self.server.folder
        self.disk = self.folder / "db.img"
        listener = {"transport": "tcp", "address": "127.0.0.1", "port": free_port(), "discovery_port": 0}
        self.sound = json.dumps({"listeners": [listener]})
        self.server.config.write_text(self.sound)
        self.server.start()
        self.uuid = self.server.ask("export", self.disk, "--size", "1MiB", "--host", HOST)["uuid"]

    def test_a_broken_edit_is_warned_of_and_the_last_good_one_starts(self):
        server = self.server
        (self.folder / "key").write_text(KEY)
        server.ctl("set", "host", self.disk, HOST, f"dhchap_key.file={self.folder}/key")
        server.ctl("health", "--strict")
        server.config.write_text(self.sound + ",")
        (self.folder / "key").unlink()
        self.assertIn("next start", server.ctl("health"))
        server.ctl("health", "--strict", status=1)
        server.manager.end()
        self.assertIn("nvmeofd --last-good", server.daemon(status=EX_CONFIG))

        server.start("--last-good")
        self.assertEqual(disks_of(server), {self.uuid: "online"})
        self.assertIn("last good", server.ctl("health", status=1))
        server.ctl("deny", HOST, "--all")
        server.manager.end(signal.SIGKILL)
        server.start("--last-good")
        self.assertIn("DENIED", server.ctl("status"))

        server.config.write_text(self.sound)
        (self.folder / "key").write_text(KEY)
        server.ctl("reload")
        server.ctl("health", "--strict")
        server.manager.end()
        server.start("--last-good")
        server.ctl("health", "--strict")

    def test_without_a_last_good_one_it_says_so(self):
        other = Installation(self, BIN)
        other.config.write_text("{")
        self.assertIn("no last good one", other.daemon("--last-good", status=EX_CONFIG))

    def test_a_candidate_is_checked_against_the_live_drop_ins(self):
        candidate = self.folder / "elsewhere/source"
        candidate.parent.mkdir()
        candidate.write_text(self.sound)
        self.server.config.write_text("{")
        self.assertIn("source is valid", self.server.daemon("--check", "--candidate", candidate, status=0))
        again = {"nqn": HOST + "x", "namespaces": [{"nsid": 1, "type": "file", "path": str(self.disk)}]}
        candidate.write_text(json.dumps({"subsystems": [again]}))
        self.assertIn("already used", self.server.daemon("--check", "--candidate", candidate, status=1))
        self.server.daemon("--candidate", candidate, status=64)

    def test_a_backup_is_private_and_overwrites_only_a_backup(self):
        backup = self.folder / "backup"
        backup.touch(0o644)
        for _ in range(2):
            self.server.ctl("backup", backup)
        self.assertEqual(stat.S_IMODE(backup.stat().st_mode), 0o600)
        self.assertEqual(self.server.ctl("restore", backup), "Nothing changed\n")
        for precious in (self.disk, self.server.config, self.folder, "/dev/null"):
            self.assertIn("is no backup", self.server.ctl("backup", precious, status=1))

    def test_a_daemon_that_cannot_start_is_restored(self):
        server = self.server
        backup = self.folder / "backup"
        server.ctl("backup", backup, *server.locations)
        self.assertIn("another nvmeofd", server.ctl("restore", backup, *server.locations, status=1))
        server.ctl("deny", self.disk, HOST)
        server.manager.end()
        server.ctl("restore", backup, status=3)

        (self.folder / "state/state.json").write_text("damaged")
        server.config.write_text("{")
        shutil.rmtree(self.folder / "config.d")
        server.ctl("restore", backup, "--dry-run", *server.locations)
        server.daemon(status=EX_CONFIG)
        server.ctl("restore", backup, *server.locations)
        self.assertIn("Nothing changed", server.ctl("restore", backup, *server.locations))
        self.assertEqual((self.folder / "state/state.json.bak").read_text(), "damaged")
        server.start()
        self.assertEqual(disks_of(server), {self.uuid: "online"})
        self.assertEqual(server.ask("status")["subsystems"][0]["hosts"], [])

    def test_a_denial_that_the_last_good_one_lacks_outlasts_a_restore(self):
        server = self.server
        backup, last_good = self.folder / "backup", self.folder / "state/last-good.json"
        server.ctl("backup", backup)
        wait_until(lambda: last_good.exists() and HOST in last_good.read_text())
        shutil.copy2(last_good, self.folder / "stale")
        server.ctl("deny", self.disk, HOST)
        server.manager.end(signal.SIGKILL)
        (self.folder / "stale").rename(last_good)
        server.config.write_text("{")
        shutil.rmtree(self.folder / "config.d")
        self.assertIn("was denied", server.ctl("restore", backup, *server.locations))

    def test_more_files_are_restored_than_may_be_open_by_default(self):
        server = self.server
        backup = self.folder / "backup"
        server.ctl("backup", backup)
        server.manager.end()
        for number in range(100):
            (self.folder / f"config.d/{number}.json").write_text("{}")
        server.run(["prlimit", "--nofile=64:", *server.ctl_command("restore", backup, *server.locations)], 0)
        self.assertEqual(len(list(self.folder.glob("config.d/*.bak"))), 100)

    def test_a_standby_takes_over(self):
        backup = self.folder / "backup"
        self.server.ctl("backup", backup)
        self.server.manager.end(signal.SIGKILL)
        Path(shutil.copy(self.disk, self.folder / "copy")).rename(self.disk)

        standby = Installation(self, BIN)
        standby.ctl("restore", backup, *standby.locations)
        standby.start()
        self.assertEqual(disks_of(standby), {self.uuid: "disabled"})
        self.assertIn(str(self.disk), standby.ctl("adopt", "--all", status=4))
        standby.ctl("adopt", "--all", "--force")
        standby.ctl("enable", "--all")
        self.assertEqual(disks_of(standby), {self.uuid: "online"})
        self.assertIn("Done", standby.ctl("deny", self.disk, HOST))

    def test_the_version_is_the_builds_own(self):
        version = (BIN.parent / "version.txt").read_text().strip()
        self.assertEqual(self.server.daemon("--version", status=0), f"nvmeofd {version}\n")
        self.assertEqual(self.server.ctl("--version"), f"nvmeofctl {version}\n")
        self.assertEqual(self.server.ask("status")["version"], version)
        if (Path(__file__).parents[3] / ".git").exists():
            self.assertRegex(version, r"^[\d.]+\+\d{8}\.\d{6}\.g[0-9a-f]{8}(\.d[0-9a-f]{8})?$")


if __name__ == "__main__":
    unittest.main()
