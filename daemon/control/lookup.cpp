#include "daemon/control/lookup.hpp"

#include <algorithm>

#include "config/spelling.hpp"
#include "core/text.hpp"

namespace nvmeofd::control {
namespace {

BackingDisk* disk_at(const Exports& exports, const std::string& location) {
    for (const auto& [id, disk] : exports.disks().all()) {
        if (location_of(disk->wanted()) == location) return disk.get();
    }
    return nullptr;
}

/// With or without its transport and its port.
bool is_spelled(const Endpoint& endpoint, std::string_view name) {
    const std::string scheme = std::string(name_of(endpoint.transport)) + "://";
    if (name.starts_with(scheme)) name.remove_prefix(scheme.size());
    return name == endpoint.address_and_port() || name == endpoint.address ||
           name == "[" + endpoint.address + "]";
}

}  // namespace

std::string spelling_hint(std::string_view name, std::span<const std::string_view> known) {
    if (std::ranges::find(known, name) != known.end()) return {};
    const std::string_view likely = config::likely_meant(name, known);
    return likely.empty() ? "" : fmt::format("; did you mean {}?", quote(likely));
}

std::string subsystem_hint(const Exports& exports, std::string_view nqn) {
    const auto known =
        config::collect<std::string_view>(exports.config().subsystems, &config::Subsystem::nqn);
    return spelling_hint(nqn, known);
}

std::string host_hint(const config::Subsystem& subsystem, std::string_view host) {
    return spelling_hint(host, config::collect<std::string_view>(subsystem.hosts, &config::Host::nqn));
}

Async<BackingDisk*> find_disk(const Exports& exports, const NamespaceName& name) {
    if (name.path.empty()) co_return exports.disks().find(name.id);
    if (BackingDisk* disk = disk_at(exports, name.path)) co_return disk;
    if (!name.path.starts_with('/')) co_return nullptr;

    const auto resolve = [path = name.path] {
        return std::pair(disks::place_of(path), storage::stable_path(path));
    };
    const auto resolved = co_await ask_disk(exports.services(), name.path, resolve);
    const BackingDisk* holder = exports.disks().holder_of(resolved.first);
    co_return holder ? exports.disks().find(holder->id()) : disk_at(exports, resolved.second);
}

Async<BackingDisk*> require_disk(const Exports& exports, const NamespaceName& name) {
    BackingDisk* disk = co_await find_disk(exports, name);
    if (disk) co_return disk;
    if (!name.path.empty())
        throw Refusal(Refusal::Kind::not_found, printable(name.path) + " is not exported");
    throw Refusal(Refusal::Kind::not_found,
                  "there is no " + name.id.text() + subsystem_hint(exports, name.id.subsystem));
}

Async<const config::Subsystem*> require_subsystem(const Exports& exports, const NamespaceName& name) {
    std::string nqn = name.id.subsystem;
    if (!name.path.empty()) {
        const BackingDisk* disk = co_await require_disk(exports, name);
        nqn = disk->id().subsystem;
    }
    if (const config::Subsystem* subsystem = exports.config().find_subsystem(nqn)) co_return subsystem;
    throw Refusal(Refusal::Kind::not_found,
                  "there is no subsystem " + quote(nqn) + subsystem_hint(exports, nqn));
}

std::vector<const Port*> ports_named(const Exports& exports, const std::string& name) {
    std::vector<const Port*> by_endpoint;
    for (const Port& port : exports.ports()) {
        if (port.listener.name == name) return {&port};
        if (is_spelled(port.listener.endpoint, name)) by_endpoint.push_back(&port);
    }
    // An address without a transport means RDMA, unless only TCP is there.
    const auto is_tcp = [](const Port* port) { return port->listener.endpoint.is_tcp(); };
    if (!std::ranges::all_of(by_endpoint, is_tcp)) std::erase_if(by_endpoint, is_tcp);
    return by_endpoint;
}

std::string listeners_hint(const Exports& exports) {
    std::string names;
    for (const Port& port : exports.ports())
        names += (names.empty() ? "; there are " : ", ") + quote(port.listener.name);
    return names;
}

const Port& require_port(const Exports& exports, const std::string& name) {
    const std::vector<const Port*> ports = ports_named(exports, name);
    if (ports.size() == 1) return *ports.front();
    throw Refusal(Refusal::Kind::not_found,
                  fmt::format("{} names {} listener{}", quote(name), ports.empty() ? "no" : "more than one",
                              listeners_hint(exports)));
}

}  // namespace nvmeofd::control
