"""Holds a build to what each release printed, accepted and stored. Additions pass; nothing else does.

    compat_test.py BUILD Interface|Stored|Comparison|InTheLab
"""

import json
import sys
import tempfile
import unittest
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import record
import shapes
import stored
from daemon import TIMEOUT_SECONDS, Daemon, eventually, run
from interface import KEY, NQN, OTHER_KEY
from shapes import Shape

BUILD = Path(sys.argv.pop(1)).resolve()
HERE = Path(__file__).resolve().parent
RELEASE = HERE / "0.1.0"


class Case(unittest.TestCase):
    def assert_none(self, lines: list[str]) -> None:
        if lines:
            self.fail("\n".join([f"this breaks what release {RELEASE.name} did:", *lines]))

    def assert_kept(self, part: str, today: dict[str, Shape] | None = None) -> None:
        released = json.loads((RELEASE / f"{part}.json").read_text())
        self.assert_none(shapes.breaks(released, today or record.observe(part, BUILD)))

    def new_daemon(self) -> Daemon:
        return Daemon(BUILD, Path(self.enterContext(tempfile.TemporaryDirectory(prefix="nvmeofd-test-"))))


class Interface(Case):
    def test_commands_print_the_same_members_and_exit_the_same(self) -> None:
        self.assert_kept("nvmeofctl")

    def test_replies_and_metrics_keep_their_members_and_labels(self) -> None:
        self.assert_kept("protocol")

    def test_options_remain(self) -> None:
        self.assert_kept("programs")

    def test_the_schema_keeps_its_keys_words_and_defaults(self) -> None:
        self.assert_kept("schema", record.observe_schema(HERE.parents[1] / "config/config.schema.json"))

    def test_every_key_is_still_accepted(self) -> None:
        daemon = self.new_daemon()
        samples = sorted((RELEASE / "configurations").glob("*.json"))
        self.assertTrue(samples)
        (daemon.folder / "key").write_text(KEY)
        (daemon.folder / "other-key").write_text(OTHER_KEY)
        for sample in samples:
            (daemon.folder / "config.json").write_text(sample.read_text().replace("@", f"{daemon.folder}/"))
            result = run("env", f"CREDENTIALS_DIRECTORY={daemon.folder}", *daemon.command("--check"))
            self.assertEqual(result.returncode, 0, f"{sample.name}: {result.stderr}")


class InTheLab(Case):
    def test_probe_and_perf_print_the_same_members(self) -> None:
        self.assert_kept("initiator")


class Stored(Case):
    def setUp(self) -> None:
        self.daemon = self.new_daemon()
        self.folder = self.daemon.folder
        stored.restore(RELEASE / "stored", self.folder)
        self.expected = json.loads((self.folder / "expected.json").read_text())

    def running(self) -> AbstractContextManager[Any]:
        return self.daemon.running(self.daemon.null_nic(DELAY_MS=10**9))  # no host comes

    def await_disks(self) -> None:
        for subsystem in self.expected["status"]["subsystems"]:
            for space in subsystem["namespaces"]:
                self.daemon.await_state(subsystem["nqn"], space["nsid"], space["state"])

    def test_all_of_it_is_served_as_before_and_again_once_rewritten(self) -> None:
        self.assertEqual(run(*self.daemon.command("--check")).returncode, 0)
        for _ in range(2):
            with self.running() as process:
                self.await_disks()
                self.assert_none(shapes.lost_values(self.expected["status"], stored.lasting(self.daemon)))
                config = json.loads(self.daemon.ask("config", secrets=True)["text"])
                self.assert_none(shapes.lost_values(self.expected["config"], config))
                for command in ("drain", "undrain"):
                    self.daemon.ask(command, listener="a")
                process.terminate()
                self.assertEqual(process.wait(TIMEOUT_SECONDS), 0)
        for name in stored.FILES:
            self.assertEqual((self.folder / f"{name}.img").read_bytes().rstrip(b"\0"), name.encode())

    def test_disks_that_were_not_being_served_come_back_as_themselves(self) -> None:
        config = json.loads((self.folder / "config.json").read_text())
        disks = config["subsystems"][0]["namespaces"]
        disks[stored.REDIRECTED - 1] = stored.file_namespace(self.folder, stored.REDIRECTED, "former")
        disks.append(stored.file_namespace(self.folder, stored.REMOVED, "removed"))
        disabled = self.expected["status"]["subsystems"][0]["namespaces"][stored.DISABLED - 1]
        with self.running():
            self.await_disks()
            self.daemon.configure(config)
            self.daemon.ask("reload")
            self.daemon.ask("enable", subsystem=NQN, nsid=stored.DISABLED)
            for nsid, uuid in ((stored.REDIRECTED, self.expected["uuids"]["former"]),
                               (stored.REMOVED, self.expected["uuids"]["removed"]),
                               (stored.DISABLED, disabled["uuid"])):
                self.daemon.await_state(NQN, nsid, "online")
                eventually(f"the UUID of namespace {nsid}",
                           lambda: self.daemon.namespaces()[NQN, nsid]["uuid"] == uuid)

    def test_an_old_fingerprint_still_tells_another_file(self) -> None:
        if stored.first_fingerprint(f"{self.folder}/reserved.img").startswith("path:"):
            self.skipTest(f"the filesystem of {self.folder} keeps no birth times")
        stored.make_disks(self.folder, ("other",))
        (self.folder / "other.img").replace(self.folder / "reserved.img")
        with self.running():
            space = self.daemon.await_state(NQN, stored.RESERVED, "wrong_disk")
            self.assertEqual(space["uuid"], self.expected["status"]["subsystems"][0]["namespaces"][0]["uuid"])


class Comparison(unittest.TestCase):
    RELEASED = {"disks": [{"size": 1, "state": "online"}, {"size": 2, "state": "online"}], "changed": True}

    def breaks(self, **changes: Any) -> list[str]:
        today = {name: value for name, value in (self.RELEASED | changes).items() if value != "dropped"}
        return shapes.breaks({"one": shapes.of_json(self.RELEASED)}, {"one": shapes.of_json(today)})

    def test_additions_pass(self) -> None:
        disks = [{"size": 3, "state": "online", "new": None}, {"size": 4, "state": "novel"}]
        self.assertEqual(self.breaks(disks=disks, new=1), [])
        self.assertEqual(shapes.lost_values(self.RELEASED, self.RELEASED | {"new": 1}), [])

    def test_removals_and_changes_fail(self) -> None:
        online = {"size": 1, "state": "online"}
        changes: list[dict[str, Any]] = [
            {"changed": "dropped"}, {"changed": False}, {"changed": 1.5}, {"disks": []},
            {"disks": [online, {"state": "online"}]}, {"disks": [online, online | {"size": None}]},
            {"disks": [online | {"size": "1"}]}, {"disks": [online | {"state": "up"}]}]
        for change in changes:
            self.assertTrue(self.breaks(**change), change)
            self.assertTrue(shapes.lost_values(self.RELEASED, self.RELEASED | change), change)

    def test_metrics_keep_their_type_and_labels(self) -> None:
        page = '# TYPE up gauge\nup{name="a",state="on"} 1\n'
        released = {"one": shapes.of_metrics(page)}
        for old, new, broken in (('"a"', '"b"', False), ("1\n", "1\nnew 1\n", False),
                                 ("gauge", "counter", True), ("name=", "new=", True),
                                 ("{", '{new="x",', True), ('"on"', '"up"', True)):
            today = {"one": shapes.of_metrics(page.replace(old, new))}
            self.assertEqual(bool(shapes.breaks(released, today)), broken, new)


if __name__ == "__main__":
    unittest.main()
