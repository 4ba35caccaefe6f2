"""A disk on which one write gets stuck while later ones overtake it.

    sticky_disk.py /dev/nbdN IMAGE LETTER

The first write of a block full of LETTER lands only on SIGUSR1. It prints "stuck" and "landed".
Device-mapper can delay writes, but it keeps their order.
"""
import fcntl
import os
import signal
import socket
import struct
import sys
import threading

SET_SOCKET, SET_BLOCK_SIZE, SET_SIZE, DO_IT = 0xAB00, 0xAB01, 0xAB02, 0xAB03  # <linux/nbd.h>
READ, WRITE = 0, 1
REQUEST = struct.Struct(">IHH8sQI")  # magic, flags, kind, cookie, offset, length
SUCCESS = struct.pack(">II", 0x67446698, 0)


class Disk:
    def __init__(self, kernel: socket.socket, image: int) -> None:
        self.kernel = kernel
        self.image = image
        self.replying = threading.Lock()

    def reply(self, cookie: bytes, data: bytes = b"") -> None:
        with self.replying:
            self.kernel.sendall(SUCCESS + cookie + data)

    def write(self, cookie: bytes, offset: int, data: bytes) -> None:
        os.pwrite(self.image, data, offset)
        self.reply(cookie)

    def write_late(self, cookie: bytes, offset: int, data: bytes) -> None:
        print("stuck", flush=True)
        signal.sigwait({signal.SIGUSR1})
        self.write(cookie, offset, data)
        print("landed", flush=True)

    def serve(self, sticky: bytes | None) -> None:
        requests = self.kernel.makefile("rb")
        while request := requests.read(REQUEST.size):
            _, _, kind, cookie, offset, length = REQUEST.unpack(request)
            if kind == READ:
                self.reply(cookie, os.pread(self.image, length, offset))
            elif kind != WRITE:
                return
            elif (data := requests.read(length)) == sticky:
                sticky = None
                threading.Thread(target=self.write_late, args=(cookie, offset, data)).start()
            else:
                self.write(cookie, offset, data)


def main(device_path: str, image_path: str, letter: str) -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
    ours, theirs = socket.socketpair()
    device = os.open(device_path, os.O_RDWR)
    fcntl.ioctl(device, SET_BLOCK_SIZE, 512)
    fcntl.ioctl(device, SET_SIZE, os.path.getsize(image_path))
    fcntl.ioctl(device, SET_SOCKET, theirs.fileno())
    threading.Thread(target=fcntl.ioctl, args=(device, DO_IT), daemon=True).start()
    Disk(ours, os.open(image_path, os.O_RDWR)).serve(letter.encode() * 4096)


if __name__ == "__main__":
    main(*sys.argv[1:])
