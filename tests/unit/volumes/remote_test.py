"""Who may use remote management, and for what."""

import json
import shutil
import socket
import stat
import unittest

from api import Client
from case import BIN, KEY, Case, files_of
from host import HOST
from installation import wait_until
from server import MIB, Server


def is_listening(server):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", server.remote_port)) == 0


class Remote(Case):
    pools = ("files", "other")
    clients = {"k": ["files"], "both": ["files", "other"]}

    def setUp(self):
        super().setUp()
        self.client = Client(self.server, self.server.client_folder("k"))

    def certify(self, *options, status=0):
        return self.server.ask("certificates", "--folder", self.server.certificates, *options, status=status)


class Certificates(Remote):
    def contents(self):
        return {path: path.read_bytes() for path in self.server.certificates.rglob("*.*")}

    def test_they_are_made_once_and_keys_are_private(self):
        before = self.contents()
        self.assertFalse(self.certify("--server", "127.0.0.1", "--client", "k")["changed"])
        self.assertTrue(self.certify("--client", "new", "--dry-run")["changed"])
        self.assertEqual(self.contents(), before)
        keys = [path for path, text in before.items() if b"PRIVATE KEY" in text]
        self.assertEqual([stat.S_IMODE(path.stat().st_mode) for path in keys], [0o600] * 4)

    def test_new_names_need_no_restart_and_lock_no_client_out(self):
        before = self.contents()
        self.certify("--server", "127.0.0.1", "--server", "storage.example", "--client", "new")
        after = self.contents()
        self.assertEqual({path.parent.name for path in after if after[path] != before.get(path)},
                         {"server", "new"})
        with socket.create_connection(("127.0.0.1", self.server.remote_port)) as plain:
            with self.client.context.wrap_socket(plain, server_hostname="storage.example") as secure:
                self.assertIn(("DNS", "storage.example"), secure.getpeercert()["subjectAltName"])
        self.client.ask("pool/list")

    def test_bad_names_and_a_damaged_authority_change_nothing(self):
        before = self.contents()
        for option, name in (("--client", "../x"), ("--server", "https://a:1"), ("--server", "a,DNS:b")):
            self.assertRegex(self.certify(option, name, status=1)["error"]["message"], "name")
        self.assertEqual(self.contents(), before)
        (self.server.certificates / "ca.key").write_text("damaged")
        before = self.contents()
        self.assertRegex(self.certify("--client", "new", status=1)["error"]["message"], "restore them")
        self.assertEqual(self.contents(), before)

    def test_an_authority_that_clients_know_is_never_replaced(self):
        for lost, message in (("ca.crt", "ca.crt is missing"), ("ca.key", "another authority")):
            (self.server.certificates / lost).unlink()
            before = self.contents()
            self.assertRegex(self.certify("--server", "127.0.0.1", status=1)["error"]["message"], message)
            self.assertEqual(self.contents(), before)


class Access(Remote):
    def test_it_is_off_until_it_is_configured(self):
        server = Server(self, BIN, clients={"k": ["files"]})
        remote_management = server.settings.pop("remote_management")
        server.start()
        wait_until(lambda: server.ask("status")["pools"][0]["size"])  # the service has read its settings
        self.assertFalse(is_listening(server))
        server.settings["remote_management"] = remote_management
        server.reload()
        wait_until(lambda: is_listening(server), server.logs)
        Client(server, server.client_folder("k")).ask("pool/list")
        del server.settings["remote_management"]
        server.reload()
        wait_until(lambda: not is_listening(server), server.logs)

    def test_missing_certificates_are_a_problem_of_health(self):
        server = self.server
        shutil.rmtree(server.certificates)
        server.restart_service()
        wait_until(lambda: server.start_ctl("health").wait() == 1, server.logs)
        self.assertIn("run `nvmeofctl certificates`", server.ctl("health", status=1))
        self.assertFalse(is_listening(server))
        self.assertEqual(server.create("files/a")["state"], "online")

    def test_only_a_clients_certificate_from_its_authority_gets_an_answer(self):
        server = self.server
        foreign = server.folder / "foreign"
        server.ctl("certificates", "--folder", foreign, "--server", "127.0.0.1", "--client", "k")
        request = json.dumps({"volume": "files/a", "size": MIB})
        for identity in (None, foreign / "clients/k", server.certificates / "server"):
            self.assertRaises(OSError, Client(server, identity).exchange, "volume/create", request)
        self.assertEqual(files_of(server), {})
        self.assertIn("was refused", server.logs())
        self.assertEqual(self.client.exchange("volume/create", request)[0], 200)

    def test_a_client_has_to_be_listed_and_a_reload_takes_effect_at_once(self):
        server = self.server
        self.certify("--client", "new")
        new = Client(server, server.client_folder("new"))
        self.assertRegex(new.ask("volume/create", 403, volume="files/a", size=MIB), 'no client "new"')
        self.assertEqual(files_of(server), {})
        server.settings["remote_management"]["clients"] = [{"name": "new", "pools": ["other"]}]
        server.reload()
        self.client.ask("pool/list", 403)
        self.assertEqual([pool["name"] for pool in new.ask("pool/list")["pools"]], ["other"])

    def test_silent_connections_do_not_lock_a_client_out(self):
        silent = [self.enterContext(socket.create_connection(("127.0.0.1", self.server.remote_port), 30))
                  for _ in range(600)]
        self.client.ask("volume/create", volume="files/a", size=MIB)
        # The newest has not timed out, so the client did not just wait for that.
        silent[-1].setblocking(False)
        self.assertRaises(BlockingIOError, silent[-1].recv, 1)

    def shake_hands(self, client):
        plain = socket.create_connection(("127.0.0.1", self.server.remote_port), 30)
        return self.enterContext(client.context.wrap_socket(plain, server_hostname="127.0.0.1"))

    def test_a_revoked_client_does_not_lock_a_client_out(self):
        self.certify("--client", "revoked")
        revoked = Client(self.server, self.server.client_folder("revoked"))
        silent = [self.shake_hands(revoked) for _ in range(300)]
        self.client.ask("pool/list")
        self.assertEqual(silent[0].recv(100), b"", "it was not closed, but answered for being late")

    def test_a_late_handshake_or_request_is_ended(self):
        stranger = self.enterContext(socket.create_connection(("127.0.0.1", self.server.remote_port), 30))
        slow = self.shake_hands(self.client)
        slow.sendall(b"POST /v1/pool/list HTTP/1.1\r\n")
        self.assertEqual(stranger.recv(100), b"")
        self.assertRegex(slow.recv(100), b"^HTTP/1.1 400 ")

    def test_only_json_is_posted_and_only_to_its_operations(self):
        for operation in ("", "pool", "pool_list", "pool/list/", "../v1/pool/list", "status", "serve/volume"):
            self.assertEqual(self.client.exchange(operation, "{}")[0], 404, operation)
        for method in ("GET", "PUT", "DELETE"):
            self.assertEqual(self.client.exchange("pool/list", "{}", method)[0], 405)
        for body in ("{", "[]", "null", b'{"\xff": 1}', '{"a":' * 5000):
            self.assertEqual(self.client.exchange("pool/list", body)[0], 400)
        self.assertEqual(self.client.exchange("pool/list", "")[0], 200)


