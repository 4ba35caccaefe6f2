"""How SPDK's nvmf_tgt is set up for a count: as the daemon is, and otherwise with its defaults."""

import json
from pathlib import Path

READY = "Target Listening on"


def command(program: Path, scratch: Path, nqn: str, processor: int, tcp_port: int = 0) -> list[str]:
    """One reactor, a null disk of 1 GiB, and a listener on the loopback address: RDMA, or that TCP port."""
    transport = "TCP" if tcp_port else "RDMA"
    address = {"trtype": transport, "adrfam": "IPv4", "traddr": "127.0.0.1", "trsvcid": str(tcp_port or 4420)}
    calls: dict[str, dict[str, object]] = {
        "bdev": {"bdev_null_create": {"name": "null0", "block_size": 512, "num_blocks": 1 << 21}},
        "nvmf": {
            "nvmf_create_transport": {"trtype": transport},
            "nvmf_create_subsystem": {"nqn": nqn, "allow_any_host": True},
            "nvmf_subsystem_add_ns": {"nqn": nqn, "namespace": {"nsid": 1, "bdev_name": "null0"}},
            "nvmf_subsystem_add_listener": {"nqn": nqn, "listen_address": address}},
    }
    subsystems = [
        {"subsystem": name, "config": [{"method": call, "params": values} for call, values in own.items()]}
        for name, own in calls.items()]
    (scratch / "spdk.json").write_text(json.dumps({"subsystems": subsystems}))
    return [str(program), "--json", f"{scratch}/spdk.json", "--rpc-socket", f"{scratch}/spdk.sock",
            "--no-huge", "--mem-size", "1024", "--no-pci", "--cpumask", f"[{processor}]",
            "--disable-cpumask-locks"]
