"""Overwrites the last blocks of some disks until SIGTERM, and fails if a write is lost.

    ledger.py DEVICE...

When fio overwrites a block, it also accepts the block's older contents. Here each write has a
number of its own, and a block must hold the last one that was acknowledged for it.
"""
import itertools
import mmap
import os
import signal
import sys

BLOCK = 4096
BLOCKS = 64
Place = tuple[int, int]  # descriptor, offset


def contents(number: int) -> bytes:
    return number.to_bytes(8, "little") * (BLOCK // 8)


def check(place: Place, number: int, buffer: mmap.mmap) -> None:
    os.preadv(place[0], [buffer], place[1])
    if buffer[:] != contents(number):
        found = int.from_bytes(buffer[:8], "little")
        sys.exit(f"disk and offset {place} should hold write {number}, and starts like write {found}")


def main(paths: list[str]) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    disks = [os.open(path, os.O_RDWR | os.O_DIRECT) for path in paths]
    places = [(disk, os.lseek(disk, 0, os.SEEK_END) - BLOCK * (block + 1))
              for block in range(BLOCKS) for disk in disks]
    buffer = mmap.mmap(-1, BLOCK)  # aligned, as direct I/O needs
    acknowledged: dict[Place, int] = {}
    print("started", flush=True)

    for number, place in enumerate(itertools.cycle(places), start=1):
        if place in acknowledged:
            check(place, acknowledged[place], buffer)
        buffer[:] = contents(number)
        os.pwrite(place[0], buffer, place[1])
        acknowledged[place] = number
        if signal.SIGTERM in signal.sigpending():
            break
    for place, number in acknowledged.items():
        check(place, number, buffer)


if __name__ == "__main__":
    main(sys.argv[1:])
