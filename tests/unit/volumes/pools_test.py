"""A directory pool: its space, its folder, and what the daemon shows of it."""

import http.client
import subprocess
import unittest

from case import Case, files_of
from host import HOST, Disk
from installation import wait_until
from server import GIB, MIB, free_ports


class Pools(Case):
    def pool(self):
        return self.server.ask("pool", "list")["pools"][0]

    def metrics(self):
        connection = http.client.HTTPConnection("127.0.0.1", self.server.settings["metrics"]["port"])
        self.addCleanup(connection.close)
        connection.request("GET", "/metrics")
        lines = connection.getresponse().read().decode().splitlines()
        return {line.split("{")[0].removeprefix("nvmeofd_pool_"): float(line.split()[-1])
                for line in lines if '{pool="files"}' in line}

    def test_its_size_is_that_of_its_filesystem(self):
        self.server.cancel("space")
        size = self.pool()["size"]
        columns = subprocess.check_output(["df", "-B1", "--output=used,avail", self.server.pool_folder()])
        self.assertAlmostEqual(size / sum(map(int, columns.split()[-2:])), 1, places=1)

    def test_overcommit_has_a_limit(self):
        server = self.server
        server.set_space(100 * MIB, 0)
        self.assertRegex(server.refusal("volume", "create", "files/a", "--size", "201MiB"), "^out_of_range")
        server.create("files/a", size="150MiB")
        server.create("files/b", size="50MiB")
        for command in ("volume create files/c --size 1MiB", "volume create files/c --from files/b",
                        "volume resize files/b 51MiB"):
            self.assertRegex(server.refusal(*command.split()), "^pool_full: .*max_provisioned_percent")
        self.assertEqual([self.pool()[key] for key in ("provisioned", "max_provisioned")], [200 * MIB] * 2)
        server.settings["pools"][0]["max_provisioned_percent"] = 201
        server.reload()
        self.assertEqual(server.create("files/c", size="1MiB")["state"], "online")
        self.assert_tidy()

    def test_creations_at_once_cannot_pass_the_limit_together(self):
        self.server.set_space(100 * MIB, 0)
        runs = [self.server.start_ctl("volume", "create", f"files/{n}", "--size", "50MiB") for n in range(12)]
        self.assertEqual(sorted(run.wait() for run in runs), [0] * 4 + [1] * 8)
        self.assert_tidy()

    def test_a_full_pool_makes_nothing_but_can_be_emptied(self):
        server = self.server
        server.create("files/a")
        server.ask("snapshot", "create", "files/a@s")
        server.set_space(GIB, GIB - MIB)
        before = files_of(server)
        for command in ("volume create files/b --size 1MiB", "volume create files/b --from files/a@s",
                        "volume resize files/a 8MiB", "snapshot create files/a@t"):
            self.assertRegex(server.refusal(*command.split()), '^pool_full: pool "files": it is full')
        self.assertEqual(files_of(server), before)
        for command in ("volume create files/a --size 4MiB", "snapshot create files/a@s"):
            self.assertFalse(server.ask(*command.split())["changed"])
        for command in (f"volume attach files/a {HOST}", "volume detach files/a --all",
                        "snapshot delete files/a@s", "volume delete files/a"):
            self.assertTrue(server.ask(*command.split())["changed"])

    def test_without_reflinks_only_copies_are_refused(self):
        server = self.server
        server.order("no-reflinks")
        server.restart_service()
        server.create("files/a")
        for command in ("snapshot create files/a@s", "volume create files/b --from files/a"):
            self.assertRegex(server.refusal(*command.split()), "^unsupported: .*no reflinks")
        self.assertIs(self.pool()["can_snapshot"], False)
        self.assertEqual(list(server.volumes()), ["files/a"])
        self.assert_tidy()

    def test_files_that_it_did_not_make_are_left_alone(self):
        server = self.server
        foreign = [server.pool_folder() / name for name in ("a", "a.img", "nvmeofd.a.0123456789abcdef.img")]
        for path in foreign:
            path.write_text("precious")
        self.assertFalse(server.ask("volume", "delete", "files/a")["changed"])
        self.assertEqual(Disk(server, server.create("files/a", "--host", HOST)).read(), "")
        server.restart_service()
        server.ask("volume", "detach", "files/a", "--all")
        server.ask("volume", "delete", "files/a")
        self.assertEqual([path.read_text() for path in foreign], ["precious"] * 3)
        self.assertEqual(server.volumes(), {})

    def test_an_empty_mount_point_is_not_taken_for_the_pool(self):
        server = self.server
        server.create("files/a")
        server.ask("snapshot", "create", "files/a@s")
        folder = server.pool_folder()
        away = folder.rename(server.folder / "unmounted")
        folder.mkdir()
        for command in ("volume create files/b --size 4MiB", "snapshot create files/a@t",
                        "snapshot delete files/a@s", "volume delete files/a"):
            self.assertRegex(server.refusal(*command.split()), "mount its filesystem")
        self.assertRegex(self.pool()["problem"], "mount its filesystem")
        self.assertEqual(list(folder.iterdir()), [])

        away.rename(folder)
        self.assertTrue(server.ask("snapshot", "delete", "files/a@s")["changed"])
        self.assertTrue(server.ask("volume", "delete", "files/a")["changed"])
        self.assert_tidy()

    def test_a_pool_that_was_pointed_elsewhere_deletes_nothing(self):
        server = self.server
        server.create("files/a")
        (server.folder / "elsewhere").mkdir()
        server.settings["pools"][0]["path"] = str(server.folder / "elsewhere")
        server.reload()
        before = files_of(server)
        self.assertRegex(server.refusal("volume", "delete", "files/a"), "change the pool back")
        self.assertEqual(files_of(server), before)

    def test_status_metrics_and_health_show_it(self):
        server = self.server
        server.settings["metrics"] = {"address": "127.0.0.1", "port": free_ports(1)[0]}
        server.reload()
        server.set_space(GIB, 5 * MIB)
        server.create("files/a")
        server.ask("snapshot", "create", "files/a@s")
        wanted = {"ready": 1, "size_bytes": GIB, "used_bytes": 5 * MIB, "provisioned_bytes": 4 * MIB,
                  "provisioned_limit_bytes": 2 * GIB, "volumes": 1, "snapshots": 1}
        wait_until(lambda: self.metrics() == wanted, self.metrics)
        self.assertRegex(server.ctl("status"), r"(?s)Volume files/a.*files +directory +1 GiB +5 MiB +4 MiB")
        self.assertTrue(server.ask("health")["healthy"])

        server.set_space(GIB, GIB)
        self.assertRegex(self.pool()["problem"], "it is full")
        wait_until(lambda: self.metrics()["ready"] == 0, self.metrics)
        self.assertRegex(server.ctl("health", status=1), 'pool "files": it is full')


if __name__ == "__main__":
    unittest.main()
