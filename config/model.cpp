#include "config/model.hpp"

#include <filesystem>

#include "config/volume_name.hpp"

#include <set>

#include "core/text.hpp"

namespace nvmeofd::config {

std::string Origin::text() const {
    return printable(file.empty() || path.empty() ? file + path : file + ": " + path);
}

bool Listener::carries(uint32_t ana_group) const {
    const auto state = ana.find(ana_group);
    return state == ana.end() || state->second == AnaState::optimized ||
           state->second == AnaState::non_optimized;
}

std::string Image::text() const {
    const auto part = [](const char* lead, const std::string& value) {
        return value.empty() ? "" : lead + value;
    };
    return pool + part("/", rados_namespace) + part("/", name) + part("@", snapshot) +
           part(" in ", ceph_config);
}

std::string Ssd::text() const {
    return nsid == 1 ? pci_address : pci_address + "/" + std::to_string(nsid);
}

Access Namespace::access(std::string_view host_nqn) const {
    const NamespaceHost* const entry = hosts ? find_by(*hosts, &NamespaceHost::nqn, host_nqn) : nullptr;
    if (hosts && !entry) return Access::none;
    return read_only || (entry && entry->read_only) ? Access::read_only : Access::read_write;
}

const Host* Subsystem::find_host(std::string_view host_nqn) const {
    return find_by(hosts, &Host::nqn, host_nqn);
}

const Namespace* Subsystem::find_namespace(uint32_t nsid) const {
    return find_by(namespaces, &Namespace::nsid, nsid);
}

bool Subsystem::is_served_on(const Listener& listener) const {
    return listeners ? contains(*listeners, listener.name) : listener.offers(nqn);
}

const Listener* Config::find_listener(std::string_view name) const {
    return find_by(listeners, &Listener::name, name);
}

const Subsystem* Config::find_subsystem(std::string_view nqn) const {
    return find_by(subsystems, &Subsystem::nqn, nqn);
}

bool Config::is_only_tcp() const {
    return !listeners.empty() && std::ranges::all_of(listeners, &Endpoint::is_tcp, &Listener::endpoint);
}

unsigned Config::home_of(const Subsystem& subsystem, uint32_t ana_group) const {
    std::set<unsigned> ids;
    for (const auto* list : {&listeners, &peer_listeners}) {
        for (const Listener& listener : *list) {
            if (subsystem.is_served_on(listener)) ids.insert(listener.gateway);
        }
    }
    return ids.empty() ? 0 : *std::next(ids.begin(), (ana_group - 1) % ids.size());
}

std::string Pool::location() const {
    if (type == PoolType::directory) return std::filesystem::path(path).lexically_normal();
    if (type == PoolType::lvm_thin) return volume_group + '/' + thin_pool;
    return ceph.rados_namespace.empty() ? ceph.pool : ceph.pool + '/' + ceph.rados_namespace;
}

Namespace Pool::namespace_of(const std::string& disk) const {
    Namespace space{.nsid = volume_nsid};
    if (type == PoolType::directory) {
        space.type = NamespaceType::file;
        space.path = std::filesystem::path(location()) / (disk + ".img");
    } else if (type == PoolType::lvm_thin) {
        space.path = "/dev/" + volume_group + '/' + disk;
    } else {
        space.type = NamespaceType::rbd;
        space.image = ceph;
        space.image.name = disk;
    }
    return space;
}

}  // namespace nvmeofd::config
