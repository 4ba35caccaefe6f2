"""How SPDK's nvmf_tgt is set up for a count: as the daemon is, and otherwise with its defaults.

    spdk.py PROGRAM SCRATCH PCI_ADDRESS

prints the command that serves that SSD, a word to a line.
"""

import json
import sys
from pathlib import Path

READY = "Target Listening on"


def command(program: Path, scratch: Path, nqn: str, processor: int, tcp_port: int = 0,
            ssd: str = "") -> list[str]:
    """One reactor, that SSD or a null disk of 1 GiB, and a loopback listener: RDMA, or that TCP port."""
    transport = "TCP" if tcp_port else "RDMA"
    address = {"trtype": transport, "adrfam": "IPv4", "traddr": "127.0.0.1", "trsvcid": str(tcp_port or 4420)}
    calls: dict[str, dict[str, object]] = {
        "bdev": {"bdev_null_create": {"name": "diskn1", "block_size": 512, "num_blocks": 1 << 21}},
        "nvmf": {
            "nvmf_create_transport": {"trtype": transport},
            "nvmf_create_subsystem": {"nqn": nqn, "allow_any_host": True},
            "nvmf_subsystem_add_ns": {"nqn": nqn, "namespace": {"nsid": 1, "bdev_name": "diskn1"}},
            "nvmf_subsystem_add_listener": {"nqn": nqn, "listen_address": address}},
    }
    if ssd:
        calls["bdev"] = {"bdev_nvme_attach_controller": {"name": "disk", "trtype": "PCIe", "traddr": ssd}}
    subsystems = [
        {"subsystem": name, "config": [{"method": call, "params": values} for call, values in own.items()]}
        for name, own in calls.items()]
    (scratch / "spdk.json").write_text(json.dumps({"subsystems": subsystems}))
    return [str(program), "--json", f"{scratch}/spdk.json", "--rpc-socket", f"{scratch}/spdk.sock",
            "--no-huge", "--mem-size", "1024", "--iova-mode=va" if ssd else "--no-pci",
            "--cpumask", f"[{processor}]", "--disable-cpumask-locks"]


if __name__ == "__main__":
    words = command(Path(sys.argv[1]), Path(sys.argv[2]), "nqn.2026-12.io.example:bench", 0, ssd=sys.argv[3])
    print("\n".join(words))
