"""What hosts can do with a volume before `attach`, and after it and `detach`."""

import unittest
from pathlib import Path

from case import IN_USE, KEY, TLS_KEY, Case
from host import HOST, OTHER_HOST, WRITE_PROTECTED, Counter, Disk, Refused
from installation import wait_until


class Attachments(Case):
    def setUp(self):
        super().setUp()
        self.volume = self.server.create("files/a")

    def attach(self, host, *options):
        self.server.ask("volume", "attach", "files/a", host, *options)
        return Disk(self.server, self.volume, host)

    def stored(self):
        with Path(self.volume["path"]).open("rb") as file:
            return file.read(512).rstrip(b"\0").decode()

    def test_only_the_attached_host_connects_and_only_to_that_volume(self):
        self.assert_cannot_connect(self.volume, HOST)
        self.attach(HOST).write("mine")
        self.assertEqual(self.stored(), "mine")
        self.assert_cannot_connect(self.volume, OTHER_HOST)
        self.assert_cannot_connect(self.server.create("files/b"), HOST)

    def test_a_volume_is_shared_only_if_every_host_says_so(self):
        for first, second in (([], ["--shared"]), (["--shared"], [])):
            self.attach(HOST, *first)
            refusal = self.server.refusal("volume", "attach", "files/a", OTHER_HOST, *second, status=IN_USE)
            self.assertIn(HOST, refusal)
            self.assert_cannot_connect(self.volume, OTHER_HOST)
            self.server.ask("volume", "detach", "files/a", HOST)

    def test_of_hosts_that_ask_at_once_one_gets_it(self):
        runs = [self.server.start_ctl("volume", "attach", "files/a", f"{HOST}{n}") for n in range(8)]
        self.assertEqual(sorted(run.wait() for run in runs), [0] + [IN_USE] * 7)
        self.assertEqual(len(self.server.volumes()["files/a"]["hosts"]), 1)

    def test_a_reader_cannot_write_while_writers_come_and_go(self):
        reader = self.attach(HOST, "--shared", "--read-only")
        self.assert_status(WRITE_PROTECTED, reader.write, "forbidden")
        self.attach(OTHER_HOST, "--shared").write("allowed")
        self.assert_status(WRITE_PROTECTED, reader.write, "forbidden")
        self.server.ask("volume", "detach", "files/a", OTHER_HOST)
        self.assert_status(WRITE_PROTECTED, reader.write, "forbidden")
        self.assertEqual(reader.read(), "allowed")

        self.server.ask("volume", "detach", "files/a", HOST)
        self.attach(HOST).write("a writer now")
        self.assertEqual(self.stored(), "a writer now")

    def test_detaching_leaves_other_hosts_and_the_other_volumes_of_the_host(self):
        elsewhere = Disk(self.server, self.server.create("files/b", "--host", HOST))
        self.attach(HOST, "--shared")
        other = self.attach(OTHER_HOST, "--shared")
        self.server.ask("volume", "detach", "files/a", HOST)
        for disk in (elsewhere, other):
            disk.write("goes on")
            self.assertEqual(disk.read(), "goes on")
        self.assert_cannot_connect(self.volume, HOST)

    def test_no_write_lands_once_detach_has_answered(self):
        for whom in [HOST, "--all"] * 5:
            counter = Counter(self, self.attach(HOST))
            wait_until(lambda: counter.acknowledged > 10)
            self.server.ask("volume", "detach", "files/a", whom)
            stored = self.stored()
            wait_until(lambda: counter.failure)
            self.assert_cannot_connect(self.volume, HOST)
            self.assertEqual(self.stored(), stored)
            self.assertIn(int(stored) - counter.acknowledged, (0, 1))

    def test_a_write_that_waits_for_a_snapshot_does_not_land_after_detach(self):
        server = self.server
        disk = self.attach(HOST)
        disk.write("before")
        server.hold_copies()
        snapshot = server.start_ctl("snapshot", "create", "files/a@s")
        server.await_held_copy()
        disk.start_write("too late")
        self.assertEqual(disk.read(), "before")  # so the daemon has the write
        server.ask("volume", "detach", "files/a", HOST)
        server.release_copies()
        server.result_of(snapshot)
        self.assertRaises((OSError, Refused), disk.queue.answer)
        self.assertEqual(self.attach(OTHER_HOST).read(), "before")

    def test_keys_are_required_and_never_shown(self):
        server = self.server
        server.settings["listeners"][0]["tls"] = "optional"
        server.reload()
        probe = ("probe", f"tcp://127.0.0.1:{server.port}", "--nqn", self.volume["subsystem"],
                 "--host-nqn", HOST)
        for option, key in (("--dhchap-key-file", KEY), ("--tls-key-file", TLS_KEY)):
            file = server.folder / "key"
            file.touch(0o600)
            file.write_text(key)
            shown = server.ctl("volume", "attach", "files/a", HOST, option, file)
            server.ctl(*probe, status=1)
            server.ctl(*probe, option, file)
            shown += str(server.volumes()) + server.logs() + next(server.records.iterdir()).read_text()
            self.assertNotIn(key.split(":")[2], shown)
            server.ask("volume", "detach", "files/a", HOST)


if __name__ == "__main__":
    unittest.main()
