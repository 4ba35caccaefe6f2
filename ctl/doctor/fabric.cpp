// Checks of RDMA devices, their ports, and the listeners on them.

#include <fmt/format.h>

#include <algorithm>

#include "core/error.hpp"
#include "daemon/doctor/checks.hpp"
#include "daemon/doctor/shell.hpp"

namespace nvmeofd::doctor {
namespace {

constexpr unsigned best_mtu = 4096;

std::string port_name(const Device& device, const Port& port) {
    return fmt::format("{} port {}", device.name, port.number);
}

std::string interface_of(const Port& port) {
    return port.interfaces.empty() ? "INTERFACE" : shell_word(*port.interfaces.begin());
}

void check_provider(Examination& exam, const Device& device, const Capabilities& can) {
    using config::Provider;
    const Provider wanted = exam.config.rdma.provider;
    const bool lacking = (wanted == Provider::mlx5_dv && !can.mlx5_direct_verbs) ||
                         (wanted == Provider::verbs_ex && !can.extended_verbs);
    const bool direct =
        wanted == Provider::mlx5_dv || (wanted == Provider::automatic && can.mlx5_direct_verbs);
    const char* name = direct ? "mlx5_dv" : wanted == Provider::verbs_ex ? "verbs_ex" : "verbs";
    const auto yes_no = [](bool value) { return value ? "yes" : "no"; };
    const std::string summary =
        fmt::format("SRQ {}, XRC {}, extended verbs {}", yes_no(can.shared_receive_queue), yes_no(can.xrc),
                    yes_no(can.extended_verbs));
    if (lacking) {
        exam.found(exam.uses(device) ? Level::error : Level::note, "provider",
                   fmt::format("{} cannot use the provider {}; {}", device.name, name, summary),
                   R"(set "rdma": {"provider": "auto"} and restart nvmeofd)");
        return;
    }
    exam.ok("provider", fmt::format("{} uses the provider {}; {}", device.name, name, summary));
    if (!can.shared_receive_queue) {
        exam.found(Level::note, "provider",
                   fmt::format("{} has no shared receive queue, so each connection has buffers of its own",
                               device.name),
                   R"(with many hosts, lower "max_io_queues" in each subsystem)");
    }
}

void check_port_state(Examination& exam, const Device& device, const Port& port) {
    if (port.active()) {
        exam.ok("port",
                fmt::format("{} is active at {}, on {}", port_name(device, port), port.rate,
                            port.interfaces.empty() ? "no interface"
                                                    : fmt::to_string(fmt::join(port.interfaces, ", "))));
        return;
    }
    const bool needed = !exam.config.listeners.empty() && exam.uses(port);
    exam.found(
        needed ? Level::error : Level::note, "port",
        fmt::format("{} is {}", port_name(device, port), port.state),
        port.state == "INIT" && !port.ethernet
            ? "start a subnet manager, such as opensm, on the InfiniBand fabric"
            : fmt::format("check the cable and the switch, and run `ip link set {} up`", interface_of(port)));
}

void check_gids(Examination& exam, const Device& device, const Port& port) {
    if (port.gids) {
        exam.ok("gid", fmt::format("{} has {} GID{}", port_name(device, port), port.gids,
                                   port.gids == 1 ? "" : "s"));
    } else {
        exam.found(
            Level::error, "gid", fmt::format("{} has no GID", port_name(device, port)),
            fmt::format("give it an address: `ip address add ADDRESS/PREFIX dev {}`", interface_of(port)));
    }
}

void check_roce_version(Examination& exam, const Device& device, const Port& port) {
    const std::string mode_file =
        fmt::format("/sys/kernel/config/rdma_cm/{}/ports/{}/default_roce_mode", device.name, port.number);
    const std::string name = port_name(device, port);
    if (!port.gid_types.contains("RoCE v2")) {
        exam.found(
            Level::warning, "roce", name + " offers only RoCE v1, which routers do not forward",
            "enable RoCE v2 in the NIC's driver or firmware, or keep hosts on this subnet with RoCE v1");
    } else if (sysfs::text(exam.locate(mode_file)).ends_with("v1")) {
        exam.found(Level::warning, "roce", name + " is set to prefer RoCE v1, while hosts default to v2",
                   fmt::format("run `echo 'RoCE v2' >{}`", shell_word(mode_file)));
    } else {
        exam.ok("roce", name + " offers RoCE v2");
    }
}

void check_mtu(Examination& exam, const Device& device, const Port& port, unsigned mtu) {
    const std::string message = fmt::format("{} has an RDMA MTU of {}", port_name(device, port), mtu);
    if (mtu >= best_mtu) return exam.ok("mtu", message);
    exam.found(Level::warning, "mtu", message + ", so a 4 KiB block takes several packets",
               port.ethernet ? fmt::format("raise the MTU on the switches and the hosts first, then run "
                                           "`ip link set {} mtu 9000`",
                                           interface_of(port))
                             : "raise the MTU in the subnet manager's partition settings");
}

void check_flow_control(Examination& exam, const Device& device, const Port& port) {
    for (const std::string& interface : port.interfaces) {
        const std::optional<uint8_t> mask = exam.machine.flow_controlled_priorities(interface);
        if (!mask) continue;
        std::vector<unsigned> priorities;
        for (unsigned priority = 0; priority < 8; ++priority) {
            if (*mask >> priority & 1) priorities.push_back(priority);
        }
        if (priorities.empty()) {
            return exam.found(Level::warning, "pfc",
                              interface + " has priority flow control off, so congestion drops packets",
                              fmt::format("enable it for one priority on the switches, the hosts and here: "
                                          "`dcb pfc set dev {} prio-pfc 3:on`",
                                          shell_word(interface)));
        }
        return exam.ok("pfc", fmt::format("{} has priority flow control on priority {}", interface,
                                          fmt::join(priorities, ", ")));
    }
    exam.found(Level::note, "pfc", port_name(device, port) + " does not report priority flow control",
               "see with the vendor's tools that the NIC and the switches are lossless or use ECN");
}

std::optional<Capabilities> check_device(Examination& exam, const Device& device) {
    try {
        const Capabilities can = exam.machine.capabilities(device.name);
        if (device.software) {
            exam.found(Level::note, "device", device.name + " is a software device, which is slow",
                       "use an RDMA NIC in production");
        } else {
            exam.ok("device", device.name + " can be opened");
        }
        check_provider(exam, device, can);
        return can;
    } catch (const Error& error) {
        exam.found(exam.uses(device) ? Level::error : Level::note, "device", error.what(),
                   "install ibverbs-providers, run `modprobe ib_uverbs`, and check the permissions in "
                   "/dev/infiniband");
        return std::nullopt;
    }
}

void check_port(Examination& exam, const Device& device, const Port& port,
                const std::optional<Capabilities>& can) {
    check_port_state(exam, device, port);
    if (!port.active() || !exam.uses(port) || device.iwarp) return;
    check_gids(exam, device, port);
    if (port.ethernet && port.gids) check_roce_version(exam, device, port);
    if (can && can->active_mtu.contains(port.number)) {
        check_mtu(exam, device, port, can->active_mtu.at(port.number));
    }
    if (port.ethernet) check_flow_control(exam, device, port);
}

void check_listener(Examination& exam, const config::Endpoint& endpoint) {
    const std::vector<std::string> reachable = reachable_addresses(exam.machine, endpoint);
    if (!reachable.empty()) {
        return exam.ok(
            "listener",
            fmt::format("{} is on an active RDMA port{}", endpoint.text(),
                        endpoint.is_wildcard() ? fmt::format(", at {}", fmt::join(reachable, ", ")) : ""));
    }
    const auto local = std::find_if(exam.addresses.begin(), exam.addresses.end(), [&](const auto& candidate) {
        return candidate.address == endpoint.address;
    });
    if (endpoint.is_wildcard()) {
        exam.found(Level::error, "listener",
                   fmt::format("{}: no active RDMA port has an IPv{} address", endpoint.text(),
                               endpoint.is_ipv6() ? 6 : 4),
                   "give the RDMA NIC's interface an address, and bring it up");
    } else if (local == exam.addresses.end()) {
        exam.found(Level::error, "listener", endpoint.text() + ": this machine does not have that address",
                   "add it to the RDMA NIC's interface, or correct the listener");
    } else {
        exam.found(
            Level::error, "listener",
            fmt::format("{} is on {}, which has no active RDMA port", endpoint.text(), local->interface),
            "listen on an address of an RDMA NIC that is up; `rdma link` lists their interfaces");
    }
}

}  // namespace

void check_fabric(Examination& exam) {
    if (exam.devices.empty()) {
        exam.found(Level::error, "device", "there is no RDMA device",
                   "load the NIC's RDMA driver, such as mlx5_ib; to try without one, run "
                   "`rdma link add rxe0 type rxe netdev INTERFACE`");
    } else if (!exam.exists("/dev/infiniband/rdma_cm")) {
        exam.found(Level::error, "device", "/dev/infiniband/rdma_cm is missing", "run `modprobe rdma_ucm`");
    }
    for (const Device& device : exam.devices) {
        const std::optional<Capabilities> can = check_device(exam, device);
        for (const Port& port : device.ports) check_port(exam, device, port, can);
    }
    for (const config::Listener& listener : exam.config.listeners) check_listener(exam, listener.endpoint);
}

}  // namespace nvmeofd::doctor
