"""SIGKILL at every step of each operation, and during many at once."""

import itertools
import signal
import unittest

from case import UNREACHABLE, Case, leftovers_of
from host import HOST, OTHER_HOST, Disk
from installation import wait_until
from server import MIB


class EveryStep(Case):
    def outline(self):
        """For each volume and snapshot: its state, MiB and hosts."""
        return {name.removeprefix("files/"):
                (each["state"], each["size"] // MIB,
                 *((host["nqn"], host["read_only"], host["shared"]) for host in each.get("hosts", [])))
                for name, each in (self.server.volumes() | self.server.snapshots()).items()}

    def prepare(self, commands):
        """Makes the volume a, with data, and runs the commands."""
        made = self.server.request("volume_create", volume="files/a", size=4 * MIB, host=HOST)
        Disk(self.server, made["volume"]).write("data")
        for command in commands:
            self.server.ask(*command.split())

    def remove_all(self):
        for name in self.server.snapshots():
            self.server.request("snapshot_delete", snapshot=name)
        for name in self.server.volumes():
            self.server.request("volume_detach", volume=name, all=True)
            self.server.request("volume_delete", volume=name)

    def check_served(self):
        for name, volume in self.server.volumes().items():
            if volume["hosts"]:
                disk = Disk(self.server, volume, volume["hosts"][0]["nqn"])
                blank = name != "files/a" and not volume["source"]
                self.assertEqual((disk.size(), disk.read()), (volume["size"], "" if blank else "data"))

    def kill_at_every_step(self, command, changes, after=(), halfway=None):
        """`changes` are those to the outline, with None for a removal.

        `halfway` is the one other outline that is allowed, for a command that is two operations.
        """
        server = self.server
        seen = set()
        for step in itertools.count(1):
            self.prepare(after)
            before = self.outline()
            wanted = {name: value for name, value in (before | changes).items() if value}
            allowed = [before, wanted, before | (halfway or {})]
            words = command.split()

            server.cancel("steps")
            server.order("kill-at", str(step))
            process = server.start_ctl(*words)
            process.wait()
            server.cancel("kill-at")
            steps = (server.faults / "steps").read_text().split()
            if len(steps) < step:
                server.result_of(process)
                self.assertEqual(self.outline(), wanted)
                break
            server.result_of(process, UNREACHABLE)
            self.assertEqual(server.service.end(), -signal.SIGKILL)
            server.start_service()

            def recovered():
                outline = self.outline()
                return outline in allowed and not leftovers_of(server) and [allowed.index(outline)]

            seen.update(wait_until(
                recovered, lambda: f"recovery from {steps}: {self.outline()}, {leftovers_of(server)}"))
            server.ask(*words)
            self.assertEqual(self.outline(), wanted, steps)
            self.check_served()
            self.remove_all()
        self.assertLessEqual({0, 1}, seen, "the kills have to leave it both undone and done")
        self.assert_tidy()


ALONE = (HOST, False, False)


class Creating(EveryStep):
    def test_a_blank_volume_with_a_host(self):
        self.kill_at_every_step(f"volume create files/b --size 2MiB --host {HOST}",
                                {"b": ("online", 2, ALONE)}, halfway={"b": ("online", 2)})

    def test_a_clone_of_a_snapshot(self):
        self.kill_at_every_step(f"volume create files/b --from files/a@s --size 8MiB --host {HOST}",
                                {"b": ("online", 8, ALONE)}, after=["snapshot create files/a@s"],
                                halfway={"b": ("online", 8)})


class Pausing(EveryStep):
    def test_a_clone_of_a_volume(self):
        self.kill_at_every_step(f"volume create files/b --from files/a --host {HOST}",
                                {"b": ("online", 4, ALONE)}, halfway={"b": ("online", 4)})

    def test_snapshots_of_two_volumes(self):
        self.kill_at_every_step("snapshot create files/a@s files/b@s",
                                {"a@s": ("ready", 4), "b@s": ("ready", 2)},
                                after=["volume create files/b --size 2MiB"])


class Changing(EveryStep):
    def test_resize(self):
        self.kill_at_every_step("volume resize files/a 8MiB", {"a": ("online", 8, ALONE)})

    def test_attach(self):
        self.kill_at_every_step(f"volume attach files/a {OTHER_HOST} --read-only --shared",
                                {"a": ("online", 4, (OTHER_HOST, True, True))},
                                after=["volume detach files/a --all"])

    def test_detach(self):
        self.kill_at_every_step(f"volume detach files/a {HOST}", {"a": ("online", 4)})

    def test_delete(self):
        self.kill_at_every_step("volume delete files/a", {"a": None},
                                after=["volume detach files/a --all", "snapshot create files/a@s"])

    def test_delete_a_snapshot(self):
        self.kill_at_every_step("snapshot delete files/a@s", {"a@s": None},
                                after=["snapshot create files/a@s"])


class ManyAtOnce(Case):
    def start_creations(self):
        return [self.server.start_ctl("volume", "create", f"files/{n}", "--size", "1MiB", "--host", HOST)
                for n in range(100)]

    def kill_both(self):
        self.server.manager.end(signal.SIGKILL)
        self.server.service.end(signal.SIGKILL)

    def check_survive(self, acknowledged):
        self.server.start()
        wait_until(lambda: not leftovers_of(self.server), lambda: leftovers_of(self.server))
        volumes = self.server.volumes()
        self.assertEqual([volumes.get(each["id"]) for each in acknowledged], acknowledged)
        self.assertEqual(Disk(self.server, acknowledged[-1]).size(), MIB)

    def test_a_hundred_creations_survive(self):
        made = [self.server.result_of(run)["volume"] for run in self.start_creations()]
        self.kill_both()
        self.check_survive(made)

    def test_those_that_were_acknowledged_survive_a_kill_among_them(self):
        server = self.server
        # A copy holds the pool until all have been started.
        server.create("files/first")
        server.ask("snapshot", "create", "files/first@s")
        server.hold_copies()
        server.start_ctl("volume", "create", "files/clone", "--from", "files/first@s")
        server.await_held_copy()
        runs = self.start_creations()
        server.release_copies()
        wait_until(lambda: any(run.poll() == 0 for run in runs), server.logs)
        self.kill_both()
        self.check_survive([server.result_of(run)["volume"] for run in runs if run.wait() == 0])
        for run in self.start_creations():
            server.result_of(run)
        self.assertEqual(len(server.volumes()), 102)


if __name__ == "__main__":
    unittest.main()
