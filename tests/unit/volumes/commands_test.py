"""The commands `volume`, `snapshot` and `pool` of nvmeofctl."""

import unittest

from case import IN_USE, UNREACHABLE, USAGE, Case, files_of
from host import HOST, OTHER_HOST, OUT_OF_RANGE, Disk
from server import MIB

LIFE = [("volume", "create", "files/a", "--size", "4MiB"),
        ("volume", "attach", "files/a", HOST),
        ("volume", "resize", "files/a", "8MiB"),
        ("snapshot", "create", "files/a@s"),
        ("volume", "create", "files/b", "--from", "files/a@s", "--host", HOST),
        ("volume", "create", "files/c", "--from", "files/a"),
        ("snapshot", "create", "files/b@t", "files/c@t"),
        ("volume", "detach", "files/a", HOST),
        ("volume", "detach", "files/b", "--all"),
        *(("snapshot", "delete", f"files/{name}") for name in ("a@s", "b@t", "c@t")),
        *(("volume", "delete", f"files/{name}") for name in "abc")]


class Commands(Case):
    pools = ("files", "other")

    def test_each_change_has_a_dry_run_and_can_be_repeated(self):
        server = self.server
        for command in LIFE:
            before = files_of(server)
            forecast = server.ask(*command, "--dry-run")
            self.assertEqual((forecast["changed"], len(forecast["effects"])), (True, 1), command)
            self.assertEqual(files_of(server), before, command)

            first = server.ask(*command)
            after = files_of(server)
            self.assertTrue(first["changed"], command)
            self.assertNotEqual(after, before, command)
            self.assertEqual(server.ask(*command), first | {"changed": False})
            self.assertEqual(server.ask(*command, "--dry-run")["effects"], [], command)
            self.assertRegex(server.ctl(*command), "^Nothing changed")
            self.assertEqual(files_of(server), after, command)
        self.assertEqual(list(files_of(server)), [server.pool_folder() / ".nvmeofd-pool"])

    def test_people_get_tables_and_the_line_to_connect_with(self):
        server = self.server
        self.assertEqual(server.ctl("volume", "list"), "There is no volume.\n")
        self.assertEqual(server.ctl("snapshot", "list"), "There is no snapshot.\n")
        output = server.ctl("volume", "create", "files/a", "--size", "4MiB", "--host", HOST, "--read-only")
        self.assertRegex(output, f"(?s)^Done.*nvme connect.*{server.volumes()['files/a']['subsystem']}")
        server.ctl("snapshot", "create", "files/a@s")
        self.assertRegex(server.ctl("volume", "list"), rf"files/a +online +4 MiB.*\n.*{HOST}, read-only")
        self.assertRegex(server.ctl("snapshot", "list"), r"files/a@s +ready +4 MiB +\d{4}-")
        self.assertRegex(server.ctl("pool", "list"), r"files +directory +100 GiB .* 4 MiB +200 GiB +1 +1\n")

    def test_lists_are_narrowed_to_a_pool_or_a_volume(self):
        for name in ("files/a", "files/b", "other/a"):
            self.server.create(name)
        self.server.ask("snapshot", "create", "files/a@s", "files/b@s", "other/a@s")
        for noun, suffix in (("volume", ""), ("snapshot", "@s")):
            for where, names in (("files", ["files/a", "files/b"]), ("other/a", ["other/a"]),
                                 ("other/b", [])):
                found = self.server.ask(noun, "list", where)[noun + "s"]
                self.assertEqual([each["id"] for each in found], [name + suffix for name in names])

    def test_refusals_change_nothing_and_dry_runs_foresee_them(self):
        server = self.server
        server.create("files/a", "--host", HOST)
        server.create("files/b")
        server.ask("snapshot", "create", "files/a@s")
        before = files_of(server)
        for command, status, message in (
                ("volume create absent/a --size 4MiB", 1, "not_found: there is no pool"),
                ("volume create files/a --size 8MiB", 1, "exists: .*a size of 4 MiB"),
                ("volume create files/a --size 4MiB --block-size 4096", 1, "exists: .*blocks of"),
                ("volume create files/a --from files/b", 1, "exists: .*no source"),
                ("volume create files/c", USAGE, "size"),
                ("volume create files/c --size 10", USAGE, "give a unit"),
                ("volume create files/c --from files/absent", 1, "not_found"),
                ("volume create files/c --from files/a@absent", 1, "not_found"),
                ("volume create files/c --from files/a --size 1MiB", 1, "out_of_range: .*smaller"),
                ("volume create files/c --from files/a --block-size 4096", 1, "unsupported"),
                ("volume create other/c --from files/a", 1, "unsupported: .*pool of its source"),
                ("volume resize files/a 2MiB", 1, "out_of_range: .*never shrunk"),
                ("volume resize files/absent 8MiB", 1, "not_found"),
                ("volume delete files/a", IN_USE, "in_use: .*detach it first"),
                ("volume delete files/a@s", USAGE, "not a snapshot"),
                (f"volume attach files/absent {HOST}", 1, "not_found"),
                (f"volume attach files/a {OTHER_HOST}", IN_USE, f"in_use: .*{HOST}"),
                (f"volume attach files/a {HOST} --read-only", 1, "exists: .*other terms"),
                (f"volume detach files/absent {HOST}", 1, "not_found"),
                ("snapshot create files/b@s files/absent@s", 1, "not_found"),
                ("snapshot create files/b@s files/a@s", 1, "exists: .*not cut together"),
                ("snapshot create files/b@s files/b@t", USAGE, "twice"),
                ("snapshot delete files/b", USAGE, "expected a snapshot")):
            for options in (["--dry-run"], []):
                with self.subTest(command, options=options):
                    ask = server.ctl if status == USAGE else server.refusal
                    self.assertRegex(ask(*command.split(), *options, status=status), message)
                    self.assertEqual(files_of(server), before)

    def test_bad_names_are_refused(self):
        server = self.server
        server.create("files/a")
        before = files_of(server)
        for name in ("", ".", "..", "../a", "a/b", "-a", ".a", "a b", "a;b", "$(a)", "`a`", "a*", "a\n", "é",
                     "a" * 64):
            for command in (("volume", "create", f"files/{name}", "--size", "4MiB"),
                            ("volume", "create", "files/b", "--from", f"files/{name}"),
                            ("volume", "delete", f"files/{name}"),
                            ("snapshot", "create", f"files/a@{name}")):
                self.assertRegex(server.ctl(*command, status=USAGE), "expected a name of 1 to 63")
        self.assertRegex(server.ctl("volume", "delete", "files/dhhc-1", status=USAGE), "as a key begins")
        self.assertRegex(server.ctl("volume", "delete", "a", status=USAGE), "POOL/NAME")
        self.assertRegex(server.ctl("volume", "delete", "../a", status=USAGE), "a pool's name")
        self.assertEqual(files_of(server), before)

    def test_the_longest_names_that_differ_only_at_the_end_are_kept_apart(self):
        names = [f"files/{'a' * 62}{last}" for last in "._A"]
        for name in names:
            Disk(self.server, self.server.create(name, "--host", HOST)).write(name)
        self.server.ask("snapshot", "create", *(f"{name}@{'s' * 63}" for name in names))
        for index, name in enumerate(names):
            clone = self.server.clone(f"files/{index}", f"{name}@{'s' * 63}", "--host", HOST)
            self.assertEqual(Disk(self.server, clone).read(), name)

    def test_sizes_are_rounded_up_and_blocks_are_as_asked(self):
        for _ in range(2):
            volume = self.server.create("files/a", "--block-size", 4096, "--host", HOST, size="1500KiB")
        self.assertEqual((volume["size"], volume["block_size"]), (2 * MIB, 4096))
        self.assertEqual(Disk(self.server, volume).size(), 2 * MIB)
        self.assertFalse(self.server.ask("volume", "resize", "files/a", "1500KiB")["changed"])
        self.assertEqual(self.server.clone("files/b", "files/a")["block_size"], 4096)

    def test_a_connected_host_has_the_new_size_once_resize_answers(self):
        disk = Disk(self.server, self.server.create("files/a", "--host", HOST))
        disk.write("kept")
        beyond = 4 * MIB // disk.block_size
        self.assert_status(OUT_OF_RANGE, disk.read, beyond)
        self.server.ask("volume", "resize", "files/a", "8MiB")
        self.assertEqual((disk.size(), disk.read(), disk.read(beyond)), (8 * MIB, "kept", ""))

    def test_a_name_that_is_used_again_has_zeroes_and_another_identity(self):
        old = self.server.create("files/a", "--host", HOST)
        Disk(self.server, old).write("secret")
        self.server.ask("volume", "detach", "files/a", HOST)
        self.server.ask("volume", "delete", "files/a")
        new = self.server.create("files/a", "--host", HOST)
        self.assertEqual(Disk(self.server, new).read(), "")
        for key in ("uuid", "subsystem"):
            self.assertNotEqual(new[key], old[key])
        self.assert_tidy()

    def test_a_program_that_is_not_running_is_named(self):
        self.server.manager.end()
        self.assertRegex(self.server.refusal("pool", "list", status=UNREACHABLE), "nvmeofd does not answer")
        self.server.manager.start()
        self.server.service.end()
        self.assertRegex(self.server.refusal("pool", "list", status=UNREACHABLE), "volume")

    def test_other_commands_cannot_change_what_a_volume_is(self):
        server = self.server
        volume = server.create("files/a")
        nqn = volume["subsystem"]
        before = files_of(server)
        for command in (("unexport", volume["path"]), ("unexport", nqn, 1, "--force"),
                        ("allow", nqn, "--any-host"),
                        ("set", "subsystem", nqn, "allow_any_host=true"),
                        ("set", "subsystem", nqn, "volume=files/b"),
                        ("set", "subsystem", nqn, "--clear", "volume"),
                        ("set", "disk", nqn, 1, "size=8MiB"),
                        ("set", "disk", nqn, 1, "uuid=00000000-0000-4000-8000-000000000001"),
                        ("export", server.folder / "more.img", "--size", "4MiB", "--subsystem", nqn)):
            with self.subTest(command):
                self.assertRegex(server.refusal(*command).replace(nqn, ""), "volume")
                self.assertEqual(files_of(server), before)

    def test_a_limit_that_is_set_outlasts_changes_to_the_volume(self):
        server = self.server
        server.ask("set", "disk", server.create("files/a")["subsystem"], 1, "qos.iops=5000")
        server.ask("volume", "attach", "files/a", HOST, "--read-only")
        server.ask("volume", "resize", "files/a", "8MiB")
        server.ask("volume", "detach", "files/a", HOST)
        self.assertEqual(server.ask("status")["subsystems"][0]["namespaces"][0]["qos"]["iops"], 5000)


if __name__ == "__main__":
    unittest.main()
