"""Sends one request to the daemon's control socket, and prints the reply.

    control.py SOCKET JSON
"""
import socket
import sys

with socket.socket(socket.AF_UNIX) as daemon:
    daemon.connect(sys.argv[1])
    daemon.sendall(sys.argv[2].encode() + b"\n")
    print(daemon.makefile().readline(), end="")