class Confinement(Remote):
    def test_the_pools_of_others_look_absent(self):
        server, ask = self.server, self.client.ask
        for name in ("files/a", "other/a"):
            server.create(name, "--host", HOST)
            server.ask("snapshot", "create", f"{name}@s")
        before = files_of(server)

        def refusals(pool):
            volume = f"{pool}/a"
            return {ask(operation, 404, **arguments).replace(pool, "POOL") for operation, arguments in (
                ("volume/list", {"pool": pool}), ("snapshot/list", {"pool": pool}),
                ("volume/create", {"volume": f"{pool}/b", "size": MIB}),
                ("volume/resize", {"volume": volume, "size": "8MiB"}),
                ("volume/attach", {"volume": volume, "host": HOST}),
                ("volume/detach", {"volume": volume, "all": True}),
                ("volume/delete", {"volume": volume}),
                ("snapshot/create", {"snapshots": ["files/a@t", f"{volume}@t"]}),
                ("snapshot/delete", {"snapshot": f"{volume}@s"}),
                ("volume/create", {"volume": "files/b", "from": volume}),
                ("volume/create", {"volume": "files/b", "from": f"{volume}@s"}))}

        for pool in ("other", "absent"):
            self.assertEqual(refusals(pool), {'not_found: there is no pool "POOL"'})
        self.assertEqual(files_of(server), before)

        self.assertEqual([pool["name"] for pool in ask("pool/list")["pools"]], ["files"])
        both = Client(server, server.client_folder("both"))
        for noun in ("volume", "snapshot"):
            self.assertEqual(len(both.ask(f"{noun}/list")[noun + "s"]), 2)
            page = ask(f"{noun}/list", limit=1)
            self.assertEqual(([each["pool"] for each in page[noun + "s"]], page["next"]), (["files"], None))
            for arguments in ({"volume": "other/a"}, {"after": "files/z"}):
                self.assertEqual(ask(f"{noun}/list", **arguments)[noun + "s"], [])

    def test_the_server_reads_no_file_that_a_client_names(self):
        file = self.server.folder / "key"
        file.touch(0o600)
        file.write_text(KEY)
        self.server.create("files/a")
        before = files_of(self.server)
        for name in ("dhchap_key", "dhchap_ctrl_key", "tls_key"):
            for value in (str(file), f"@{file}", {"file": str(file)}):
                request = {"volume": "files/a", "host": HOST, name: value}
                self.assertIn(name, self.client.ask_wrongly("volume/attach", request))
        for source in (str(file), "files/../../key"):
            self.client.ask_wrongly("volume/create", {"volume": "files/b", "from": source})
        self.assertEqual(files_of(self.server), before)

    def test_failures_do_not_reveal_paths(self):
        """The client looks for a path in every reply."""
        server, ask = self.server, self.client.ask
        server.create("files/a")
        server.pool_folder().rename(server.folder / "unmounted")
        server.restart_daemon()
        self.assertIn(str(server.folder), server.volumes()["files/a"]["problem"])
        self.assertIsNotNone(ask("volume/list")["volumes"][0]["problem"])
        self.assertIsNotNone(ask("pool/list")["pools"][0]["problem"])
        ask("volume/create", 500, volume="files/b", size=MIB)
        ask("snapshot/create", 500, snapshots=["files/a@s"])
        ask("volume/delete", 500, volume="files/a")


if __name__ == "__main__":
    unittest.main()
