// Checks of RDMA devices, their ports, and the listeners on them.

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/error.hpp"
#include "ctl/doctor/checks.hpp"
#include "ctl/doctor/subprocess.hpp"

namespace nvmeofd::doctor {
namespace {

constexpr unsigned best_mtu = 4096;

std::string port_name(const Device& device, const Port& port) {
    return fmt::format("{} port {}", device.name, port.number);
}

std::string interface_of(const Port& port) {
    return port.interfaces.empty() ? "INTERFACE" : shell_word(*port.interfaces.begin());
}

void check_provider(Scan& scan, const Device& device, const Capabilities& can) {
    using rdma::Provider;
    const Provider wanted = scan.config.rdma.provider;
    const Provider best = can.mlx5_direct_verbs ? Provider::mlx5_dv : Provider::verbs;
    const std::string_view name = rdma::to_string(wanted == Provider::automatic ? best : wanted);
    const auto yes_no = [](bool value) { return value ? "yes" : "no"; };
    const std::string summary =
        fmt::format("SRQ {}, XRC {}, extended verbs {}", yes_no(can.shared_receive_queue), yes_no(can.xrc),
                    yes_no(can.extended_verbs));
    if (!can.supports(wanted)) {
        scan.found(scan.uses(device) ? Level::error : Level::note, "provider",
                   fmt::format("{} cannot use the provider {}; {}", device.name, name, summary),
                   R"(set "rdma": {"provider": "auto"} and restart nvmeofd)");
        return;
    }
    scan.ok("provider", fmt::format("{} uses the provider {}; {}", device.name, name, summary));
}

void check_overrides(Scan& scan, const Device& device, const rdma::Driver& driver,
                     const rdma::Overrides& overrides) {
    for (const auto& [key, value, wanted] : rdma::feature_fields) {
        if (!(overrides.*wanted).value_or(false) || driver.features().*value) continue;
        const bool in_effect = driver.offered.*value;
        scan.found(
            in_effect ? Level::warning : Level::note, "driver",
            fmt::format(R"("rdma"."{}" is true, which {} on {})", key,
                        in_effect ? "is not known to work" : "has no effect", device.name),
            "remove it and restart nvmeofd, unless it is meant: nics.md in the manual has the reasons");
    }
}

void check_driver(Scan& scan, const Device& device, const rdma::Driver& driver) {
    const rdma::Overrides overrides = scan.config.rdma.overrides();
    const rdma::Features features = driver.features(overrides);
    const std::string summary =
        fmt::format("{} has the driver {} and rdma-core {}: {}", device.name, driver.name,
                    rdma::to_string(driver.rdma_core), rdma::to_string(features));
    if (driver.name == rdma::Driver::unknown) {
        scan.note(
            "driver", summary,
            R"(an unknown driver gets cautious settings; the keys of those names in "rdma" change them)");
    } else {
        scan.ok("driver", summary);
    }
    if (!features.shared_receive_queue) {
        scan.note("provider",
                  fmt::format("{} has no shared receive queue, so each connection has buffers of its own",
                              device.name),
                  R"(with many hosts, lower "max_io_queues" in each subsystem)");
    }
    if (scan.uses(device)) check_overrides(scan, device, driver, overrides);
}

void check_iwarp(Scan& scan, const Device& device) {
    if (!device.iwarp || !scan.uses(device)) return;
    scan.warning(
        "iwarp",
        device.name +
            " uses iWARP, where any host that connects can overwrite the data of other hosts' commands",
        "let only hosts that trust each other reach it, or switch the NIC to RoCE if it has that");
}

void check_port_state(Scan& scan, const Device& device, const Port& port) {
    if (port.active()) {
        scan.ok("port",
                fmt::format("{} is active at {}, on {}", port_name(device, port), port.rate,
                            port.interfaces.empty() ? "no interface"
                                                    : fmt::to_string(fmt::join(port.interfaces, ", "))));
        return;
    }
    const bool needed = !scan.config.listeners.empty() && scan.uses(port);
    scan.found(
        needed ? Level::error : Level::note, "port",
        fmt::format("{} is {}", port_name(device, port), port.state),
        port.state == "INIT" && !port.ethernet
            ? "start a subnet manager, such as opensm, on the InfiniBand fabric"
            : fmt::format("check the cable and the switch, and run `ip link set {} up`", interface_of(port)));
}

void check_gids(Scan& scan, const Device& device, const Port& port) {
    if (port.gids) {
        scan.ok("gid", fmt::format("{} has {} GID{}", port_name(device, port), port.gids,
                                   port.gids == 1 ? "" : "s"));
    } else {
        scan.error(
            "gid", fmt::format("{} has no GID", port_name(device, port)),
            fmt::format("give it an address: `ip address add ADDRESS/PREFIX dev {}`", interface_of(port)));
    }
}

void check_roce_version(Scan& scan, const Device& device, const Port& port) {
    const std::string mode_file =
        fmt::format("/sys/kernel/config/rdma_cm/{}/ports/{}/default_roce_mode", device.name, port.number);
    const std::string name = port_name(device, port);
    if (!port.gid_types.contains("RoCE v2")) {
        scan.warning(
            "roce", name + " offers only RoCE v1, which routers do not forward",
            "enable RoCE v2 in the NIC's driver or firmware, or keep hosts on this subnet with RoCE v1");
    } else if (sysfs::text(scan.locate(mode_file)).ends_with("v1")) {
        scan.warning("roce", name + " is set to prefer RoCE v1, while hosts default to v2",
                     fmt::format("run `echo 'RoCE v2' >{}`", shell_word(mode_file)));
    } else {
        scan.ok("roce", name + " offers RoCE v2");
    }
}

void check_mtu(Scan& scan, const Device& device, const Port& port, unsigned mtu) {
    const std::string message = fmt::format("{} has an RDMA MTU of {}", port_name(device, port), mtu);
    if (mtu >= best_mtu) return scan.ok("mtu", message);
    scan.warning("mtu", message + ", so a 4 KiB block takes several packets",
                 port.ethernet ? fmt::format("raise the MTU on the switches and the hosts first, then run "
                                             "`ip link set {} mtu 9000`",
                                             interface_of(port))
                               : "raise the MTU in the subnet manager's partition settings");
}

void check_flow_control(Scan& scan, const Device& device, const Port& port) {
    for (const std::string& interface : port.interfaces) {
        const std::optional<uint8_t> mask = scan.machine.flow_controlled_priorities(interface);
        if (!mask) continue;
        std::vector<unsigned> priorities;
        for (unsigned priority = 0; priority < 8; ++priority) {
            if (*mask >> priority & 1) priorities.push_back(priority);
        }
        if (priorities.empty()) {
            return scan.warning("pfc",
                                interface + " has priority flow control off, so congestion drops packets",
                                fmt::format("enable it for one priority on the switches, the hosts and here: "
                                            "`dcb pfc set dev {} prio-pfc 3:on`",
                                            shell_word(interface)));
        }
        return scan.ok("pfc", fmt::format("{} has priority flow control on priority {}", interface,
                                          fmt::join(priorities, ", ")));
    }
    scan.note("pfc", port_name(device, port) + " does not report priority flow control",
              "see with the vendor's tools that the NIC and the switches are lossless or use ECN");
}

std::optional<Capabilities> check_device(Scan& scan, const Device& device) {
    try {
        const Capabilities can = scan.machine.capabilities(device.name);
        if (device.software) {
            scan.note("device", device.name + " is a software device, which is slow",
                      "use an RDMA NIC in production");
        } else {
            scan.ok("device", device.name + " can be opened");
        }
        check_provider(scan, device, can);
        check_driver(scan, device, can.driver);
        check_iwarp(scan, device);
        return can;
    } catch (const Error& error) {
        scan.found(scan.uses(device) ? Level::error : Level::note, "device", error.what(),
                   "install ibverbs-providers, run `modprobe ib_uverbs`, and check the permissions in "
                   "/dev/infiniband");
        return std::nullopt;
    }
}

void check_port(Scan& scan, const Device& device, const Port& port, const std::optional<Capabilities>& can) {
    check_port_state(scan, device, port);
    if (!port.active() || !scan.uses(port) || device.iwarp) return;
    check_gids(scan, device, port);
    if (port.ethernet && port.gids) check_roce_version(scan, device, port);
    if (can && can->active_mtu.contains(port.number)) {
        check_mtu(scan, device, port, can->active_mtu.at(port.number));
    }
    if (port.ethernet) check_flow_control(scan, device, port);
}

void check_listener(Scan& scan, const Endpoint& endpoint) {
    const std::vector<std::string> reachable = reachable_addresses(scan.machine, endpoint);
    if (!reachable.empty()) {
        return scan.ok(
            "listener",
            fmt::format("{} is on an active RDMA port{}", endpoint.text(),
                        endpoint.is_wildcard() ? fmt::format(", at {}", fmt::join(reachable, ", ")) : ""));
    }
    const auto local = std::ranges::find(scan.addresses, endpoint.address, &InterfaceAddress::address);
    if (endpoint.is_wildcard()) {
        scan.error("listener",
                   fmt::format("{}: no active RDMA port has an IPv{} address", endpoint.text(),
                               endpoint.is_ipv6() ? 6 : 4),
                   "give the RDMA NIC's interface an address, and bring it up");
    } else if (local == scan.addresses.end()) {
        scan.error("listener", endpoint.text() + ": this machine does not have that address",
                   "add it to the RDMA NIC's interface, or correct the listener");
    } else {
        scan.error(
            "listener",
            fmt::format("{} is on {}, which has no active RDMA port", endpoint.text(), local->interface),
            "listen on an address of an RDMA NIC that is up; `rdma link` lists their interfaces");
    }
}

}  // namespace

void check_fabric(Scan& scan) {
    if (scan.config.is_only_tcp()) return scan.ok("device", "no listener needs an RDMA device");
    if (scan.devices.empty()) {
        scan.error(
            "device", "there is no RDMA device",
            "load the NIC's RDMA driver, such as mlx5_ib; without one, serve over TCP with `nvmeofctl export "
            "PATH --listen tcp://ADDRESS`, or run `rdma link add rxe0 type rxe netdev INTERFACE`");
    } else if (!scan.exists("/dev/infiniband/rdma_cm")) {
        scan.error("device", "/dev/infiniband/rdma_cm is missing", "run `modprobe rdma_ucm`");
    }
    for (const Device& device : scan.devices) {
        const std::optional<Capabilities> can = check_device(scan, device);
        for (const Port& port : device.ports) check_port(scan, device, port, can);
    }
    for (const config::Listener& listener : scan.config.listeners) {
        if (!listener.endpoint.is_tcp()) check_listener(scan, listener.endpoint);
    }
}

}  // namespace nvmeofd::doctor
