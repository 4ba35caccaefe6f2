"""Replays a dm-log-writes log onto an image, stopping wherever power could have been cut.

    replay_writes.py LOG IMAGE

At each flush, write with FUA and mark it prints "flush", "fua" or "mark NAME", and waits for a
line on its standard input. The image then holds what a disk would have kept.
"""
import os
import struct
import sys
from typing import BinaryIO, Iterator

MAGIC = 0x6A736677736872
FLUSH, FUA, DISCARD, MARK = 1, 2, 4, 8
HEADER = struct.Struct("<QQQI")  # magic, version, entries, sector size
ENTRY = struct.Struct("<QQQQ")  # first sector, sectors, flags, length of a mark's name


def replay(log: BinaryIO, image: int) -> Iterator[str]:
    magic, version, entries, sector_size = HEADER.unpack(log.read(HEADER.size))
    if (magic, version) != (MAGIC, 1):
        sys.exit("this is not a dm-log-writes log of version 1")
    log.seek(sector_size)
    for _ in range(entries):
        entry = log.read(sector_size)
        first, sectors, flags, name_length = ENTRY.unpack_from(entry)
        length = sectors * sector_size
        os.pwrite(image, bytes(length) if flags & DISCARD else log.read(length), first * sector_size)
        if flags & MARK:
            yield "mark " + entry[ENTRY.size:ENTRY.size + name_length].decode()
        elif flags & (FLUSH | FUA):
            yield "flush" if flags & FLUSH else "fua"


def main(log_path: str, image_path: str) -> None:
    with open(log_path, "rb") as log:
        for point in replay(log, os.open(image_path, os.O_WRONLY)):
            print(point, flush=True)
            sys.stdin.readline()


if __name__ == "__main__":
    main(*sys.argv[1:])
