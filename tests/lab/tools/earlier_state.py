"""Rewrites a state.json with only the fingerprints that release 0.1 stores."""
import json
import sys
import zlib
from pathlib import Path

path = Path(sys.argv[1])
state = json.loads(path.read_text())
for disk in state["content"]["namespaces"]:
    disk.pop("fingerprint2", None)
compact = json.dumps(state["content"], sort_keys=True, separators=(",", ":"))
state["crc32"] = f"{zlib.crc32(compact.encode()):08x}"
path.write_text(json.dumps(state))
