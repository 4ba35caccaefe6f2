"""volumes/openapi.json says all that the server does, and nothing else."""

import re
import unittest

from api import DOCUMENT, OPERATIONS, SOURCE, Client, resolved, schema_of
from case import KEY, TLS_KEY, Case, files_of
from host import HOST, OTHER_HOST, Disk
from jsonschema import Draft202012Validator
from server import GIB, MIB

PROTOCOL = (SOURCE / "volumes/protocol.cpp").read_text()
ARGUMENTS = {name: resolved(schema_of(each["requestBody"]))["properties"]
             for name, each in OPERATIONS.items()}
VALID = {"pool/list": {}, "volume/list": {}, "snapshot/list": {},
         "volume/create": {"volume": "files/a", "size": MIB, "host": HOST},
         "volume/resize": {"volume": "files/a", "size": MIB},
         "volume/delete": {"volume": "files/a"},
         "volume/attach": {"volume": "files/a", "host": HOST},
         "volume/detach": {"volume": "files/a", "host": HOST},
         "snapshot/create": {"snapshots": ["files/a@s"]},
         "snapshot/delete": {"snapshot": "files/a@s"}}


class File(unittest.TestCase):
    def test_its_schemas_are_well_formed(self):
        validator = Draft202012Validator(Draft202012Validator.META_SCHEMA)
        for schema in (*DOCUMENT["components"]["schemas"].values(),
                       *map(schema_of, DOCUMENT["components"]["responses"].values())):
            self.assertEqual(list(validator.iter_errors(schema)), [])

    def test_it_has_every_command_of_the_server(self):
        commands = re.findall(r'\{"(\w+)", &Request::', PROTOCOL)
        self.assertCountEqual(commands, [name.replace("/", "_") for name in OPERATIONS])
        self.assertCountEqual(commands, [each["operationId"] for each in OPERATIONS.values()])

    def test_it_has_every_argument_that_the_server_reads(self):
        read = re.findall(r'(?:arguments_\.\w+|\bflag)\("(\w+)"', PROTOCOL)
        self.assertIn("max_size", read)
        self.assertLessEqual(set(read), set().union(*ARGUMENTS.values()))


