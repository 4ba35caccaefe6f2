"""compare_protocol.py BINARIES KUBELET: checks csi/csi.proto against the descriptor that kubelet embeds."""

import re
import sys
import zlib
from pathlib import Path

from driver import descriptors_beside
from google.protobuf import descriptor_pb2  # type: ignore[import]


def embedded_in(program):
    """Go keeps it as a gzip stream."""
    data = Path(program).read_bytes()
    for start in re.finditer(b"\x1f\x8b\x08\x00", data):
        try:
            text = zlib.decompressobj(31).decompress(data[start.start():start.start() + (1 << 16)])
        except zlib.error:
            continue
        if b"\x12\x06csi.v1" in text[:200]:
            return descriptor_pb2.FileDescriptorProto.FromString(text)
    sys.exit(f"{program} has no descriptor of csi.v1")


def facts_of(file):
    """Yields each method, field and enumerator, with everything that the wire depends on."""
    for service in file.service:
        for method in service.method:
            yield file.package, service.name, method.name, method.input_type, method.output_type
    pending = [(message.name, message) for message in file.message_type]
    for name, message in pending:
        pending += [(f"{name}.{inner.name}", inner) for inner in message.nested_type]
        for field in message.field:
            yield (name, field.name, field.number, field.label, field.type, field.type_name,
                   field.HasField("oneof_index"))
        for enum in message.enum_type:
            yield from ((name, enum.name, value.name, value.number) for value in enum.value)


def main(binaries, kubelet):
    ours = set(facts_of(next(file for file in descriptors_beside(binaries) if file.package == "csi.v1")))
    if unknown := ours - set(facts_of(embedded_in(kubelet))):
        sys.exit("kubelet does not have these of csi.proto:\n" + "\n".join(sorted(map(str, unknown))))
    print(f"All {len(ours)} methods, fields and enumerators of csi.proto are as in kubelet")


if __name__ == "__main__":
    main(*sys.argv[1:])
