#include "ctl/doctor/inventory.hpp"

#include <algorithm>
#include <charconv>

#include "rdma/nic.hpp"

namespace nvmeofd::doctor {
namespace {

namespace fs = std::filesystem;

/// "ACTIVE" from "4: ACTIVE".
std::string without_code(const std::string& text) {
    const size_t colon = text.find(": ");
    return colon == std::string::npos ? text : text.substr(colon + 2);
}

void read_gids(const fs::path& directory, Port& port) {
    for (const std::string& index : list_directory(directory / "gids")) {
        // An unused entry has no type, and on InfiniBand it has a prefix but no interface identifier.
        const std::string type = sysfs::text(directory / "gid_attrs/types" / index);
        if (type.empty() || sysfs::text(directory / "gids" / index).ends_with("0000:0000:0000:0000")) {
            continue;
        }
        ++port.gids;
        port.gid_types.insert(type);
        const std::string interface = sysfs::text(directory / "gid_attrs/ndevs" / index);
        if (!interface.empty()) port.interfaces.insert(interface);
    }
}

Port read_port(const fs::path& device, const std::string& number) {
    const fs::path directory = device / "ports" / number;
    Port port{.number = static_cast<unsigned>(std::stoul(number)),
              .state = without_code(sysfs::text(directory / "state")),
              .rate = sysfs::text(directory / "rate"),
              .ethernet = sysfs::text(directory / "link_layer") == "Ethernet"};
    read_gids(directory, port);
    // GIDs name no interface on InfiniBand, or while the link is down.
    for (const std::string& interface : list_directory(device / "device/net")) {
        if (read_number(device / "device/net" / interface / "dev_port") == port.number - 1) {
            port.interfaces.insert(interface);
        }
    }
    if (const std::string parent = sysfs::text(device / "parent"); !parent.empty()) {
        port.interfaces.insert(parent);
    }
    return port;
}

/// Asks rdma_cm, because neither GIDs nor the PCI device show an InfiniBand bond or an iWARP VLAN.
void add_bound_interfaces(const Machine& machine, std::vector<Device>& devices) {
    if (devices.empty()) return;
    for (const auto& [interface, address, running] : machine.addresses()) {
        const std::optional<DevicePort> bound = machine.rdma_port_of(address);
        if (!bound) continue;
        Device* device = config::find_by(devices, &Device::name, bound->device);
        Port* port = device ? config::find_by(device->ports, &Port::number, bound->number) : nullptr;
        if (port) port->interfaces.insert(interface);
    }
}

bool accepts_at(const Endpoint& listener, const std::string& address) {
    if (!listener.is_wildcard()) return listener.address == address;
    const bool link_local = address.find('%') != std::string::npos;
    return !link_local && listener.is_ipv6() == Endpoint{address}.is_ipv6();
}

}  // namespace

std::optional<int64_t> read_number(const fs::path& file) {
    const std::string text = sysfs::text(file);
    int64_t number = 0;
    if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc{}) return {};
    return number;
}

std::vector<std::string> list_directory(const fs::path& directory) {
    return config::collect<std::string>(sysfs::entries(directory), &fs::path::filename);
}

std::vector<Device> list_devices(const Machine& machine) {
    const fs::path root = machine.root();
    std::vector<Device> devices;
    for (const std::string& name : list_directory(root / "sys/class/infiniband")) {
        const fs::path directory = root / "sys/class/infiniband" / name;
        std::error_code ignored;
        Device device{.name = name,
                      .iwarp = without_code(sysfs::text(directory / "node_type")) == "RNIC",
                      .software = !fs::exists(directory / "device/vendor", ignored),
                      .numa_node = rdma::numa_node_of(directory)};
        for (const std::string& number : list_directory(directory / "ports")) {
            device.ports.push_back(read_port(directory, number));
        }
        devices.push_back(std::move(device));
    }
    add_bound_interfaces(machine, devices);
    return devices;
}

std::vector<std::string> reachable_addresses(const Machine& machine, const Endpoint& listener) {
    std::set<std::string> interfaces;
    for (const Device& device : list_devices(machine)) {
        for (const Port& port : device.ports) {
            if (port.active()) interfaces.insert(port.interfaces.begin(), port.interfaces.end());
        }
    }
    std::vector<std::string> reachable;
    for (const auto& [interface, address, running] : machine.addresses()) {
        const bool is_up = listener.is_tcp() ? running && (interface != "lo" || !listener.is_wildcard())
                                             : interfaces.contains(interface);
        if (is_up && accepts_at(listener, address)) reachable.push_back(address);
    }
    return reachable;
}

bool listens_on(const Endpoint& listener, const Port& port, const std::vector<InterfaceAddress>& addresses) {
    return std::ranges::any_of(addresses, [&](const InterfaceAddress& candidate) {
        return !listener.is_tcp() && port.interfaces.contains(candidate.interface) &&
               accepts_at(listener, candidate.address);
    });
}

}  // namespace nvmeofd::doctor
