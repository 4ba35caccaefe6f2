"""Overwrites the first 8 MiB of files again and again: scribble.py SECONDS FILE..."""

import os
import sys
import time

deadline = time.monotonic() + float(sys.argv[1])
files = [os.open(path, os.O_WRONLY) for path in sys.argv[2:]]
garbage = b"\x55" * 2**23
while time.monotonic() < deadline:
    for file in files:
        os.pwrite(file, garbage, 0)
