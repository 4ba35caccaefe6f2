#include "config/model.hpp"

#include <fmt/core.h>

#include "config/lookup.hpp"
#include "core/text.hpp"

namespace nvmeofd::config {

std::string Origin::text() const {
    return printable(file.empty() || path.empty() ? file + path : file + ": " + path);
}

std::string Endpoint::text() const {
    return is_ipv6() ? fmt::format("[{}]:{}", address, port) : fmt::format("{}:{}", address, port);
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

bool Subsystem::is_served_on(std::string_view listener_name) const {
    return !listeners || contains(*listeners, listener_name);
}

const Listener* Config::find_listener(std::string_view name) const {
    return find_by(listeners, &Listener::name, name);
}

const Subsystem* Config::find_subsystem(std::string_view nqn) const {
    return find_by(subsystems, &Subsystem::nqn, nqn);
}

}  // namespace nvmeofd::config
