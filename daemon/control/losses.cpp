#include "daemon/control/losses.hpp"

#include "core/text.hpp"
#include "daemon/control/refusal.hpp"

namespace nvmeofd::control {
namespace {

const config::Listener* listener_in(const config::Config& config, const Port& port) {
    return config::find_by(config.listeners, &config::Listener::endpoint, port.listener.endpoint);
}

/// A key that is replaced ends no connection, and a host's first does.
bool lacks_new_proof(const config::Subsystem& before, const config::Subsystem& after,
                     const config::Listener& listener, const target::ControllerInfo& controller) {
    const bool is_plain_tcp = listener.endpoint.is_tcp() && !controller.tls;
    const config::Host* const was = before.find_host(controller.host.nqn);
    const config::Host* const is = after.find_host(controller.host.nqn);
    if (is_plain_tcp && (listener.tls == Tls::required || (is && is->tls_key))) return true;
    if (controller.tls && (listener.tls == Tls::off || !is || !is->tls_key)) return true;
    return is && is->dhchap_key && !(was && was->dhchap_key);
}

}  // namespace

bool stays_connected(const Exports& exports, const config::Config& next,
                     const target::ControllerInfo& controller) {
    const config::Subsystem* subsystem = next.find_subsystem(controller.subsystem);
    const Port* port = exports.find_port(controller.port);
    if (!port || !subsystem || !subsystem->admits(controller.host.nqn) || next.denies(controller.host.nqn))
        return false;
    const config::Host* listed = subsystem->find_host(controller.host.nqn);
    const bool authenticates = listed && (listed->dhchap_key || (listed->tls_key && controller.tls));
    if (next.requires_authentication(*subsystem) && !authenticates) return false;
    const config::Listener* const listener = listener_in(next, *port);
    return listener && subsystem->is_served_on(*listener);
}

void refuse_losses(const Exports& exports, const config::Config& before, const Configuration& next) {
    std::set<std::string> lines;
    for (const target::ControllerInfo& controller : exports.data_plane().controllers(next.scope)) {
        const config::Subsystem* const was = before.find_subsystem(controller.subsystem);
        const Port* const port = exports.find_port(controller.port);
        if (!was || !port) continue;
        const std::string& host = controller.host.nqn;
        const auto lose_path = [&](const std::string& to) {
            lines.insert(fmt::format("{} would lose its path to {} through {}", quote(host), to,
                                     quote(port->listener.name)));
        };
        const config::Subsystem* const is = next.config.find_subsystem(controller.subsystem);
        const config::Listener* const listener = listener_in(next.config, *port);
        if (!stays_connected(exports, next.config, controller) ||
            lacks_new_proof(*was, *is, *listener, controller)) {
            lose_path(quote(controller.subsystem));
            continue;
        }
        for (const config::Namespace& old : was->namespaces) {
            const config::Namespace* const now = is->find_namespace(old.nsid);
            if (old.access(host) == config::Access::none) continue;
            const std::string name = NamespaceId{was->nqn, old.nsid}.text();
            if (!now || now->access(host) == config::Access::none) {
                lines.insert(fmt::format("{} would lose {}", quote(host), name));
            } else if (!exports.is_drained(*port) && port->listener.carries(old.ana_group) &&
                       !listener->carries(now->ana_group)) {
                lose_path(name);
            }
        }
    }
    if (lines.empty()) return;
    throw Refusal(Refusal::Kind::in_use,
                  "connected hosts would lose a disk or a path; disconnect them first, or use --force",
                  std::vector(lines.begin(), lines.end()));
}

}  // namespace nvmeofd::control
