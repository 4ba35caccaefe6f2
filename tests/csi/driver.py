"""nvmeofd-csi as a process, and the calls on its socket. Messages are built from the build's descriptors."""

import base64
import functools
import os
import signal
import subprocess
import time
import unittest
import zlib
from pathlib import Path

import grpc  # type: ignore[import]
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory  # type: ignore[import]

MIB = 1 << 20
TIMEOUT_SECONDS = 120


def await_true(condition, what, seconds=TIMEOUT_SECONDS, interval=0.02):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up waiting for {what}")
        time.sleep(interval)
    return value


def descriptors_beside(binaries):
    return descriptor_pb2.FileDescriptorSet.FromString(
        (Path(binaries).parent / "csi/csi.descriptors").read_bytes()).file


@functools.cache
def methods_of(binaries):
    """Maps each method's name to its path, and to the classes of its request and its response."""
    pool = descriptor_pool.DescriptorPool()
    build = message_factory.MessageFactory(pool).GetPrototype
    methods = {}
    for file in descriptors_beside(binaries):
        pool.Add(file)
        for service in pool.FindFileByName(file.name).services_by_name.values():
            for method in service.methods:
                methods[method.name] = (f"/{service.full_name}/{method.name}",
                                        build(method.input_type), build(method.output_type))
    return methods


def mounted(filesystem="", mode="SINGLE_NODE_WRITER", flags=()):
    return {"mount": {"fs_type": filesystem, "mount_flags": flags}, "access_mode": {"mode": mode}}


def raw(mode="SINGLE_NODE_WRITER"):
    return {"block": {}, "access_mode": {"mode": mode}}


def new_key(prefix="DHHC-1:00"):
    key = os.urandom(32)
    return f"{prefix}:{base64.b64encode(key + zlib.crc32(key).to_bytes(4, 'little')).decode()}:"


def new_tls_key():
    return new_key("NVMeTLSkey-1:01")


def capabilities_in(response):
    """The names of a service's capabilities."""
    return {each.rpc.DESCRIPTOR.enum_types[0].values_by_number[each.rpc.type].name
            for each in response.capabilities}


class Client:
    """Each call is a method that takes the request's fields."""

    def __init__(self, binaries, socket):
        self.socket = Path(socket)
        self.methods = methods_of(str(binaries))
        self.channel = None

    def connect(self):
        # Otherwise a new channel would share the failed connection of an earlier one.
        self.channel = grpc.insecure_channel(f"unix:{self.socket}", [("grpc.use_local_subchannel_pool", 1)])
        return self

    def begin(self, method, /, **fields):
        """Returns a future."""
        path, request, response = self.methods[method]
        call = self.channel.unary_unary(path, request.SerializeToString, response.FromString)
        return call.future(request(**fields), timeout=TIMEOUT_SECONDS)

    def __getattr__(self, method):
        if method not in self.methods:
            raise AttributeError(method)
        return lambda **fields: self.begin(method, **fields).result()


class Driver(Client):
    def __init__(self, binaries, socket, log, *options):
        super().__init__(binaries, socket)
        self.command = [f"{binaries}/nvmeofd-csi", f"--endpoint=unix://{socket}", *map(str, options)]
        self.log = Path(log)
        self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)

    def start(self):
        with self.log.open("ab") as log:
            earlier = log.tell()
            self.process = subprocess.Popen(self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

        def is_ready():
            assert self.process.poll() is None, self.log.read_text()
            return b"is ready" in self.log.read_bytes()[earlier:]

        await_true(is_ready, "the driver")
        return self.connect()

    def stop(self, number=signal.SIGTERM):
        """Returns the exit status."""
        self.channel.close()
        self.process.send_signal(number)
        return self.process.wait(TIMEOUT_SECONDS)

    def restart(self):
        self.stop(signal.SIGKILL)
        self.start()


class CsiTest(unittest.TestCase):
    def refused(self, code, call, /, *arguments, saying="", **fields):
        """The call has to fail with that status. Returns the message."""
        with self.assertRaises(grpc.RpcError) as caught:
            call(*arguments, **fields)
        self.assertEqual(caught.exception.code().name, code, caught.exception.details())
        self.assertIn(saying, caught.exception.details())
        return caught.exception.details()

    def needs_each_field(self, call, **fields):
        for missing in fields:
            with self.subTest(missing=missing):
                self.refused("INVALID_ARGUMENT", call, **{**fields, missing: None})

    def overlap(self, driver, method, **fields):
        """Makes a call twice while neither can finish. One has to be ABORTED, and the other is returned."""
        calls = [driver.begin(method, **fields) for _ in range(2)]
        loser = await_true(lambda: [call for call in calls if call.done()], "an answer")[0]
        self.refused("ABORTED", loser.result)
        return calls[calls[0] is loser]
