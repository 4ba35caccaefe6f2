#!/usr/bin/env python3
"""Writes a fuzzer's first inputs into a folder: those built here, and the files in corpus/NAME.

The layouts are the ones that input.hpp and each fuzzer read.
"""
import shutil
import sys
from pathlib import Path
from struct import pack

Patches = dict[int, bytes]
Seeds = dict[str, bytes]

SUBSYSTEM = b"nqn.2026-12.io.example:disks"


def string(data: bytes) -> bytes:
    return bytes([len(data)]) + data


def patches(changes: Patches | None) -> bytes:
    changes = changes or {}
    return bytes([len(changes)]) + b"".join(pack("<H", at) + string(data) for at, data in changes.items())


def handshake_seeds() -> Seeds:
    def request(queue: int, entries: int, initiator_depth: int = 0) -> bytes:
        private_data = pack("<5H22x", 0, queue, entries, entries - 1, 1)
        return bytes([initiator_depth, 16]) + string(private_data) + b"\0"

    hosts = request(0, 32) + request(1, 128) + request(2, 256, initiator_depth=4) + request(3, 257)
    return {name: bytes([nic]) + hosts for nic, name in enumerate(["mlx5", "rxe", "iwarp"])}


ADMIN, IO, RIVAL_IO, DISCOVERY, UNCONNECTED_ADMIN, UNCONNECTED_IO, UNAUTHENTICATED = range(7)
KEYED, KEYED_INVALIDATE, IN_CAPSULE = range(3)
FABRICS = 0x7F


def capsule(lane: int, opcode: int, nsid: int, *dwords: int, length: int = 0, data: Patches | None = None,
            framing: int = KEYED, fuse: int = 0) -> bytes:
    """`dwords` start at dword 10."""
    command = pack(f"<BBHI32x{len(dwords)}I", opcode, 0x40 | fuse, 0, nsid, *dwords).ljust(64, b"\0")
    return bytes([lane, 0, framing]) + command + pack("<I", length) + patches(data)


def connect(lane: int, queue: int, controller: int) -> bytes:
    data = {0: b"\x1d", 16: pack("<H", controller), 256: SUBSYSTEM, 512: b"nqn.2026-12.io.example:host0"}
    return capsule(lane, FABRICS, 1, queue << 16, 7, 5000, length=1024, data=data)


def configure(lane: int, value: int) -> bytes:
    return capsule(lane, FABRICS, 0, 0, 0x14, value)


def authenticate(group: int) -> list[bytes]:
    def send(message: bytes) -> bytes:
        return capsule(UNAUTHENTICATED, FABRICS, 5, 0xE9010100, len(message), length=len(message),
                       data={0: message[:255]})

    receive = capsule(UNAUTHENTICATED, FABRICS, 6, 0xE9010100, 4096, length=4096)
    negotiate = pack("<4xHBB4B30s30s", 7, 0, 1, 1, 0, 1, 1, b"\1", bytes([group]))
    public_value = b"\2" * (256 if group else 0)
    reply = pack("<BB2xHBxBxHI64x", 1, 2, 7, 32, 0, len(public_value), 1) + public_value
    return [send(negotiate), receive, send(reply), receive]


def reserve(lane: int, opcode: int, fields: int, *keys: int) -> bytes:
    return capsule(lane, opcode, 1, fields, length=8 * len(keys), data={0: pack(f"<{len(keys)}Q", *keys)})


