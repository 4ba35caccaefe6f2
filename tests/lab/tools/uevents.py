"""Prints the kernel's device events, one on each line, until it is ended."""
import socket

NETLINK_KOBJECT_UEVENT = 15
KERNEL_GROUP = 1

with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, NETLINK_KOBJECT_UEVENT) as kernel:
    kernel.bind((0, KERNEL_GROUP))
    print("started", flush=True)
    while True:
        print(kernel.recv(8192).replace(b"\0", b" ").decode(), flush=True)