class Exchanges(Case):
    clients = {"k": ["files"]}

    def setUp(self):
        super().setUp()
        self.client = Client(self.server, self.server.client_folder("k"))

    def change(self, operation, **arguments):
        before = files_of(self.server)
        self.assertTrue(self.client.ask(operation, dry_run=True, **arguments)["changed"])
        self.assertEqual(files_of(self.server), before)
        result = self.client.ask(operation, **arguments)
        self.assertTrue(result["changed"])
        self.assertEqual(self.client.ask(operation, **arguments), result | {"changed": False})
        return result

    def listed(self, noun, **arguments):
        page = self.client.ask(f"{noun}/list", **arguments)
        return [each["id"] for each in page[noun + "s"]], page["next"]

    def test_every_operation_works_with_every_argument(self):
        self.server.settings["listeners"][0]["tls"] = "optional"
        self.server.reload()
        terms = {"read_only": True, "shared": True, "dhchap_key": KEY, "tls_key": TLS_KEY,
                 "dhchap_ctrl_key": "DHHC-1:00:AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAACtVQoZ:",
                 "tls_derivation": "compat"}
        shown = {"read_only": True, "shared": True, "authentication": "mutual", "tls": True}
        made = self.change("volume/create", volume="files/a", size=MIB + 1, max_size="3MiB", block_size=4096,
                           label="claim", host=HOST, **terms)["volume"]
        self.assertEqual((made["size"], made["block_size"], made["label"]), (2 * MIB, 4096, "claim"))
        attached = self.change("volume/attach", volume="files/a", host=OTHER_HOST, label="node", **terms)
        self.assertEqual(attached["volume"]["hosts"],
                         [shown | {"nqn": HOST, "label": None}, shown | {"nqn": OTHER_HOST, "label": "node"}])
        self.change("volume/detach", volume="files/a", host=HOST)
        self.change("volume/detach", volume="files/a", all=True)
        grown = self.change("volume/resize", volume="files/a", size="4MiB", max_size="5MiB")["volume"]
        self.assertEqual(grown["size"], 4 * MIB)
        clone = self.change("volume/create", volume="files/b", from_="files/a", host=HOST)["volume"]
        self.assertEqual(Disk(self.server, clone).size(), 4 * MIB)
        self.change("snapshot/create", snapshots=["files/a@a", "files/b@b"])

        for noun, first, second in (("volume", "files/a", "files/b"), ("snapshot", "files/a@a", "files/b@b")):
            self.assertEqual(self.listed(noun, pool="files", limit=1), ([first], first))
            for arguments in ({"after": first, "limit": 1}, {"volume": "files/b"}, {"name": "b"}):
                self.assertEqual(self.listed(noun, **arguments), ([second], None))
        self.change("snapshot/delete", snapshot="files/a@a")
        self.change("volume/delete", volume="files/a")
        pool, = self.client.ask("pool/list")["pools"]
        self.assertEqual((pool["volumes"], pool["snapshots"]), (1, 1))
        self.assertEqual(self.client.accepted, {name: set(each) for name, each in ARGUMENTS.items()})

    def test_every_status_occurs(self):
        server, ask = self.server, self.client.ask
        ask("volume/create", volume="files/a", size=MIB, host=HOST)
        self.client.ask_wrongly("volume/create", {})
        self.assertRegex(ask("volume/resize", 404, volume="files/b", size=MIB), "^not_found")
        self.assertRegex(ask("volume/create", 409, volume="files/a", size=GIB), "^exists")
        self.assertRegex(ask("volume/delete", 409, volume="files/a"), "^in_use")
        self.assertRegex(ask("volume/create", 422, volume="files/b", size=1, max_size=2), "^out_of_range")
        self.assertRegex(ask("volume/create", 422, volume="files/b", size=(1 << 60) + 1), "^out_of_range")
        self.assertEqual(self.client.exchange("pool/list", " " * 65537)[0], 413)
        plain = {"Content-Type": "text/plain"}
        self.assertEqual(self.client.exchange("pool/list", "{}", headers=plain)[0], 415)

        server.hold_copies()
        snapshot = server.start_ctl("snapshot", "create", "files/a@s")
        server.await_held_copy()
        self.assertRegex(ask("snapshot/delete", 409, snapshot="files/a@s"), "^busy")
        self.assertEqual(ask("snapshot/list")["snapshots"][0]["state"], "creating")
        server.release_copies()
        server.result_of(snapshot)

        server.set_space(GIB, GIB)
        self.assertRegex(ask("snapshot/create", 507, snapshots=["files/a@t"]), "^pool_full")
        (server.pool_folder() / ".nvmeofd-pool").unlink()
        self.assertRegex(ask("volume/create", 500, volume="files/b", size=MIB), "^failed")
        server.settings["remote_management"]["clients"][0]["name"] = "another"
        server.reload()
        self.assertRegex(ask("pool/list", 403), "^forbidden")
        server.manager.end()
        self.assertRegex(ask("pool/list", 503), "^unreachable")
        described = {status for each in OPERATIONS.values() for status in each["responses"]}
        self.assertEqual(self.client.statuses, described)

    def test_each_operation_refuses_the_arguments_that_it_does_not_list(self):
        known = set().union(*ARGUMENTS.values())
        for operation, own in ARGUMENTS.items():
            for name in (known | {"path", "disk", "subsystem", "command", "dhchap_key_file"}) - set(own):
                message = self.client.ask_wrongly(operation, VALID[operation] | {name: "x"})
                self.assertEqual(message, f'unknown argument "{name}"')
        self.assertEqual(files_of(self.server), {})

    def test_each_argument_refuses_a_value_of_another_kind(self):
        for operation, own in ARGUMENTS.items():
            for name in own:
                self.assertIn(name, self.client.ask_wrongly(operation, VALID[operation] | {name: 0.5}))
        self.assertEqual(files_of(self.server), {})

    def test_required_arguments_are_required(self):
        for operation, arguments in VALID.items():
            for name in arguments:
                if (operation, name) != ("volume/create", "host"):
                    rest = {key: value for key, value in arguments.items() if key != name}
                    self.assertIn(name, self.client.ask_wrongly(operation, rest))
        self.client.ask_wrongly("volume/detach", VALID["volume/detach"] | {"all": True})
        self.client.ask_wrongly("volume/create", {"volume": "files/a", "size": MIB, "read_only": True})
        for operation in ("volume/create", "volume/attach"):
            for alone in ({"dhchap_ctrl_key": KEY}, {"tls_derivation": "compat"}):
                self.assertIn("key too", self.client.ask_wrongly(operation, VALID[operation] | alone))
        self.assertEqual(files_of(self.server), {})

    def test_limits_are_where_it_says(self):
        ask, wrongly = self.client.ask, self.client.ask_wrongly
        create = VALID["volume/create"]
        ask("volume/create", volume="files/" + "a" * 63, size=1, label="x" * 256, host="n" * 223)
        for excess in ({"volume": "files/" + "a" * 64}, {"volume": "f" * 33 + "/a"}, {"label": "x" * 257},
                       {"label": ""}, {"host": "n" * 224}, {"size": 0}, {"block_size": 1024}):
            self.assertIn(*excess, wrongly("volume/create", create | excess))
        ask("volume/list", limit=1000)
        for limit in (0, 1001):
            wrongly("volume/list", {"limit": limit})

        names = [f"files/{number}" for number in range(33)]
        for name in names:
            ask("volume/create", volume=name, size=MIB)
        snapshots = [f"{name}@s" for name in names]
        wrongly("snapshot/create", {"snapshots": snapshots})
        self.assertEqual(len(ask("snapshot/create", snapshots=snapshots[:32])["snapshots"]), 32)

        self.assertEqual(self.client.exchange("pool/list", "{}".ljust(65536))[0], 200)
        for length, status in ((8000, 200), (8192, 413)):
            self.assertEqual(self.client.exchange("pool/list", "{}", headers={"X": "x" * length})[0], status)


if __name__ == "__main__":
    unittest.main()