def capsule_seeds() -> Seeds:
    def log(lane: int, page: int) -> bytes:
        return capsule(lane, 0x02, 0xFFFFFFFF, page | 1023 << 16, length=4096)

    def feature(number: int, value: int, nsid: int = 0) -> bytes:
        return capsule(ADMIN, 0x09, nsid, number, value) + capsule(ADMIN, 0x0A, nsid, number)

    block = {0: b"data"}
    sequences = {
        "read-write": [capsule(IO, 0x01, 1, 8, 0, 7, length=4096, data=block, framing=IN_CAPSULE),
                       capsule(IO, 0x01, 1, 8, 0, 63 | 1 << 30, length=32768, data=block),
                       capsule(IO, 0x02, 1, 8, 0, 7, length=4096, framing=KEYED_INVALIDATE),
                       capsule(IO, 0x02, 2, 0, 0, 1 << 30, length=4096), capsule(IO, 0x00, 1)],
        "ranges": [capsule(IO, 0x08, 1, 4, 0, 15), capsule(IO, 0x0C, 1, 4, 0, 15),
                   capsule(IO, 0x09, 1, 1, 4, length=32, data={0: pack("<4xIQ4xIQ", 8, 0, 300, 100)}),
                   capsule(IO, 0x19, 1, 64, 0, 1, length=64, data={8: pack("<QH22xQH", 0, 7, 16, 3)})],
        "fused": [capsule(IO, 0x05, 1, length=512, fuse=1), capsule(IO, 0x01, 1, length=512, fuse=2),
                  capsule(IO, 0x05, 1, 0, 0, 1, length=1024, framing=IN_CAPSULE)],
        "reservations": [reserve(IO, 0x0D, 0, 0, 1), reserve(RIVAL_IO, 0x0D, 3 << 30, 0, 2),
                         reserve(IO, 0x11, 1 << 8, 1, 0), reserve(RIVAL_IO, 0x11, 2 | 3 << 8, 2, 1),
                         capsule(IO, 0x0E, 1, 63, 1, length=256), reserve(RIVAL_IO, 0x15, 3 << 8, 2),
                         log(ADMIN, 0x80)],
        "identify": [capsule(ADMIN, 0x06, 1, structure, length=4096) for structure in (0, 1, 2, 3, 5, 6, 8)],
        "logs": [log(ADMIN, page) for page in (0, 1, 2, 3, 4, 5, 0x0C)],
        "features": [feature(0x07, 3), feature(0x0B, 0x900), feature(0x0F, 9000), feature(0x84, 1, nsid=1)],
        "events": [feature(0x0B, 0x902), capsule(ADMIN, 0x0C, 0), feature(0x04, 1),
                   capsule(ADMIN, 0x08, 0, 0x1000 << 16), capsule(ADMIN, 0x18, 0)],
        "discovery": [capsule(DISCOVERY, 0x06, 0, 1, length=4096), log(DISCOVERY, 0x70)],
        "connect": [connect(UNCONNECTED_ADMIN, 0, 0xFFFF), configure(UNCONNECTED_ADMIN, 0x460001),
                    *(connect(UNCONNECTED_IO, 2, controller) for controller in range(1, 5)),
                    capsule(UNCONNECTED_IO, 0x00, 1), configure(UNCONNECTED_ADMIN, 0x464001),
                    capsule(UNCONNECTED_ADMIN, FABRICS, 4, 0, 0x1C), configure(UNCONNECTED_ADMIN, 0)],
        "authenticate": authenticate(group=0),
        "diffie-hellman": authenticate(group=1),
    }
    return {name: bytes([nic]) + b"".join(steps) for nic, (name, steps) in enumerate(sequences.items())}


def reply_seeds() -> Seeds:
    def patched(response: Patches | None = None, data: Patches | None = None) -> bytes:
        return b"\1" + patches(response) + patches(data)

    well = b"\0"
    controller = patched(data={4: b"serial", 24: b"model", 536: pack("<I", 1 << 20 | 5), 1792: b"\4\1"})
    namespaces = patched(data={0: pack("<2I", 1, 2)}) + patched(data={0: pack("<Q", 2048), 130: b"\x09"})
    referral = patched(data={0: b"\1\2\1", 32: b"4420", 512: b"2001:db8::1%eth0\0"})
    # The host's transaction id is its first random number, which the fuzzer's seed fixes.
    challenge = patched(data={0: pack("<BB2x2sBxBBHI", 1, 1, b"\x68\x4e", 32, 1, 0, 0, 1)})
    success = patched(data={0: pack("<BB2x2sBxB", 1, 3, b"\x68\x4e", 32, 1)})
    authentication = patched({0: pack("<I", 1 << 17 | 1)}) + well + challenge + well + success
    return {
        "controller": b"\0" + well * 4 + controller + well * 4 + namespaces,
        "refusal": b"\0" + patched({0: pack("<I", 0x10100), 14: pack("<H", 0x4182 << 1)}),
        "discovery": b"\1" + well * 5 + patched(data={8: b"\2"}) + referral,
        "one-way": b"\2" + authentication,
        "mutual": b"\6" + authentication,
        "acceptance": b"\x08" + patches({0: b"\1"}),
        "rejection": b"\x10" + pack("<2H", 0, 6),
    }


