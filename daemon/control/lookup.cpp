#include "daemon/control/lookup.hpp"

#include "core/text.hpp"
#include "daemon/state/identity.hpp"

namespace nvmeofd::control {
namespace {

disks::Volume* volume_at(const Exports& exports, const std::string& location) {
    for (const auto& [id, volume] : exports.disks().volumes()) {
        if (state::location_of(volume->wanted()) == location) return volume.get();
    }
    return nullptr;
}

}  // namespace

Refusal NamespaceName::not_found() const {
    return {Refusal::Kind::not_found,
            path.empty() ? "there is no " + id.text() : printable(path) + " is not exported"};
}

void find_volume(const Exports& exports, Errands& errands, const NamespaceName& name,
                 const std::function<void(disks::Volume*)>& found) {
    if (name.path.empty()) return found(exports.disks().find(name.id));
    if (disks::Volume* volume = volume_at(exports, name.path)) return found(volume);

    const auto resolve = [path = name.path] {
        return std::pair(disks::place_of(path), storage::stable_path(path));
    };
    errands.ask_disk(
        name.path, resolve, [&exports, found](const std::pair<std::string, std::string>& resolved) {
            const disks::Volume* holder = exports.disks().holder_of(resolved.first);
            found(holder ? exports.disks().find(holder->id()) : volume_at(exports, resolved.second));
        });
}

void require_volume(const Exports& exports, Errands& errands, const NamespaceName& name,
                    const std::function<void(disks::Volume&)>& found) {
    find_volume(exports, errands, name, [name, found](disks::Volume* volume) {
        if (!volume) throw name.not_found();
        found(*volume);
    });
}

const Port& require_port(const Exports& exports, const std::string& name) {
    std::vector<const Port*> by_endpoint;
    std::string names;
    for (const Port& port : exports.ports()) {
        if (port.listener.name == name) return port;
        const config::Endpoint& endpoint = port.listener.endpoint;
        if (endpoint.text() == name || endpoint.address == name) by_endpoint.push_back(&port);
        names += (names.empty() ? "; there are " : ", ") + quote(port.listener.name);
    }
    if (by_endpoint.size() == 1) return *by_endpoint.front();
    throw Refusal(Refusal::Kind::not_found, fmt::format("{} names {} listener{}", quote(name),
                                                        by_endpoint.empty() ? "no" : "more than one", names));
}

}  // namespace nvmeofd::control
