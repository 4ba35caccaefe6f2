#include "daemon/doctor/inventory.hpp"

#include <algorithm>
#include <charconv>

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

bool accepts_at(const config::Endpoint& listener, const std::string& address) {
    if (!listener.is_wildcard()) return listener.address == address;
    const bool link_local = address.find('%') != std::string::npos;
    return !link_local && listener.is_ipv6() == config::Endpoint{address}.is_ipv6();
}

}  // namespace

std::optional<int64_t> read_number(const fs::path& file) {
    const std::string text = sysfs::text(file);
    int64_t number = 0;
    if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc{}) return {};
    return number;
}

std::vector<std::string> list_directory(const fs::path& directory) {
    std::vector<std::string> names;
    for (const fs::path& entry : sysfs::entries(directory)) names.push_back(entry.filename());
    return names;
}

std::vector<Device> list_devices(const fs::path& root) {
    std::vector<Device> devices;
    for (const std::string& name : list_directory(root / "sys/class/infiniband")) {
        const fs::path directory = root / "sys/class/infiniband" / name;
        std::error_code ignored;
        Device device{
            .name = name,
            .iwarp = without_code(sysfs::text(directory / "node_type")) == "RNIC",
            .software = !fs::exists(directory / "device/vendor", ignored),
            .numa_node = static_cast<int>(read_number(directory / "device/numa_node").value_or(-1))};
        for (const std::string& number : list_directory(directory / "ports")) {
            device.ports.push_back(read_port(directory, number));
        }
        devices.push_back(std::move(device));
    }
    return devices;
}

std::vector<std::string> reachable_addresses(const Machine& machine, const config::Endpoint& listener) {
    std::set<std::string> interfaces;
    for (const Device& device : list_devices(machine.root())) {
        for (const Port& port : device.ports) {
            if (port.active()) interfaces.insert(port.interfaces.begin(), port.interfaces.end());
        }
    }
    std::vector<std::string> reachable;
    for (const auto& [interface, address] : machine.addresses()) {
        if (interfaces.contains(interface) && accepts_at(listener, address)) reachable.push_back(address);
    }
    return reachable;
}

bool listens_on(const config::Endpoint& listener, const Port& port,
                const std::vector<InterfaceAddress>& addresses) {
    return std::any_of(addresses.begin(), addresses.end(), [&](const InterfaceAddress& candidate) {
        return port.interfaces.contains(candidate.interface) && accepts_at(listener, candidate.address);
    });
}

}  // namespace nvmeofd::doctor