def crc32c(data: bytes) -> bytes:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return pack("<I", crc ^ 0xFFFFFFFF)


def pdu(digests: int, kind: int, fields: bytes, data: bytes = b"", padding: int = 0) -> bytes:
    flags = digests & (3 if data else 1)
    offset = 8 + len(fields) + 4 * (flags & 1) + padding
    tail = data + (crc32c(data) if flags & 2 else b"")
    header = pack("<4BI", kind, flags, 8 + len(fields), offset if data else 0, offset + len(tail)) + fields
    return header + (crc32c(header) if flags & 1 else b"") + bytes(padding) + tail


def command_pdu(digests: int, opcode: int, outside: int = 0, data: bytes = b"") -> bytes:
    command = pack("<BBHI24xI3xB24x", opcode, 0x40, 7, 1, len(data) or outside, 0x01 if data else 0x5A)
    return pdu(digests, 4, command, data)


def data_pdu(digests: int, kind: int, offset: int, data: bytes, padding: int = 0) -> bytes:
    return pdu(digests, kind, pack("<2H3I", 7, 0, offset, len(data), 0), data, padding)


def pdu_seeds() -> Seeds:
    seeds = {}
    for digests in range(4):
        seeds[f"host-{digests}"] = (
            bytes([digests]) + command_pdu(digests, 2, 512) + command_pdu(digests, 1, data=b"in the capsule")
            + data_pdu(digests, 6, 0, b"asked for", padding=4) + pdu(0, 2, bytes(16), b"a header"))
        seeds[f"controller-{digests}"] = (
            bytes([digests | 4]) + pdu(digests, 9, bytes(16)) + data_pdu(digests, 7, 0, b"read", padding=8)
            + pdu(digests, 5, bytes(16)) + pdu(0, 3, bytes(16), b"a header"))
    return seeds


def stream_seeds() -> Seeds:
    nothing, read, stall_disk, free_disk, wait, restart = range(6)

    def pieces(data: bytes, after: int) -> bytes:
        """What comes after applies to the last."""
        *first, last = (string(data[start:start + 255]) for start in range(0, len(data), 255))
        return b"".join(bytes([nothing]) + piece for piece in first) + bytes([after]) + last

    request = pack("<4BI120x", 0, 0, 128, 0, 128)
    seeds = {"initialize": b"\0" + pieces(request, read) + pieces(command_pdu(0, 0x18), read),
             "tls": b"\0" + pieces(b"\x16\3\1\0\x20\1\0\0\x1c\3\3" + bytes(26), wait),
             "unconnected": b"\1" + pieces(command_pdu(0, 0x7F, 1024), restart),
             "admin": b"\2" + pieces(command_pdu(0, 0x06, 4096), read)}
    for digests in (0, 3):
        io_queue, block = bytes([3 | digests << 2]), b"x" * 512
        seeds[f"in-capsule-{digests}"] = (
            io_queue + pieces(command_pdu(digests, 2, 512), stall_disk)
            + pieces(command_pdu(digests, 1, data=block), restart) + pieces(command_pdu(digests, 0), read))
        seeds[f"r2t-{digests}"] = (
            io_queue + pieces(command_pdu(digests, 1, 512), read)
            + pieces(data_pdu(digests, 6, 0, block[:200]), stall_disk)
            + pieces(data_pdu(digests, 6, 200, block[200:]), free_disk))
    return seeds


def main(name: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    builders = {"capsule": capsule_seeds, "handshake": handshake_seeds, "pdu": pdu_seeds,
                "reply": reply_seeds, "stream": stream_seeds}
    if name in builders:
        for seed, data in builders[name]().items():
            (folder / seed).write_bytes(data)
    for sample in (Path(__file__).parent / "corpus" / name).glob("*"):
        shutil.copy(sample, folder)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: seeds.py NAME FOLDER")
    main(sys.argv[1], Path(sys.argv[2]))
