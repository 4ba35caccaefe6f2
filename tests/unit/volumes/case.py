"""What the tests of this folder share. Each is run as: NAME_test.py BIN_FOLDER [unittest's arguments]"""

import json
import sys
import unittest
from pathlib import Path

from host import INVALID_HOST, Disk, Refused
from server import Server

BIN = Path(sys.argv.pop(1))
KEY = "DHHC-1:00:AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh+KfiaR:"
TLS_KEY = "NVMeTLSkey-1:01:AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh+KfiaR:"
USAGE, UNREACHABLE, IN_USE = 2, 3, 4


def files_of(server):
    """Those that a change to a volume writes, but for the data."""
    texts = [*server.records.glob("*"), *server.folder.glob("config.d/*")]
    return ({path: path.read_bytes() for path in texts}
            | {path: path.stat().st_size for path in server.folder.glob("pools/*/*")})


def leftovers_of(server):
    """The disks, records, drop-ins and subsystems that do not match the lists of volumes and snapshots."""
    volumes, snapshots = server.volumes(), server.snapshots()
    try:
        records = [json.loads(path.read_text())["content"] for path in server.records.glob("[!.]*")]
        drop_ins = [json.loads(path.read_text()) for path in server.folder.glob("config.d/[!.]*")]
    except FileNotFoundError as error:
        return [error.filename]  # it is being removed
    served = {each["subsystem"] for each in volumes.values()}
    return [*(each["name"] for each in records if each["stage"] != "ready"),
            *({each["name"] for each in records} ^ {*volumes, *snapshots}),
            *({f"{each['location']}/{each['disk']}.img" for each in records}
              ^ set(map(str, server.folder.glob("pools/*/[!.]*")))),
            *({each["nqn"] for drop_in in drop_ins for each in drop_in["subsystems"]} ^ served),
            *({(each["nqn"], each["namespaces"][0]["size"]) for each in server.subsystems()}
              ^ {(each["subsystem"], each["size"]) for each in volumes.values()})]


class Case(unittest.TestCase):
    pools = ("files",)
    clients = None
    maxDiff = None

    def setUp(self):
        self.server = Server(self, BIN, self.pools, self.clients).start()

    def assert_status(self, status, action, *arguments):
        with self.assertRaises(Refused) as caught:
            action(*arguments)
        self.assertEqual(caught.exception.status, status)

    def assert_cannot_connect(self, volume, host):
        self.assert_status(INVALID_HOST, Disk, self.server, volume, host)

    def assert_tidy(self):
        self.assertEqual(leftovers_of(self.server), [])
        self.assertEqual(list(self.server.records.glob(".*")), [], "drafts of records are left")
